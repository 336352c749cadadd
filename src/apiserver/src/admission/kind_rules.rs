//! The few rules of single kinds that need more than the object: who is asking, or the namespace.

use coracle_api::json::{Json, lookup};
use coracle_api::{Cause, Key, Status};
use serde_json::Value;

use super::{Operation, Plugin, Review};

/// A CertificateSigningRequest records who made it, whatever it claims.
pub struct CertificateRequester;

#[async_trait::async_trait]
impl Plugin for CertificateRequester {
    fn applies(&self, review: &Review) -> bool {
        review.operation == Operation::Create && review.resource.is("certificates.k8s.io", "certificatesigningrequests")
    }

    async fn mutate(&self, review: &Review, request: &mut Value) -> Result<(), Status> {
        let (user, spec) = (&review.caller.user, &mut request["spec"]);
        spec.put("username", user.name.as_str().into());
        spec.put("uid", user.uid.as_str().into());
        spec.put("groups", user.groups.clone().into());
        spec.put("extra", user.extra.clone().into_iter().collect());
        Ok(())
    }
}

/// The system's own PriorityClasses cannot be deleted.
pub struct SystemPriorities;

#[async_trait::async_trait]
impl Plugin for SystemPriorities {
    fn applies(&self, review: &Review) -> bool {
        review.operation == Operation::Delete
            && review.resource.is("scheduling.k8s.io", "priorityclasses")
            && coracle_kinds::SYSTEM_PRIORITY_CLASSES.iter().any(|(name, _)| **name == *review.key.name)
    }

    async fn validate(&self, review: &Review, _: &Value) -> Result<(), Status> {
        Err(review.forbid("this is a system priority class and cannot be deleted"))
    }
}

/// Access to devices that others are using is only for namespaces that are labelled for it.
pub struct DeviceAdminAccess;

const ADMIN_LABEL: &str = "resource.kubernetes.io/admin-access";

#[async_trait::async_trait]
impl Plugin for DeviceAdminAccess {
    fn applies(&self, review: &Review) -> bool {
        review.resource.group == "resource.k8s.io"
            && review.resource.namespaced
            && (review.operation == Operation::Create || review.subresource == "status")
    }

    async fn validate(&self, review: &Review, object: &Value) -> Result<(), Status> {
        const REQUESTS: &str = "spec.devices.requests";
        const RESULTS: &str = "status.allocation.devices.results";
        let (list, shown, flag) = match review.resource.kind.as_str() {
            _ if review.old.is_some_and(|old| lookup(old, RESULTS) == lookup(object, RESULTS)) => return Ok(()),
            _ if review.old.is_some() => (RESULTS, RESULTS, "adminAccess"),
            "ResourceClaim" => (REQUESTS, REQUESTS, "exactly.adminAccess"),
            _ => ("spec.spec.devices.requests", REQUESTS, "exactly.adminAccess"),
        };
        let Some(index) = lookup(object, list).items().iter().position(|item| lookup(item, flag).flag()) else {
            return Ok(());
        };
        let namespace = review.api.store.mirror.get("namespaces", &Key::cluster(&review.key.namespace));
        if namespace.is_some_and(|namespace| namespace.value()["metadata"]["labels"][ADMIN_LABEL] == "true") {
            return Ok(());
        }
        let cause = Cause {
            reason: "FieldValueForbidden",
            field: format!("{shown}[{index}].adminAccess"),
            message: format!(
                "Forbidden: admin access to devices requires the `{ADMIN_LABEL}: true` label on the namespace"
            ),
        };
        Err(Status::invalid(&review.resource.group, &review.resource.kind, &review.key.name, &[cause]))
    }
}
