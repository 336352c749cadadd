//! OpenAPI v2 as the protobuf message `openapi.v2.Document`. The field numbers are those of gnostic's schema.

use coracle_api::codec::wire::Writer;
use coracle_api::json::Json;
use serde_json::Value;

#[derive(Default)]
pub struct Document {
    paths: Writer,
    definitions: Writer,
}

impl Document {
    pub fn add_path(&mut self, path: &str, item: &Value) {
        named(&mut self.paths, 2, path, |out| {
            for (number, method) in [(2, "get"), (3, "put"), (4, "post"), (5, "delete"), (8, "patch")] {
                child(out, number, &item[method], operation);
            }
            parameters(out, 9, item);
        });
    }

    pub fn add_definition(&mut self, name: &str, definition: &Value) {
        named(&mut self.definitions, 1, name, |out| schema(out, definition));
    }

    pub fn finish(self, info: &Value) -> Vec<u8> {
        let mut out = Writer::default();
        out.bytes(1, "2.0");
        out.message(2, |out| texts(out, info, &[(1, "title"), (2, "version")]));
        out.bytes(8, self.paths.0);
        out.bytes(9, self.definitions.0);
        out.0
    }
}

/// An entry of a map.
fn named(out: &mut Writer, number: u32, name: &str, value: impl FnOnce(&mut Writer)) {
    out.message(number, |out| {
        out.bytes(1, name);
        out.message(2, value);
    });
}

fn child(out: &mut Writer, number: u32, value: &Value, write: impl FnOnce(&mut Writer, &Value)) {
    if !value.is_null() {
        out.message(number, |out| write(out, value));
    }
}

/// Fields that hold a string or a list of them.
fn texts(out: &mut Writer, parent: &Value, fields: &[(u32, &str)]) {
    for (number, name) in fields {
        parent[name].as_str().into_iter().chain(parent[name].texts()).for_each(|text| out.bytes(*number, text));
    }
}

/// Extensions travel as YAML, of which JSON is a form.
fn extensions(out: &mut Writer, number: u32, parent: &Value) {
    for (name, value) in parent.entries().filter(|(name, _)| name.starts_with("x-")) {
        // Clients compare a plain word without parsing it.
        let yaml = value.as_str().map_or_else(|| value.to_string(), |word| format!("{word}\n"));
        named(out, number, name, |out| out.bytes(2, yaml));
    }
}

fn operation(out: &mut Writer, operation: &Value) {
    texts(out, operation, &[(1, "tags"), (3, "description"), (5, "operationId"), (6, "produces"), (7, "consumes")]);
    parameters(out, 8, operation);
    out.message(9, |out| {
        for (code, answer) in operation["responses"].entries() {
            named(out, 1, code, |out| child(out, 1, answer, response));
        }
    });
    extensions(out, 13, operation);
}

fn response(out: &mut Writer, response: &Value) {
    texts(out, response, &[(1, "description")]);
    child(out, 2, &response["schema"], wrapped_schema);
}

fn parameters(out: &mut Writer, number: u32, parent: &Value) {
    for each in parent["parameters"].items() {
        out.message(number, |out| child(out, 1, each, parameter));
    }
}

fn parameter(out: &mut Writer, parameter: &Value) {
    let required = parameter["required"].flag().into();
    if parameter["in"] == "body" {
        return out.message(1, |out| {
            texts(out, parameter, &[(2, "name"), (3, "in")]);
            out.varint(4, required);
            child(out, 5, &parameter["schema"], schema);
        });
    }
    let (variant, type_number) = if parameter["in"] == "query" { (3, 6) } else { (4, 5) };
    out.message(2, |out| {
        out.message(variant, |out| {
            out.varint(1, required);
            texts(out, parameter, &[(2, "in"), (3, "description"), (4, "name"), (type_number, "type")]);
        });
    });
}

fn wrapped_schema(out: &mut Writer, value: &Value) {
    child(out, 1, value, schema);
}

fn schema(out: &mut Writer, value: &Value) {
    texts(
        out,
        value,
        &[(1, "$ref"), (2, "format"), (3, "title"), (4, "description"), (13, "pattern"), (19, "required")],
    );
    value["enum"].items().iter().for_each(|allowed| out.message(20, |out| out.bytes(2, allowed.to_string())));
    child(out, 21, &value["additionalProperties"], |out, additional| match additional.as_bool() {
        Some(allowed) => out.varint(2, allowed.into()),
        None => wrapped_schema(out, additional),
    });
    child(out, 22, &value["type"], |out, name| out.bytes(1, name.text()));
    child(out, 23, &value["items"], wrapped_schema);
    child(out, 25, &value["properties"], |out, properties| {
        properties.entries().for_each(|(name, property)| named(out, 1, name, |out| schema(out, property)));
    });
    extensions(out, 31, value);
}
