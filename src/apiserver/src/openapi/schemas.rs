//! The definitions of types.

use std::collections::{BTreeMap, HashMap};

use coracle_api::Resource;
use coracle_api::json::Json;
use coracle_api::schema::{Field, ListType, Shape, Type, TypeId};
use coracle_descriptions::Descriptions;
use serde_json::{Value, json};

use super::Dialect;
use super::paths::identity;

/// Types that have a name but no fields.
pub const PATCH: &str = "apimachinery.pkg.apis.meta.v1.Patch";
const TIME: &str = "apimachinery.pkg.apis.meta.v1.Time";
const MICRO_TIME: &str = "apimachinery.pkg.apis.meta.v1.MicroTime";
const FIELDS: &str = "apimachinery.pkg.apis.meta.v1.FieldsV1";
const QUANTITY: &str = "apimachinery.pkg.api.resource.Quantity";
const INT_OR_STRING: &str = "apimachinery.pkg.util.intstr.IntOrString";
const RAW: &str = "apimachinery.pkg.runtime.RawExtension";
const ANY: &str = "apiextensions-apiserver.pkg.apis.apiextensions.v1.JSON";
const SCHEMA_OR_BOOL: &str = "apiextensions-apiserver.pkg.apis.apiextensions.v1.JSONSchemaPropsOrBool";
const SCHEMA_OR_ARRAY: &str = "apiextensions-apiserver.pkg.apis.apiextensions.v1.JSONSchemaPropsOrArray";
const SCHEMA_OR_STRINGS: &str = "apiextensions-apiserver.pkg.apis.apiextensions.v1.JSONSchemaPropsOrStringArray";

#[derive(Clone, Copy)]
enum Definition {
    Struct(&'static Type),
    Leaf(&'static str),
}

/// Keeps track of the definitions that a document refers to.
pub struct Schemas {
    pub dialect: Dialect,
    known: BTreeMap<String, Definition>,
    unwritten: Vec<String>,
}

fn definition_name(of: &Type) -> String {
    let prefix = match of.name.split('.').next() {
        Some("meta") => "apimachinery.pkg.apis",
        Some("apiextensions") => "apiextensions-apiserver.pkg.apis",
        Some("apiregistration") => "kube-aggregator.pkg.apis",
        _ => "api",
    };
    format!("io.k8s.{prefix}.{}", of.name)
}

/// The group, version and kind of each type that has them.
fn identities() -> HashMap<TypeId, Value> {
    let mut all = Vec::new();
    for resource in Resource::builtin() {
        let own = [resource.schema, resource.schema.and_then(Type::list)];
        all.extend(own.map(|of| (of, resource.api_version.as_str())));
        all.extend(resource.subresources.iter().map(|part| (part.schema, part.api_version.as_str())));
    }
    all.extend(
        ["Status", "DeleteOptions", "APIResourceList", "WatchEvent"]
            .map(|kind| (Type::named(&format!("meta.v1.{kind}")), "v1")),
    );
    all.into_iter().filter_map(|(of, api_version)| Some((of?.id, json!([identity(api_version, of?.kind())])))).collect()
}

/// `k8s-openapi` has one type for all lists, and so no texts for each.
fn list_text(of: &Type, field: Option<&str>) -> Option<String> {
    let kind = of.kind().strip_suffix("List")?;
    match field {
        None => Some(format!("A list of {kind} objects.")),
        Some("items") => Some(format!("The {kind} objects.")),
        Some(_) => None,
    }
}

impl Schemas {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, known: BTreeMap::new(), unwritten: Vec::new() }
    }

    pub fn link(&self, name: &str) -> Value {
        let home = if self.dialect == Dialect::V2 { "definitions" } else { "components/schemas" };
        json!({"$ref": format!("#/{home}/{name}")})
    }

    fn refer(&mut self, name: String, definition: Definition) -> Value {
        let reference = self.link(&name);
        if self.known.insert(name.clone(), definition).is_none() {
            self.unwritten.push(name);
        }
        reference
    }

    pub fn refer_to(&mut self, of: Option<&'static Type>) -> Value {
        of.map_or(json!({"type": "object"}), |of| self.refer(definition_name(of), Definition::Struct(of)))
    }

    pub fn refer_to_leaf(&mut self, leaf: &'static str) -> Value {
        self.refer(format!("io.k8s.{leaf}"), Definition::Leaf(leaf))
    }

    /// Emits what has been referred to, and whatever that refers to.
    pub fn define_all(mut self, texts: &Descriptions, mut emit: impl FnMut(&str, &Value)) {
        let identities = identities();
        while let Some(name) = self.unwritten.pop() {
            let mut schema = match self.known[&name] {
                Definition::Leaf(leaf) => self.leaf(leaf),
                Definition::Struct(of) => {
                    let mut schema = self.object(of, |field| texts.of_field(&name, field));
                    schema.put("x-kubernetes-group-version-kind", identities.get(&of.id).cloned().into());
                    schema.put("description", list_text(of, None).into());
                    schema
                }
            };
            schema.or_set("description", texts.of_type(&name));
            emit(&name, &schema);
        }
    }

