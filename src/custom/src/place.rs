//! Walks an object beside its schema and its predecessor.

use std::collections::HashMap;

use coracle_api::json::Json;
use coracle_kinds::Field;
use serde_json::Value;

use crate::schema::Schema;

/// How the path of a map's entry is spelt. Clients see both ways, depending on the check.
#[derive(Clone, Copy, PartialEq)]
pub enum Entries {
    Dotted,
    Bracketed,
}

/// The parts of `field` that the schema describes. A part has an old value only if it can be matched with one: by its
/// name, or by its keys.
pub fn parts<'a, 's>(field: &Field<'a>, schema: &'s Schema, entries: Entries) -> Vec<(Field<'a>, &'s Schema)> {
    let Value::Array(items) = field.value else {
        let part = |(name, value): (&String, &'a Value)| {
            let is_bracketed = entries == Entries::Bracketed && schema.named(name).is_none();
            let path = if is_bracketed { format!("{}[{name}]", field.stem()) } else { field.path_to(name) };
            Some((field.part(path, value, field.before().get(name)), schema.child(name)?))
        };
        return field.value.entries().filter_map(part).collect();
    };
    let Some(element) = &schema.element else { return Vec::new() };
    let has_keys = schema.list_keys.as_ref().is_some_and(|keys| !keys.is_empty());
    let earlier = field.before().items().iter().filter(|_| has_keys);
    let earlier: HashMap<_, _> = earlier.map(|item| (schema.identity(item), item)).collect();
    let part = |(index, item)| {
        let old = if earlier.is_empty() { None } else { earlier.get(&schema.identity(item)).copied() };
        (field.part(format!("{}[{index}]", field.stem()), item, old), &**element)
    };
    items.iter().enumerate().map(part).collect()
}

pub fn is_unchanged(field: &Field) -> bool {
    field.old == Some(field.value)
}

/// The place of complaints that are about no field.
pub fn nowhere<'a>(field: &Field<'a>) -> Field<'a> {
    field.part("<nil>".into(), &Value::Null, None)
}
