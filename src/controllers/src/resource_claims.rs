//! Makes a pod's ResourceClaims from their templates, and frees their devices once no pod needs them.

use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::pod::{self, CLAIM_FINALIZER};
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::{Pod, PodResourceClaim};
use coracle_api::{Change, Key, Object, Resource, Typed, View};
use coracle_client::driver::{Controller, Plan, Step};
use coracle_client::{DeleteOptions, Event, Request, Snapshot};
use serde_json::{Value, json};

use crate::ownership;

/// On a claim that was made from a template: its name in the pod.
const ENTRY: &str = "resource.kubernetes.io/pod-claim-name";

/// A key stands for the pod and for the claim of that name.
pub struct ResourceClaims;

fn claims() -> &'static Arc<Resource> {
    Resource::named("resource.k8s.io/v1", "resourceclaims")
}

fn templates() -> &'static Arc<Resource> {
    Resource::named("resource.k8s.io/v1", "resourceclaimtemplates")
}

fn entries(pod: &Pod) -> &[PodResourceClaim] {
    pod.spec.or_empty().resource_claims.or_empty()
}

fn claim_names(pod: &Pod) -> impl Iterator<Item = &str> {
    entries(pod).iter().filter_map(|entry| pod::claim_name(pod, entry)?)
}

/// It will never run again.
fn is_done(pod: &View<Pod>) -> bool {
    pod::is_finished(pod) || (pod.meta().deleted.is_some() && pod.spec.or_empty().node_name.is_none())
}

fn make(pod: &View<Pod>, entry: &PodResourceClaim, snapshot: &Snapshot) -> Plan {
    let (meta, template) = (pod.meta(), entry.resource_claim_template_name.or_empty());
    let owned = snapshot.cache(claims()).owned_by(&meta.uid);
    if let Some(made) = owned.iter().find(|claim| claim.value()["metadata"]["annotations"][ENTRY] == entry.name) {
        let status = json!({"resourceClaimStatuses": [{"name": entry.name, "resourceClaimName": *made.meta.key.name}]});
        return Plan::of([Request::merge_into(Pod::resource(), meta, json!({"status": status})).at("status")]);
    }
    let failure = |why| {
        Event::warning(
            Pod::resource(),
            meta,
            "FailedResourceClaimCreation",
            format!("PodResourceClaim {}: {why}", entry.name),
        )
    };
    let Some(template) =
        snapshot.cache(templates()).get(&meta.key.sibling(template)).map(|it| it.value()["spec"].take())
    else {
        return Plan::default().noting([failure(format!("resource claim template {template:?} not found"))]);
    };
    let prefix = format!("{}-{}", meta.key.name, entry.name);
    let mut metadata = json!({
        "generateName": format!("{}-", prefix[..prefix.len().min(56)].trim_end_matches(['.', '-'])), "namespace": *meta.key.namespace,
        "ownerReferences": [ownership::controller_reference(pod)],
        "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
    });
    metadata["annotations"][ENTRY] = json!(entry.name);
    let create = Request::create(claims(), json!({"metadata": metadata, "spec": template["spec"]}));
    Plan::of([Step::from(create).or_warn(failure(String::new()))])
}

fn plan_pod(pod: &View<Pod>, snapshot: &Snapshot) -> Plan {
    let (meta, mut plan) = (pod.meta(), Plan::default());
    let stored = |name: &str| snapshot.cache(claims()).get(&meta.key.sibling(name));
    for entry in entries(pod).iter().filter(|entry| entry.resource_claim_template_name.is_some()) {
        if pod::claim_name(pod, entry).is_none_or(|name| name.is_some_and(|name| stored(name).is_none())) {
            let own = make(pod, entry, snapshot);
            plan.stages.extend(own.stages);
            plan.events.extend(own.events);
        }
    }
    // The scheduler does this, unless the pod came with its node.
    let reserve = |claim: Arc<Object>| {
        Request::edit_status(claims(), &claim, |status| {
            if status.get("allocation").is_some()
                && status["reservedFor"].items().iter().all(|user| user["uid"] != meta.uid)
            {
                status.push("reservedFor", json!({"resource": "pods", "name": *meta.key.name, "uid": meta.uid}));
            }
        })
    };
    let has_node = pod.spec.or_empty().node_name.is_some();
    plan.then(claim_names(pod).filter(|_| has_node).filter_map(stored).filter_map(reserve))
}

