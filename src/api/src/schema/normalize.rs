//! Gives JSON the form that it would have after a trip through Kubernetes' Go types.

use base64::prelude::*;
use serde_json::{Map, Value};

use super::{Field, Shape, Type};
use crate::{Quantity, json, time};

/// Objects and lists may nest this deep, which leaves room for a list or watch event around them.
pub const MAX_DEPTH: usize = 100;
pub const MAX_UNKNOWN: usize = 100;

/// A value of the wrong type.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct Mismatch {
    pub path: String,
    pub problem: String,
}

/// Checks types, drops empty and unknown fields, fills in zero values and respells quantities and times.
/// Returns the paths of the first [`MAX_UNKNOWN`] unknown fields.
pub fn normalize(value: &mut Value, root: &Type) -> Result<Vec<String>, Mismatch> {
    let mut walk = Walk::default();
    let outcome = walk.value(value, &Shape::Struct(root.id), 0);
    let whole = |path: &String| path.trim_start_matches('.').to_owned();
    match outcome {
        Ok(()) => Ok(walk.unknown.iter().map(whole).collect()),
        Err(problem) => Err(Mismatch { path: whole(&walk.path), problem }),
    }
}

/// Paths are written from their end, on the way back, so that a sound object costs none.
#[derive(Default)]
struct Walk {
    /// After an error, this is where it was found.
    path: String,
    unknown: Vec<String>,
}

type Outcome = Result<(), String>;

fn field_step(name: &str) -> String {
    format!(".{}", json::shown_key(name))
}

impl Walk {
    fn step(&mut self, step: impl Fn() -> String, visit: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let earlier = self.unknown.len();
        let outcome = visit(self);
        let failed = outcome.is_err().then_some(&mut self.path);
        self.unknown[earlier..].iter_mut().chain(failed).for_each(|path| path.insert_str(0, &step()));
        outcome
    }

    fn value(&mut self, value: &mut Value, shape: &Shape, depth: usize) -> Outcome {
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        if value.is_null() {
            *value = zero(shape);
        }
        match (shape, &mut *value) {
            (_, Value::Null) | (Shape::Bool, Value::Bool(_)) | (Shape::Double, Value::Number(_)) => {}
            (Shape::String | Shape::IntOrString, Value::String(_)) => {}
            (Shape::Int32 | Shape::IntOrString, Value::Number(number))
                if number.as_i64().is_some_and(|number| i32::try_from(number).is_ok()) => {}
            (Shape::Int64, Value::Number(number)) if number.is_i64() => {}
            (Shape::Bytes, Value::String(text)) => {
                text.retain(|next| next != '\n' && next != '\r');
                *text = BASE64_STANDARD.encode(crate::codec::decode_base64(text).ok_or("illegal base64 data")?);
            }
            (Shape::Time | Shape::MicroTime, Value::String(text)) => {
                let parsed = time::parse(text).ok_or_else(|| format!("{text:?} is not an RFC 3339 time"))?;
                *text = if *shape == Shape::Time { time::format(parsed) } else { time::format_micro(parsed) };
                if text.starts_with("0001-01-01T00:00:00") {
                    *value = Value::Null;
                }
            }
            (Shape::Quantity, Value::String(_) | Value::Number(_)) => {
                let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_owned());
                *value = Quantity::canonical(&text).map_err(|error| error.to_string())?.into();
            }
            (Shape::Raw, raw) if json::is_deeper_than(raw, MAX_DEPTH - depth) => return Err(too_deep()),
            (Shape::Raw, _) => {}
            (Shape::Strings, _) => self.value(value, &Shape::List(Box::new(Shape::String)), depth)?,
            (Shape::SchemaOr(_), Value::Object(_)) => self.value(value, &super::json_schema_props(), depth)?,
            (Shape::SchemaOr(other), _) => self.value(value, other, depth)?,
            (Shape::List(inner), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.step(|| format!("[{index}]"), |walk| walk.value(item, inner, depth + 1))?;
                }
            }
            (Shape::Map(inner), Value::Object(entries)) => {
                for (key, item) in entries {
                    self.step(|| field_step(key), |walk| walk.value(item, inner, depth + 1))?;
                }
            }
            (Shape::Struct(id), Value::Object(fields)) => self.fields(fields, id.get(), depth)?,
            _ => return Err(format!("cannot unmarshal {} into {}", json_type(value), expected(shape))),
        }
        Ok(())
    }

    fn fields(&mut self, fields: &mut Map<String, Value>, of: &Type, depth: usize) -> Outcome {
        let (mut outcome, mut own_end) = (Ok(()), self.unknown.len());
        fields.retain(|name, value| match of.field(name) {
            _ if outcome.is_err() => true,
            Some(_) if value.is_null() => false,
            Some(field) => {
                outcome = self.step(|| field_step(name), |walk| walk.value(value, &field.shape, depth + 1));
                outcome.is_err() || !is_absent(value, field)
            }
            None if of.top_level && (name == "apiVersion" || name == "kind") => !value.is_null(),
            None => {
                // Before those of the fields within.
                if self.unknown.len() < MAX_UNKNOWN {
                    self.unknown.insert(own_end, field_step(name));
                    own_end += 1;
                }
                false
            }
        });
        outcome?;
        for field in of.fields.iter().filter(|field| !is_omitted(field)) {
            if !fields.contains_key(field.name) {
                let mut value = Value::Null;
                if !field.pointer {
                    self.value(&mut value, &field.shape, depth + 1)?;
                }
                fields.insert(field.name.to_owned(), value);
            }
        }
        Ok(())
    }
}

