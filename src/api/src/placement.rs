//! Whether a pod may be on a node. The scheduler and the kubelet must agree on this.

use std::net::IpAddr;

use crate::access::OrEmpty;
use crate::pod::is_sidecar;
use crate::types::core::v1::{ContainerPort, NodeSelector, NodeSelectorRequirement, NodeSelectorTerm, PodSpec};
use crate::{LabelSelector, Labels, Meta};

pub const ZONE_LABEL: &str = "topology.kubernetes.io/zone";

/// An empty term matches no node.
pub fn matches_term(term: &NodeSelectorTerm, node: &Meta) -> bool {
    let all_hold = |requirements: &[NodeSelectorRequirement], labels: &Labels| {
        let mut selector = LabelSelector::default();
        for each in requirements {
            selector.require(&each.key, &each.operator, each.values.or_empty().to_vec());
        }
        selector.matches(labels)
    };
    let (expressions, fields) = (term.match_expressions.or_empty(), term.match_fields.or_empty());
    expressions.len() + fields.len() > 0
        && all_hold(expressions, &node.labels)
        && (fields.is_empty() || all_hold(fields, &Labels::from([("metadata.name".into(), node.key.name.to_string())])))
}

pub fn matches_selector(selector: &NodeSelector, node: &Meta) -> bool {
    selector.node_selector_terms.iter().any(|term| matches_term(term, node))
}

/// By `nodeSelector` and the required node affinity.
pub fn selects_node(spec: &PodSpec, node: &Meta) -> bool {
    let required =
        &spec.affinity.or_empty().node_affinity.or_empty().required_during_scheduling_ignored_during_execution;
    spec.node_selector.or_empty().iter().all(|(key, value)| node.labels.get(key) == Some(value))
        && required.as_ref().is_none_or(|required| matches_selector(required, node))
}

/// The ports that take one of the node's for as long as the pod runs.
pub fn host_ports(spec: &PodSpec) -> impl Iterator<Item = &ContainerPort> {
    let lasting = spec.init_containers.or_empty().iter().filter(|init| is_sidecar(init)).chain(&spec.containers);
    lasting.flat_map(|container| container.ports.or_empty()).filter(|port| port.host_port > Some(0))
}

/// `None` stands for every address.
pub fn host_address(port: &ContainerPort) -> Option<IpAddr> {
    port.host_ip.or_empty().parse().ok().filter(|address: &IpAddr| !address.is_unspecified())
}

pub fn ports_collide(one: &ContainerPort, other: &ContainerPort) -> bool {
    (one.host_port, &one.protocol) == (other.host_port, &other.protocol)
        && host_address(one).zip(host_address(other)).is_none_or(|(one, other)| one == other)
}
