//! How small and how large a schema lets a value be, as Kubernetes reckons it for the costs of rules.

use std::collections::HashSet;

use coracle_api::json::Json;
use coracle_cel::{Declaration, Declared};

use crate::schema::{Schema, Sort};

const REQUEST_BYTES: u64 = 3 << 20;
/// Without the quotes or brackets around it.
const CONTENT_BYTES: u64 = REQUEST_BYTES - 2;
const BYTES_PER_CHARACTER: u64 = 4;

fn stated(schema: &Schema, keyword: &str) -> Option<u64> {
    schema.keyword(keyword).as_i64().map(|bound| bound.max(0) as u64)
}

/// Of its JSON. Those of its parts must be known already.
pub fn least_bytes(schema: &Schema) -> u64 {
    match schema.declaration() {
        Declaration::Any | Declaration::Integer | Declaration::Double => 1,
        Declaration::Bool => 4,
        Declaration::String("duration") => 3,
        Declaration::String("date") => 12,
        Declaration::String("date-time") => 21,
        Declaration::String(_) | Declaration::List { .. } | Declaration::Map => 2,
        Declaration::Object => {
            let required: HashSet<_> = schema.keyword("required").texts().collect();
            let needed = required.into_iter().filter_map(|name| Some((name, schema.named(name)?)));
            let unfilled = needed.filter(|(_, own)| own.is_visible() && own.keyword("default").is_null());
            2 + unfilled.map(|(name, own)| name.len() as u64 + own.least_bytes() + 4).sum::<u64>()
        }
    }
}

/// The most bytes, items or entries. Where the schema states none, the size of a request sets the bound.
pub fn largest(schema: &Schema) -> u64 {
    let element = schema.element.as_ref().map_or(1, |element| element.least_bytes());
    let of_text = || stated(schema, "maxLength").map(|characters| characters.saturating_mul(BYTES_PER_CHARACTER));
    match schema.declaration() {
        Declaration::List { .. } => stated(schema, "maxItems").unwrap_or(CONTENT_BYTES / (element + 1)),
        // Kubernetes takes `additionalProperties: true` for an object with no fields.
        Declaration::Map if schema.element.as_ref().is_some_and(|value| value.sort == Sort::Any) => 0,
        Declaration::Map => stated(schema, "maxProperties").unwrap_or(CONTENT_BYTES / (element + 6)),
        Declaration::String("byte") => stated(schema, "maxLength").unwrap_or(CONTENT_BYTES),
        Declaration::String("date") => 12,
        Declaration::String("date-time" | "duration") => 32,
        Declaration::String(_) => {
            let longest_choice = || schema.keyword("enum").items().iter().map(|it| it.text().len() as u64).max();
            of_text().or_else(longest_choice).unwrap_or(CONTENT_BYTES)
        }
        Declaration::Any if schema.sort == Sort::IntOrString => of_text().unwrap_or(CONTENT_BYTES),
        _ => 0,
    }
}

/// How many elements the schema allows, if it says.
pub fn most_elements(schema: &Schema) -> Option<u64> {
    stated(schema, if schema.sort == Sort::Array { "maxItems" } else { "maxProperties" })
}

/// How many such values fit in one request.
pub fn most_in_request(schema: &Schema) -> u64 {
    REQUEST_BYTES / (schema.least_bytes() + 1)
}
