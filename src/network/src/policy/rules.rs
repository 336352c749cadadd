//! From NetworkPolicies to a table. Egress and ingress have base chains of their own, so a packet must pass both.

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;

use coracle_api::json::Json;
use coracle_api::{LabelSelector, Labels};
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{Dns, INGRESS_MARK};
use crate::Family;
use crate::nft::Part;
use crate::nft::syntax::*;
use crate::pods::LINK_PREFIX;

/// The built-in services count as pods of this namespace, with the labels that k3s gives them.
const SYSTEM: &str = "kube-system";
const DNS_LABELS: [(&str, &str); 1] = [("k8s-app", "kube-dns")];
const DNS_PORTS: [(&str, &str, i32); 2] = [("dns", "udp", 53), ("dns-tcp", "tcp", 53)];
const INGRESS_LABELS: [(&str, &str); 2] =
    [("app.kubernetes.io/name", "traefik"), ("app.kubernetes.io/instance", "traefik-kube-system")];

/// A pod that has addresses of its own.
pub struct Member<'a> {
    pub namespace: &'a str,
    pub labels: &'a Labels,
    pub addresses: Vec<IpAddr>,
    /// Each with its protocol and number.
    pub named_ports: Vec<(&'a str, &'static str, i32)>,
    /// If it is on this node.
    pub link: Option<&'a str>,
}

pub struct World<'a> {
    pub members: Vec<Member<'a>>,
    /// The links of pods that the API does not know. They may do nothing.
    pub strangers: Vec<&'a str>,
    pub namespaces: HashMap<&'a str, &'a Labels>,
    pub dns: Option<Dns>,
    /// Where the connections of other nodes' ingresses come from.
    pub ingresses: Vec<IpAddr>,
}

/// The names that a policy has for a direction.
struct Direction {
    policy_type: &'static str,
    rules: &'static str,
    peers: &'static str,
    peer_address: fn(Family) -> Value,
}

const INGRESS: Direction = Direction { policy_type: "Ingress", rules: "ingress", peers: "from", peer_address: source };
const EGRESS: Direction = Direction { policy_type: "Egress", rules: "egress", peers: "to", peer_address: destination };

pub fn of(policies: &[Value], world: &World) -> Part {
    let mut part = base();
    for direction in [&INGRESS, &EGRESS] {
        let mut isolated: BTreeMap<_, _> = world.strangers.iter().map(|link| (*link, Vec::new())).collect();
        for policy in
            policies.iter().filter(|it| it["spec"]["policyTypes"].texts().any(|own| own == direction.policy_type))
        {
            let (namespace, selector) =
                (policy["metadata"]["namespace"].text(), LabelSelector::from_json(&policy["spec"]["podSelector"]));
            let selected = world.members.iter().filter(|it| it.namespace == namespace && selector.matches(it.labels));
            let links: Vec<_> = selected.filter_map(|member| member.link).collect();
            if links.is_empty() {
                continue;
            }
            let (name, mut rules) =
                (format!("policy/{}/{}", policy["metadata"]["uid"].text(), direction.rules), Vec::new());
            for (index, spec) in policy["spec"][direction.rules].items().iter().enumerate() {
                rules.extend(
                    Rule { name: format!("{name}/{index}"), spec, namespace, direction, world }.add_to(&mut part),
                );
            }
            part.chain(&name, rules);
            links.into_iter().for_each(|link| isolated.entry(link).or_default().push(json!([jump(&name)])));
        }
        for (link, allowances) in isolated {
            let chain = format!("pod/{link}/{}", direction.rules);
            part.chain(&chain, [allowances, vec![json!([act("drop")])]].concat());
            part.entry(direction.rules, link.into(), goto(&chain), 0);
        }
    }
    part
}

