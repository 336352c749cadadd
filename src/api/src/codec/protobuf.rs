//! Kubernetes' protobuf encoding, driven by the schema table.

use base64::prelude::*;
use serde_json::{Map, Value};

use super::wire::{self, Wire, Writer};
use crate::json::{self, Json};
use crate::schema::{self, MAX_DEPTH, Shape, Type};
use crate::time::{self, Timestamp};

const MAGIC: &[u8] = b"k8s\0";

/// Decodes an enveloped object. Zero values stay in, for `schema::normalize` to drop.
pub fn decode(bytes: &[u8], of: &Type) -> Result<Value, String> {
    let object = || {
        let [type_meta, body] = wire::read_first(bytes.strip_prefix(MAGIC).ok_or("it does not start with 'k8s'")?)?;
        let mut fields = Map::new();
        read_struct(bytes_or_empty(body)?, of, &mut fields, 0)?;
        for (name, payload) in
            ["apiVersion", "kind"].into_iter().zip(wire::read_first::<2>(bytes_or_empty(type_meta)?)?)
        {
            fields.insert(name.into(), payload.map_or(Ok(String::new()), Wire::text)?.into());
        }
        Ok(Value::Object(fields))
    };
    object().map_err(|why: &str| format!("the body is not a {} in protobuf: {why}", of.kind()))
}

fn bytes_or_empty(payload: Option<Wire<'_>>) -> wire::Result<&[u8]> {
    payload.map_or(Ok(&[]), Wire::bytes)
}

fn read_struct(message: &[u8], of: &Type, fields: &mut Map<String, Value>, depth: usize) -> wire::Result<()> {
    if depth > MAX_DEPTH {
        return Err("it is nested too deeply");
    }
    wire::read(message, |number, payload| {
        let Ok(index) = of.wire_fields.binary_search_by_key(&number, |field| field.number.into()) else {
            return Ok(());
        };
        match &of.wire_fields[index] {
            schema::Field { name: "", shape: Shape::Struct(inline), .. } => {
                read_struct(payload.bytes()?, inline.get(), fields, depth)
            }
            field => read_into(fields.entry(field.name).or_insert(Value::Null), payload, &field.shape, depth),
        }
    })
}

/// Lists and maps come as one field per item, so this adds to what `slot` holds.
fn read_into(slot: &mut Value, payload: Wire, shape: &Shape, depth: usize) -> wire::Result<()> {
    match shape {
        Shape::List(inner) => {
            let mut items = if let Value::Array(items) = slot.take() { items } else { Vec::new() };
            match (&**inner, payload) {
                (Shape::Int32 | Shape::Int64, Wire::Bytes(mut packed)) => {
                    while !packed.is_empty() {
                        items.push(read_one(Wire::Varint(wire::read_varint(&mut packed)?), inner, depth)?);
                    }
                }
                _ => items.push(read_one(payload, inner, depth)?),
            }
            *slot = Value::Array(items);
        }
        Shape::Map(inner) => {
            let [key, item] = wire::read_first(payload.bytes()?)?;
            let key = key.map_or(Ok(String::new()), Wire::text)?;
            slot[key] = read_one(item.unwrap_or(Wire::Bytes(&[])), inner, depth)?;
        }
        _ => *slot = read_one(payload, shape, depth)?,
    }
    Ok(())
}

fn read_one(payload: Wire, shape: &Shape, depth: usize) -> wire::Result<Value> {
    let number = |payload: Option<Wire>| payload.map_or(Ok(0), Wire::varint);
    Ok(match shape {
        Shape::String => payload.text()?.into(),
        Shape::Bool => (payload.varint()? != 0).into(),
        Shape::Int32 => (payload.varint()? as i32).into(),
        Shape::Int64 => (payload.varint()? as i64).into(),
        Shape::Double => match payload.double()? {
            whole if whole.fract() == 0.0 && whole.abs() < 1e15 => (whole as i64).into(),
            other => other.into(),
        },
        Shape::Bytes => BASE64_STANDARD.encode(payload.bytes()?).into(),
        Shape::Time | Shape::MicroTime | Shape::Raw if payload.bytes()?.is_empty() => Value::Null,
        Shape::Time | Shape::MicroTime => {
            let [seconds, nanos] = wire::read_first(payload.bytes()?)?;
            let time =
                Timestamp::new(number(seconds)? as i64, number(nanos)? as i32).map_err(|_| "a time is out of range")?;
            if *shape == Shape::Time { time::format(time).into() } else { time::format_micro(time).into() }
        }
        Shape::Quantity => wire::read_first::<1>(payload.bytes()?)?[0].map_or(Ok("0".into()), Wire::text)?.into(),
        Shape::IntOrString => match wire::read_first(payload.bytes()?)? {
            [kind, int, _] if number(kind)? == 0 => (number(int)? as i32).into(),
            [_, _, text] => text.map_or(Ok(String::new()), Wire::text)?.into(),
        },
        Shape::Raw => match bytes_or_empty(wire::read_first::<1>(payload.bytes()?)?[0])? {
            [] => Value::Null,
            raw => serde_json::from_slice(raw).map_err(|_| "an embedded value is not JSON")?,
        },
        Shape::Strings => read_members(payload, &[Shape::List(Box::new(Shape::String))], depth)?,
        Shape::SchemaOr(other) if **other == Shape::Bool => {
            read_members(payload, &[Shape::Bool, schema::json_schema_props()], depth)?
        }
        Shape::SchemaOr(other) => read_members(payload, &[schema::json_schema_props(), (**other).clone()], depth)?,
        Shape::Struct(id) => {
            let mut fields = Map::new();
            read_struct(payload.bytes()?, id.get(), &mut fields, depth + 1)?;
            Value::Object(fields)
        }
        Shape::List(_) | Shape::Map(_) => return Err("protobuf cannot nest lists"),
    })
}

