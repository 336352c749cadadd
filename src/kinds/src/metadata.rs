//! The rules for metadata, labels and selectors, which all kinds share.

use std::collections::HashSet;

use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use serde_json::Value;

use crate::Field;

const MAX_ANNOTATION_BYTES: usize = 256 << 10;
/// The built-in types whose finalizers need no domain, as those of custom resources do not.
const ANY_FINALIZER: [&str; 7] = [
    "admissionregistration.",
    "apiextensions.",
    "apiregistration.",
    "coordination.",
    "node.",
    "policy.",
    "core.v1.Event",
];

/// `name` is the grammar of the kind's names.
pub fn validate(metadata: &Field, name: fn(&str) -> Problem, namespaced: bool) {
    if metadata.old.is_none() || metadata.at("generateName").changed() {
        metadata.at("generateName").check_optional(|prefix| name(&names::as_prefix(prefix)));
    }
    if metadata.old.is_some() {
        validate_update(metadata);
    } else {
        match metadata.at("name") {
            missing if missing.is_empty() => missing.required("name or generateName is required"),
            given => given.check(|text| name(text).or_else(|| names::path_segment(text))),
        }
        if namespaced {
            metadata.at("namespace").check_needed(names::dns_label);
        }
    }
    metadata.at("generation").not_negative();
    labels(&metadata.at("labels"));
    annotations(&metadata.at("annotations"));
    owners(&metadata.at("ownerReferences"));
    finalizers(&metadata.at("finalizers"));
}

fn validate_update(metadata: &Field) {
    for name in ["uid", "deletionTimestamp", "deletionGracePeriodSeconds"] {
        metadata.at(name).immutable();
    }
    let finalizers = metadata.at("finalizers");
    let had = finalizers.old.map_or(&[][..], Json::items);
    let added: Vec<_> = finalizers.items().iter().filter(|name| !had.contains(name)).map(Json::text).collect();
    if metadata.old.is_some_and(|old| !old["deletionTimestamp"].is_null()) && !added.is_empty() {
        finalizers.forbidden(format!(
            "no new finalizers can be added if the object is being deleted, found new finalizers {added:?}"
        ));
    }
}

/// Checks `text` and reports it under the path of `field`.
pub fn check_text(field: &Field, text: &str, grammar: impl Fn(&str) -> Problem) {
    if let Some(problem) = grammar(text) {
        field.with_value(&text.into()).invalid(problem);
    }
}

pub fn labels(labels: &Field) {
    for (key, value) in labels.entries() {
        check_text(labels, key, names::qualified_name);
        check_text(labels, value.text(), names::label_value);
    }
}

pub fn annotations(annotations: &Field) {
    let mut size = 0;
    for (key, value) in annotations.entries() {
        check_text(annotations, key, |key| names::qualified_name(&key.to_lowercase()));
        size += key.len() + value.text().len();
    }
    if size > MAX_ANNOTATION_BYTES {
        annotations.too_long(MAX_ANNOTATION_BYTES);
    }
}

/// An owner that is named twice in the very same way counts once.
pub fn defaults(metadata: &mut Value) {
    if let Some(Value::Array(owners)) = metadata.get_mut("ownerReferences") {
        let mut seen = HashSet::new();
        owners.retain(|owner| seen.insert(owner.clone()));
    }
}

fn owners(owners: &Field) {
    for owner in owners.each().map(|owner| owner.reported_as(&owners.path)) {
        let version = owner.at("apiVersion");
        if version.is_empty() || version.text().ends_with('/') || version.text().matches('/').count() > 1 {
            version.invalid("version must not be empty");
        }
        for name in ["kind", "name", "uid"].into_iter().filter(|name| owner.at(name).is_empty()) {
            owner.at(name).invalid("must not be empty");
        }
        if version.text() == "v1" && owner["kind"] == "Event" {
            owner.invalid("an Event is disallowed from being an owner");
        }
    }
    if owners.items().iter().filter(|owner| owner["controller"].flag()).count() > 1 {
        owners.invalid("Only one reference can have Controller set to true");
    }
}

/// A finalizer must be Kubernetes' own, or say whose it is.
pub fn owned_finalizer(name: &str) -> Problem {
    let is_fine = name.contains('/') || ["kubernetes", "orphan", "foregroundDeletion"].contains(&name);
    (!is_fine).then(|| "name is neither a standard finalizer name nor is it fully qualified".into())
}

fn finalizers(finalizers: &Field) {
    finalizers.texts().for_each(|name| check_text(finalizers, name, names::qualified_name));
    if finalizers.root.is_some_and(|root| !ANY_FINALIZER.iter().any(|prefix| root.name.starts_with(prefix))) {
        finalizers.each().for_each(|name| name.check(owned_finalizer));
    }
    if ["orphan", "foregroundDeletion"].iter().all(|one| finalizers.texts().any(|name| name == *one)) {
        finalizers.invalid("finalizer orphan and foregroundDeletion cannot be both set");
    }
}

pub fn label_selector(selector: &Field) {
    labels(&selector.at("matchLabels"));
    for term in selector.at("matchExpressions").each() {
        let values = term.at("values");
        match term["operator"].text() {
            "In" | "NotIn" if values.is_empty() => {
                values.required("must be specified when `operator` is 'In' or 'NotIn'")
            }
            "Exists" | "DoesNotExist" if !values.is_empty() => {
                values.forbidden("may not be specified when `operator` is 'Exists' or 'DoesNotExist'");
            }
            "In" | "NotIn" | "Exists" | "DoesNotExist" => {}
            _ => term.at("operator").invalid("not a valid selector operator"),
        }
        term.at("key").check(names::qualified_name);
        values.each().for_each(|value| value.check(names::label_value));
    }
}
