//! Reads `table.txt`. The table is part of the binary, so a flaw in it is a panic that every test meets.

use std::collections::HashMap;
use std::sync::Arc;

use super::{Field, ListType, Shape, Type, TypeId, Types};
use crate::{Resource, Subresource};

struct Words(Vec<&'static str>);

impl Words {
    fn of(line: &'static str) -> Self {
        // The allowed values come last, and may hold spaces.
        let (words, allowed) = line.split_at(line.find(" enum=").map_or(line.len(), |space| space + 1));
        Self(words.split_ascii_whitespace().chain([allowed]).collect())
    }

    fn has(&self, flag: &str) -> bool {
        self.0[2..].contains(&flag)
    }

    fn value(&self, flag: &str) -> Option<&'static str> {
        self.0.iter().find_map(|word| word.strip_prefix(flag)?.strip_prefix('='))
    }

    fn list(&self, flag: &str) -> Vec<String> {
        self.value(flag).into_iter().flat_map(|list| list.split(',')).map(str::to_owned).collect()
    }
}

pub(super) fn types(table: &'static str) -> Types {
    let headers = table.lines().filter(|line| line.starts_with("type ")).map(Words::of);
    let by_name = headers.enumerate().map(|(index, words)| (words.0[1], TypeId(index))).collect();
    let mut all = Vec::<Type>::new();
    for line in table.lines() {
        let words = Words::of(line);
        if line.starts_with("type ") {
            let (id, name, atomic, top_level) =
                (TypeId(all.len()), words.0[1], words.has("atomic"), words.has("toplevel"));
            all.push(Type { id, name, atomic, top_level, wire_fields: Vec::new(), fields: Vec::new() });
        } else if let (true, Some(current)) = (line.starts_with(' '), all.last_mut()) {
            current.wire_fields.push(field(&words, &by_name));
        }
    }
    for index in 0..all.len() {
        let mut fields = flattened(&all, index);
        fields.sort_by_key(|field| field.name);
        fields.shrink_to_fit();
        all[index].fields = fields;
        all[index].wire_fields.sort_by_key(|field| field.number);
        all[index].wire_fields.shrink_to_fit();
    }
    Types { all, by_name }
}

fn flattened(all: &[Type], index: usize) -> Vec<Field> {
    let shown = |field: &Field| match field.shape {
        Shape::Struct(inline) if field.name.is_empty() => flattened(all, inline.0),
        _ => vec![field.clone()],
    };
    all[index].wire_fields.iter().flat_map(shown).collect()
}

fn field(words: &Words, types: &HashMap<&str, TypeId>) -> Field {
    Field {
        name: if words.has("inline") { "" } else { words.0[0] },
        number: words.0[1].parse().expect("a field number"),
        shape: shape(words.0[2], types),
        pointer: words.has("pointer"),
        omit_empty: words.has("omitempty"),
        omit_zero: words.has("omitzero"),
        required: words.has("required"),
        list_type: words.value("list").map(|kind| match kind {
            "map" => ListType::Map(words.value("keys").unwrap_or_default().split(',').collect()),
            "set" => ListType::Set,
            _ => ListType::Atomic,
        }),
        atomic: words.value("map").map(|kind| kind == "atomic"),
        patch_strategy: words.value("patch").unwrap_or_default(),
        merge_key: words.value("mergekey").unwrap_or_default(),
        default: words.value("default").map(|json| serde_json::from_str(json).expect("a default in JSON")),
        allowed: words.value("enum"),
    }
}

fn shape(text: &str, types: &HashMap<&str, TypeId>) -> Shape {
    let inner = |text: &str| Box::new(shape(text, types));
    match text {
        "string" => Shape::String,
        "bool" => Shape::Bool,
        "int32" => Shape::Int32,
        "int64" => Shape::Int64,
        "double" => Shape::Double,
        "bytes" => Shape::Bytes,
        "time" => Shape::Time,
        "microtime" => Shape::MicroTime,
        "quantity" => Shape::Quantity,
        "intorstring" => Shape::IntOrString,
        "raw" | "json" | "fieldsv1" => Shape::Raw,
        "strings" => Shape::Strings,
        "schema-or-array" => Shape::SchemaOr(inner("[]apiextensions.v1.JSONSchemaProps")),
        "schema-or-bool" => Shape::SchemaOr(inner("bool")),
        "schema-or-strings" => Shape::SchemaOr(inner("[]string")),
        _ if text.starts_with("[]") => Shape::List(inner(&text[2..])),
        _ if text.starts_with("{}") => Shape::Map(inner(&text[2..])),
        _ => Shape::Struct(types[text]),
    }
}

pub(super) fn resources(table: &'static str) -> Vec<Arc<Resource>> {
    let mut all = Vec::<Resource>::new();
    for words in table.lines().filter(|line| line.starts_with("resource ")).map(Words::of) {
        let (api_version, name, schema) = (words.0[1], words.0[2], Type::named(words.0[4]));
        let kind = schema.expect("a listed type").kind().to_owned();
        let verbs = words.list("verbs");
        if let (Some((_, name)), Some(parent)) = (name.split_once('/'), all.last_mut()) {
            let api_version = words.0[3].to_owned();
            parent.subresources.push(Subresource { name: name.to_owned(), api_version, kind, verbs, schema });
            continue;
        }
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
        all.push(Resource {
            group: group.to_owned(),
            version: version.to_owned(),
            api_version: api_version.to_owned(),
            plural: name.to_owned(),
            singular: kind.to_lowercase(),
            list_kind: format!("{kind}List"),
            kind,
            selectable_paths: Vec::new(),
            namespaced: words.has("namespaced"),
            verbs,
            short_names: words.list("short"),
            categories: words.list("categories"),
            subresources: Vec::new(),
            schema,
        });
    }
    all.into_iter().map(Arc::new).collect()
}
