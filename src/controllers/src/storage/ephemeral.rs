use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::{PersistentVolumeClaim, Pod};
use coracle_api::{Change, Key, Resource, Typed, View, volume};
use coracle_client::driver::{Controller, Plan, Step};
use coracle_client::{Event, Request, Snapshot};
use serde_json::json;

use crate::ownership;

/// Makes the claims of a pod's `ephemeral` volumes. The pod owns them, so they go when it does.
pub struct EphemeralClaims;

fn needs_claims(pod: &View<Pod>) -> bool {
    pod.meta().deleted.is_none() && pod.spec.or_empty().volumes.or_empty().iter().any(|it| it.ephemeral.is_some())
}

impl Controller for EphemeralClaims {
    fn name(&self) -> &'static str {
        "ephemeral-volume-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Pod::resource(), PersistentVolumeClaim::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let pods = match resource.kind.as_str() {
            "Pod" if change.before.is_none() => Vec::from_iter(View::of(&change.object)),
            "PersistentVolumeClaim" if change.deleted => snapshot.list(&change.object.meta.key.namespace),
            _ => Vec::new(),
        };
        pods.into_iter().filter(needs_claims).map(|pod| pod.meta().key.clone()).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        let Some(pod) = snapshot.get(key).filter(needs_claims) else { return Plan::default() };
        let (value, resource) = (pod.object.value(), PersistentVolumeClaim::resource());
        let volumes = pod.spec.or_empty().volumes.or_empty().iter().zip(value["spec"]["volumes"].items());
        Plan::of(volumes.filter_map(|(volume, raw)| {
            let (template, name) =
                (&raw.get("ephemeral")?["volumeClaimTemplate"], volume::claim_name(&pod.meta().key.name, volume)?);
            let metadata = json!({
                "name": name, "namespace": *key.namespace, "ownerReferences": [ownership::controller_reference(&pod)],
                "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
            });
            let failure = Event::warning(
                Pod::resource(),
                pod.meta(),
                "FailedBinding",
                format!("ephemeral volume {}: ", volume.name),
            );
            let create = Step::from(Request::create(resource, json!({"metadata": metadata, "spec": template["spec"]})));
            snapshot.cache(resource).get(&key.sibling(&name)).is_none().then(|| create.or_warn(failure))
        }))
    }
}
