//! Whether the node takes a pod that was bound to it, or a pod's new size. The scheduler may have been bypassed.

use std::cmp::Reverse;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::placement::{host_ports, ports_collide, selects_node};
use coracle_api::pod::{self, Amounts};
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Node, Pod, Taint};
use coracle_api::{Object, Quantity, View};

use crate::eviction::{Condition, Pressure};
use crate::pod::Ending;
use crate::pods::Handle;
use crate::{Kubelet, qos, static_pods};

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Admitted,
    /// It will fit once pods that are stopping have gone.
    Wait,
    Rejected(Ending),
}

/// A resource of which there is too little.
#[derive(Debug, PartialEq)]
pub struct Shortage {
    pub resource: String,
    pub requested: i64,
    pub used: i64,
    pub capacity: i64,
}

impl std::fmt::Display for Shortage {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { resource, requested, used, capacity } = self;
        write!(
            out,
            "Node didn't have enough resource: {resource}, requested: {requested}, used: {used}, capacity: {capacity}"
        )
    }
}

fn needs(pod: &Pod) -> Amounts {
    pod::requests(pod.spec.or_empty()).into_iter().chain([("pods".into(), Quantity::from_units(1))]).collect()
}

/// An extended resource that the node does not list is managed for the cluster as a whole.
fn shortage(pod: &Pod, others: &[&Pod], node: &Node) -> Option<Shortage> {
    let (allocatable, mut used) = (pod::amounts(&node.status.or_empty().allocatable), Amounts::new());
    others.iter().for_each(|other| pod::add(&mut used, &needs(other)));
    needs(pod).into_iter().filter(|(name, _)| allocatable.contains_key(name) || !name.contains('/')).find_map(
        |(resource, requested)| {
            let count = |amount: Option<&Quantity>| {
                amount.map_or(0, |amount| if resource == "cpu" { amount.millis() } else { amount.units() })
            };
            let [requested, used, capacity] =
                [Some(&requested), used.get(&resource), allocatable.get(&resource)].map(count);
            (requested > 0 && requested > capacity.saturating_sub(used)).then_some(Shortage {
                resource,
                requested,
                used,
                capacity,
            })
        },
    )
}

pub fn rejection(reason: &str, why: impl std::fmt::Display) -> Ending {
    Ending {
        reason: reason.into(),
        message: format!("Pod was rejected: {why}"),
        grace_seconds: None,
        is_disruption: false,
    }
}

/// What keeps the pod from running beside `others`.
fn crowding(pod: &Pod, others: &[&Pod], node: &Node) -> Option<Ending> {
    let mut taken = others.iter().flat_map(|other| host_ports(other.spec.or_empty()));
    if taken.any(|port| host_ports(pod.spec.or_empty()).any(|own| ports_collide(own, port))) {
        let why = "Predicate NodePorts failed: node(s) didn't have free ports for the requested pod ports";
        return Some(rejection("NodePorts", why));
    }
    shortage(pod, others, node).map(|shortage| rejection(&format!("OutOf{}", shortage.resource), shortage))
}

/// What keeps the pod from this node, whatever else runs there.
fn misfit(pod: &Pod, node: &View<Node>, pressure: &Pressure) -> Option<Ending> {
    let spec = pod.spec.or_empty();
    let tolerates = |taint: &Taint| pod::tolerates(spec.tolerations.or_empty(), taint);
    let memory_taint =
        Taint { key: "node.kubernetes.io/memory-pressure".into(), effect: "NoSchedule".into(), ..Taint::default() };
    let is_affected =
        |condition| condition != Condition::Memory || (qos::class(pod) == "BestEffort" && !tolerates(&memory_taint));
    let mut taints = node.spec.or_empty().taints.or_empty().iter();
    if spec.os.as_ref().is_some_and(|os| os.name != "linux") {
        Some(rejection("PodOSNotSupported", "Failed to admit pod as the OS field doesn't match node OS"))
    } else if !selects_node(spec, node.meta()) {
        Some(rejection(
            "NodeAffinity",
            "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector",
        ))
    } else if !static_pods::is_static(pod) && taints.any(|taint| taint.effect == "NoExecute" && !tolerates(taint)) {
        Some(rejection(
            "TaintToleration",
            "Predicate TaintToleration failed: node(s) had taints that the pod didn't tolerate",
        ))
    } else {
        let condition =
            Condition::ALL.into_iter().find(|it| pressure.holds(*it) && is_affected(*it) && !qos::is_critical(pod));
        condition.map(|it| rejection("Evicted", format_args!("The node had condition: [{}]. ", it.name())))
    }
}

