//! The proxy's table: a fixed base that dispatches through maps, and a part for each Service.

use std::net::SocketAddr;

use coracle_api::Key;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::model::Frontend;
use crate::Family;
use crate::nft::Part;
use crate::nft::syntax::*;

/// The packet mark that asks for masquerading, as kube-proxy has it.
const MASQUERADE_MARK: u32 = 0x4000;
/// Clients that one endpoint remembers.
const MAX_STICKY_CLIENTS: u32 = 65_535;

const SERVICES: &str = "services";
const NODE_PORTS: &str = "node-ports";
/// The same keys, for what has no endpoint.
const DEAD_SERVICES: &str = "dead-services";
const DEAD_NODE_PORTS: &str = "dead-node-ports";
const CLUSTER_ADDRESSES: &str = "cluster-addresses";
/// Pairs of an endpoint with itself: a pod that reaches itself through a Service must be masqueraded.
const HAIRPINS: &str = "hairpins";
const REFUSE: &str = "refuse";
const UNALLOCATED: &str = "unallocated";

/// `ranges` are those of the Services.
pub fn base(family: Family, ranges: &[IpNet]) -> Part {
    let (mut part, address) = (Part::default(), family.address_type());
    for (by_socket, by_port) in [(SERVICES, NODE_PORTS), (DEAD_SERVICES, DEAD_NODE_PORTS)] {
        part.set(by_socket, json!({"type": socket_type(family), "map": "verdict"}));
        part.set(by_port, json!({"type": ["inet_proto", "inet_service"], "map": "verdict"}));
    }
    part.set(CLUSTER_ADDRESSES, json!({"type": address}));
    part.set(HAIRPINS, json!({"type": [address, address]}));
    let lookup = |by_socket, by_port| {
        let is_outer = is_not(destination(family), prefix(family.loopback()));
        let node_port = dispatch(json!({"concat": [meta("l4proto"), port()]}), by_port);
        vec![json!([dispatch(socket(family), by_socket)]), json!([is_of_node("daddr"), is_outer, node_port])]
    };
    part.chain(
        REFUSE,
        vec![json!([is(meta("l4proto"), "tcp"), {"reject": {"type": "tcp reset"}}]), json!([act("reject")])],
    );
    // A client that is ahead of the rules for a new Service gets through on its next try.
    let ours = ranges.iter().filter(|range| family.has(&range.addr()));
    part.chain(UNALLOCATED, ours.map(|range| json!([is(destination(family), prefix(*range)), act("drop")])).collect());
    // What is still addressed to a Service after translation has no endpoint.
    let dead = [
        vec![json!([in_state(&["established", "related"]), act("accept")])],
        lookup(DEAD_SERVICES, DEAD_NODE_PORTS),
        vec![json!([is_in(destination(family), CLUSTER_ADDRESSES), goto(REFUSE)]), json!([jump(UNALLOCATED)])],
    ];
    let masquerade = [
        json!([is_marked(MASQUERADE_MARK), change_mark("^", MASQUERADE_MARK), act("masquerade")]),
        json!([is_in(json!({"concat": [source(family), destination(family)]}), HAIRPINS), act("masquerade")]),
    ];
    ["prerouting", "output"].iter().for_each(|hook| part.base_chain("nat", hook, -100, &lookup(SERVICES, NODE_PORTS)));
    ["input", "forward", "output"].iter().for_each(|hook| part.base_chain("filter", hook, -1, &dead.concat()));
    part.base_chain("nat", "postrouting", 100, &masquerade);
    part
}

/// `pods` is the cluster's range in the frontends' family.
pub fn of(service: &Key, frontends: &[Frontend], pods: IpNet) -> Part {
    let mut part = Part::default();
    for frontend in frontends {
        let name = format!("{service}/{}/{}", frontend.protocol, frontend.port);
        Port { part: &mut part, frontend, name, family: Family::of(pods.addr()), pods }.add();
    }
    part
}

struct Port<'a> {
    part: &'a mut Part,
    frontend: &'a Frontend,
    name: String,
    family: Family,
    pods: IpNet,
}

/// Where traffic goes: to a chain that translates it, or to a verdict of the filter.
#[derive(Clone)]
enum Fate {
    Served(Value),
    Dead(Value),
}