/// The node itself may always reach its pods, which probes depend on.
fn base() -> Part {
    let mut part = Part::default();
    [INGRESS.rules, EGRESS.rules].iter().for_each(|map| part.set(map, json!({"type": "ifname", "map": "verdict"})));
    let known = json!([in_state(&["established", "related"]), act("accept")]);
    let (leaving, entering) = (dispatch(meta("iifname"), EGRESS.rules), dispatch(meta("oifname"), INGRESS.rules));
    let discovery = ["nd-neighbor-solicit", "nd-neighbor-advert"]
        .map(|kind| json!([is(json!({"payload": {"protocol": "icmpv6", "field": "type"}}), kind), act("accept")]));
    let is_forged = is(json!({"fib": {"result": "oif", "flags": ["saddr", "iif"]}}), false);
    let forgery = json!([is(meta("iifname"), format!("{LINK_PREFIX}*")), is_forged, act("drop")]);
    part.base_chain("filter", "prerouting", -290, &[&discovery[..], &[forgery]].concat());
    part.base_chain("filter", "input", 0, &[&discovery[..], &[known.clone(), json!([leaving])]].concat());
    part.base_chain("filter", "forward", 0, &[known.clone(), json!([leaving])]);
    part.base_chain("filter", "forward", 1, &[known.clone(), json!([entering])]);
    part.base_chain("filter", "output", 0, &[known, json!([is_marked(INGRESS_MARK), entering])]);
    part
}

/// One item of a policy's `ingress` or `egress`.
struct Rule<'a> {
    name: String,
    spec: &'a Value,
    /// The policy's.
    namespace: &'a str,
    direction: &'a Direction,
    world: &'a World<'a>,
}

/// A block's range, and those that it leaves out.
fn block(peer: &Value) -> Option<(IpNet, Vec<IpNet>)> {
    let except = peer["ipBlock"]["except"].texts().map(|text| text.parse().ok()).collect::<Option<_>>()?;
    Some((peer["ipBlock"]["cidr"].text().parse().ok()?, except))
}

