//! `events.k8s.io` shows the Events of the core group under other field names, and is stricter about new ones.

use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use crate::core::event;
use crate::{Conversion, Field, Group, Hooks};

pub const GROUP: Group = Group { name: "events.k8s.io", kinds: &[("v1/events", &HOOKS)], defaults: &[] };

const HOOKS: Hooks = Hooks {
    name: names::dns_subdomain,
    validate,
    conversion: Some(Conversion {
        stored_as: "v1",
        to_stored,
        from_stored: |event| RENAMED.iter().for_each(|(own, stored)| rename(event, stored, own)),
        field_labels: &[("regarding.", "involvedObject."), ("reportingController", "reportingComponent")],
    }),
    ..event::HOOKS
};

/// A field's name here, and in the core group.
pub(crate) const RENAMED: [(&str, &str); 7] = [
    ("regarding", "involvedObject"),
    ("note", "message"),
    ("reportingController", "reportingComponent"),
    ("deprecatedSource", "source"),
    ("deprecatedFirstTimestamp", "firstTimestamp"),
    ("deprecatedLastTimestamp", "lastTimestamp"),
    ("deprecatedCount", "count"),
];

fn rename(event: &mut Value, from: &str, to: &str) {
    let value = event.remove(from).unwrap_or_default();
    event.put(to, value);
}

fn to_stored(event: &mut Value) {
    RENAMED.iter().for_each(|(own, stored)| rename(event, own, stored));
}

fn validate(object: &Field) {
    let field = |name: &str| match RENAMED.iter().find(|(_, stored)| *stored == name) {
        Some((own, "reportingComponent")) => object.at(own),
        Some((own, stored)) => object.at_as(own, stored),
        None => object.at(name),
    };
    event::validate(field);
    if let Some(series) = object.given("series").filter(|series| series.old.is_none() || series.changed()) {
        if series["count"].int() < 2 {
            series.at("count").invalid("should be at least 2");
        }
        series.at("lastObservedTime").need();
    }
    if object.old.is_some() {
        let unrenamed = ["reason", "type", "eventTime", "action", "related", "reportingInstance"];
        return RENAMED.iter().map(|(_, stored)| *stored).chain(unrenamed).for_each(|name| field(name).immutable());
    }
    object.at("eventTime").need();
    if !matches!(object["type"].text(), "Normal" | "Warning") {
        object.at("type").invalid("must be Normal or Warning");
    }
    for retired in ["firstTimestamp", "lastTimestamp", "count", "source"].map(field) {
        if !retired.is_null() && retired.as_object().is_none_or(|source| !source.is_empty()) {
            retired.invalid("needs to be unset");
        }
    }
}
