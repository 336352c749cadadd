//! Turns the conditions of nodes into taints. One plan covers all nodes, since evictions are paced by zone.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::placement::ZONE_LABEL;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Node, Taint};
use coracle_api::{Change, Key, Resource, Typed, View};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Request, Snapshot};
use serde_json::json;

use super::{condition, readiness, taints_of};

const PREFIX: &str = "node.kubernetes.io/";
/// A taint, and the condition and status that call for it. The first two also evict.
const BY_CONDITION: [[&str; 3]; 6] = [
    ["not-ready", "Ready", "False"],
    ["unreachable", "Ready", "Unknown"],
    ["memory-pressure", "MemoryPressure", "True"],
    ["disk-pressure", "DiskPressure", "True"],
    ["pid-pressure", "PIDPressure", "True"],
    ["network-unavailable", "NetworkUnavailable", "True"],
];
const SMALL_ZONE: usize = 50;

pub struct NodeTaints;

fn is_named(taint: &Taint, name: &str) -> bool {
    taint.key.strip_prefix(PREFIX) == Some(name)
}

fn evicts(taint: &Taint) -> bool {
    taint.effect == "NoExecute" && BY_CONDITION[..2].iter().any(|[name, ..]| is_named(taint, name))
}

fn is_down(node: &Node) -> bool {
    matches!(readiness(node), "False" | "Unknown")
}

/// The seconds between two nodes whose pods are evicted. When most of a zone is down, the fault is likely elsewhere.
fn pace(zone: &[View<Node>]) -> Option<i64> {
    let down = zone.iter().filter(|node| is_down(node)).count();
    let is_disrupted = down > 2 && down < zone.len() && down * 100 >= zone.len() * 55;
    if is_disrupted { (zone.len() > SMALL_ZONE).then_some(100) } else { Some(10) }
}

impl Controller for NodeTaints {
    fn name(&self) -> &'static str {
        "node-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Node::resource()]
    }

    fn wakes(&self, _: &Arc<Resource>, _: &Change, _: &Snapshot) -> Vec<Key> {
        vec![Key::default()]
    }

    fn plan(&self, _: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let mut zones = BTreeMap::<_, Vec<View<Node>>>::new();
        for node in snapshot.list::<Node>("") {
            zones.entry(node.meta().labels.get(ZONE_LABEL).cloned()).or_default().push(node);
        }
        // With no node left, evicted pods would have nowhere to go.
        let has_refuge = zones.values().flatten().any(|node| readiness(node) == "True");
        let (mut plan, mut patches) = (Plan::default(), Vec::new());
        for zone in zones.values() {
            let evicting = zone.iter().flat_map(|node| taints_of(node)).filter(|taint| evicts(taint));
            let (mut last, pace) = (evicting.filter_map(|taint| Some(taint.time_added.as_ref()?.0)).max(), pace(zone));
            for node in zone {
                let mut may_evict = has_refuge && is_down(node);
                if may_evict && !taints_of(node).iter().any(evicts) {
                    let turn = pace.map(|seconds| last.map_or(now, |last| time::after(last, seconds)));
                    may_evict = turn.is_some_and(|turn| turn <= now);
                    if may_evict { last = Some(now) } else { plan = plan.waking_at(turn) }
                }
                let taints = wanted(node, may_evict, now);
                let patch = || Request::patch(Node::resource(), node.meta(), json!({"spec": {"taints": taints}}));
                patches.extend((taints != taints_of(node)).then(patch));
            }
        }
        plan.then(patches)
    }
}

fn wanted(node: &Node, may_evict: bool, now: Timestamp) -> Vec<Taint> {
    let mut taints = taints_of(node).to_vec();
    let evicting_since = taints.iter().find(|taint| evicts(taint)).and_then(|taint| taint.time_added.clone());
    let mut keep = |name: &str, effect: &str, is_wanted: bool| {
        let is_it = |taint: &Taint| is_named(taint, name) && taint.effect == effect;
        if !is_wanted {
            taints.retain(|taint| !is_it(taint));
        } else if !taints.iter().any(is_it) {
            let since = evicting_since.clone().filter(|_| effect == "NoExecute").unwrap_or(time::whole_seconds(now));
            taints.push(Taint {
                key: format!("{PREFIX}{name}"),
                effect: effect.into(),
                time_added: Some(since),
                value: None,
            });
        }
    };
    for [name, kind, status] in BY_CONDITION {
        // A node that has not reported is not ready.
        let holds = condition(node, kind).map_or(name == "not-ready", |own| own.status == status);
        keep(name, "NoSchedule", holds);
        if kind == "Ready" {
            keep(name, "NoExecute", holds && may_evict);
        }
    }
    keep("unschedulable", "NoSchedule", node.spec.or_empty().unschedulable == Some(true));
    taints
}
