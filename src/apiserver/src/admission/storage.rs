//! The plugins that guard claims and volumes.

use coracle_api::json::Json;
use coracle_api::{Key, Status, quota};
use serde_json::Value;

use super::{Plugin, Review};

const CLAIMS: &str = "persistentvolumeclaims";

/// A collection, and the finalizer that keeps its objects while they are in use.
const PROTECTED: [(&str, &str); 3] = [
    (CLAIMS, "kubernetes.io/pvc-protection"),
    ("persistentvolumes", "kubernetes.io/pv-protection"),
    ("volumeattributesclasses.storage.k8s.io", "kubernetes.io/vac-protection"),
];

pub struct StorageObjectInUseProtection;

#[async_trait::async_trait]
impl Plugin for StorageObjectInUseProtection {
    fn applies(&self, review: &Review) -> bool {
        PROTECTED.iter().any(|(collection, _)| review.creates(collection))
    }

    async fn mutate(&self, review: &Review, object: &mut Value) -> Result<(), Status> {
        for (_, finalizer) in PROTECTED.iter().filter(|(collection, _)| review.creates(collection)) {
            if !object["metadata"]["finalizers"].texts().any(|name| name == *finalizer) {
                object["metadata"].push("finalizers", *finalizer);
            }
        }
        Ok(())
    }
}

/// A claim may grow only if its class allows that.
pub struct PersistentVolumeClaimResize;

#[async_trait::async_trait]
impl Plugin for PersistentVolumeClaimResize {
    fn applies(&self, review: &Review) -> bool {
        review.updates(CLAIMS, "")
    }

    async fn validate(&self, review: &Review, claim: &Value) -> Result<(), Status> {
        let size = |claim: &Value| quota::amounts(&claim["spec"]["resources"]["requests"]).remove("storage");
        let Some(old) = review.old.filter(|old| size(claim) > size(old)) else { return Ok(()) };
        if old["status"]["phase"] != "Bound" {
            return Err(review.forbid("Only bound persistent volume claims can be expanded"));
        }
        let name = quota::storage_class(claim);
        match review.find("storageclasses.storage.k8s.io", &Key::cluster(name)) {
            Some(class) if class["allowVolumeExpansion"].flag() && name == quota::storage_class(old) => Ok(()),
            _ => Err(review.forbid(
                "only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize",
            )),
        }
    }
}
