//! Admission: the checks and edits that depend on other objects or on who is asking.

mod certificates;
mod configured;
mod default_class;
mod kind_rules;
mod limit_ranger;
mod namespace_lifecycle;
mod node_restriction;
mod pod_security;
mod resource_quota;
mod scheduling;
mod service_account;
mod storage;

use std::sync::Arc;

pub use configured::{Configured, POLICIES, type_check};
use coracle_api::json::Json;
use coracle_api::{Key, Resource, Status};
pub use resource_quota::QuotaTurns;
use serde_json::Value;

use crate::Api;
use crate::pipeline::{Caller, shape};
use crate::registry::Kind;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Create,
    Update,
    Delete,
    Connect,
}

pub struct Review<'a> {
    pub api: &'a Api,
    pub caller: &'a Caller,
    pub operation: Operation,
    pub kind: &'a Kind,
    pub resource: &'a Arc<Resource>,
    pub subresource: &'a str,
    /// The name is empty while it is yet to be generated.
    pub key: &'a Key,
    /// The stored object, in an update or delete.
    pub old: Option<&'a Value>,
}

/// `object` is null in a delete.
#[async_trait::async_trait]
pub trait Plugin: Send + Sync {
    /// Whether the plugin has anything to say; the other methods are called only if so.
    fn applies(&self, review: &Review) -> bool;

    async fn mutate(&self, _review: &Review, _object: &mut Value) -> Result<(), Status> {
        Ok(())
    }

    async fn validate(&self, _review: &Review, _object: &Value) -> Result<(), Status> {
        Ok(())
    }
}

/// In the order in which they run. Policies, webhooks and [`Review::reserve_quota`] follow them.
pub fn plugins() -> Vec<Box<dyn Plugin>> {
    vec![
        Box::new(namespace_lifecycle::NamespaceLifecycle),
        Box::new(limit_ranger::LimitRanger),
        Box::new(service_account::ServiceAccount),
        Box::new(node_restriction::NodeRestriction),
        Box::new(scheduling::TaintNodesByCondition),
        Box::new(pod_security::PodSecurity),
        Box::new(scheduling::Priority),
        Box::new(scheduling::DefaultTolerationSeconds),
        Box::new(default_class::STORAGE),
        Box::new(storage::StorageObjectInUseProtection),
        Box::new(storage::PersistentVolumeClaimResize),
        Box::new(scheduling::RuntimeClass),
        Box::new(certificates::SigningRequests),
        Box::new(certificates::ClusterTrustBundleAttest),
        Box::new(default_class::INGRESS),
        Box::new(kind_rules::CertificateRequester),
        Box::new(kind_rules::SystemPriorities),
        Box::new(kind_rules::DeviceAdminAccess),
    ]
}

impl Review<'_> {
    fn plugins(&self) -> Vec<&dyn Plugin> {
        self.api.admission.iter().map(AsRef::as_ref).filter(|plugin| plugin.applies(self)).collect()
    }

    pub async fn mutate(&self, object: &mut Value) -> Result<(), Status> {
        self.mutate_by_plugins(object).await?;
        if let Some(mutation) = configured::Mutation::first_round(self, object).await? {
            // A container that a webhook added needs its token and its limits too.
            self.mutate_by_plugins(object).await?;
            mutation.second_round(self, object).await?;
        }
        Ok(())
    }

    fn reshape(&self, object: &mut Value) -> Result<(), String> {
        let schema = self.resource.schema_at(self.subresource);
        shape(object, schema, self.kind).map(drop)
    }

    async fn mutate_by_plugins(&self, object: &mut Value) -> Result<(), Status> {
        for plugin in self.plugins() {
            plugin.mutate(self, object).await?;
        }
        // What the plugins added needs its defaults too.
        if let Some(schema) = self.resource.schema.filter(|_| self.subresource.is_empty() && object.is_object()) {
            coracle_api::schema::normalize(object, schema).map_err(Status::internal)?;
            coracle_kinds::apply_defaults(object, schema);
        }
        Ok(())
    }

    pub async fn validate(&self, object: &Value) -> Result<(), Status> {
        for plugin in self.plugins() {
            plugin.validate(self, object).await?;
        }
        configured::validate_by_policies(self, object).await?;
        configured::validate_by_webhooks(self, object).await
    }

    /// Both phases, for a request whose object is not stored.
    pub async fn admit(&self, object: &mut Value) -> Result<(), Status> {
        self.mutate(object).await?;
        self.validate(object).await
    }

    /// `collection` is spelt as in `deployments.apps`.
    fn is_about(&self, collection: &str) -> bool {
        let (plural, group) = collection.split_once('.').unwrap_or((collection, ""));
        self.resource.is(group, plural)
    }

    fn creates(&self, collection: &str) -> bool {
        self.operation == Operation::Create && self.subresource.is_empty() && self.is_about(collection)
    }

    fn updates(&self, collection: &str, subresource: &str) -> bool {
        self.operation == Operation::Update && self.subresource == subresource && self.is_about(collection)
    }

    fn find(&self, collection: &str, key: &Key) -> Option<Value> {
        self.api.store.mirror.get(collection, key).map(|object| object.value())
    }

    fn all(&self, collection: &str, namespace: &str) -> Vec<Value> {
        self.api.store.mirror.all(collection, namespace).iter().map(|object| object.value()).collect()
    }

    /// Whether this is an update of no more than the fields that the garbage collector edits, on any object.
    pub fn changes_only_ownership(&self, object: &Value) -> bool {
        let without_ownership = |object: &Value| {
            let mut rest = object.clone();
            for field in ["ownerReferences", "finalizers", "managedFields"] {
                rest["metadata"].remove(field);
            }
            rest
        };
        self.old.is_some_and(|old| without_ownership(old) == without_ownership(object))
    }

    pub fn forbid(&self, why: impl std::fmt::Display) -> Status {
        Status::forbidden(self.resource, &self.key.name, why)
    }
}