fn too_deep() -> String {
    format!("nested more than {MAX_DEPTH} levels deep")
}

/// Whether `value` is the zero value of a field that cannot tell that from being unset.
fn is_absent(value: &Value, field: &Field) -> bool {
    match (&field.shape, value) {
        (_, Value::Null) => true,
        _ if field.pointer => false,
        (Shape::String | Shape::Bytes, Value::String(text)) => text.is_empty(),
        (Shape::Bool, Value::Bool(flag)) => !flag,
        (Shape::Int32 | Shape::Int64 | Shape::Double, Value::Number(number)) => number.as_f64() == Some(0.0),
        (Shape::List(_) | Shape::Strings, Value::Array(items)) => items.is_empty(),
        (Shape::Map(_), Value::Object(entries)) => entries.is_empty(),
        _ => false,
    }
}

/// Go's `omitempty` never omits a struct, and several scalars are structs there.
fn is_omitted(field: &Field) -> bool {
    let is_struct = matches!(
        field.shape,
        Shape::Struct(_) | Shape::Time | Shape::MicroTime | Shape::Quantity | Shape::IntOrString | Shape::Raw
    );
    field.omit_zero || (field.omit_empty && (field.pointer || !is_struct))
}

fn zero(shape: &Shape) -> Value {
    match shape {
        Shape::String => "".into(),
        Shape::Bool => false.into(),
        Shape::Int32 | Shape::Int64 | Shape::Double | Shape::IntOrString => 0.into(),
        Shape::Quantity => "0".into(),
        Shape::Struct(_) => Value::Object(Map::new()),
        _ => Value::Null,
    }
}

fn json_type(value: &Value) -> String {
    match value {
        Value::Null => "null".into(),
        Value::Bool(_) => "bool".into(),
        Value::Number(number) => format!("number {number}"),
        Value::String(_) => "string".into(),
        Value::Array(_) => "array".into(),
        Value::Object(_) => "object".into(),
    }
}

fn expected(shape: &Shape) -> String {
    match shape {
        Shape::Struct(id) => format!("a {} object", id.get().kind()),
        Shape::List(_) => "a list".into(),
        Shape::Map(_) => "a map".into(),
        scalar => format!("a value of type {scalar:?}").to_lowercase(),
    }
}

#[test]
fn reports_name_the_place_and_stay_small_whatever_was_sent() {
    use serde_json::json;
    let check = |mut value: Value, of| normalize(&mut value, Type::named(of).unwrap());
    let pod = json!({"spec": {"containers": [{"name": "a"}, {"odd": 1}], "zone": 1}});
    assert_eq!(check(pod, "core.v1.Pod").unwrap(), ["spec.zone", "spec.containers[1].odd"]);
    let pod = json!({"metadata": {"odd": 1, "labels": {"a": 1}}});
    assert_eq!(check(pod, "core.v1.Pod").unwrap_err().path, "metadata.labels.a");

    let many = Value::from_iter((0..1000).map(|number| (format!("odd{number}"), 1)));
    let unknown =
        check(json!({"properties": {"k".repeat(1 << 20): many}}), "apiextensions.v1.JSONSchemaProps").unwrap();
    assert_eq!(unknown.len(), MAX_UNKNOWN);
    assert!(unknown.iter().all(|path| path.len() < 1000 && path.contains("k....odd")));
}
