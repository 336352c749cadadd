use coracle_api::{Cause, Key, Resource, Status};
use serde_json::Value;

use super::{Operation, Plugin, Review};

const IMMORTAL: [&str; 3] = ["default", "kube-system", "kube-public"];

/// Nothing is created in a namespace that is missing or on its way out.
pub struct NamespaceLifecycle;

#[async_trait::async_trait]
impl Plugin for NamespaceLifecycle {
    fn applies(&self, review: &Review) -> bool {
        match review.operation {
            Operation::Delete => review.resource.is("", "namespaces"),
            Operation::Create => review.resource.namespaced && review.resource.group != "authorization.k8s.io",
            _ => false,
        }
    }

    async fn mutate(&self, review: &Review, _: &mut Value) -> Result<(), Status> {
        if review.operation == Operation::Delete {
            let is_immortal = IMMORTAL.contains(&&*review.key.name);
            return if is_immortal { Err(review.forbid("this namespace may not be deleted")) } else { Ok(()) };
        }
        let name = &review.key.namespace;
        let namespace = review.api.store.mirror.get("namespaces", &Key::cluster(name));
        if namespace.ok_or_else(|| Status::not_found(Resource::named("v1", "namespaces"), name))?.meta.deleted.is_some()
        {
            let message = format!("namespace {name} is being terminated");
            let cause = Cause { reason: "NamespaceTerminating", field: "metadata.namespace".into(), message };
            let why = format!("unable to create new content in namespace {name} because it is being terminated");
            return Err(review.forbid(why).with_causes(&[cause]));
        }
        Ok(())
    }
}
