//! Deletes the pods that no kubelet will: those of a node that is gone or out of service, and old finished ones.

use std::sync::Arc;

use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Node, Pod};
use coracle_api::{Change, Key, Resource, Typed, View, pod};
use coracle_client::driver::{Controller, Plan, Step};
use coracle_client::{DeleteOptions, Request, Snapshot};
use serde_json::{Value, json};

use super::{is_out_of_service, readiness};
use crate::pods::{self, BURST};

/// How long a node may be missing before its pods go, so that it can register again.
const QUARANTINE_SECONDS: i64 = 40;

/// A key names a node. The empty one stands for the pods on none, and for the finished ones.
pub struct PodCollection {
    /// Zero for no limit.
    pub most_finished: usize,
}

struct MissingSince(Timestamp);

impl Controller for PodCollection {
    fn name(&self) -> &'static str {
        "pod-garbage-collector"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Node::resource(), Pod::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        if resource.kind == "Node" {
            return vec![change.object.meta.key.clone()];
        }
        let Some(pod) = View::<Pod>::of(&change.object) else { return Vec::new() };
        let node = Key::cluster(pods::node_name(&pod));
        let is_stranded = !node.name.is_empty() && snapshot.cache(Node::resource()).get(&node).is_none();
        let may_be_surplus = pod::is_finished(&pod) && self.may_have_too_many(snapshot);
        (is_stranded || pod.meta().deleted.is_some())
            .then_some(node)
            .into_iter()
            .chain(may_be_surplus.then(Key::default))
            .collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let there = || snapshot.on_node::<Pod>(&key.name).into_iter();
        let leaving = || there().filter(|pod| pod.meta().deleted.is_some()).filter_map(|pod| remove(&pod, None));
        if key.name.is_empty() {
            return Plan::of(leaving().chain(self.surplus(snapshot).iter().filter_map(|pod| remove(pod, None))));
        } else if let Some(node) = snapshot.get::<Node>(key) {
            let is_given_up = is_out_of_service(&node) && readiness(&node) != "True";
            return if is_given_up { Plan::of(leaving()) } else { Plan::default() };
        } else if there().next().is_none() {
            return Plan::default();
        }
        let since = snapshot.recall::<MissingSince>().map_or(now, |it| it.0);
        let why = coracle_api::pod::disruption("DeletionByPodGC", "PodGC: node no longer exists", now);
        match time::after(since, QUARANTINE_SECONDS) {
            end if end > now => Plan::default().waking_at(Some(end)),
            _ => Plan::of(there().filter_map(|pod| remove(&pod, Some(&why)))),
        }
        .remembering(MissingSince(since))
    }
}

impl PodCollection {
    fn may_have_too_many(&self, snapshot: &Snapshot) -> bool {
        self.most_finished > 0 && snapshot.cache(Pod::resource()).count() > self.most_finished
    }

    /// Evicted pods first, then the oldest.
    fn surplus(&self, snapshot: &Snapshot) -> Vec<View<Pod>> {
        let mut finished = if self.may_have_too_many(snapshot) { snapshot.list::<Pod>("") } else { Vec::new() };
        finished.retain(|pod| pod::is_finished(pod) && pod.meta().deleted.is_none());
        finished.sort_by_key(|pod| {
            (pod.status.as_ref().and_then(|it| it.reason.as_deref()) != Some("Evicted"), pod.meta().created)
        });
        finished.truncate(finished.len().saturating_sub(self.most_finished).min(BURST));
        finished
    }
}

/// Fails the pod first, since a Job waits for that. `None` if only finalizers hold it.
fn remove(pod: &View<Pod>, why: Option<&Value>) -> Option<Step> {
    let delete = Request::delete(Pod::resource(), pod.meta(), DeleteOptions::at_once());
    if pod::is_finished(pod) {
        return (pod.metadata.deletion_grace_period_seconds != Some(0)).then(|| delete.into());
    }
    let mut patch = json!({"status": {"phase": "Failed"}});
    if let Some(why) = why {
        patch["status"]["conditions"] = json!([why]);
    }
    Some(Request::merge_into(Pod::resource(), pod.meta(), patch).at("status").followed_by(delete))
}