    fn leaf(&self, leaf: &str) -> Value {
        match (leaf, self.dialect) {
            (TIME | MICRO_TIME, _) => json!({"type": "string", "format": "date-time"}),
            (QUANTITY, Dialect::V2) => json!({"type": "string"}),
            (QUANTITY, Dialect::V3) => json!({"oneOf": [{"type": "string"}, {"type": "number"}]}),
            (INT_OR_STRING, Dialect::V2) => json!({"type": "string", "format": "int-or-string"}),
            (INT_OR_STRING, Dialect::V3) => {
                json!({"format": "int-or-string", "oneOf": [{"type": "integer"}, {"type": "string"}]})
            }
            (PATCH | FIELDS | RAW, _) => json!({"type": "object"}),
            _ => json!({}),
        }
    }

    fn object<'t>(&mut self, of: &Type, text: impl Fn(&str) -> Option<&'t str>) -> Value {
        let mut schema = json!({"type": "object"});
        schema.put("x-kubernetes-map-type", of.atomic.then_some("atomic").into());
        let headers =
            ["apiVersion", "kind"].into_iter().filter(|_| of.top_level).map(|name| (name, json!({"type": "string"})));
        for (name, mut property) in headers.chain(of.fields.iter().map(|field| (field.name, self.property(of, field))))
        {
            property.put("description", text(name).map(str::to_owned).or_else(|| list_text(of, Some(name))).into());
            schema["properties"].put(name, property);
        }
        of.fields.iter().filter(|field| field.required).for_each(|field| schema.push("required", field.name));
        schema
    }

    fn property(&mut self, owner: &Type, field: &Field) -> Value {
        let raw = match field.name {
            "fieldsV1" => FIELDS,
            _ if owner.name.starts_with("apiextensions.") => ANY,
            _ => RAW,
        };
        let mut schema = self.shape(&field.shape, raw);
        let (list_type, keys) = match &field.list_type {
            Some(ListType::Map(keys)) => (Some("map"), Some(keys.clone())),
            Some(ListType::Set) => (Some("set"), None),
            other => (other.as_ref().map(|_| "atomic"), None),
        };
        let unless_empty = |text: &'static str| Value::from((!text.is_empty()).then_some(text));
        schema.put("x-kubernetes-list-type", list_type.into());
        schema.put("x-kubernetes-list-map-keys", keys.into());
        schema
            .put("x-kubernetes-map-type", field.atomic.map(|atomic| if atomic { "atomic" } else { "granular" }).into());
        schema.put("x-kubernetes-patch-strategy", unless_empty(field.patch_strategy));
        schema.put("x-kubernetes-patch-merge-key", unless_empty(field.merge_key));
        if self.dialect == Dialect::V3 {
            schema.put("default", field.default.clone().unwrap_or_else(|| implied_default(field)));
            if let Some(allowed) = field.allowed {
                let scalar = if matches!(field.shape, Shape::List(_)) { &mut schema["items"] } else { &mut schema };
                scalar.put("enum", allowed.split(',').collect());
            }
        }
        schema
    }

    /// `raw` is the name for arbitrary JSON in this place.
    fn shape(&mut self, shape: &Shape, raw: &'static str) -> Value {
        let reference = match shape {
            Shape::String => return json!({"type": "string"}),
            Shape::Bool => return json!({"type": "boolean"}),
            Shape::Int32 => return json!({"type": "integer", "format": "int32"}),
            Shape::Int64 => return json!({"type": "integer", "format": "int64"}),
            Shape::Double => return json!({"type": "number", "format": "double"}),
            Shape::Bytes => return json!({"type": "string", "format": "byte"}),
            Shape::Strings => return json!({"type": "array", "items": {"type": "string"}}),
            Shape::List(inner) => return json!({"type": "array", "items": self.shape(inner, raw)}),
            Shape::Map(inner) => return json!({"type": "object", "additionalProperties": self.shape(inner, raw)}),
            Shape::Struct(id) => self.refer_to(Some(id.get())),
            Shape::Time => self.refer_to_leaf(TIME),
            Shape::MicroTime => self.refer_to_leaf(MICRO_TIME),
            Shape::Quantity => self.refer_to_leaf(QUANTITY),
            Shape::IntOrString => self.refer_to_leaf(INT_OR_STRING),
            Shape::Raw => self.refer_to_leaf(raw),
            Shape::SchemaOr(other) if **other == Shape::Bool => self.refer_to_leaf(SCHEMA_OR_BOOL),
            Shape::SchemaOr(other) if other.inner_type().is_some() => self.refer_to_leaf(SCHEMA_OR_ARRAY),
            Shape::SchemaOr(_) => self.refer_to_leaf(SCHEMA_OR_STRINGS),
        };
        // In v3, whatever stands beside a reference is ignored.
        if self.dialect == Dialect::V3 { json!({"allOf": [reference]}) } else { reference }
    }
}

/// A field that JSON always shows has its zero value when it is left out.
fn implied_default(field: &Field) -> Value {
    match field.shape {
        _ if field.pointer => Value::Null,
        Shape::Struct(_) => json!({}),
        _ if field.omit_empty => Value::Null,
        Shape::String => "".into(),
        Shape::Bool => false.into(),
        Shape::Int32 | Shape::Int64 | Shape::Double => 0.into(),
        _ => Value::Null,
    }
}
