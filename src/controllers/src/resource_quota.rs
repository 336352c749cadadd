use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::pod::Amounts;
use coracle_api::time::Timestamp;
use coracle_api::{Change, Key, Resource, quota};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Request, Snapshot};
use serde_json::{Value, json};

/// Puts a quota's limits into force by copying them to its status, and reports what is used.
pub struct ResourceQuotas;

fn quotas() -> &'static Arc<Resource> {
    Resource::named("v1", "resourcequotas")
}

impl Controller for ResourceQuotas {
    fn name(&self) -> &'static str {
        "resourcequota-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![quotas()]
    }

    fn discovers(&self) -> Option<fn(&Resource) -> bool> {
        Some(|resource| resource.namespaced && !resource.is("", "events"))
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let is_edit = change.versions().count() > 1 && !change.deleted;
        if is_edit && !quota::is_measured(resource) && !resource.is("", "resourcequotas") {
            return Vec::new();
        }
        crate::keys(snapshot, quotas(), &change.object.meta.key.namespace)
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(mut limits) = snapshot.cache(quotas()).get(key).map(|it| it.value()) else { return Plan::default() };
        let (hard, mut used, mut wake_at) = (limits["spec"]["hard"].clone(), Amounts::new(), None);
        for resource in snapshot.caches().iter().map(|cache| &cache.resource) {
            let counted: Vec<_> = hard.entries().filter(|(name, _)| quota::is_used_by(name, resource)).collect();
            if counted.is_empty() {
                continue;
            }
            let objects = snapshot.cache(resource).list(&key.namespace);
            if resource.is("", "pods") {
                let leaving = objects.iter().filter(|pod| pod.meta.deleted.is_some());
                wake_at = leaving.filter_map(|pod| quota::written_off_at(&pod.value())).filter(|end| *end > now).min();
            }
            let total = quota::total_usage(&limits, resource, objects, now);
            used.extend(
                counted.iter().map(|(name, _)| ((*name).clone(), total.get(*name).copied().unwrap_or_default())),
            );
        }
        let is_current = limits["status"]["hard"] == hard && quota::amounts(&limits["status"]["used"]) == used;
        let used: Value = used.into_iter().map(|(name, amount)| (name, amount.to_string())).collect();
        limits.put("status", json!({"hard": hard, "used": used}));
        Plan::of((!is_current).then(|| Request::update(quotas(), limits).at("status"))).waking_at(wake_at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{at, object, plan, written};

    fn status(spec: Value, others: &[Value]) -> Value {
        let objects = [&[object("v1/ResourceQuota/q", json!({"spec": spec}))], others].concat();
        written(&plan(&ResourceQuotas, &Key::new("ns", "q"), &objects, at(100)), "resourcequotas")[0]["status"].clone()
    }

    fn pod(name: &str, cpu: &str, phase: &str) -> Value {
        let containers = json!([{"name": "c", "resources": {"requests": {"cpu": cpu}}}]);
        object(&format!("v1/Pod/{name}"), json!({"spec": {"containers": containers}, "status": {"phase": phase}}))
    }

    #[test]
    fn a_finished_pod_is_counted_but_uses_nothing() {
        let hard = json!({"pods": "9", "count/pods": "9", "requests.cpu": "9", "secrets": "9"});
        let pods = [pod("a", "250m", "Running"), pod("b", "1", "Pending"), pod("c", "4", "Succeeded")];
        let used = json!({"pods": "2", "count/pods": "3", "requests.cpu": "1250m", "secrets": "0"});
        assert_eq!(status(json!({"hard": hard}), &pods), json!({"hard": hard, "used": used}));
    }

    #[test]
    fn a_scope_leaves_out_other_pods() {
        let pods = [pod("a", "1", "Running"), pod("b", "0", "Running"), pod("c", "0", "Running")];
        assert_eq!(status(json!({"hard": {"pods": "9"}, "scopes": ["BestEffort"]}), &pods)["used"]["pods"], "2");
    }

    #[test]
    fn claims_count_towards_their_class() {
        let name = "fast.storageclass.storage.k8s.io/requests.storage";
        let claims = ["fast", "slow"].map(|class| {
            let spec = json!({"storageClassName": class, "resources": {"requests": {"storage": "1Gi"}}});
            object(&format!("v1/PersistentVolumeClaim/{class}"), json!({"spec": spec}))
        });
        let used = status(json!({"hard": {name: "9Gi", "requests.storage": "9Gi"}}), &claims)["used"].take();
        assert_eq!(used, json!({name: "1Gi", "requests.storage": "2Gi"}));
    }
}