impl Port<'_> {
    fn add(&mut self) {
        let frontend = self.frontend;
        self.part.member(CLUSTER_ADDRESSES, json!(frontend.cluster_address));
        let from_outside = json!([is_not(source(self.family), prefix(self.pods)), change_mark("|", MASQUERADE_MARK)]);
        let endpoints = if frontend.internal_is_local { &frontend.local_endpoints } else { &frontend.endpoints };
        let internal = self.balanced("service", vec![from_outside], endpoints);
        // A cluster address has the lowest rank, so that no external address can take it over.
        self.route(Some(frontend.cluster_address), frontend.port, internal, 0);

        if frontend.node_port.is_none()
            && frontend.external_addresses.is_empty()
            && frontend.balancer_addresses.is_empty()
        {
            return;
        }
        let external = self.external();
        frontend.node_port.iter().for_each(|port| self.route(None, *port, external.clone(), 1));
        frontend.external_addresses.iter().for_each(|it| self.route(Some(*it), frontend.port, external.clone(), 2));
        let guarded = match (&frontend.source_ranges, external) {
            (Some(ranges), Fate::Served(onward)) => {
                let allowed = ranges.iter().map(|range| json!([is(source(self.family), prefix(*range)), onward]));
                self.chain("balancer", allowed.chain([json!([act("drop")])]).collect())
            }
            (_, open) => open,
        };
        frontend.balancer_addresses.iter().for_each(|it| self.route(Some(*it), frontend.port, guarded.clone(), 1));
    }

    fn external(&mut self) -> Fate {
        let (frontend, masquerade) = (self.frontend, change_mark("|", MASQUERADE_MARK));
        if !frontend.external_is_local {
            return self.balanced("external", vec![json!([masquerade])], &frontend.endpoints);
        }
        // The policy is for clients outside. Pods and the node reach any endpoint.
        let anywhere = match self.balanced("anywhere", Vec::new(), &frontend.endpoints) {
            Fate::Served(anywhere) => anywhere,
            dead => return dead,
        };
        let mut rules = vec![
            json!([is(source(self.family), prefix(self.pods)), anywhere]),
            json!([is_of_node("saddr"), masquerade, anywhere]),
        ];
        rules.extend(self.choices(&frontend.local_endpoints));
        rules.push(json!([act("drop")]));
        self.chain("external", rules)
    }

    /// With no `address`, it is a node port.
    fn route(&mut self, address: Option<std::net::IpAddr>, port: u16, fate: Fate, rank: u8) {
        let protocol = self.frontend.protocol;
        let (key, maps) = match address {
            Some(address) => (json!([address, protocol, port]), [SERVICES, DEAD_SERVICES]),
            None => (json!([protocol, port]), [NODE_PORTS, DEAD_NODE_PORTS]),
        };
        let key = json!({"concat": key});
        match fate {
            Fate::Served(verdict) => self.part.entry(maps[0], key, verdict, rank),
            Fate::Dead(verdict) => {
                // It keeps its place in the first map too, where another Service might otherwise get its traffic.
                self.part.entry(maps[0], key.clone(), act("accept"), rank);
                self.part.entry(maps[1], key, verdict, rank);
            }
        }
    }

    fn chain(&mut self, role: &str, rules: Vec<Value>) -> Fate {
        let name = format!("{role}/{}", self.name);
        self.part.chain(&name, rules);
        Fate::Served(goto(&name))
    }

    fn balanced(&mut self, role: &str, first: Vec<Value>, endpoints: &[SocketAddr]) -> Fate {
        match endpoints {
            [] if self.frontend.endpoints.is_empty() => Fate::Dead(goto(REFUSE)),
            [] => Fate::Dead(act("drop")),
            _ => {
                let choices = self.choices(endpoints);
                self.chain(role, [first, choices].concat())
            }
        }
    }

    /// Each rule takes its share of what the earlier ones left. Unlike a map for each chain, this adds no kernel set.
    fn choices(&mut self, endpoints: &[SocketAddr]) -> Vec<Value> {
        let (mut returning, mut fresh) = (Vec::new(), Vec::new());
        let (protocol, client) = (is(meta("l4proto"), self.frontend.protocol), source(self.family));
        for (index, endpoint) in endpoints.iter().enumerate() {
            let mut action = vec![protocol.clone(), translate(*endpoint)];
            if let Some(seconds) = self.frontend.affinity_seconds {
                let set =
                    format!("clients/{}/{}/{}/{seconds}", self.name, endpoint.ip(), endpoint.port()).replace(':', "-");
                let declaration = json!({"type": self.family.address_type(), "flags": ["timeout"], "timeout": seconds, "size": MAX_STICKY_CLIENTS});
                self.part.set(&set, declaration);
                // The update is a rule of its own, which cannot stop the packet when the set is full.
                let chain = format!("sticky/{}/{}/{}", self.name, endpoint.ip(), endpoint.port()).replace(':', "-");
                let remember = json!([{"set": {"op": "update", "elem": client, "set": format!("@{set}")}}]);
                self.part.chain(&chain, vec![remember, action.into()]);
                action = vec![goto(&chain)];
                returning.push(json!([is_in(client.clone(), &set), action[0]]));
            }
            let left = endpoints.len() - index;
            let by_chance = (left > 1).then(|| is(json!({"numgen": {"mode": "random", "mod": left, "offset": 0}}), 0));
            fresh.push(Value::from_iter(by_chance.into_iter().chain(action)));
            if self.frontend.local_endpoints.contains(endpoint) || self.pods.contains(&endpoint.ip()) {
                self.part.member(HAIRPINS, json!({"concat": [endpoint.ip(), endpoint.ip()]}));
            }
        }
        [returning, fresh].concat()
    }
}
