//! The one table of facts about built-in types, from which every encoding and merge follows.

mod normalize;
mod parse;

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

pub use normalize::{MAX_DEPTH, MAX_UNKNOWN, Mismatch, normalize};
use serde_json::Value;

use crate::Resource;

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    String,
    Bool,
    Int32,
    Int64,
    Double,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// Any JSON, which protobuf wraps in a message.
    Raw,
    /// A list of strings, which protobuf wraps in a message.
    Strings,
    /// A `JSONSchemaProps` or something else, such as a list of them.
    SchemaOr(Box<Shape>),
    List(Box<Shape>),
    Map(Box<Shape>),
    Struct(TypeId),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TypeId(usize);

impl TypeId {
    pub fn get(self) -> &'static Type {
        &TYPES.all[self.0]
    }
}

impl Shape {
    /// The struct that this is, or that this list or map holds.
    pub fn inner_type(&self) -> Option<&'static Type> {
        match self {
            Self::Struct(id) => Some(id.get()),
            Self::List(inner) | Self::Map(inner) => inner.inner_type(),
            _ => None,
        }
    }
}

/// How server-side apply merges a list.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ListType {
    #[default]
    Atomic,
    Set,
    Map(Vec<&'static str>),
}

#[derive(Clone, Debug)]
pub struct Field {
    /// Empty for a struct whose fields JSON shows in its parent.
    pub name: &'static str,
    pub number: u32,
    pub shape: Shape,
    pub pointer: bool,
    pub omit_empty: bool,
    pub omit_zero: bool,
    pub required: bool,
    pub list_type: Option<ListType>,
    /// Overrides the default of the map or struct: whether server-side apply replaces it whole.
    pub atomic: Option<bool>,
    /// For strategic merge: any of `merge`, `replace` and `retainKeys`, joined by commas.
    pub patch_strategy: &'static str,
    pub merge_key: &'static str,
    pub default: Option<Value>,
    /// The allowed values, joined by commas.
    pub allowed: Option<&'static str>,
}

pub struct Type {
    pub id: TypeId,
    /// Such as `core.v1.Pod`.
    pub name: &'static str,
    pub atomic: bool,
    /// Has `apiVersion` and `kind`.
    pub top_level: bool,
    /// As protobuf nests them, by number.
    pub wire_fields: Vec<Field>,
    /// As JSON shows them, by name.
    pub fields: Vec<Field>,
}

impl Type {
    pub fn named(name: &str) -> Option<&'static Type> {
        TYPES.by_name.get(name).map(|id| id.get())
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields.binary_search_by(|field| field.name.cmp(name)).ok().map(|index| &self.fields[index])
    }

    pub fn kind(&self) -> &'static str {
        self.name.rsplit('.').next().unwrap_or_default()
    }

    /// The type of a list of this kind.
    pub fn list(&self) -> Option<&'static Type> {
        Self::named(&format!("{}List", self.name))
    }
}

impl fmt::Debug for Type {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name)
    }
}

struct Types {
    all: Vec<Type>,
    by_name: HashMap<&'static str, TypeId>,
}

const TABLE: &str = include_str!("table.txt");
static TYPES: LazyLock<Types> = LazyLock::new(|| parse::types(TABLE));

pub(crate) fn resources() -> &'static [Arc<Resource>] {
    static RESOURCES: LazyLock<Vec<Arc<Resource>>> = LazyLock::new(|| parse::resources(TABLE));
    &RESOURCES
}

/// The type of the schemas in a CustomResourceDefinition.
pub(crate) fn json_schema_props() -> Shape {
    Shape::Struct(TYPES.by_name["apiextensions.v1.JSONSchemaProps"])
}

/// How a field selector sees the absent field at `path`.
pub(crate) fn zero_text(root: Option<&'static Type>, path: &str) -> &'static str {
    let mut shape = root.map(|root| Shape::Struct(root.id));
    for name in path.split('.') {
        shape = shape.and_then(|shape| Some(shape.inner_type()?.field(name)?.shape.clone()));
    }
    match shape {
        Some(Shape::Bool) => "false",
        Some(Shape::Int32 | Shape::Int64) => "0",
        _ => "",
    }
}
