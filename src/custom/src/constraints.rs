//! The OpenAPI validations, and those that Kubernetes adds for lists and embedded resources.

use std::collections::HashMap;

use coracle_api::json::Json;
use coracle_api::names;
use coracle_cel::{Effort, formats};
use coracle_kinds::{Field, metadata};
use serde_json::Value;

use crate::place::{Entries, is_unchanged, nowhere, parts};
use crate::schema::{Schema, Sort};

/// What an update leaves as it was is not checked, so that a stricter schema does not freeze old objects.
pub fn check(field: &Field, schema: &Schema) {
    if is_unchanged(field) || !field.effort.spend(steps(field, schema)) {
        return;
    }
    if !(schema.sort.admits(field) || (field.is_null() && schema.nullable)) {
        wrong_type(field, schema.sort.name(), type_of(field));
    }
    let allowed = schema.keyword("enum").items();
    let is_it =
        |one: &Value| !one.is_null() && (one == field.value || (one.is_number() && one.as_f64() == field.as_f64()));
    if !allowed.is_empty() && !allowed.iter().any(is_it) {
        let shown: Vec<_> =
            allowed.iter().map(|one| one.as_str().map_or_else(|| one.to_string(), str::to_owned)).collect();
        field.effort.spend(shown.iter().map(|one| 1 + one.len() / 16).sum());
        field.unsupported(&shown.iter().map(String::as_str).collect::<Vec<_>>());
    }
    match field.value {
        Value::Null => return,
        Value::String(text) => string(field, text, schema),
        Value::Number(_) => number(field, schema),
        Value::Array(items) => _ = count(field, items.len(), schema, "Items"),
        Value::Object(_) | Value::Bool(_) => {}
    }
    schema.junctors.iter().for_each(|(name, branches)| junctor(field, name, branches));
    if !field.is_object() || object(field, schema) {
        parts(field, schema, Entries::Dotted).iter().for_each(|(part, schema)| check(part, schema));
    }
}

/// The work at one value, without that inside its parts. Junctors repeat it for each branch.
fn steps(field: &Field, schema: &Schema) -> usize {
    let (choices, required) = (schema.keyword("enum").items(), schema.keyword("required").items());
    let per_part = 1 + field.stem().len() / 64 + schema.list_keys.as_ref().map_or(0, |keys| keys.len());
    2 + size(field) * per_part + field.text().len() / 32 + choices.len() / 4 + required.len() / 4
}

fn size(value: &Value) -> usize {
    value.as_object().map_or(value.items().len(), serde_json::Map::len)
}

fn type_of(value: &Value) -> &'static str {
    Sort::NAMES.iter().find(|(_, sort)| sort.admits(value)).map_or("null", |(name, _)| name)
}

fn wrong_type(field: &Field, wanted: &str, found: &str) {
    let detail = format!("{} in body must be of type {wanted}: {found:?}", field.path);
    field.report("FieldValueTypeInvalid", format_args!("Invalid value: {found:?}"), detail);
}

fn should(field: &Field, what: std::fmt::Arguments) {
    field.invalid(format_args!("{} in body should {what}", field.path));
}

fn string(field: &Field, text: &str, schema: &Schema) {
    let (length, least) = (text.chars().count() as i64, schema.keyword("minLength").int());
    if let Some(most) = schema.keyword("maxLength").as_i64().filter(|most| length > *most) {
        field.too_long(most as usize);
    } else if length < least {
        should(field, format_args!("be at least {least} chars long"));
    } else if let Some(source) = schema.keyword("pattern").as_str()
        && field.effort.finds_mismatch(source, text)
    {
        should(field, format_args!("match '{source}'"));
    }
    if let Some(format) = schema.keyword("format").as_str().filter(|format| !formats::fits(format, text)) {
        wrong_type(field, format, &text[..text.floor_char_boundary(512)]);
    }
}

/// Kubernetes pays no heed to the formats of numbers, such as `int32`.
fn number(field: &Field, schema: &Schema) {
    let value = field.as_f64().unwrap_or_default();
    for (name, exclusive, side, sign) in
        [("minimum", "exclusiveMinimum", "greater", 1.0), ("maximum", "exclusiveMaximum", "less", -1.0)]
    {
        let Some(bound) = schema.keyword(name).as_f64() else { continue };
        let is_exclusive = schema.keyword(exclusive).flag();
        if (value - bound) * sign < 0.0 || (is_exclusive && value == bound) {
            should(field, format_args!("be {side} than {}{bound}", if is_exclusive { "" } else { "or equal to " }));
        }
    }
    if let Some(factor) = schema.keyword("multipleOf").as_f64() {
        let quotient = value / factor;
        let tolerance = if factor.fract() == 0.0 { 0.0 } else { 1e-9 * quotient.abs() };
        if factor <= 0.0 || (quotient - quotient.round()).abs() > tolerance {
            should(field, format_args!("be a multiple of {factor}"));
        }
    }
}