/// Reads a wrapper message whose fields 1, 2, ... are alternatives; the last that is present wins.
fn read_members(payload: Wire, members: &[Shape], depth: usize) -> wire::Result<Value> {
    let mut values = vec![Value::Null; members.len()];
    wire::read(payload.bytes()?, |number, payload| {
        let index = (number as usize).wrapping_sub(1);
        members.get(index).map_or(Ok(()), |shape| read_into(&mut values[index], payload, shape, depth + 1))
    })?;
    Ok(values.into_iter().rfind(|value| !value.is_null()).unwrap_or_default())
}

/// Encodes a normalised object in its envelope.
pub fn encode(value: &Value, of: &Type) -> Vec<u8> {
    envelope(value["apiVersion"].text(), value["kind"].text(), |out| write_struct(out, value, of))
}

pub fn envelope(api_version: &str, kind: &str, body: impl FnOnce(&mut Writer)) -> Vec<u8> {
    let mut out = Writer(MAGIC.to_vec());
    out.message(1, |out| {
        out.bytes(1, api_version);
        out.bytes(2, kind);
    });
    out.message(2, body);
    out.0
}

pub fn write_struct(out: &mut Writer, value: &Value, of: &Type) {
    for field in &of.wire_fields {
        let value = if field.name.is_empty() { value } else { &value[field.name] };
        if !value.is_null() {
            write_field(out, field.number, value, &field.shape);
        }
    }
}

fn write_field(out: &mut Writer, number: u32, value: &Value, shape: &Shape) {
    match shape {
        Shape::String => out.bytes(number, value.text()),
        Shape::Bool => out.varint(number, value.flag().into()),
        Shape::Int32 | Shape::Int64 => out.varint(number, value.int()),
        Shape::Double => out.double(number, value.as_f64().unwrap_or_default()),
        Shape::Bytes => out.bytes(number, super::decode_base64(value.text()).unwrap_or_default()),
        Shape::List(inner) => value.items().iter().for_each(|item| write_field(out, number, item, inner)),
        Shape::Map(inner) => value.entries().for_each(|(key, item)| {
            out.message(number, |out| {
                out.bytes(1, key);
                write_field(out, 2, item, inner);
            });
        }),
        _ => out.message(number, |out| write_message(out, value, shape)),
    }
}

fn write_message(out: &mut Writer, value: &Value, shape: &Shape) {
    match shape {
        Shape::Struct(id) => write_struct(out, value, id.get()),
        Shape::Time | Shape::MicroTime => {
            if let Some(time) = time::parse(value.text()) {
                out.varint(1, time.as_second());
                out.varint(2, time.subsec_nanosecond().into());
            }
        }
        Shape::Quantity => out.bytes(1, value.text()),
        Shape::IntOrString => {
            out.varint(1, value.is_string().into());
            out.varint(2, value.int());
            out.bytes(3, value.text());
        }
        Shape::Strings => value.texts().for_each(|text| out.bytes(1, text)),
        Shape::SchemaOr(other) if **other == Shape::Bool => {
            out.varint(1, (value.is_object() || value.flag()).into());
            if value.is_object() {
                write_field(out, 2, value, &schema::json_schema_props());
            }
        }
        Shape::SchemaOr(_) if value.is_object() => write_field(out, 1, value, &schema::json_schema_props()),
        Shape::SchemaOr(other) => write_field(out, 2, value, other),
        _ => out.bytes(1, json::to_bytes(value)),
    }
}
