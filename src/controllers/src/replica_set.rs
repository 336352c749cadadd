//! ReplicaSets and ReplicationControllers, which differ only in how they select their pods.

use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::Timestamp;
use coracle_api::types::apps::v1::ReplicaSet;
use coracle_api::types::core::v1::{Pod, ReplicationController};
use coracle_api::{Change, Key, LabelSelector, Meta, Resource, Typed, View, pod};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Request, Snapshot};
use serde_json::{Value, json};

use crate::conditions::{self, Condition};
use crate::ownership;
use crate::pods::{self, Availability, BURST};

const FAILURE: &str = "ReplicaFailure";

pub struct Replicas<K>(&'static str, PhantomData<K>);

pub const REPLICA_SETS: Replicas<ReplicaSet> = Replicas("replicaset-controller", PhantomData);
pub const REPLICATION_CONTROLLERS: Replicas<ReplicationController> = Replicas("replication-controller", PhantomData);

pub trait Replicated: Typed {
    fn selector(&self) -> LabelSelector;
}

impl Replicated for ReplicaSet {
    fn selector(&self) -> LabelSelector {
        LabelSelector::from_typed(&self.spec.or_empty().selector)
    }
}

impl Replicated for ReplicationController {
    fn selector(&self) -> LabelSelector {
        LabelSelector::from_labels(self.spec.or_empty().selector.or_empty())
    }
}

impl<K: Replicated> Controller for Replicas<K> {
    fn name(&self) -> &'static str {
        self.0
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![K::resource(), Pod::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        ownership::owners_to_wake(resource, change, snapshot, K::selector)
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(set) = snapshot.get::<K>(key) else { return Plan::default() };
        let mut own: Vec<View<Pod>> = match ownership::claim(&set, &set.selector(), snapshot) {
            Ok(own) => own,
            Err(changes) => return Plan::of(changes),
        };
        own.retain(|pod| pod::is_active(pod));
        let spec = set.object.value()["spec"].take();
        let wanted = if set.meta().deleted.is_some() { own.len() } else { spec["replicas"].int().max(0) as usize };
        let availability = Availability::new(spec["minReadySeconds"].int().try_into().ok(), now);
        let labels = LabelSelector::from_json(&json!({"matchLabels": spec["template"]["metadata"]["labels"]}));
        let report = Request::edit_status(K::resource(), &set.object, |status| {
            *status = json!({
                "replicas": own.len(),
                "fullyLabeledReplicas": own.iter().filter(|pod| labels.matches(&pod.meta().labels)).count(),
                "readyReplicas": own.iter().filter(|pod| pod::is_ready(pod)).count(),
                "availableReplicas": own.iter().filter(|pod| availability.holds(pod)).count(),
                "observedGeneration": set.meta().generation,
                "conditions": status["conditions"],
            });
            note_failure(status, snapshot, wanted.cmp(&own.len()), now);
        });

        let plan = Plan::of(report).waking_at(availability.next(&own));
        if own.len() > wanted {
            let crowds = crowds(set.meta(), K::resource(), snapshot);
            let crowd = |pod: &Pod| crowds.get(pods::node_name(pod)).copied().unwrap_or(0);
            own.sort_by_cached_key(|pod| pods::worth_keeping(pod, crowd(pod)));
            plan.then(own.iter().take((own.len() - wanted).min(BURST)).map(|pod| pods::delete(&set, pod)))
        } else {
            let missing = 0..(wanted - own.len()).min(BURST);
            plan.then(missing.map(|_| pods::create(&set, pods::from_template(&set, &spec["template"]))))
        }
    }
}

/// How many active pods each node has of this set and of its controller's other sets.
fn crowds(set: &Meta, resource: &Arc<Resource>, snapshot: &Snapshot) -> HashMap<String, usize> {
    let sets = match set.controller() {
        Some(parent) => snapshot.cache(resource).owned_by(&parent.uid).iter().map(|it| it.meta.uid.clone()).collect(),
        None => vec![set.uid.clone()],
    };
    let related = sets.iter().flat_map(|uid| snapshot.cache(Pod::resource()).owned_by(uid));
    let mut crowds = HashMap::new();
    for pod in related.filter_map(|pod| View::<Pod>::of(&pod)).filter(|pod| pod::is_active(pod)) {
        *crowds.entry(pods::node_name(&pod).to_owned()).or_default() += 1;
    }
    crowds
}

/// The condition stays as it was first set, until the count is right.
fn note_failure(status: &mut Value, snapshot: &Snapshot, wanted: std::cmp::Ordering, now: Timestamp) {
    match snapshot.last_failure.as_ref().filter(|error| !error.is_conflict()) {
        _ if wanted.is_eq() => conditions::remove(status, FAILURE),
        Some(error) if !conditions::holds(status, FAILURE) => {
            let reason = if wanted.is_gt() { "FailedCreate" } else { "FailedDelete" };
            Condition::new(FAILURE, true, reason, &error.message).set(status, now);
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use coracle_api::time;

    use super::*;
    use crate::testing::*;

    fn set(replicas: i32) -> Value {
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": []}});
        object(
            "apps/v1/ReplicaSet/web",
            json!({"spec": {"replicas": replicas, "minReadySeconds": 30, "selector": {"matchLabels": {"app": "web"}}, "template": template}}),
        )
    }

    fn pod(name: &str, app: &str, ready_since: Option<i64>) -> Value {
        let conditions = ready_since
            .map(|since| json!([{"type": "Ready", "status": "True", "lastTransitionTime": time::format(at(since))}]));
        object(
            &format!("v1/Pod/{name}"),
            json!({"metadata": {"labels": {"app": app}, "ownerReferences": owned_by(&set(0))}, "status": {"conditions": conditions}}),
        )
    }

    fn run(objects: &[Value], now: i64) -> Plan {
        plan(&REPLICA_SETS, &Key::new("ns", "web"), objects, at(now))
    }

    #[test]
    fn unready_and_then_young_pods_go_first() {
        let plan =
            run(&[set(1), pod("old", "web", Some(1)), pod("young", "web", Some(9)), pod("unready", "web", None)], 100);
        assert_eq!(summary(&plan), ["update replicasets/web status", "delete pods/unready", "delete pods/young"]);
    }

    #[test]
    fn a_pod_becomes_available_after_its_wait() {
        let plan = run(&[set(3), pod("a", "web", Some(0)), pod("b", "web", Some(20))], 40);
        assert_eq!(
            written(&plan, "replicasets")[0]["status"],
            json!({"replicas": 2, "fullyLabeledReplicas": 2, "readyReplicas": 2, "availableReplicas": 1})
        );
        assert_eq!((written(&plan, "pods").len(), plan.wake_at), (1, Some(at(50))));
    }

    #[test]
    fn adoption_and_release_come_before_counting() {
        let stray = object("v1/Pod/stray", json!({"metadata": {"labels": {"app": "web"}}}));
        let plan = run(&[set(5), pod("relabelled", "other", None), stray], 0);
        assert_eq!(summary(&plan), ["patch pods/relabelled", "patch pods/stray"]);
        let owners: Vec<_> = written(&plan, "pods").iter().map(|patch| &patch["metadata"]["ownerReferences"]).collect();
        assert_eq!(owners, [&json!([]), &owned_by(&set(0))]);
    }

    #[test]
    fn of_equal_pods_those_on_a_crowded_node_go_first() {
        let on = |name: &str, node: &str| with(pod(name, "web", Some(1)), json!({"spec": {"nodeName": node}}));
        let plan = run(&[set(2), on("a", "quiet"), on("b", "crowded"), on("c", "crowded")], 100);
        assert_eq!(summary(&plan)[1..], ["delete pods/b"]);
    }

    #[test]
    fn a_replication_controller_reports_a_refused_create() {
        let spec = json!({"replicas": 1, "selector": {"app": "web"}, "template": set(0)["spec"]["template"]});
        let mut snapshot = Snapshot::from_objects(&[object("v1/ReplicationController/web", json!({"spec": spec}))]);
        snapshot.last_failure = Some(coracle_api::Status::bad_request("exceeded quota"));
        let plan = REPLICATION_CONTROLLERS.plan(&Key::new("ns", "web"), &snapshot, at(0));
        assert_eq!(summary(&plan), ["update replicationcontrollers/web status", "create pods/"]);
        assert_eq!(condition(written(&plan, "replicationcontrollers")[0], "ReplicaFailure")["reason"], "FailedCreate");
    }
}