/// `what` is `Items` or `Properties`. Returns whether the count is allowed.
fn count(field: &Field, count: usize, schema: &Schema, what: &str) -> bool {
    let [least, most] =
        ["min", "max"].map(|end| schema.keyword(&format!("{end}{what}")).as_u64().map(|it| it as usize));
    field.passes(|field| match (least, most) {
        (Some(least), _) if count < least => {
            should(field, format_args!("have at least {least} {}", what.to_lowercase()))
        }
        (_, Some(most)) if count > most => field.too_many(most),
        _ => {}
    })
}

/// Returns whether its fields are worth checking.
fn object(field: &Field, schema: &Schema) -> bool {
    if !count(field, field.entries().count(), schema, "Properties") {
        return false;
    }
    for name in schema.keyword("required").texts().filter(|name| field.get(name).is_none()) {
        field.reported_as(field.path_to(name)).required("");
    }
    for (name, _) in field.entries().filter(|(name, _)| schema.is_closed && schema.named(name).is_none()) {
        field.invalid(format_args!("{} in body is a forbidden property", field.path_to(name)));
    }
    true
}

/// How much a schema has to say about a value. The branch that says most is taken for the one that was meant.
fn reach(value: &Value, schema: &Schema, effort: &Effort) -> usize {
    if !effort.spend(1 + value.as_object().map_or(0, serde_json::Map::len) / 4) {
        return 0;
    }
    let in_fields = value.entries().filter_map(|(name, child)| Some(reach(child, schema.named(name)?, effort)));
    let choices = schema.junctors.iter().filter(|(name, _)| *name != "not");
    let in_junctors =
        choices.filter_map(|(_, branches)| branches.iter().map(|branch| reach(value, branch, effort)).max());
    1 + in_fields.chain(in_junctors).sum::<usize>()
}

fn junctor(field: &Field, name: &str, branches: &[Schema]) {
    let attempt = |branch| field.attempt(field, |own| check(own, branch));
    let mut ranked = Vec::from_iter(branches);
    ranked.sort_by_cached_key(|branch| std::cmp::Reverse(reach(field, branch, field.effort)));
    let failures: Vec<_> = ranked.into_iter().map(attempt).filter(|causes| !causes.is_empty()).collect();
    let (demand, causes) = match (name, branches.len() - failures.len()) {
        ("allOf", _) if !failures.is_empty() => ("validate all the schemas", failures.concat()),
        ("anyOf", 0) => ("validate at least one schema", failures.into_iter().next().unwrap_or_default()),
        ("oneOf", 0) => ("validate one and only one schema", failures.into_iter().next().unwrap_or_default()),
        ("oneOf", 2..) => ("validate one and only one schema", Vec::new()),
        ("not", 1) => ("not validate the schema", Vec::new()),
        _ => return,
    };
    nowhere(field).invalid(format_args!("{:?} must {demand} ({name})", field.path));
    field.adopt(causes);
}

/// Items of sets and of lists with keys must differ, unless the object had such a fault already.
pub fn distinct_items(object: &Field, schema: &Schema) {
    let is_faulty = |old| !object.attempt(old, |old| find_duplicates(old, schema)).is_empty();
    if !object.old.is_some_and(is_faulty) {
        find_duplicates(&object.with_value(object.value), schema);
    }
}

fn find_duplicates(field: &Field, schema: &Schema) {
    let mut seen = HashMap::<_, usize>::new();
    for (part, own) in parts(field, schema, Entries::Bracketed) {
        match schema.list_keys.as_deref().filter(|_| field.is_array()) {
            Some([_, ..]) if !part.is_object() && !part.is_null() => {
                part.invalid("must be an object for an array of list-type map")
            }
            Some(_) => {
                let identity = schema.identity(&part);
                if *seen.entry(identity.clone()).and_modify(|count| *count += 1).or_insert(1) == 2 {
                    part.with_value(&identity).duplicate();
                }
            }
            None => {}
        }
        find_duplicates(&part, own);
    }
}

/// The resources inside `field` need a kind, a version and sound metadata.
pub fn embedded_resources(field: &Field, schema: &Schema) {
    for (part, own) in parts(field, schema, Entries::Bracketed).iter().filter(|(part, _)| !is_unchanged(part)) {
        if own.is_resource && part.is_object() {
            embedded_resource(&part.with_value(part.value));
        }
        embedded_resources(part, own);
    }
}

fn embedded_resource(resource: &Field) {
    for name in ["apiVersion", "kind"] {
        match (resource.at(name), name) {
            (absent, _) if absent.is_null() => absent.required("must not be empty"),
            (empty, _) if empty.is_empty() => empty.invalid("must not be empty"),
            (kind, "kind") => kind.check(|kind| names::dns_1035_label(&kind.to_lowercase())),
            (version, _) => {
                version.check(|text| (text.matches('/').count() > 1).then(|| "must be GROUP/VERSION".into()))
            }
        }
    }
    if let Some(given) = resource.given("metadata") {
        let mut named = given.value.clone();
        named.or_set("name", "unnamed");
        metadata::validate(&given.with_value(&named), names::path_segment, !given["namespace"].is_null());
    }
}