fn plan_claim(claim: &Object, snapshot: &Snapshot) -> Option<Request> {
    let (meta, status) = (&claim.meta, claim.value()["status"].take());
    let find = |name: &str, uid: &str| snapshot.get::<Pod>(&meta.key.sibling(name)).filter(|pod| pod.meta().uid == uid);
    let stays = |user: &&Value| {
        user["resource"] != "pods"
            || user.get("apiGroup").is_some()
            || find(user["name"].text(), user["uid"].text()).is_some_and(|pod| !is_done(&pod))
    };
    let (users, is_ours) = (status["reservedFor"].items(), meta.has_finalizer(CLAIM_FINALIZER));
    let (staying, is_allocated) = (Vec::from_iter(users.iter().filter(stays)), status.get("allocation").is_some());
    let is_awaited = || {
        let waits = |pod: &View<Pod>| !is_done(pod) && claim_names(pod).any(|name| *name == *meta.key.name);
        meta.deleted.is_none() && snapshot.list::<Pod>(&meta.key.namespace).iter().any(waits)
    };
    if is_allocated && is_ours && staying.is_empty() && (!users.is_empty() || meta.deleted.is_some()) {
        Request::edit_status(claims(), claim, |status| *status = json!({}))
    } else if staying.len() < users.len() {
        Request::edit_status(claims(), claim, |status| status["reservedFor"] = json!(staying))
    } else if !is_allocated && is_ours && !is_awaited() {
        Some(Request::remove_finalizer(claims(), meta, CLAIM_FINALIZER))
    } else {
        let owner =
            meta.controller().filter(|owner| owner.kind == "Pod" && users.is_empty() && meta.deleted.is_none())?;
        is_done(&find(&owner.name, &owner.uid)?).then(|| Request::delete(claims(), meta, DeleteOptions::default()))
    }
}

impl Controller for ResourceClaims {
    fn name(&self) -> &'static str {
        "resource-claim-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Pod::resource(), claims(), templates()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let key = &change.object.meta.key;
        if resource.kind == "Pod" {
            let Some(pod) = View::<Pod>::of(&change.object).filter(|pod| !entries(pod).is_empty()) else {
                return Vec::new();
            };
            return claim_names(&pod).map(|name| key.sibling(name)).chain([key.clone()]).collect();
        }
        let is_concerned = |pod: &View<Pod>| {
            let is_it = |name: Option<&str>| name.is_none_or(|name| *name == *key.name);
            entries(pod).iter().any(|entry| is_it(pod::claim_name(pod, entry).flatten()))
        };
        let pods = snapshot.list::<Pod>(&key.namespace).into_iter().filter(is_concerned);
        pods.map(|pod| pod.meta().key.clone()).chain([key.clone()]).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        let pod = snapshot.get::<Pod>(key).filter(|pod| pod::is_active(pod));
        let of_claim = snapshot.cache(claims()).get(key).and_then(|claim| plan_claim(&claim, snapshot));
        pod.map(|pod| plan_pod(&pod, snapshot)).unwrap_or_default().then(of_claim)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_pods_claim_is_made_once_and_freed_when_the_pod_is_done() {
        let spec = json!({"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "t"}], "nodeName": "n"});
        let (mut world, pod) = (World::new(&[object("v1/Pod/p", json!({"spec": spec}))]), Key::new("ns", "p"));
        assert_eq!(world.settle(&ResourceClaims, &pod).events[0].reason, "FailedResourceClaimCreation");
        world.objects.push(object("resource.k8s.io/v1/ResourceClaimTemplate/t", json!({"spec": {"spec": {}}})));
        world.settle(&ResourceClaims, &pod);
        assert_eq!(world.names("ResourceClaim"), ["p-gpu-1"]);

        let allocated =
            json!({"metadata": {"finalizers": [CLAIM_FINALIZER]}, "status": {"allocation": {"devices": {}}}});
        world.edit("ResourceClaim", "", allocated);
        world.settle(&ResourceClaims, &pod);
        world.settle(&ResourceClaims, &pod.sibling("p-gpu-1"));
        assert_eq!(world.all("ResourceClaim")[0]["status"]["reservedFor"][0]["uid"], "p");
        world.edit("Pod", "", json!({"status": {"phase": "Succeeded"}}));
        world.settle(&ResourceClaims, &pod.sibling("p-gpu-1"));
        assert!(world.names("ResourceClaim").is_empty());
    }
}
