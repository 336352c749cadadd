//! The life of nodes, and of the pods that they leave behind.

pub mod eviction;
pub mod health;
pub mod pod_collection;
pub mod ranges;
pub mod taints;
#[cfg(test)]
mod tests;

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Node, NodeCondition, Taint};
use coracle_api::{Change, View};

pub fn condition<'a>(node: &'a Node, kind: &str) -> Option<&'a NodeCondition> {
    node.status.or_empty().conditions.or_empty().iter().find(|own| own.type_ == kind)
}

/// `True`, `False` or `Unknown`; empty if the node has not said.
pub fn readiness(node: &Node) -> &str {
    condition(node, "Ready").map_or("", |ready| &ready.status)
}

fn taints_of(node: &Node) -> &[Taint] {
    node.spec.or_empty().taints.or_empty()
}

/// An operator has declared it shut down.
pub fn is_out_of_service(node: &Node) -> bool {
    taints_of(node).iter().any(|taint| taint.key == "node.kubernetes.io/out-of-service")
}

/// True too for a node that is new or gone.
pub fn is_relabelled_or_tainted(change: &Change) -> bool {
    match (change.before.as_ref().and_then(View::<Node>::of), View::<Node>::of(&change.object)) {
        (Some(old), Some(new)) => change.deleted || old.meta().labels != new.meta().labels || old.spec != new.spec,
        _ => true,
    }
}
