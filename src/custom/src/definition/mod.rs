//! The kind CustomResourceDefinition.

mod rules;
pub mod status;
mod structure;
#[cfg(test)]
mod tests;
mod validation;

use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Meta, Object};
use coracle_kinds::rules::{has_condition, only_status};
use coracle_kinds::{Hooks, Part};
use serde_json::Value;

use crate::Version;

/// Keeps a definition until its objects are gone.
pub const CLEANUP_FINALIZER: &str = "customresourcecleanup.apiextensions.k8s.io";

pub const HOOKS: Hooks = Hooks {
    generation: &["spec"],
    unconditional_update: false,
    returns_deleted: true,
    prepare: |new, _| {
        let stored = new["spec"]["versions"].items().iter().find(|version| version["storage"].flag());
        let name = stored.map(|version| version["name"].clone());
        if let Some(name) = name.filter(|name| !new["status"]["storedVersions"].items().contains(name)) {
            new["status"].push("storedVersions", name);
        }
    },
    validate: validation::validate,
    parts: &[Part { name: "status", prepare: only_status, validate: validation::validate_status }],
    begin_deletion: |definition| {
        if !definition["metadata"]["finalizers"].texts().any(|name| name == CLEANUP_FINALIZER) {
            definition["metadata"].push("finalizers", CLEANUP_FINALIZER);
        }
        let why = "The definition is marked for deletion; its objects go first";
        status::set_condition(&mut definition["status"], "Terminating", true, "InstanceDeletionPending", why);
    },
    ..Hooks::PLAIN
};

/// What the server keeps at hand of a stored definition.
pub struct Definition {
    source: Arc<Object>,
    pub group: String,
    /// The names that it holds in its group.
    pub accepted_names: Value,
    pub is_established: bool,
    /// Whether its status says all that there is to say, as long as no other definition changes.
    pub is_settled: bool,
    pub versions: Vec<Version>,
    /// An index into `versions`.
    pub storage: usize,
    /// `spec.conversion.webhook`, or null.
    pub webhook: Value,
}

impl Definition {
    pub fn new(source: &Arc<Object>) -> Self {
        let written = source.value();
        let (spec, status) = (&written["spec"], &written["status"]);
        let versions = spec["versions"].items();
        let storage = versions.iter().position(|version| version["storage"].flag());
        Self {
            source: source.clone(),
            group: spec["group"].text().into(),
            accepted_names: status["acceptedNames"].clone(),
            is_established: has_condition(status, "Established", "True")
                && storage.is_some()
                && !status::shadows_builtin(&written),
            is_settled: status::next(&written, &[]) == *status,
            versions: versions.iter().map(|version| Version::new(source, &written, version)).collect(),
            storage: storage.unwrap_or(0),
            webhook: spec["conversion"]["webhook"].clone(),
        }
    }

    pub fn meta(&self) -> &Meta {
        &self.source.meta
    }

    pub fn written(&self) -> Value {
        self.source.value()
    }
}
