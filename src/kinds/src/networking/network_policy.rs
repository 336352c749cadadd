use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use crate::columns::{self, Column};
use crate::core::network;
use crate::rules;
use crate::{Field, Hooks, metadata};

pub const HOOKS: Hooks = Hooks {
    generation: &["spec"],
    validate,
    columns: &[
        columns::NAME,
        Column::text("Pod-Selector", |policy, _| columns::selector(&policy["spec"]["podSelector"])),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

pub fn defaults(spec: &mut Value) {
    let directions = if spec["egress"].is_null() { &["Ingress"][..] } else { &["Ingress", "Egress"] };
    spec.or_set("policyTypes", directions);
}

fn validate(policy: &Field) {
    let (spec, directions) = (policy.at("spec"), policy.at("spec.policyTypes"));
    metadata::label_selector(&spec.at("podSelector"));
    for (direction, peers) in [("ingress", "from"), ("egress", "to")] {
        for rule in spec.at(direction).each() {
            rule.at("ports").each().for_each(|port| validate_port(&port));
            rule.at(peers).each().for_each(|peer| validate_peer(&peer));
        }
    }
    if directions.items().len() > 2 {
        directions.invalid("may not specify more than two policyTypes");
    } else {
        directions.each().for_each(|direction| direction.one_of(&["Ingress", "Egress"]));
    }
}

fn validate_port(entry: &Field) {
    entry.at("protocol").one_of(network::PROTOCOLS);
    let port = entry.at("port");
    match *port {
        Value::String(_) => port.check(names::port_name),
        Value::Number(_) => port.in_range(1..=65535),
        _ => {}
    }
    rules::when_given(entry, "endPort", |end| match port.as_i64() {
        Some(start) => end.in_range(start.max(1)..=65535),
        None => end.invalid("may only be specified when `port` is a number"),
    });
}

fn validate_peer(peer: &Field) {
    let selectors: Vec<_> = ["podSelector", "namespaceSelector"].iter().filter_map(|name| peer.given(name)).collect();
    selectors.iter().for_each(metadata::label_selector);
    rules::when_given(peer, "ipBlock", validate_block);
    match (peer["ipBlock"].is_null(), selectors.is_empty()) {
        (true, true) => peer.required("must specify a peer"),
        (false, false) => peer.forbidden("may not specify both ipBlock and another peer"),
        _ => {}
    }
}

fn validate_block(block: &Field) {
    let Some(whole) = block.at("cidr").need().and_then(|it| network::cidr(it, false)) else { return };
    for except in block.at("except").each() {
        if network::cidr(&except, false)
            .is_some_and(|part| part.prefix_len() == whole.prefix_len() || !whole.contains(&part))
        {
            except.invalid("must be a strict subset of `cidr`");
        }
    }
}
