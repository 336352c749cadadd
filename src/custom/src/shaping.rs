//! Gives an object the form that its schema describes: without what is unknown, and with the defaults.

use std::collections::{HashMap, HashSet};

use coracle_api::json::{Json, shown_key};
use coracle_api::ownership::{Division, Layout};
use coracle_api::schema::{MAX_UNKNOWN, Type, normalize};
use serde_json::Value;

use crate::schema::Schema;

/// Defaults inside the items of a list could otherwise multiply a request's size without end.
pub const MAX_DEFAULTED_BYTES: usize = 2 * coracle_api::codec::MAX_BODY;

#[derive(Default)]
pub struct Pruning {
    pub(crate) path: String,
    /// Otherwise a null that the schema does not allow counts as absent.
    pub keeps_nulls: bool,
    pub unknown: Vec<String>,
    /// The first resource whose `apiVersion`, `kind` or `metadata` has the wrong type.
    pub malformed: Option<String>,
}

impl Pruning {
    fn step(&mut self, step: std::fmt::Arguments, visit: impl FnOnce(&mut Self)) {
        let length = self.path.len();
        std::fmt::write(&mut self.path, step).ok();
        visit(self);
        self.path.truncate(length);
    }

    /// `rest` leads on from the present path.
    fn note_unknown(&mut self, rest: &str) {
        if self.unknown.len() < MAX_UNKNOWN {
            self.unknown.push([self.path.trim_start_matches('.'), rest].concat());
        }
    }

    /// `lenient` is set for the items of a list that keeps unknown fields.
    pub fn prune(&mut self, value: &mut Value, schema: &Schema, lenient: bool) {
        let lenient = lenient || schema.keeps_unknown;
        match value {
            Value::Object(fields) => fields.retain(|name, child| {
                let known = schema.child(name);
                self.step(format_args!(".{}", shown_key(name)), |this| match known {
                    _ if schema.is_header(name) => this.header(name, child),
                    Some(known) => this.prune(child, known, false),
                    None if lenient || schema.is_closed => shorten_numbers(child),
                    None => this.note_unknown(""),
                });
                let is_void = |known: &Schema| child.is_null() && !known.nullable && known.keyword("default").is_null();
                schema.is_header(name)
                    || known.map_or(lenient || schema.is_closed, |known| self.keeps_nulls || !is_void(known))
            }),
            Value::Array(items) => {
                let Some(element) = &schema.element else { return items.iter_mut().for_each(shorten_numbers) };
                for (index, item) in items.iter_mut().enumerate() {
                    self.step(format_args!("[{index}]"), |this| this.prune(item, element, lenient));
                }
            }
            _ => shorten_numbers(value),
        }
    }

    fn header(&mut self, name: &str, value: &mut Value) {
        let problem =
            match Type::named("meta.v1.ObjectMeta").filter(|_| name == "metadata").map(|of| normalize(value, of)) {
                Some(Ok(unknown)) => return unknown.iter().for_each(|path| self.note_unknown(&format!(".{path}"))),
                Some(Err(mismatch)) => mismatch.to_string(),
                None if value.is_string() => return,
                None => "must be a string".into(),
            };
        self.malformed.get_or_insert(format!("{}: {problem}", self.path.trim_start_matches('.')));
    }
}

/// Go writes 1.0 as 1.
fn shorten_numbers(value: &mut Value) {
    match value {
        Value::Object(fields) => fields.values_mut().for_each(shorten_numbers),
        Value::Array(items) => items.iter_mut().for_each(shorten_numbers),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 9e15);
            whole.inspect(|whole| *value = (*whole as i64).into());
        }
        _ => {}
    }
}

/// Returns how many bytes they add, or nothing if that is too many.
pub fn fill_defaults(value: &mut Value, schema: &Schema) -> Option<usize> {
    let mut room = MAX_DEFAULTED_BYTES;
    fill(value, schema, &mut room).map(|()| MAX_DEFAULTED_BYTES - room)
}

fn fill(value: &mut Value, schema: &Schema, room: &mut usize) -> Option<()> {
    let default = schema.keyword("default");
    if value.is_null() && !schema.nullable && !default.is_null() {
        *value = paid_for(default, 0, room)?;
    }
    match value {
        Value::Object(fields) => {
            for (name, property) in schema.defaulted() {
                if !fields.contains_key(&**name) {
                    fields.insert(name.to_string(), paid_for(property.keyword("default"), name.len(), room)?);
                }
            }
            fields
                .iter_mut()
                .try_for_each(|(name, child)| schema.child(name).map_or(Some(()), |of| fill(child, of, room)))
        }
        Value::Array(items) => {
            schema.element.iter().try_for_each(|of| items.iter_mut().try_for_each(|item| fill(item, of, room)))
        }
        _ => Some(()),
    }
}

fn paid_for(default: &Value, name_length: usize, room: &mut usize) -> Option<Value> {
    *room = room.checked_sub(name_length + default.to_string().len())?;
    Some(default.clone())
}

/// The first value whose type server-side apply cannot merge.
pub fn misfit(value: &Value, schema: &Schema) -> Option<String> {
    let fits = schema.sort.admits(value) || (value.is_number() && schema.sort.admits(&0.into()));
    if !fits && !value.is_null() {
        return Some(format!(": expected {}, got {value}", schema.sort.name()));
    }
    let in_field = |(name, child): (&String, _)| Some(format!(".{name}{}", misfit(child, schema.child(name)?)?));
    let in_item = |(index, item)| Some(format!("[{index}]{}", misfit(item, schema.element.as_ref()?)?));
    let in_list = || value.items().iter().enumerate().find_map(in_item).or_else(|| indistinct_item(value, schema));
    value.entries().find_map(in_field).or_else(in_list)
}

/// The items of a set or of a list with keys must be told apart, even inside an atomic value.
fn indistinct_item(list: &Value, schema: &Schema) -> Option<String> {
    let (keys, element, mut seen) = (schema.list_keys.as_deref()?, schema.element.as_ref()?, HashSet::new());
    list.items().iter().enumerate().find_map(|(index, item)| {
        let part = |key: &String| item.get(key).or_else(|| Layout::default(element.named(key)?));
        let identity = if keys.is_empty() { vec![Some(item)] } else { keys.iter().map(part).collect() };
        if item.is_null() || identity.iter().all(Option::is_none) {
            return Some(format!(": element {index} is null or omits all key fields"));
        }
        (!seen.insert(identity)).then(|| format!(": duplicate entries for key {}", schema.identity(item)))
    })
}

/// In Kubernetes, an apply that takes the last field or item out of something leaves null in its place.
pub fn void_emptied(merged: &mut Value, live: &Value, schema: &Schema) {
    let size = |value: &Value| value.items().len() + value.entries().count();
    let is_replaced = matches!(schema.division(), Division::Atomic) || merged.is_array() != live.is_array();
    if is_replaced || size(live) == 0 || merged == live {
        return;
    }
    match merged {
        Value::Object(_) | Value::Array(_) if size(merged) == 0 => *merged = Value::Null,
        Value::Object(fields) => {
            for (name, child) in fields.iter_mut().filter(|(name, _)| !schema.is_header(name)) {
                schema.child(name).inspect(|own| void_emptied(child, &live[name], own));
            }
        }
        Value::Array(items) => {
            let earlier: HashMap<_, _> = live.items().iter().map(|item| (schema.identity(item), item)).collect();
            for item in items {
                earlier
                    .get(&schema.identity(item))
                    .zip(schema.element.as_ref())
                    .inspect(|(old, own)| void_emptied(item, old, own));
            }
        }
        _ => {}
    }
}
