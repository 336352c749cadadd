//! Ports of the node that lead to pods. They have a table of their own, which exists only while some pod has one.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use coracle_host::pod_network::HostPort;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::nft::{self, Table, meta, payload, prefix, test};

const TABLE: Table = Table("coracle-host-ports");

#[derive(Default)]
pub struct HostPorts(Mutex<BTreeMap<Ipv4Addr, Vec<HostPort>>>);

impl HostPorts {
    pub async fn set(&self, pod: Ipv4Addr, ports: &[HostPort]) -> anyhow::Result<()> {
        let mut all = self.0.lock().await;
        let before = if ports.is_empty() { all.remove(&pod) } else { all.insert(pod, ports.to_vec()) };
        if before.unwrap_or_default() == ports {
            Ok(())
        } else {
            nft::apply(&crate::proxy::find_nft()?, commands(&all)).await
        }
    }
}

fn commands(all: &BTreeMap<Ipv4Addr, Vec<HostPort>>) -> Vec<Value> {
    let mut commands = Vec::from(["add", "delete"].map(|verb| TABLE.command(verb, "table", json!({}))));
    if all.is_empty() {
        return commands;
    }
    let (source, destination) = (payload("ip", "saddr"), payload("ip", "daddr"));
    let loopback = prefix(ipnet::Ipv4Net::new_assert(Ipv4Addr::LOCALHOST, 8));
    let (mut translate, mut masquerade, mut guard) = (Vec::new(), Vec::new(), Vec::new());
    for (pod, ports) in all {
        for port in ports.iter().filter(|port| port.address.is_none_or(|address| address.is_ipv4())) {
            let to_node = match port.address {
                Some(address) => test(destination.clone(), "==", json!(address)),
                None => test(json!({"fib": {"result": "type", "flags": ["daddr"]}}), "==", "local".into()),
            };
            let (protocol, number) = (
                test(meta("l4proto"), "==", json!(port.protocol)),
                test(payload("th", "dport"), "==", port.port.into()),
            );
            translate.push(json!([to_node, protocol, number, {"dnat": {"addr": pod, "port": port.container_port}}]));
        }
        // A pod can answer neither itself nor the node's loopback through the node.
        for from in [loopback.clone(), json!(pod)] {
            masquerade.push(json!([test(source.clone(), "==", from), test(destination.clone(), "==", json!(pod)), {"masquerade": null}]));
        }
    }
    // A link that carries loopback addresses must not let its pod reach what listens there, nor outsiders a port there.
    let from_outside = test(meta("iifname"), "!=", "lo".into());
    guard.extend(
        [source, destination].map(|end| json!([from_outside, test(end, "==", loopback.clone()), {"drop": null}])),
    );

    commands.push(TABLE.command("add", "table", json!({})));
    let chains = [
        ("filter", "prerouting", -300, &guard),
        ("nat", "prerouting", -99, &translate),
        ("nat", "output", -99, &translate),
        ("nat", "postrouting", 101, &masquerade),
    ];
    commands.extend(
        chains.into_iter().flat_map(|(kind, hook, priority, rules)| TABLE.base_chain(kind, hook, priority, rules)),
    );
    commands
}
