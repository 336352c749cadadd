//! A claim, a volume or a VolumeAttributesClass that is deleted stays until nothing uses it.

use std::sync::Arc;

use coracle_api::json::{Json, lookup};
use coracle_api::time::Timestamp;
use coracle_api::{Change, Key, Object, Resource};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Request, Snapshot};
use serde_json::Value;

/// An API version and a plural.
type Collection = (&'static str, &'static str);

const CLAIM: Collection = ("v1", "persistentvolumeclaims");
const VOLUME: Collection = ("v1", "persistentvolumes");

pub struct Protection {
    name: &'static str,
    finalizer: &'static str,
    protected: Collection,
    users: &'static [Collection],
    /// Whether the first object, one of `users`, uses the second.
    uses: fn(&Value, &Object) -> bool,
}

pub const CLAIMS: Protection = Protection {
    name: "pvc-protection-controller",
    finalizer: "kubernetes.io/pvc-protection",
    protected: CLAIM,
    users: &[("v1", "pods")],
    uses: pod_uses_claim,
};

pub const VOLUMES: Protection = Protection {
    name: "pv-protection-controller",
    finalizer: "kubernetes.io/pv-protection",
    protected: VOLUME,
    users: &[VOLUME],
    uses: |volume, it| volume["metadata"]["uid"] == it.meta.uid && volume["status"]["phase"] == "Bound",
};

pub const ATTRIBUTE_CLASSES: Protection = Protection {
    name: "volumeattributesclass-protection-controller",
    finalizer: "kubernetes.io/vac-protection",
    protected: ("storage.k8s.io/v1", "volumeattributesclasses"),
    users: &[CLAIM, VOLUME],
    uses: |user, class| {
        let paths = [
            "spec.volumeAttributesClassName",
            "status.currentVolumeAttributesClassName",
            "status.modifyVolumeStatus.targetVolumeAttributesClassName",
        ];
        paths.iter().any(|path| lookup(user, path) == &*class.meta.key.name)
    },
};

/// A pod without a node has mounted nothing, and will not be given a claim that is being deleted.
fn pod_uses_claim(pod: &Value, claim: &Object) -> bool {
    let (name, metadata) = (&*claim.meta.key.name, &pod["metadata"]);
    // A pod that has been shut down lets go of the claims that were made for it, or neither would ever leave.
    let is_live_owner = metadata["deletionGracePeriodSeconds"] != 0
        && claim.meta.owners.iter().any(|owner| metadata["uid"] == owner.uid);
    let names_it = |volume: &Value| match volume.get("ephemeral") {
        Some(_) => is_live_owner && format!("{}-{}", metadata["name"].text(), volume["name"].text()) == name,
        None => volume["persistentVolumeClaim"]["claimName"] == name,
    };
    pod["spec"].get("nodeName").is_some() && pod["spec"]["volumes"].items().iter().any(names_it)
}

fn resource((api_version, plural): Collection) -> &'static Arc<Resource> {
    Resource::named(api_version, plural)
}

impl Controller for Protection {
    fn name(&self) -> &'static str {
        self.name
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        let others = self.users.iter().copied().filter(|users| *users != self.protected);
        others.chain([self.protected]).map(resource).collect()
    }

    fn wakes(&self, changed: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let (protected, key) = (resource(self.protected), &change.object.meta.key);
        if changed.plural == protected.plural {
            return vec![key.clone()];
        }
        let near = snapshot.cache(protected).list(if protected.namespaced { &key.namespace } else { "" });
        near.iter().filter(|it| it.meta.deleted.is_some()).map(|it| it.meta.key.clone()).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        let protected = resource(self.protected);
        let Some(object) = snapshot.cache(protected).get(key) else { return Plan::default() };
        let mut users = self.users.iter().flat_map(|users| snapshot.cache(resource(*users)).list(&key.namespace));
        Plan::of(match (object.meta.deleted.is_some(), object.meta.has_finalizer(self.finalizer)) {
            (false, false) => Some(Request::add_finalizer(protected, &object.meta, self.finalizer)),
            (true, true) if !users.any(|user| (self.uses)(&user.value(), &object)) => {
                Some(Request::remove_finalizer(protected, &object.meta, self.finalizer))
            }
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::{at, object, plan, written};

    fn leaving(id: &str, protection: &Protection, status: Value) -> Value {
        let metadata =
            json!({"deletionTimestamp": "1970-01-01T00:00:00Z", "finalizers": [protection.finalizer, "a/b"]});
        object(id, json!({"metadata": metadata, "status": status}))
    }

    fn is_released(protection: &Protection, objects: &[Value]) -> bool {
        let plan = plan(protection, &Key::new("ns", "data"), objects, at(0));
        written(&plan, protection.protected.1)
            .first()
            .is_some_and(|patch| patch["metadata"]["finalizers"] == json!(["a/b"]))
    }

    #[test]
    fn a_claim_stays_while_a_pod_on_a_node_names_it() {
        let claim = leaving("v1/PersistentVolumeClaim/data", &CLAIMS, json!({}));
        for (node, name, released) in [(Some("n"), "data", false), (None, "data", true), (Some("n"), "other", true)] {
            let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": name}}]);
            let pod = object("v1/Pod/p", json!({"spec": {"nodeName": node, "volumes": volumes}}));
            assert_eq!(is_released(&CLAIMS, &[claim.clone(), pod]), released, "{node:?} {name}");
        }
    }

    #[test]
    fn a_volume_stays_while_it_is_bound() {
        for (phase, released) in [("Bound", false), ("Released", true)] {
            let volume = leaving("v1/PersistentVolume/data", &VOLUMES, json!({"phase": phase}));
            assert_eq!(is_released(&VOLUMES, &[volume]), released);
        }
    }
}
