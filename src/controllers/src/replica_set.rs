use std::cmp::Reverse;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::meta::ObjectMeta;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::apps::v1::{ReplicaSet, ReplicaSetCondition, ReplicaSetStatus};
use coracle_api::types::core::v1::Pod;
use coracle_api::{Change, Key, LabelSelector, Resource, Typed, View, pod};
use coracle_client::driver::{Controller, Plan, Step};
use coracle_client::{DeleteOptions, Event, Request, Snapshot};

use crate::ownership;

/// The most pods that one plan creates or deletes.
const BURST: usize = 500;

pub struct ReplicaSets;

fn selector(set: &ReplicaSet) -> LabelSelector {
    LabelSelector::from_typed(&set.spec.or_empty().selector)
}

impl Controller for ReplicaSets {
    fn name(&self) -> &'static str {
        "replicaset-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![ReplicaSet::resource(), Pod::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        if resource.kind == "Pod" {
            ownership::owners_to_wake(change, snapshot, selector)
        } else {
            vec![change.object.meta.key.clone()]
        }
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(set) = snapshot.get::<ReplicaSet>(key) else { return Plan::default() };
        let mut pods: Vec<View<Pod>> = match ownership::claim(&set, &selector(&set), snapshot) {
            Ok(pods) => pods,
            Err(changes) => return Plan::of(changes),
        };
        pods.retain(|pod| pod::is_active(pod));
        let wanted = if set.meta().deleted.is_some() {
            pods.len()
        } else {
            set.spec.or_empty().replicas.unwrap_or(1).max(0) as usize
        };

        let (mut status, next_available) = status(&set, &pods, now);
        status.conditions = failure(&set, snapshot, wanted.cmp(&pods.len()), now);
        let report = (set.status.as_ref() != Some(&status))
            .then(|| Request::update_status(&ReplicaSet { status: Some(status), ..set.edit() }));

        pods.sort_by_cached_key(worth_keeping);
        let deletes = pods.iter().take(pods.len().saturating_sub(wanted).min(BURST)).map(|pod| delete(&set, pod));
        let creates = (0..wanted.saturating_sub(pods.len()).min(BURST)).map(|_| create(&set));
        Plan::of(report).then(deletes).then(creates).waking_at(next_available)
    }
}

fn create(set: &View<ReplicaSet>) -> Step {
    let template = set.spec.or_empty().template.or_empty();
    let ObjectMeta { labels, annotations, finalizers, .. } = template.metadata.or_empty().clone();
    let metadata = ObjectMeta {
        generate_name: Some(format!("{}-", set.meta().key.name)),
        namespace: set.metadata.namespace.clone(),
        owner_references: Some(vec![ownership::controller_reference(set)]),
        labels,
        annotations,
        finalizers,
        ..ObjectMeta::default()
    };
    Request::create(Pod::resource(), Pod { metadata, spec: template.spec.clone(), status: None }.encode())
        .announced(Event::normal(ReplicaSet::resource(), set.meta(), "SuccessfulCreate", "Created pod: {name}"))
        .or_warn(Event::warning(ReplicaSet::resource(), set.meta(), "FailedCreate", "Error creating: "))
}

fn delete(set: &View<ReplicaSet>, pod: &View<Pod>) -> Step {
    Request::delete(Pod::resource(), pod.meta(), DeleteOptions::default())
        .announced(Event::normal(ReplicaSet::resource(), set.meta(), "SuccessfulDelete", "Deleted pod: {name}"))
        .or_warn(Event::warning(ReplicaSet::resource(), set.meta(), "FailedDelete", "Error deleting: "))
}

fn ready_since(pod: &Pod) -> Option<Timestamp> {
    let ready = pod::condition(pod, "Ready").filter(|ready| ready.status == "True")?;
    Some(ready.last_transition_time.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0))
}

/// The pods that sort first are deleted first.
fn worth_keeping(pod: &View<Pod>) -> impl Ord + use<> {
    let status = pod.status.or_empty();
    let cost = pod.metadata.annotations.or_empty().get("controller.kubernetes.io/pod-deletion-cost");
    (
        pod.spec.or_empty().node_name.is_some(),
        ["Pending", "Unknown", "Running"].iter().position(|phase| *phase == status.phase.or_empty()),
        pod::is_ready(pod),
        cost.and_then(|cost| cost.parse::<i32>().ok()).unwrap_or(0),
        Reverse(ready_since(pod)),
        Reverse(status.container_statuses.or_empty().iter().map(|container| container.restart_count).max()),
        Reverse(pod.meta().created),
    )
}

/// Also returns when the next ready pod becomes available.
fn status(set: &View<ReplicaSet>, pods: &[View<Pod>], now: Timestamp) -> (ReplicaSetStatus, Option<Timestamp>) {
    let spec = set.spec.or_empty();
    let wait = spec.min_ready_seconds.unwrap_or(0).into();
    let available_at: Vec<_> = pods.iter().filter_map(|pod| Some(time::after(ready_since(pod)?, wait))).collect();
    let is_waiting = |time: &&Timestamp| wait > 0 && **time > now;
    let template_labels = LabelSelector::from_labels(spec.template.or_empty().metadata.or_empty().labels.or_empty());
    let count = |count: usize| (count > 0).then_some(count as i32);
    let status = ReplicaSetStatus {
        replicas: pods.len() as i32,
        fully_labeled_replicas: count(pods.iter().filter(|pod| template_labels.matches(&pod.meta().labels)).count()),
        ready_replicas: count(available_at.len()),
        available_replicas: count(available_at.len() - available_at.iter().filter(is_waiting).count()),
        observed_generation: set.metadata.generation,
        ..ReplicaSetStatus::default()
    };
    (status, available_at.iter().filter(is_waiting).min().copied())
}

/// The condition stays as it was first set, until the count is right.
fn failure(
    set: &ReplicaSet,
    snapshot: &Snapshot,
    wanted: std::cmp::Ordering,
    now: Timestamp,
) -> Option<Vec<ReplicaSetCondition>> {
    let mut conditions = set.status.or_empty().conditions.or_empty().to_vec();
    let is_failure = |condition: &ReplicaSetCondition| condition.type_ == "ReplicaFailure";
    match snapshot.last_failure.as_ref().filter(|error| !error.is_conflict()) {
        _ if wanted.is_eq() => conditions.retain(|condition| !is_failure(condition)),
        Some(error) if !conditions.iter().any(is_failure) => conditions.push(ReplicaSetCondition {
            type_: "ReplicaFailure".into(),
            status: "True".into(),
            reason: Some(if wanted.is_gt() { "FailedCreate" } else { "FailedDelete" }.into()),
            message: Some(error.message.clone()),
            last_transition_time: Some(time::whole_seconds(now)),
        }),
        _ => {}
    }
    (!conditions.is_empty()).then_some(conditions)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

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
        plan(&ReplicaSets, &Key::new("ns", "web"), objects, at(now))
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
}