impl Rule<'_> {
    fn peers(&self) -> &[Value] {
        self.spec[self.direction.peers].items()
    }

    fn selectors(&self) -> impl Fn(&str, &Labels) -> bool {
        let parsed = |peer: &Value, field: &str| peer.get(field).map(LabelSelector::from_json);
        let by_labels = self.peers().iter().filter(|peer| peer.get("ipBlock").is_none());
        let all: Vec<_> =
            by_labels.map(|peer| (parsed(peer, "namespaceSelector"), parsed(peer, "podSelector"))).collect();
        move |namespace, labels| {
            all.iter().any(|(namespaces, pods)| {
                let is_near = match namespaces {
                    Some(selector) => {
                        self.world.namespaces.get(namespace).is_some_and(|labels| selector.matches(labels))
                    }
                    None => namespace == self.namespace,
                };
                is_near && pods.as_ref().is_none_or(|selector| selector.matches(labels))
            })
        }
    }

    /// Adds its sets and the chain of its ports. Returns the rules that lead there from its peers.
    fn add_to(&self, part: &mut Part) -> Vec<Value> {
        let (ports, selects) = (self.ports(part), self.selectors());
        part.chain(&self.name, ports);
        let selects_system = |labels: &[(&str, &str)]| {
            selects(SYSTEM, &labels.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect())
        };
        let mut matches: Vec<Vec<Value>> = Vec::from_iter(self.peers().is_empty().then(Vec::new));
        for (range, except) in self.peers().iter().filter_map(block) {
            let address = || (self.direction.peer_address)(Family::of(range.addr()));
            matches.push(
                [is(address(), prefix(range))]
                    .into_iter()
                    .chain(except.into_iter().map(|it| is_not(address(), prefix(it))))
                    .collect(),
            );
        }
        let selected: Vec<_> = self
            .world
            .members
            .iter()
            .filter(|it| selects(it.namespace, it.labels))
            .flat_map(|it| &it.addresses)
            .collect();
        for family in Family::BOTH.into_iter().filter(|family| selected.iter().any(|address| family.has(address))) {
            let set = format!("{}/peers/{}", self.name, family.protocol());
            part.set(&set, json!({"type": family.address_type()}));
            selected.iter().filter(|address| family.has(address)).for_each(|address| part.member(&set, json!(address)));
            matches.push(vec![is_in((self.direction.peer_address)(family), &set)]);
        }
        let is_ingress = self.direction.rules == INGRESS.rules;
        if is_ingress && selects_system(&INGRESS_LABELS) {
            matches.push(vec![is_marked(INGRESS_MARK)]);
            matches.extend(self.world.ingresses.iter().map(|it| vec![is(source(Family::of(*it)), json!(it))]));
        }
        let mut rules: Vec<_> =
            matches.into_iter().map(|tests| [tests, vec![jump(&self.name)]].concat().into()).collect();

        let covers = |address: &IpAddr| {
            self.peers()
                .iter()
                .filter_map(block)
                .any(|(range, except)| range.contains(address) && !except.iter().any(|it| it.contains(address)))
        };
        let reaches = |dns: &Dns| {
            self.peers().is_empty() || selects_system(&DNS_LABELS) || covers(&dns.service) || covers(&dns.listener.ip())
        };
        if let Some(Dns { listener, .. }) = self.world.dns.filter(|dns| !is_ingress && reaches(dns)) {
            let to_listener =
                [is(destination(Family::of(listener.ip())), json!(listener.ip())), is(port(), listener.port())];
            for (_, protocol, _) in DNS_PORTS.iter().filter(|own| self.admits(own)) {
                rules.push(json!([is(meta("l4proto"), *protocol), to_listener[0], to_listener[1], act("accept")]));
            }
        }
        rules
    }

    fn admits(&self, (name, protocol, number): &(&str, &str, i32)) -> bool {
        let (ports, number) = (self.spec["ports"].items(), i64::from(*number));
        let is_it = |own: &Value| {
            let first = own["port"].as_i64();
            own["port"].is_null()
                || own["port"] == *name
                || first.is_some_and(|it| (it..=own["endPort"].int().max(it)).contains(&number))
        };
        ports.is_empty() || ports.iter().any(|own| transport(own["protocol"].text()) == Some(protocol) && is_it(own))
    }

    /// A name means another number on each pod, so names become a set of sockets.
    fn ports(&self, part: &mut Part) -> Vec<Value> {
        let (wanted, mut rules) = (self.spec["ports"].items(), Vec::new());
        for own in wanted.iter().filter(|own| !own["port"].is_string()) {
            let Some(protocol) = transport(own["protocol"].text()) else { continue };
            let numbers = own["port"]
                .as_i64()
                .map(|first| is(port(), json!({"range": [first, own["endPort"].int().max(first)]})));
            rules.push(Value::from_iter(
                [is(meta("l4proto"), protocol)].into_iter().chain(numbers).chain([act("accept")]),
            ));
        }
        for family in Family::BOTH.into_iter().filter(|_| wanted.iter().any(|own| own["port"].is_string())) {
            let set = format!("{}/ports/{}", self.name, family.protocol());
            part.set(&set, json!({"type": socket_type(family)}));
            for member in &self.world.members {
                let is_named = |(name, protocol, _): &&(&str, &str, i32)| {
                    wanted.iter().any(|own| own["port"] == *name && transport(own["protocol"].text()) == Some(protocol))
                };
                for (_, protocol, number) in member.named_ports.iter().filter(is_named) {
                    let addresses = member.addresses.iter().filter(|address| family.has(address));
                    addresses.for_each(|address| part.member(&set, json!({"concat": [address, protocol, number]})));
                }
            }
            rules.push(json!([is_in(socket(family), &set), act("accept")]));
        }
        if wanted.is_empty() { vec![json!([act("accept")])] } else { rules }
    }
}
