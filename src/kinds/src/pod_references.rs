//! The other API objects that a pod's spec names.

use coracle_api::json::Json;
use serde_json::Value;

pub const MIRROR: &str = "kubernetes.io/config.mirror";

pub struct Reference<'a> {
    pub plural: &'static str,
    /// Empty where the spec selects or generates the object.
    pub name: &'a str,
    /// The field that holds the reference.
    pub field: &'a str,
}

pub fn is_mirror(pod: &Value) -> bool {
    pod["metadata"]["annotations"].get(MIRROR).is_some()
}

/// `part` is a pod's spec, or anything within it.
pub fn within(part: &Value) -> Vec<Reference<'_>> {
    let mut found: Vec<_> = part.items().iter().flat_map(within).collect();
    for (field, value) in part.entries().filter(|(_, value)| value.is_object() || value.is_array()) {
        let plural = match field.as_str() {
            "secret" | "secretRef" | "secretKeyRef" | "nodePublishSecretRef" | "azureFile" | "imagePullSecrets" => {
                "secrets"
            }
            "configMap" | "configMapRef" | "configMapKeyRef" => "configmaps",
            "persistentVolumeClaim" | "ephemeral" => "persistentvolumeclaims",
            "serviceAccountToken" => "serviceaccounts",
            "clusterTrustBundle" => "clustertrustbundles",
            "resourceClaims" => "resourceclaims",
            "csi" => "csidrivers",
            "glusterfs" => "endpoints",
            _ => "",
        };
        let holders = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        for holder in holders.iter().filter(|_| !plural.is_empty()) {
            let name = ["secretName", "claimName", "driver", "name"].iter().find_map(|name| holder[name].as_str());
            found.push(Reference { plural, name: name.unwrap_or_default(), field });
        }
        found.extend(within(value));
    }
    found
}
