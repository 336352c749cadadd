//! The pods' own table: their way out of the cluster, and the ports of the node that lead to them.

use std::net::{IpAddr, SocketAddr};

use coracle_host::pod_network::HostPort;
use ipnet::IpNet;
use serde_json::json;

use crate::Family;
use crate::nft::Part;
use crate::nft::syntax::*;

/// `cluster` is the range of all pods in one family, and `pods` are those of the node that have host ports.
pub fn of(cluster: IpNet, pods: &[(IpAddr, &[HostPort])]) -> Part {
    let (family, mut part) = (Family::of(cluster.addr()), Part::default());
    let (from, to, loopback) = (|| source(family), || destination(family), prefix(family.loopback()));
    let mut masquerade = vec![json!([is(from(), prefix(cluster)), is_not(to(), prefix(cluster)), act("masquerade")])];
    let mut forward = Vec::new();
    for (pod, ports) in pods {
        for own in ports.iter().filter(|own| own.address.is_none_or(|address| family.has(&address))) {
            let to_node = own.address.map_or(is_of_node("daddr"), |address| is(to(), json!(address)));
            let target = translate(SocketAddr::new(*pod, own.container_port));
            forward.push(json!([to_node, is(meta("l4proto"), &*own.protocol), is(port(), own.port), target]));
        }
        // A pod can answer neither itself nor the node's loopback through the node.
        let unanswerable = [loopback.clone(), json!(pod)];
        masquerade.extend(unanswerable.map(|peer| json!([is(from(), peer), is(to(), json!(pod)), act("masquerade")])));
    }
    part.base_chain("nat", "postrouting", 101, &masquerade);
    if !forward.is_empty() {
        // IPv6 cannot carry its loopback address over a link.
        forward.splice(..0, (family == Family::V6).then(|| json!([is(to(), loopback.clone()), act("return")])));
        ["prerouting", "output"].iter().for_each(|hook| part.base_chain("nat", hook, -99, &forward));
        // A link that carries loopback addresses must not let its pod reach what listens there, nor outsiders a port there.
        let guard =
            [from(), to()].map(|end| json!([is_not(meta("iifname"), "lo"), is(end, loopback.clone()), act("drop")]));
        part.base_chain("filter", "prerouting", -300, &guard);
    }
    part
}
