//! Works out how many evictions each PodDisruptionBudget allows. The eviction subresource spends them.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::access::{OrEmpty, scaled};
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use coracle_api::types::core::v1::{Pod, ReplicationController};
use coracle_api::types::policy::v1::PodDisruptionBudget as Budget;
use coracle_api::{Change, IntOrString, Key, LabelSelector, Owner, Resource, Typed, View, pod};
use coracle_client::driver::{Controller, Plan, Question};
use coracle_client::{Event, Request, Snapshot};
use serde_json::json;

use crate::conditions::Condition;

/// An eviction that was paid for and has not happened by then never will.
const EVICTION_SECONDS: i64 = 120;

pub struct Budgets;

fn selector(budget: &Budget) -> Option<LabelSelector> {
    budget.spec.or_empty().selector.as_ref().map(LabelSelector::from_typed)
}

impl Controller for Budgets {
    fn name(&self) -> &'static str {
        "disruption-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        let workloads = [
            Deployment::resource(),
            ReplicaSet::resource(),
            ReplicationController::resource(),
            StatefulSet::resource(),
        ];
        [Budget::resource(), Pod::resource()].into_iter().chain(workloads).collect()
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let key = &change.object.meta.key;
        if resource.kind == "PodDisruptionBudget" {
            return vec![key.clone()];
        }
        let covers = |own: LabelSelector| change.versions().any(|pod| own.matches(&pod.meta.labels));
        let is_concerned = |budget: &&View<Budget>| resource.kind != "Pod" || selector(budget).is_some_and(covers);
        snapshot.list(&key.namespace).iter().filter(is_concerned).map(|budget| budget.meta().key.clone()).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(budget) = snapshot.get::<Budget>(key) else { return Plan::default() };
        let (spec, selector, mut pods) =
            (budget.spec.or_empty(), selector(&budget), snapshot.list::<Pod>(&key.namespace));
        pods.retain(|pod| selector.as_ref().is_some_and(|own| own.matches(&pod.meta().labels)));
        let counts_by_scale =
            spec.max_unavailable.is_some() || matches!(spec.min_available, Some(IntOrString::String(_)));
        let mut questions = Vec::new();
        let expected =
            if counts_by_scale { total_scale(&pods, snapshot, &mut questions) } else { Ok(pods.len() as i32) };
        if !questions.is_empty() {
            return Plan::asking(questions);
        }
        let staying = || pods.iter().filter(|pod| pod.meta().deleted.is_none());
        let paid_at = |name: &str| Some(budget.status.or_empty().disrupted_pods.as_ref()?.get(name)?.0);
        let mut paid: BTreeMap<_, _> =
            staying().map(|pod| &*pod.meta().key.name).filter_map(|name| Some((name, paid_at(name)?))).collect();
        paid.retain(|_, at| time::after(*at, EVICTION_SECONDS) > now);
        let healthy =
            staying().filter(|pod| pod::is_ready(pod) && !paid.contains_key(&*pod.meta().key.name)).count() as i32;

        let report = Request::edit_status(Budget::resource(), &budget.object, |status| {
            let (allowed, reason, message) = match &expected {
                Err(why) => (0, "SyncFailed", why.as_str()),
                Ok(expected) => {
                    let desired = match &spec.max_unavailable {
                        Some(most) => (expected - scaled(Some(most), *expected, true)).max(0),
                        None => scaled(spec.min_available.as_ref(), *expected, true),
                    };
                    *status = json!({
                        "expectedPods": expected, "desiredHealthy": desired, "currentHealthy": healthy,
                        "disruptedPods": BTreeMap::from_iter(paid.iter().map(|(name, at)| (name, time::format(*at)))),
                        "observedGeneration": budget.meta().generation, "conditions": status["conditions"],
                    });
                    let allowed = if *expected > 0 { (healthy - desired).max(0) } else { 0 };
                    (allowed, if allowed > 0 { "SufficientPods" } else { "InsufficientPods" }, "")
                }
            };
            status["disruptionsAllowed"] = allowed.into();
            let generation = status["observedGeneration"].clone();
            Condition::new("DisruptionAllowed", allowed > 0, reason, message).set(status, now)["observedGeneration"] =
                generation;
        });
        let warn = |reason, message: &str| Event::warning(Budget::resource(), budget.meta(), reason, message);
        let warning = match &expected {
            Err(why) => Some(warn("CalculateExpectedPodCountFailed", why)),
            _ if counts_by_scale && pods.iter().any(|pod| pod.meta().controller().is_none()) => {
                Some(warn("UnmanagedPods", "pods without a controller are not counted; give minAvailable as a number"))
            }
            _ => None,
        };
        let wake_at = paid.values().min().map(|at| time::after(*at, EVICTION_SECONDS));
        let warning = warning.filter(|_| report.is_some());
        Plan::of(report).noting(warning).waking_at(wake_at)
    }
}

