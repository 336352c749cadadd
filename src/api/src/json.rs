//! Reading and editing JSON objects, where an absent field counts as its zero value, as it does in Go.

use std::borrow::Cow;

use serde_json::{Map, Value};

pub trait Json {
    fn text(&self) -> &str;
    fn int(&self) -> i64;
    fn flag(&self) -> bool;
    fn items(&self) -> &[Value];
    fn texts(&self) -> impl Iterator<Item = &str>;
    fn entries(&self) -> impl Iterator<Item = (&String, &Value)>;
    /// The items of the list in field `name`, without creating that field.
    fn items_mut(&mut self, name: &str) -> &mut [Value];
    fn remove(&mut self, name: &str) -> Option<Value>;
    /// Sets field `name`, or removes it when `value` is null.
    fn put(&mut self, name: &str, value: Value);
    /// Sets field `name` when it is absent.
    fn or_set(&mut self, name: &str, value: impl Into<Value>);
    /// Appends to the list in field `name`, creating it if need be.
    fn push(&mut self, name: &str, item: impl Into<Value>);
}

impl Json for Value {
    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn int(&self) -> i64 {
        self.as_i64().unwrap_or_default()
    }

    fn flag(&self) -> bool {
        self.as_bool().unwrap_or_default()
    }

    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.items().iter().map(Json::text)
    }

    fn entries(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.as_object().into_iter().flatten()
    }

    fn items_mut(&mut self, name: &str) -> &mut [Value] {
        self.get_mut(name).and_then(Value::as_array_mut).map_or(&mut [], Vec::as_mut_slice)
    }

    fn remove(&mut self, name: &str) -> Option<Value> {
        self.as_object_mut()?.remove(name)
    }

    fn put(&mut self, name: &str, value: Value) {
        if value.is_null() {
            self.remove(name);
        } else if let Some(fields) = self.as_object_mut() {
            fields.insert(name.to_owned(), value);
        } else {
            *self = Value::Object(Map::from_iter([(name.to_owned(), value)]));
        }
    }

    fn or_set(&mut self, name: &str, value: impl Into<Value>) {
        if self[name].is_null() {
            self.put(name, value.into());
        }
    }

    fn push(&mut self, name: &str, item: impl Into<Value>) {
        match self.get_mut(name).and_then(Value::as_array_mut) {
            Some(items) => items.push(item.into()),
            None => self.put(name, Value::Array(vec![item.into()])),
        }
    }
}

pub fn to_bytes(value: &Value) -> Vec<u8> {
    serde_json::to_vec(value).expect("a JSON value always serialises")
}

/// Follows a dotted path such as `spec.nodeName`.
pub fn lookup<'a>(value: &'a Value, path: &str) -> &'a Value {
    path.split('.').fold(value, |value, name| &value[name])
}

/// A key as a part of a path in a complaint. A huge one is cut, since each complaint about what is beneath repeats it.
pub fn shown_key(key: &str) -> Cow<'_, str> {
    const MAX_BYTES: usize = 512;
    if key.len() <= MAX_BYTES {
        key.into()
    } else {
        format!("{}...", &key[..key.floor_char_boundary(MAX_BYTES)]).into()
    }
}

pub fn is_deeper_than(value: &Value, depth: usize) -> bool {
    match value {
        Value::Array(items) => depth == 0 || items.iter().any(|item| is_deeper_than(item, depth - 1)),
        Value::Object(fields) => depth == 0 || fields.values().any(|item| is_deeper_than(item, depth - 1)),
        _ => false,
    }
}
