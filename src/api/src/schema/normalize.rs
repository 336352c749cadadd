//! Gives JSON the form that it would have after a trip through Kubernetes' Go types.

use base64::prelude::*;
use serde_json::{Map, Value};

use super::{Field, Shape, Type};
use crate::{Quantity, json, time};

/// Objects and lists may nest this deep, which leaves room for a list or watch event around them.
pub const MAX_DEPTH: usize = 100;

/// A value of the wrong type.
#[derive(Debug, thiserror::Error)]
#[error("{path}: {problem}")]
pub struct Mismatch {
    pub path: String,
    pub problem: String,
}

/// Checks types, drops empty and unknown fields, fills in zero values and respells quantities and times.
/// Returns the paths of the unknown fields.
pub fn normalize(value: &mut Value, root: &Type) -> Result<Vec<String>, Mismatch> {
    let mut walk = Walk::default();
    match walk.value(value, &Shape::Struct(root.id), 0) {
        Ok(()) => Ok(walk.unknown),
        Err(problem) => Err(Mismatch { path: walk.path.trim_start_matches('.').to_owned(), problem }),
    }
}

#[derive(Default)]
struct Walk {
    /// After an error, this is where it was found.
    path: String,
    unknown: Vec<String>,
}

type Outcome = Result<(), String>;

impl Walk {
    fn step(&mut self, step: std::fmt::Arguments, visit: impl FnOnce(&mut Self) -> Outcome) -> Outcome {
        let length = self.path.len();
        std::fmt::write(&mut self.path, step).expect("writing to memory");
        visit(self)?;
        self.path.truncate(length);
        Ok(())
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
                    self.step(format_args!("[{index}]"), |walk| walk.value(item, inner, depth + 1))?;
                }
            }
            (Shape::Map(inner), Value::Object(entries)) => {
                for (key, item) in entries {
                    self.step(format_args!(".{key}"), |walk| walk.value(item, inner, depth + 1))?;
                }
            }
            (Shape::Struct(id), Value::Object(fields)) => self.fields(fields, id.get(), depth)?,
            _ => return Err(format!("cannot unmarshal {} into {}", json_type(value), expected(shape))),
        }
        Ok(())
    }

    fn fields(&mut self, fields: &mut Map<String, Value>, of: &Type, depth: usize) -> Outcome {
        fields.retain(|name, value| {
            let known = of.field(name).is_some() || (of.top_level && (name == "apiVersion" || name == "kind"));
            if !known {
                self.unknown.push(format!("{}.{name}", self.path).trim_start_matches('.').to_owned());
            }
            known && !value.is_null()
        });
        for field in &of.fields {
            let name = field.name;
            if let Some(value) = fields.get_mut(name) {
                self.step(format_args!(".{name}"), |walk| walk.value(value, &field.shape, depth + 1))?;
                if !is_absent(value, field) {
                    continue;
                }
                fields.remove(name);
            }
            if !is_omitted(field) {
                let mut value = Value::Null;
                if !field.pointer {
                    self.value(&mut value, &field.shape, depth + 1)?;
                }
                fields.insert(name.to_owned(), value);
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
