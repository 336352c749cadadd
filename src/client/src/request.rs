use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_api::{Key, Meta, Object, Resource, Revision, Typed, schema};
use serde_json::{Value, json};

/// A request about one object.
#[derive(Clone, Debug)]
pub struct Request {
    pub resource: Arc<Resource>,
    /// A create may leave the name to the body.
    pub key: Key,
    /// Empty for the object itself.
    pub subresource: String,
    pub verb: Verb,
}

#[derive(Clone, Debug)]
pub enum Verb {
    Get,
    Create(Value),
    Update(Value),
    Patch(PatchKind, Value),
    Apply { configuration: Value, force: bool },
    Delete(DeleteOptions),
}

#[derive(Clone, Debug, Default)]
pub struct DeleteOptions {
    pub grace_seconds: Option<i64>,
    pub propagation: Option<Propagation>,
    /// Preconditions.
    pub uid: Option<String>,
    pub revision: Option<Revision>,
}

impl DeleteOptions {
    /// With no grace period.
    pub fn at_once() -> Self {
        Self { grace_seconds: Some(0), ..Self::default() }
    }

    /// Leaves the dependents to the garbage collector, whatever the kind's default is.
    pub fn in_background() -> Self {
        Self { propagation: Some(Propagation::Background), ..Self::default() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Propagation {
    Orphan,
    Background,
    Foreground,
}

impl Propagation {
    pub const ORPHAN_FINALIZER: &str = "orphan";
    pub const FOREGROUND_FINALIZER: &str = "foregroundDeletion";
}

impl Verb {
    /// As authorisation names it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::Create(_) => "create",
            Self::Update(_) => "update",
            Self::Patch(..) | Self::Apply { .. } => "patch",
            Self::Delete(_) => "delete",
        }
    }
}

fn key_of(object: &Value) -> Key {
    Key::new(object["metadata"]["namespace"].text(), object["metadata"]["name"].text())
}

fn other_finalizers<'a>(meta: &'a Meta, name: &str) -> impl Iterator<Item = &'a str> {
    meta.finalizers.iter().map(String::as_str).filter(move |own| *own != name)
}

impl Request {
    pub fn new(resource: &Arc<Resource>, key: &Key, verb: Verb) -> Self {
        Self { resource: resource.clone(), key: key.clone(), subresource: String::new(), verb }
    }

    pub fn create(resource: &Arc<Resource>, object: Value) -> Self {
        Self::new(resource, &key_of(&object), Verb::Create(object))
    }

    /// Fails with a conflict if the object has changed since it was read.
    pub fn update(resource: &Arc<Resource>, object: Value) -> Self {
        Self::new(resource, &key_of(&object), Verb::Update(object))
    }

    pub fn update_status<K: Typed>(object: &K) -> Self {
        Self::update(K::resource(), object.encode()).at("status")
    }

    /// Lets `edit` change the status of `seen`. `None` if that leaves it as it is stored: nulls and zeros count as absent.
    pub fn edit_status(resource: &Arc<Resource>, seen: &Object, edit: impl FnOnce(&mut Value)) -> Option<Self> {
        let normal = |status: &Value| {
            let mut alone = json!({"status": status});
            // What does not fit the schema is for the server to refuse.
            resource.schema.map(|root| schema::normalize(&mut alone, root));
            alone["status"].take()
        };
        let mut object = seen.value();
        let before = normal(&object["status"]);
        edit(&mut object["status"]);
        object["status"] = normal(&object["status"]);
        (object["status"] != before).then(|| Self::update(resource, object).at("status"))
    }

    /// A strategic merge patch of this very object, whatever else has changed in it since `seen`.
    pub fn merge_into(resource: &Arc<Resource>, seen: &Meta, mut patch: Value) -> Self {
        patch["metadata"]["uid"] = json!(seen.uid);
        Self::new(resource, &seen.key, Verb::Patch(PatchKind::Strategic, patch))
    }

    /// A merge patch that fails with a conflict if the object has changed since `seen`.
    pub fn patch(resource: &Arc<Resource>, seen: &Meta, mut patch: Value) -> Self {
        patch["metadata"]["resourceVersion"] = json!(seen.revision.to_string());
        Self::new(resource, &seen.key, Verb::Patch(PatchKind::Merge, patch))
    }

    /// As [`Self::patch`], it fails with a conflict if the object has changed since `seen`.
    pub fn add_finalizer(resource: &Arc<Resource>, seen: &Meta, name: &str) -> Self {
        let all = Value::from_iter(other_finalizers(seen, name).chain([name]));
        Self::patch(resource, seen, json!({"metadata": {"finalizers": all}}))
    }

    pub fn remove_finalizer(resource: &Arc<Resource>, seen: &Meta, name: &str) -> Self {
        let others = Value::from_iter(other_finalizers(seen, name));
        Self::patch(resource, seen, json!({"metadata": {"finalizers": others}}))
    }

    /// Deletes this very object, never a later one of the same name.
    pub fn delete(resource: &Arc<Resource>, seen: &Meta, options: DeleteOptions) -> Self {
        Self::new(resource, &seen.key, Verb::Delete(DeleteOptions { uid: Some(seen.uid.clone()), ..options }))
    }

    pub fn at(self, subresource: &str) -> Self {
        Self { subresource: subresource.to_owned(), ..self }
    }
}
