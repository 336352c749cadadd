use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use serde_json::Value;

use crate::Field;
use crate::columns::{self, Column};

/// A kind's rules. They see objects in normal form, with defaults applied, in the version of the request.
pub struct Hooks {
    pub name: fn(&str) -> Problem,
    /// A change at one of these dotted paths raises `generation`. With none, the kind has no generation.
    pub generation: &'static [&'static str],
    /// A create may set the status, though there is a status subresource.
    pub status_on_create: bool,
    /// An update of a missing object creates it.
    pub create_on_update: bool,
    /// An update need not name a `resourceVersion`.
    pub unconditional_update: bool,
    /// Adjusts the object of a create (no old one) or update, after mutating admission.
    pub prepare: fn(new: &mut Value, old: Option<&Value>),
    /// For creates and updates; [`Field::old`] tells them apart. Metadata is checked already.
    pub validate: fn(&Field),
    /// The subresources that update a part of the object. `status` is [`Part::STATUS`] unless listed.
    pub parts: &'static [Part],
    /// For kinds that are deleted gracefully: the seconds to wait, given those that the request asks for.
    pub grace: Option<fn(&Value, Option<i64>) -> i64>,
    /// Edits the object as its deletion begins.
    pub begin_deletion: fn(&mut Value),
    /// Whether something other than `metadata.finalizers` keeps the object.
    pub is_held: fn(&Value) -> bool,
    pub orphans_by_default: bool,
    /// A delete answers with the object instead of a `Status`.
    pub returns_deleted: bool,
    pub columns: &'static [Column],
    /// For a version other than the one that is stored.
    pub conversion: Option<Conversion>,
}

impl Hooks {
    pub const PLAIN: Self = Self {
        name: names::dns_subdomain,
        generation: &[],
        status_on_create: false,
        create_on_update: false,
        unconditional_update: true,
        prepare: |_, _| {},
        validate: |_| {},
        parts: &[],
        grace: None,
        begin_deletion: |_| {},
        is_held: |_| false,
        orphans_by_default: false,
        returns_deleted: false,
        columns: &[columns::NAME, columns::CREATED_AT],
        conversion: None,
    };

    pub fn part(&self, name: &str) -> Option<&Part> {
        self.parts.iter().chain([&Part::STATUS]).find(|part| part.name == name)
    }
}

pub struct Part {
    pub name: &'static str,
    /// Puts back whatever this subresource may not change.
    pub prepare: fn(new: &mut Value, old: &Value),
    pub validate: fn(&Field),
}

impl Part {
    pub const STATUS: Self = Self { name: "status", prepare: Self::keep_all_but_status, validate: |_| {} };

    /// Metadata may change too.
    pub fn keep_all_but_status(new: &mut Value, old: &Value) {
        let (metadata, status) = (new["metadata"].take(), new["status"].take());
        *new = old.clone();
        new.put("metadata", metadata);
        new.put("status", status);
    }
}

pub struct Conversion {
    /// The API version in which the kind is stored.
    pub stored_as: &'static str,
    /// Both leave `apiVersion` and normal form to the caller.
    pub to_stored: fn(&mut Value),
    pub from_stored: fn(&mut Value),
    /// Prefixes of field selector labels, and what they are called in the stored version.
    pub field_labels: &'static [(&'static str, &'static str)],
}
