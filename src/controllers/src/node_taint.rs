use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::Node;
use coracle_api::{Change, Key, Resource, Typed};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Request, Snapshot};
use serde_json::json;

/// Admission taints every new node as not ready. This lifts the taint once the node says that it is.
pub struct ReadyNodes;

impl Controller for ReadyNodes {
    fn name(&self) -> &'static str {
        "node-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Node::resource()]
    }

    fn wakes(&self, _: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        vec![change.object.meta.key.clone()]
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        let Some(stored) = snapshot.cache(Node::resource()).get(key) else { return Plan::default() };
        let node = stored.value();
        let is_ready =
            node["status"]["conditions"].items().iter().any(|it| it["type"] == "Ready" && it["status"] == "True");
        let (lifted, kept): (Vec<_>, Vec<_>) =
            node["spec"]["taints"].items().iter().partition(|taint| taint["key"] == "node.kubernetes.io/not-ready");
        let patch = || Request::patch(Node::resource(), &stored.meta, json!({"spec": {"taints": kept}}));
        Plan::of((is_ready && !lifted.is_empty()).then(patch))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, object, plan, written};

    #[test]
    fn only_a_ready_node_loses_the_taint_and_it_keeps_others() {
        let taints = ["node.kubernetes.io/not-ready", "mine"].map(|key| json!({"key": key, "effect": "NoSchedule"}));
        for (ready, expected) in [("True", vec![json!([taints[1]])]), ("False", vec![])] {
            let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
            let node = object("v1/Node/n", json!({"spec": {"taints": taints}, "status": status}));
            let plan = plan(&ReadyNodes, &Key::new("ns", "n"), &[node], at(0));
            assert_eq!(
                written(&plan, "nodes").iter().map(|it| it["spec"]["taints"].clone()).collect::<Vec<_>>(),
                expected
            );
        }
    }
}
