//! The one path that every request about objects takes, whatever its kind and however it arrived.

mod apply;
mod binding;
mod create;
mod decode;
mod delete;
mod eviction;
mod list;
mod scale;
mod update;

use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Draft, Key, Object, Status, User};
use coracle_client::{Request, Verb};
use coracle_kinds::Field;
use coracle_store::{Durability, Write};
pub use decode::{FieldValidation, shape};
pub use list::{ListOptions, Listing, parse_revision};
use parking_lot::Mutex;
use serde_json::Value;

use crate::Api;
use crate::admission::{Operation, Review};
use crate::registry::Kind;

/// Who makes a request, and with which options.
#[derive(Default)]
pub struct Caller {
    pub user: Arc<User>,
    pub field_manager: String,
    pub field_validation: FieldValidation,
    /// What was wrong with the body before it was decoded, for `field_validation` to judge.
    pub body_complaints: Vec<String>,
    pub dry_run: bool,
    /// Webhooks and policies are not asked.
    pub is_beyond_review: bool,
    pub warnings: Mutex<Vec<String>>,
    pub audit_notes: Mutex<AuditNotes>,
}

/// Annotations for a request's audit events.
#[derive(Clone, Default)]
pub struct AuditNotes(pub Vec<(String, String)>);

impl Caller {
    /// The API server itself.
    pub fn server() -> Self {
        let user = Arc::new(User::new("system:apiserver", &[User::MASTERS]));
        Self { user, field_manager: "kube-apiserver".into(), is_beyond_review: true, ..Self::default() }
    }

    pub fn note_for_audit(&self, key: String, value: String) {
        self.audit_notes.lock().0.push((key, value));
    }

    pub fn warn(&self, warning: impl Into<String>) {
        let (warning, mut warnings) = (warning.into(), self.warnings.lock());
        if warnings.len() < 100 && !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Read or updated.
    Found,
    Created,
    Deleted,
    /// A subresource acted on the object, and the answer is a plain success.
    Acted,
}

pub struct Outcome {
    pub object: Arc<Object>,
    pub effect: Effect,
}

/// A request on its way through the pipeline.
pub struct Call<'a> {
    pub api: &'a Api,
    pub caller: &'a Caller,
    pub kind: &'a Kind,
    pub key: Key,
    pub subresource: &'a str,
}

impl Api {
    pub(crate) async fn call(&self, caller: &Caller, request: Request) -> Result<Outcome, Status> {
        self.call_on(&*self.registry.of(&request.resource)?, caller, request).await
    }

    pub(crate) async fn call_on(&self, kind: &Kind, caller: &Caller, request: Request) -> Result<Outcome, Status> {
        let (Request { key, subresource, verb, .. }, resource) = (request, &kind.resource);
        let verbs = match subresource.as_str() {
            "" => &resource.verbs,
            name => &resource.subresource(name).ok_or_else(Status::no_such_path)?.verbs,
        };
        if !verbs.iter().any(|allowed| allowed == verb.name()) {
            return Err(Status::method_not_allowed());
        }
        let call = Call { api: self, caller, kind, key, subresource: &subresource };
        let is_stored = resource.allows("watch") && (subresource.is_empty() || kind.hooks.part(&subresource).is_some());
        match (subresource.as_str(), verb) {
            ("scale", verb) => call.scale(verb).await,
            ("eviction", Verb::Create(eviction)) => call.evict(eviction).await,
            ("binding", Verb::Create(binding)) => call.bind(binding).await,
            ("", Verb::Create(binding)) if resource.is("", "bindings") => {
                let (pods, key) =
                    (self.registry.find("v1", "pods")?, call.key.sibling(binding["metadata"]["name"].text()));
                Call { kind: &pods, key, subresource: "binding", ..call }.bind(binding).await
            }
            (_, Verb::Create(body)) if crate::access::is_review(resource, &subresource) => {
                crate::access::answer_review(&call, body).await
            }
            _ if !is_stored => Err(not_supported(format!("{resource}/{subresource}").trim_end_matches('/'))),
            (_, Verb::Get) => call.outcome(&call.read().await?, Effect::Found).await,
            (_, Verb::Create(body)) => call.create(call.tracked(None, call.decode(body)?)).await,
            (_, Verb::Apply { configuration, force }) => call.apply(&configuration, force).await,
            (_, Verb::Update(body)) => call.replace(body).await,
            (_, Verb::Patch(format, patch)) => call.patch(format, &patch).await,
            (_, Verb::Delete(options)) => call.delete(&options).await,
        }
    }
}

fn not_supported(what: &str) -> Status {
    Status::new(501, "NotImplemented", format!("this release of Coracle does not support {what}"))
}

/// The code of a write that is refused until the disk has room.
pub const NO_ROOM: u16 = 507;

