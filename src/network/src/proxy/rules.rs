//! The nftables table as data, and the commands that turn one such table into another.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};

use ipnet::Ipv4Net;
use serde_json::{Value, json};

use super::model::Frontend;
use crate::nft::{Table, meta, payload, prefix, test};

const TABLE: Table = Table("coracle");
/// The packet mark that asks for masquerading, as kube-proxy has it.
const MASQUERADE_MARK: u32 = 0x4000;

const SERVICES: &str = "services";
const NODE_PORTS: &str = "node-ports";
/// Pairs of an endpoint with itself: a pod that reaches itself through a Service must be masqueraded.
const HAIRPINS: &str = "hairpins";

/// The part of the table that follows the Services.
#[derive(Default, PartialEq)]
pub struct Rules {
    chains: BTreeMap<String, Vec<Value>>,
    /// By set and key, with the verdict for a map.
    elements: BTreeMap<(&'static str, String), (Value, Option<Value>)>,
}

fn set_mark(operator: &str) -> Value {
    json!({"mangle": {"key": meta("mark"), "value": {operator: [meta("mark"), MASQUERADE_MARK]}}})
}

/// Replaces the table with one that has no Services.
pub fn skeleton(pods: Ipv4Net, services: Ipv4Net) -> Vec<Value> {
    let (source, destination, port) = (payload("ip", "saddr"), payload("ip", "daddr"), payload("th", "dport"));
    let mut commands = Vec::from(["add", "delete", "add"].map(|verb| TABLE.command(verb, "table", json!({}))));
    commands.extend([
        TABLE.command(
            "add",
            "map",
            json!({"name": SERVICES, "type": ["ipv4_addr", "inet_proto", "inet_service"], "map": "verdict"}),
        ),
        TABLE.command(
            "add",
            "map",
            json!({"name": NODE_PORTS, "type": ["inet_proto", "inet_service"], "map": "verdict"}),
        ),
        TABLE.command("add", "set", json!({"name": HAIRPINS, "type": ["ipv4_addr", "ipv4_addr"]})),
    ]);
    let dispatch = |key: Value, map: &str| json!({"vmap": {"key": {"concat": key}, "data": format!("@{map}")}});
    let translate = [
        json!([dispatch(json!([destination, meta("l4proto"), port]), SERVICES)]),
        json!([
            test(json!({"fib": {"result": "type", "flags": ["daddr"]}}), "==", "local".into()),
            test(destination.clone(), "!=", prefix(Ipv4Net::new_assert(Ipv4Addr::LOCALHOST, 8))),
            dispatch(json!([meta("l4proto"), port]), NODE_PORTS),
        ]),
    ];
    // What is still addressed to a Service after translation has no endpoint.
    let refuse = [json!([test(destination.clone(), "==", prefix(services)), {"reject": null}])];
    let masquerade = [
        json!([test(json!({"&": [meta("mark"), MASQUERADE_MARK]}), "!=", 0.into()), set_mark("^"), {"masquerade": null}]),
        json!([test(json!({"concat": [source, destination]}), "==", format!("@{HAIRPINS}").into()), {"masquerade": null}]),
        json!([test(source, "==", prefix(pods)), test(destination, "!=", prefix(pods)), {"masquerade": null}]),
    ];
    let chains: [(_, _, _, &[Value]); 5] = [
        ("nat", "prerouting", -100, &translate),
        ("nat", "output", -100, &translate),
        ("nat", "postrouting", 100, &masquerade),
        ("filter", "forward", 0, &refuse),
        ("filter", "output", 0, &refuse),
    ];
    for (kind, hook, priority, rules) in chains {
        commands.extend(TABLE.base_chain(kind, hook, priority, rules));
    }
    commands
}

impl Rules {
    pub fn new(frontends: &[Frontend], pods: Ipv4Net) -> Self {
        let mut rules = Self::default();
        // Cluster addresses go first, so that an external address cannot take one over.
        for frontend in frontends.iter().filter(|frontend| !frontend.internal_endpoints.is_empty()) {
            let from_outside = json!([test(payload("ip", "saddr"), "!=", prefix(pods)), set_mark("|")]);
            let verdict = rules.add_chain("service", frontend, Some(from_outside), &frontend.internal_endpoints);
            rules.add_element(
                SERVICES,
                json!([frontend.cluster_address, frontend.protocol, frontend.port]),
                Some(verdict),
            );
        }
        let is_exposed = |frontend: &&Frontend| frontend.node_port.is_some() || !frontend.external_addresses.is_empty();
        for frontend in frontends.iter().filter(is_exposed).filter(|frontend| !frontend.external_endpoints.is_empty()) {
            let always = (!frontend.external_is_local).then(|| json!([set_mark("|")]));
            let verdict = rules.add_chain("external", frontend, always, &frontend.external_endpoints);
            for address in &frontend.external_addresses {
                rules.add_element(SERVICES, json!([address, frontend.protocol, frontend.port]), Some(verdict.clone()));
            }
            if let Some(port) = frontend.node_port {
                rules.add_element(NODE_PORTS, json!([frontend.protocol, port]), Some(verdict));
            }
        }
        rules
    }