/// The pods that must go for a critical one to fit: the least protected first, and none that need not.
fn victims<'a>(pod: &Pod, staying: &[&'a Pod], node: &Node) -> Option<Vec<&'a Pod>> {
    let (mut kept, mut candidates): (Vec<&Pod>, Vec<&Pod>) = staying.iter().partition(|other| qos::is_critical(other));
    if !qos::is_critical(pod) || shortage(pod, &kept, node).is_some() {
        return None;
    }
    let rank = |other: &&Pod| {
        (
            ["Guaranteed", "Burstable"].iter().position(|it| *it == qos::class(other)).unwrap_or(2),
            -i64::from(qos::priority(other)),
        )
    };
    // The most protected have the first claim to stay.
    candidates.sort_by_key(rank);
    candidates.retain(|candidate| {
        kept.push(candidate);
        let must_go = shortage(pod, &kept, node).is_some();
        if must_go {
            kept.pop();
        }
        must_go
    });
    (!candidates.is_empty()).then_some(candidates)
}

impl Kubelet {
    /// A pod whose device plug-in is away waits for it, so devices are not counted here.
    fn node_without_devices(&self) -> anyhow::Result<View<Node>> {
        let (node, devices) = (self.node()?, self.plugins.device_counts());
        if devices.is_empty() {
            return Ok(node);
        }
        let mut value = node.object.value();
        devices.keys().for_each(|resource| _ = value["status"]["allocatable"].remove(resource));
        Ok(View::of(&Object::from_value(&value)).unwrap_or(node))
    }

    /// Sets the pod's resources aside, if it may run.
    pub(crate) async fn admit(&self, pod: &View<Pod>) -> anyhow::Result<Verdict> {
        if let Err((reason, why)) = crate::pod::check_enforceable(pod, &self.config.settings) {
            return Ok(Verdict::Rejected(rejection(reason, why)));
        }
        // The scheduler may have seen a newer node than the last heartbeat did.
        self.fetch_node().await.ok();
        let (node, mut workers) = (self.node_without_devices()?, self.workers.lock());
        if let Some(ending) = misfit(pod, &node, &self.pressure.lock()) {
            return Ok(Verdict::Rejected(ending));
        }
        let holders = |with_leaving: bool| -> Vec<&Pod> {
            let counted = workers.values().filter(|worker| with_leaving || !worker.is_leaving());
            counted.filter_map(|worker| worker.granted.as_deref()).collect()
        };
        let (all, staying) = (holders(true), holders(false));
        if let Some(ending) = crowding(pod, &staying, &node) {
            let Some(victims) = victims(pod, &staying, &node) else { return Ok(Verdict::Rejected(ending)) };
            for worker in victims.iter().filter_map(|victim| workers.get(victim.metadata.uid.or_empty())) {
                worker.end(Ending::disruption("Preempting", "Preempted in order to admit critical pod".into(), None));
            }
            return Ok(Verdict::Wait);
        }
        let is_predecessor = |other: &&Pod| {
            (&other.metadata.namespace, &other.metadata.name) == (&pod.metadata.namespace, &pod.metadata.name)
        };
        if crowding(pod, &all, &node).is_some() || (static_pods::is_static(pod) && all.iter().any(is_predecessor)) {
            return Ok(Verdict::Wait);
        }
        workers.entry(pod.meta().uid.clone()).and_modify(|worker| worker.granted = Some(pod.clone()));
        Ok(Verdict::Admitted)
    }