pub fn store_error(error: coracle_store::Error) -> Status {
    match error {
        coracle_store::Error::Expired { .. } => Status::expired(error.to_string()),
        coracle_store::Error::Future { .. } => {
            let cause = coracle_api::Cause {
                reason: "ResourceVersionTooLarge",
                field: String::new(),
                message: "Too large resource version".into(),
            };
            let mut status = Status::new(504, "Timeout", format!("Timeout: {error}")).with_causes(&[cause]);
            status.details.put("retryAfterSeconds", 1.into());
            status
        }
        coracle_store::Error::Closed | coracle_store::Error::Unavailable(_) => Status::unavailable(error.to_string()),
        coracle_store::Error::NoRoom(why) => Status::new(NO_ROOM, "InsufficientStorage", why),
        _ => Status::internal(error),
    }
}

/// The largest object that is stored.
const MAX_OBJECT: usize = coracle_api::codec::MAX_BODY;

impl Call<'_> {
    fn stored(&self) -> Option<Arc<Object>> {
        self.api.store.mirror.get(&self.kind.collection, &self.key)
    }

    fn not_found(&self) -> Status {
        Status::not_found(&self.kind.resource, &self.key.name)
    }

    fn conflict(&self, why: impl std::fmt::Display) -> Status {
        Status::conflict(&self.kind.resource, &self.key.name, why)
    }

    pub async fn read(&self) -> Result<Arc<Object>, Status> {
        self.api.store.backend.catch_up().await.map_err(store_error)?;
        self.stored().ok_or_else(|| self.not_found())
    }

    async fn outcome(&self, stored: &Arc<Object>, effect: Effect) -> Result<Outcome, Status> {
        Ok(Outcome { object: self.api.served(self.kind, stored).await?, effect })
    }

    pub fn review<'a>(&'a self, operation: Operation, old: Option<&'a Value>) -> Review<'a> {
        let Self { api, caller, kind, key, subresource } = self;
        Review { api, caller, operation, kind, resource: &kind.resource, subresource, key, old }
    }

    /// Nothing is added to a kind that is on its way out.
    fn check_definition(&self) -> Result<(), Status> {
        let is_leaving =
            || self.api.registry.definition(&self.kind.collection).is_none_or(|now| now.meta().deleted.is_some());
        if self.kind.custom.is_some() && is_leaving() {
            return Err(Status::forbidden(
                &self.kind.resource,
                &self.key.name,
                "create not allowed while custom resource definition is terminating",
            ));
        }
        Ok(())
    }

    /// Runs the metadata rules and `rules`.
    fn validate(&self, new: &Value, old: Option<&Value>, rules: fn(&Field)) -> Result<(), Status> {
        let resource = &self.kind.resource;
        let findings = Field::inspect(new, old, resource.schema, |object| {
            coracle_kinds::metadata::validate(&object.at("metadata"), self.kind.hooks.name, resource.namespaced);
            rules(object);
            self.kind.version().inspect(|version| version.validate(object, self.subresource));
        });
        if !findings.causes.is_empty() {
            return Err(Status::invalid(
                &resource.group,
                &resource.kind,
                new["metadata"]["name"].text(),
                &findings.causes,
            ));
        }
        findings.warnings.into_iter().for_each(|warning| self.caller.warn(warning));
        Ok(())
    }

    /// Stores `new` in place of `old`, or deletes `old` with `new` as its last content.
    /// `None` means that another write came first.
    async fn commit(&self, new: Value, old: Option<&Object>, delete: bool) -> Result<Option<Arc<Object>>, Status> {
        let new = self.api.stored_value(self.kind, new).await?;
        if old.is_none() {
            self.check_definition()?;
        }
        let (draft, expected) = (Draft::new(&new), old.map(|old| old.meta.revision));
        if draft.size() > MAX_OBJECT && old.is_none_or(|old| draft.size() > old.json().len()) && !delete {
            return Err(Status::too_large(format!(
                "the object would be {} bytes; the limit is {MAX_OBJECT}",
                draft.size()
            )));
        }
        if self.caller.dry_run {
            let is_taken = old.is_none() && self.stored().is_some();
            return Ok((!is_taken).then(|| Arc::new(draft.stamp(expected.unwrap_or(0)))));
        }
        let durability = durability(&self.kind.collection, new, old.filter(|_| !delete));
        let write = Write { collection: self.kind.collection.clone(), expected, draft, delete, durability };
        match self.api.store.backend.commit(write).await {
            Err(coracle_store::Error::Conflict) => Ok(None),
            other => other.map(Some).map_err(store_error),
        }
    }
}

/// An idle cluster writes nothing: events wait a few seconds, and mere heartbeats wait for a clean stop.
fn durability(collection: &str, new: Value, old: Option<&Object>) -> Durability {
    let without_heartbeat = |mut object: Value| {
        object["metadata"].remove("resourceVersion");
        object["metadata"].items_mut("managedFields").iter_mut().for_each(|entry| drop(entry.remove("time")));
        object["spec"].remove("renewTime");
        object["status"]
            .items_mut("conditions")
            .iter_mut()
            .for_each(|condition| drop(condition.remove("lastHeartbeatTime")));
        object
    };
    match (collection, old) {
        ("events", _) => Durability::Soon,
        ("leases.coordination.k8s.io" | "nodes", Some(old)) => {
            if without_heartbeat(new) == without_heartbeat(old.value()) { Durability::AtStop } else { Durability::Now }
        }
        _ => Durability::Now,
    }
}
