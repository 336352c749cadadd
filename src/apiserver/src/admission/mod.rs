//! Admission: the checks and edits that depend on other objects or on who is asking.

mod kind_rules;
mod namespace_lifecycle;

use std::sync::Arc;

use coracle_api::{Key, Resource, Status};
use serde_json::Value;

use crate::Api;
use crate::pipeline::Caller;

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

/// In the order in which they run.
pub fn plugins() -> Vec<Box<dyn Plugin>> {
    vec![
        Box::new(namespace_lifecycle::NamespaceLifecycle),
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
        for plugin in self.plugins() {
            plugin.mutate(self, object).await?;
        }
        Ok(())
    }

    pub async fn validate(&self, object: &Value) -> Result<(), Status> {
        for plugin in self.plugins() {
            plugin.validate(self, object).await?;
        }
        Ok(())
    }

    /// Both phases, for a request whose object is not stored.
    pub async fn admit(&self, object: &mut Value) -> Result<(), Status> {
        self.mutate(object).await?;
        self.validate(object).await
    }

    pub fn forbid(&self, why: impl std::fmt::Display) -> Status {
        Status::forbidden(self.resource, &self.key.name, why)
    }
}