    /// Sets aside the pod's new resources in place of its old ones, or says why not: `Infeasible` or `Deferred`.
    pub(crate) fn regrant(&self, pod: &View<Pod>) -> anyhow::Result<Option<(&'static str, String)>> {
        let (node, mut workers) = (self.node_without_devices()?, self.workers.lock());
        if let Some(Shortage { resource, requested, capacity, .. }) = shortage(pod, &[], &node) {
            let why =
                format!("Node didn't have enough capacity: {resource}, requested: {requested}, capacity: {capacity}");
            return Ok(Some(("Infeasible", why)));
        }
        let lack = |pod: &View<Pod>| {
            let others = workers.iter().filter(|(uid, _)| **uid != pod.meta().uid);
            shortage(pod, &Vec::from_iter(others.filter_map(|(_, it)| it.granted.as_deref())), &node)
        };
        let rank = |(pod, since): &(View<Pod>, Timestamp)| {
            (Reverse(qos::priority(pod)), qos::class(pod) != "Guaranteed", *since)
        };
        let waiting = workers.get(&pod.meta().uid).and_then(Handle::deferred);
        // The one ahead has been woken too, and wakes this one when it has its grant.
        let is_ahead = |other: &(View<Pod>, Timestamp)| {
            waiting.as_ref().is_some_and(|own| rank(other) < rank(own)) && lack(&other.0).is_none()
        };
        let refusal = lack(pod).map(|shortage| shortage.to_string()).or_else(|| {
            let is_outranked = workers.values().filter_map(Handle::deferred).any(|other| is_ahead(&other));
            is_outranked.then(|| "Another pod's resize comes first".into())
        });
        let Some(worker) = workers.get_mut(&pod.meta().uid) else { return Ok(None) };
        if let Some(why) = refusal {
            worker.deferred_since = Some(waiting.map_or_else(time::now, |(_, since)| since));
            return Ok(Some(("Deferred", why)));
        }
        (worker.granted, worker.deferred_since) = (Some(pod.clone()), None);
        self.freed.send_replace(());
        Ok(None)
    }

    /// Replaces the granted version of a pod by a newer one with the same resources.
    pub(crate) fn refresh_grant(&self, pod: &View<Pod>) {
        if let Some(granted) = self.workers.lock().get_mut(&pod.meta().uid).and_then(|worker| worker.granted.as_mut()) {
            *granted = pod.clone();
        }
    }

    pub(crate) fn release(&self, uid: &str) {
        self.workers.lock().entry(uid.to_owned()).and_modify(|worker| worker.granted = None);
        self.freed.send_replace(());
    }

    /// This blocks.
    pub(crate) fn weigh_classes(&self) -> anyhow::Result<()> {
        qos::weigh_burstable(self.staying_pods().iter().map(|pod| &**pod), &self.config.settings)
    }
}

#[cfg(test)]
mod tests {
    use coracle_api::Typed;
    use serde_json::json;

    use super::*;

    fn pod(name: &str, class: &str, priority: i32, cpu: &str) -> Pod {
        let container = json!({"name": "c", "resources": {"requests": {"cpu": cpu, "example.com/elsewhere": "1"}}});
        let pod = json!({"metadata": {"name": name}, "spec": {"priority": priority, "containers": [container]}, "status": {"qosClass": class}});
        Pod::decode(pod.to_string().as_bytes()).unwrap()
    }

    fn node() -> Node {
        Node::decode(br#"{"status": {"allocatable": {"cpu": "2", "pods": "10"}}}"#).unwrap()
    }

    #[test]
    fn a_pod_that_does_not_fit_is_told_what_is_short() {
        let other = pod("other", "Burstable", 0, "1500m");
        assert_eq!(crowding(&pod("new", "Burstable", 0, "500m"), &[&other], &node()), None);
        let ending = crowding(&pod("new", "Burstable", 0, "501m"), &[&other], &node()).unwrap();
        assert_eq!(ending.reason, "OutOfcpu");
        assert!(ending.message.ends_with("cpu, requested: 501, used: 1500, capacity: 2000"), "{}", ending.message);
    }

    #[test]
    fn a_critical_pod_displaces_no_more_than_it_must() {
        let others =
            [pod("safe", "Guaranteed", 0, "1"), pod("idle", "BestEffort", 0, "0"), pod("low", "Burstable", 0, "1")];
        let chosen = |priority, cpu| {
            let victims = victims(&pod("new", "Burstable", priority, cpu), &others.each_ref(), &node())?;
            Some(Vec::from_iter(victims.iter().map(|victim| victim.metadata.name.or_empty())))
        };
        assert_eq!(chosen(2_000_000_000, "1"), Some(vec!["low"]));
        assert_eq!(chosen(2_000_000_000, "3"), None);
        assert_eq!(chosen(1000, "1"), None);
    }
}