/// The replicas that the pods' controllers want, together. The scale of a kind that is not an input is asked for.
fn total_scale(pods: &[View<Pod>], snapshot: &Snapshot, questions: &mut Vec<Question>) -> Result<i32, String> {
    let mut owners = BTreeMap::<String, (Owner, &Key)>::new();
    for (owner, key) in pods.iter().filter_map(|pod| Some((pod.meta().controller()?, &pod.meta().key))) {
        let set = snapshot
            .cache(ReplicaSet::resource())
            .get(&key.sibling(&owner.name))
            .filter(|set| set.meta.uid == owner.uid);
        let owner =
            set.as_ref().and_then(|set| set.meta.controller()).filter(|it| it.kind == "Deployment").unwrap_or(owner);
        owners.entry(owner.uid.clone()).or_insert_with(|| (owner.clone(), key));
    }
    let mut total = 0_i32;
    for (owner, pod) in owners.into_values() {
        let (key, missing) = (pod.sibling(&owner.name), || format!("found no controllers for pod {:?}", pod.name));
        let resource = snapshot.collection_of(&owner.api_version, &owner.kind).ok_or_else(missing)?;
        if resource.subresource("scale").is_none() {
            return Err(format!("{resource} does not implement the scale subresource"));
        }
        let question = Question::Scale(resource.clone(), key.clone());
        let cache = snapshot.caches().iter().find(|cache| cache.resource.is(&resource.group, &resource.plural));
        let scale = match (cache, snapshot.answer(&question)) {
            (Some(cache), _) => cache.get(&key).map(|workload| workload.value()),
            (None, Some(answer)) => answer.clone().ok(),
            (None, None) => {
                questions.push(question);
                continue;
            }
        };
        let scale = scale.filter(|scale| scale["metadata"]["uid"] == owner.uid).ok_or_else(missing)?;
        total = total.saturating_add(scale["spec"]["replicas"].int() as i32);
    }
    Ok(total)
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;
    use crate::testing::*;

    /// Four ready pods of a Deployment that wants five.
    fn world(limit: Value) -> World {
        let web = object("apps/v1/Deployment/web", json!({"spec": {"replicas": 5}}));
        let set = object("apps/v1/ReplicaSet/web-1", json!({"metadata": {"ownerReferences": owned_by(&web)}}));
        let pod = json!({"metadata": {"ownerReferences": owned_by(&set)}, "status": running()});
        let mut world = World::new(&["a", "b", "c", "d"].map(|name| object(&format!("v1/Pod/{name}"), pod.clone())));
        let spec = with(limit, json!({"selector": {}}));
        world.objects.extend([web, set, object("policy/v1/PodDisruptionBudget/keep", json!({"spec": spec}))]);
        world
    }

    fn allowed(world: &mut World) -> i64 {
        world.settle(&Budgets, &Key::new("ns", "keep"));
        world.all("PodDisruptionBudget")[0]["status"]["disruptionsAllowed"].int()
    }

    #[test]
    fn percentages_and_max_unavailable_count_from_the_scale() {
        let limits = [json!({"minAvailable": 1}), json!({"minAvailable": "50%"}), json!({"maxUnavailable": 1})];
        assert_eq!(limits.map(|limit| allowed(&mut world(limit))), [3, 1, 0]);
    }

    #[test]
    fn an_eviction_that_never_happens_is_refunded() {
        let mut world = world(json!({"minAvailable": 3}));
        world.edit("PodDisruptionBudget", "", json!({"status": {"disruptedPods": {"a": stamp(0)}}}));
        assert_eq!(allowed(&mut world), 0);
        world.now = 120;
        assert_eq!(allowed(&mut world), 1);
    }

    #[test]
    fn a_missing_controller_allows_nothing() {
        let mut world = world(json!({"maxUnavailable": 3}));
        assert_eq!(allowed(&mut world), 2);
        world.objects.retain(|it| it["kind"] != "Deployment");
        assert_eq!(allowed(&mut world), 0);
        assert_eq!(condition(world.all("PodDisruptionBudget")[0], "DisruptionAllowed")["reason"], "SyncFailed");
    }
}
