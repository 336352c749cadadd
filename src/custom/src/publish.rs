//! A version's schema as OpenAPI documents show it.

use coracle_api::json::Json;
use serde_json::{Value, json};

use crate::Version;

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// `headers` holds the schemas of `apiVersion`, `kind` and `metadata`.
pub fn schema(version: &Version, headers: &Value, is_v2: bool) -> Value {
    let mut schema = version.written_schema();
    if is_v2 && schema[KEEPS_UNKNOWN].flag() {
        // kubectl would refuse the fields that a list of properties leaves out.
        schema = json!({});
    } else {
        adapt(&mut schema, headers, is_v2);
        add_headers(&mut schema, headers);
    }
    schema.put("type", "object".into());
    for path in &version.resource.selectable_paths {
        schema.push("x-kubernetes-selectable-fields", json!({"fieldPath": path}));
    }
    schema
}

fn add_headers(schema: &mut Value, headers: &Value) {
    headers.entries().for_each(|(name, header)| schema["properties"].put(name, header.clone()));
}

fn adapt(schema: &mut Value, headers: &Value, is_v2: bool) {
    if is_v2 {
        drop_what_v2_lacks(schema);
    } else if schema["x-kubernetes-int-or-string"].flag() {
        schema.or_set("anyOf", json!([{"type": "integer"}, {"type": "string"}]));
    }
    for (keyword, below) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), below) {
            ("properties", Value::Object(all)) => all.values_mut().for_each(|it| adapt(it, headers, is_v2)),
            ("items" | "additionalProperties", below) => adapt(below, headers, is_v2),
            _ => {}
        }
    }
    if schema["x-kubernetes-embedded-resource"].flag() && !(is_v2 && schema[KEEPS_UNKNOWN].flag()) {
        add_headers(schema, headers);
        for name in ["kind", "apiVersion"] {
            if !schema["required"].texts().any(|own| own == name) {
                schema.push("required", name);
            }
        }
    }
}

/// Clients that validate by v2 must accept whatever the server does, so what v2 cannot say becomes "anything".
fn drop_what_v2_lacks(schema: &mut Value) {
    let is_optional = |name: &Value| {
        schema["properties"][name.text()]["nullable"].flag() || schema["additionalProperties"]["nullable"].flag()
    };
    let required: Vec<_> = schema["required"].items().iter().filter(|name| !is_optional(name)).cloned().collect();
    schema.put("required", (!required.is_empty()).then_some(required).into());
    if schema["nullable"].flag() || schema[KEEPS_UNKNOWN].flag() {
        ["type", "items", "properties"].into_iter().for_each(|keyword| drop(schema.remove(keyword)));
    }
    crate::schema::JUNCTORS.into_iter().chain(["nullable", "default"]).for_each(|keyword| drop(schema.remove(keyword)));
}
