use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Node, Pod, Taint};
use coracle_api::{Change, Key, Resource, Typed, View, pod};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{DeleteOptions, Event, Request, Snapshot};
use serde_json::json;

use super::{is_relabelled_or_tainted, taints_of};
use crate::pods;

/// Deletes the pods that do not tolerate a `NoExecute` taint of their node, or no longer do.
pub struct TaintEviction;

/// A pod's UID, and since when it has been seen under such a taint.
struct Exposed(String, Timestamp);

fn evicting_taints(pod: &View<Pod>, snapshot: &Snapshot) -> Vec<Taint> {
    let node = snapshot.get::<Node>(&Key::cluster(pods::node_name(pod)));
    node.iter().flat_map(|node| taints_of(node)).filter(|taint| taint.effect == "NoExecute").cloned().collect()
}

impl Controller for TaintEviction {
    fn name(&self) -> &'static str {
        "taint-eviction-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Pod::resource(), Node::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let pods = match resource.kind.as_str() {
            "Pod" => Vec::from_iter(View::of(&change.object).filter(|pod| !evicting_taints(pod, snapshot).is_empty())),
            _ if is_relabelled_or_tainted(change) => snapshot.on_node(&change.object.meta.key.name),
            _ => Vec::new(),
        };
        pods.iter().map(|pod| pod.meta().key.clone()).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(pod) = snapshot.get::<Pod>(key).filter(|pod| pod.meta().deleted.is_none()) else {
            return Plan::default();
        };
        let seen = snapshot.recall::<Exposed>().filter(|it| it.0 == pod.meta().uid).map_or(now, |it| it.1);
        let end_of_patience = |taint: &Taint| {
            let mut tolerations = pod.spec.or_empty().tolerations.or_empty().chunks(1);
            let patience =
                tolerations.find(|one| pod::tolerates(one, taint)).map_or(Some(0), |one| one[0].toleration_seconds)?;
            let since = taint.time_added.as_ref().map_or(seen, |added| added.0.max(pod.meta().created).min(seen));
            // A pod that seems to be this long overdue has seen the clock jump.
            let since = if time::after(time::after(since, patience), 86_400) < seen { seen } else { since };
            Some(time::after(since, patience))
        };
        match evicting_taints(&pod, snapshot).iter().filter_map(end_of_patience).min() {
            None => Plan::default(),
            Some(end) if end > now => {
                Plan::default().waking_at(Some(end)).remembering(Exposed(pod.meta().uid.clone(), seen))
            }
            Some(_) => {
                let why = coracle_api::pod::disruption(
                    "DeletionByTaintManager",
                    "Taint manager: deleting due to NoExecute taint",
                    now,
                );
                let event = Event::normal(
                    Pod::resource(),
                    pod.meta(),
                    "TaintManagerEviction",
                    format!("Marking for deletion Pod {key}"),
                );
                let delete = Request::delete(Pod::resource(), pod.meta(), DeleteOptions::default()).announced(event);
                let mark = Request::merge_into(Pod::resource(), pod.meta(), json!({"status": {"conditions": [why]}}));
                Plan::of([mark.at("status").followed_by(delete)]).remembering(Exposed(pod.meta().uid.clone(), seen))
            }
        }
    }
}