    fn add_element(&mut self, set: &'static str, parts: Value, verdict: Option<Value>) {
        self.elements.entry((set, parts.to_string())).or_insert((json!({"concat": parts}), verdict));
    }

    /// Returns the verdict that leads to the chain.
    fn add_chain(
        &mut self,
        role: &str,
        frontend: &Frontend,
        masquerade: Option<Value>,
        endpoints: &[SocketAddrV4],
    ) -> Value {
        let mut rules = Vec::from_iter(masquerade);
        // Each rule takes its share of what the earlier ones left. Unlike a map for each chain, this adds no kernel set.
        for (index, endpoint) in endpoints.iter().enumerate() {
            let mut rule = vec![test(meta("l4proto"), "==", frontend.protocol.into())];
            match endpoints.len() - index {
                1 => {}
                _ if frontend.sticky => {
                    let by_client =
                        json!({"jhash": {"mod": endpoints.len(), "seed": 1, "expr": payload("ip", "saddr")}});
                    rule.push(test(by_client, "==", index.into()));
                }
                left => {
                    rule.push(test(json!({"numgen": {"mode": "random", "mod": left, "offset": 0}}), "==", 0.into()))
                }
            }
            rule.push(json!({"dnat": {"addr": endpoint.ip(), "port": endpoint.port()}}));
            rules.push(rule.into());
            self.add_element(HAIRPINS, json!([endpoint.ip(), endpoint.ip()]), None);
        }
        let name = format!("{role}/{}/{}/{}", frontend.service, frontend.protocol, frontend.port);
        self.chains.insert(name.clone(), rules);
        json!({"goto": {"target": name}})
    }

    /// The commands that turn `old` into this. A chain exists before an element leads to it, and goes after.
    pub fn changes_from(&self, old: &Self) -> Vec<Value> {
        let mut commands = Vec::new();
        let on_chain = |verb: &str, name: &str| TABLE.command(verb, "chain", json!({"name": name}));
        for (name, rules) in self.chains.iter().filter(|(name, rules)| old.chains.get(*name) != Some(rules)) {
            commands.push(on_chain(if old.chains.contains_key(name) { "flush" } else { "add" }, name));
            commands.extend(rules.iter().map(|rule| TABLE.add_rule(name, rule)));
        }
        for ((set, _), (key, _)) in old.elements.iter().filter(|(id, element)| self.elements.get(id) != Some(element)) {
            commands.push(TABLE.command("delete", "element", json!({"name": set, "elem": [key]})));
        }
        for ((set, _), (key, verdict)) in
            self.elements.iter().filter(|(id, element)| old.elements.get(id) != Some(element))
        {
            let element = verdict.as_ref().map_or(key.clone(), |verdict| json!([key, verdict]));
            commands.push(TABLE.command("add", "element", json!({"name": set, "elem": [element]})));
        }
        for name in old.chains.keys().filter(|name| !self.chains.contains_key(*name)) {
            commands.extend([on_chain("flush", name), on_chain("delete", name)]);
        }
        commands
    }
}
