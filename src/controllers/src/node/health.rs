//! Notices that a node has gone silent.

use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::coordination::v1::Lease;
use coracle_api::types::core::v1::{Node, Pod};
use coracle_api::{Change, Key, Resource, Typed, View, pod};
use coracle_client::driver::{Controller, Plan, Step};
use coracle_client::{Event, Request, Snapshot};
use serde_json::{Value, json};

use super::{condition, readiness};
use crate::conditions::{self, Condition};

const LEASE_NAMESPACE: &str = "kube-node-lease";
/// For a node that has never reported.
const STARTUP_GRACE_SECONDS: i64 = 60;

pub struct NodeHealth {
    pub grace_seconds: i64,
}

/// A node's clock may differ from this one, so only a change of its heartbeats counts, at the time that it is seen.
struct Sighting {
    heartbeats: [Option<Timestamp>; 2],
    at: Timestamp,
    was_ready: bool,
}

impl Controller for NodeHealth {
    fn name(&self) -> &'static str {
        "node-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Node::resource(), Lease::resource(), Pod::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        let key = &change.object.meta.key;
        let is_heartbeat = resource.kind == "Node" || (resource.kind == "Lease" && *key.namespace == *LEASE_NAMESPACE);
        Vec::from_iter(is_heartbeat.then(|| Key::cluster(&key.name)))
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(node) = snapshot.get::<Node>(key) else { return Plan::default() };
        let lease = snapshot.get::<Lease>(&Key::new(LEASE_NAMESPACE, &key.name));
        let heartbeats = [
            lease.and_then(|lease| Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)),
            condition(&node, "Ready").and_then(|ready| Some(ready.last_heartbeat_time.as_ref()?.0)),
        ];
        let earlier = snapshot.recall::<Sighting>();
        let at = earlier.filter(|it| it.heartbeats == heartbeats).map_or(now, |it| it.at.min(now));
        let has_reported = !readiness(&node).is_empty();
        let deadline = time::after(at, if has_reported { self.grace_seconds } else { STARTUP_GRACE_SECONDS });
        let is_ready = readiness(&node) == "True";
        let plan = if deadline > now {
            Plan::default().waking_at(Some(deadline))
        } else {
            Plan::of(Request::edit_status(Node::resource(), &node.object, |status| mark_unknown(status, now)))
        };
        let was_ready = earlier.is_none_or(|it| it.was_ready || snapshot.last_failure.is_some());
        let plan = plan.remembering(Sighting { heartbeats, at, was_ready: is_ready });
        if is_ready || !was_ready || !has_reported {
            return plan;
        }
        // Services stop sending traffic to its pods. This is done once, so as not to fight a kubelet that still runs.
        let message = format!("Node {} status is now: NodeNotReady", key.name);
        let ready_pods = snapshot.on_node::<Pod>(&key.name).into_iter().filter(|pod| pod::is_ready(pod));
        plan.noting([Event::normal(Node::resource(), node.meta(), "NodeNotReady", message)])
            .then(ready_pods.map(|pod| unready(&pod, now)))
    }
}

fn unready(pod: &View<Pod>, now: Timestamp) -> Step {
    let ready = json!({"type": "Ready", "status": "False", "lastTransitionTime": time::format(now)});
    Request::merge_into(Pod::resource(), pod.meta(), json!({"status": {"conditions": [ready]}}))
        .at("status")
        .announced(Event::warning(Pod::resource(), pod.meta(), "NodeNotReady", "Node is not ready"))
}

fn mark_unknown(status: &mut Value, now: Timestamp) {
    for kind in ["Ready", "MemoryPressure", "DiskPressure", "PIDPressure"] {
        let (reason, message) = match conditions::find(status, kind)["status"].text() {
            "Unknown" => continue,
            "" => ("NodeStatusNeverUpdated", "Kubelet never posted node status."),
            _ => ("NodeStatusUnknown", "Kubelet stopped posting node status."),
        };
        let stored = Condition::new(kind, false, reason, message).set(status, now);
        (stored["status"], stored["lastTransitionTime"]) = ("Unknown".into(), time::format(now).into());
    }
}
