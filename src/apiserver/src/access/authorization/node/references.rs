//! The objects that a node must read to run a pod or to mount a volume.

use coracle_api::Key;
use coracle_api::json::Json;
use coracle_kinds::pod_references::is_mirror;
use serde_json::Value;

/// A resource's plural, and an object of it.
pub type Reference = (&'static str, Key);

pub const PODS: &str = "pods";
pub const SECRETS: &str = "secrets";
pub const CLAIMS: &str = "persistentvolumeclaims";
pub const VOLUMES: &str = "persistentvolumes";
const CONFIG_MAPS: &str = "configmaps";
const DEVICE_CLAIMS: &str = "resourceclaims";

/// Where a pod names other objects. `*` is every item of a list, or every field of an object.
const IN_POD: &[(&str, &str)] = &[
    ("serviceaccounts", "spec.serviceAccountName"),
    (SECRETS, "spec.imagePullSecrets.*.name"),
    (SECRETS, "spec.volumes.*.*.secretName"),
    (SECRETS, "spec.volumes.*.*.secretRef.name"),
    (SECRETS, "spec.volumes.*.csi.nodePublishSecretRef.name"),
    (SECRETS, "spec.volumes.*.projected.sources.*.secret.name"),
    (SECRETS, "spec.*.*.env.*.valueFrom.secretKeyRef.name"),
    (SECRETS, "spec.*.*.envFrom.*.secretRef.name"),
    (CONFIG_MAPS, "spec.volumes.*.configMap.name"),
    (CONFIG_MAPS, "spec.volumes.*.projected.sources.*.configMap.name"),
    (CONFIG_MAPS, "spec.*.*.env.*.valueFrom.configMapKeyRef.name"),
    (CONFIG_MAPS, "spec.*.*.envFrom.*.configMapRef.name"),
    (CLAIMS, "spec.volumes.*.persistentVolumeClaim.claimName"),
    (DEVICE_CLAIMS, "spec.resourceClaims.*.resourceClaimName"),
    (DEVICE_CLAIMS, "status.resourceClaimStatuses.*.resourceClaimName"),
];

/// Those of a PersistentVolume's secrets that the node uses; the others are for a driver's controller.
const IN_VOLUME: &[&str] = &[
    "spec.*.secretRef",
    "spec.csi.nodePublishSecretRef",
    "spec.csi.nodeStageSecretRef",
    "spec.csi.nodeExpandSecretRef",
];

fn find<'a>(object: &'a Value, path: &str) -> Vec<&'a Value> {
    path.split('.').fold(vec![object], |found, step| match step {
        "*" => {
            found.into_iter().flat_map(|one| one.items().iter().chain(one.entries().map(|(_, value)| value))).collect()
        }
        _ => found.into_iter().filter_map(|one| one.get(step)).collect(),
    })
}

pub fn key_of(reference: &Value) -> Key {
    Key::new(reference["namespace"].text(), reference["name"].text())
}

/// The pod itself is among them.
pub fn of_pod(key: &Key, pod: &Value) -> Vec<Reference> {
    let mut references = vec![(PODS, key.clone())];
    // A node makes its own mirror pods, so they must earn it nothing.
    if is_mirror(pod) {
        return references;
    }
    for (plural, path) in IN_POD {
        references.extend(find(pod, path).into_iter().map(|name| (*plural, key.sibling(name.text()))));
    }
    let ephemeral = pod["spec"]["volumes"].items().iter().filter(|volume| !volume["ephemeral"].is_null());
    references
        .extend(ephemeral.map(|volume| (CLAIMS, key.sibling(&format!("{}-{}", key.name, volume["name"].text())))));
    references
}

/// The volume itself is among them.
pub fn of_volume(key: &Key, volume: &Value) -> Vec<Reference> {
    let (claim, azure) = (key_of(&volume["spec"]["claimRef"]), &volume["spec"]["azureFile"]);
    let secret = |namespace: &Value, name: &Value| {
        Some((SECRETS, Key::new(namespace.as_str().unwrap_or(&claim.namespace), name.as_str()?)))
    };
    let named = IN_VOLUME.iter().flat_map(|path| find(volume, path));
    let secrets = named.filter_map(|reference| secret(&reference["namespace"], &reference["name"]));
    secrets.chain(secret(&azure["secretNamespace"], &azure["secretName"])).chain([(VOLUMES, key.clone())]).collect()
}
