//! A structural schema, without its prose.

use std::sync::{LazyLock, OnceLock};

use coracle_api::json::Json;
use coracle_api::ownership::{Division, Layout};
use coracle_cel::{Declaration, Declared, Program};
use serde_json::{Value, json};

use crate::sizes;

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Sort {
    #[default]
    Any,
    Object,
    Array,
    String,
    Integer,
    Number,
    Boolean,
    IntOrString,
}

impl Sort {
    pub const NAMES: [(&str, Self); 6] = [
        ("array", Self::Array),
        ("boolean", Self::Boolean),
        ("integer", Self::Integer),
        ("number", Self::Number),
        ("object", Self::Object),
        ("string", Self::String),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES.iter().find(|(_, sort)| *sort == self).map_or("integer,string", |(name, _)| name)
    }

    pub fn admits(self, value: &Value) -> bool {
        match self {
            Self::Any => true,
            Self::Object => value.is_object(),
            Self::Array => value.is_array(),
            Self::String => value.is_string(),
            Self::Integer => value.is_i64(),
            Self::Number => value.is_number(),
            Self::Boolean => value.is_boolean(),
            Self::IntOrString => value.is_i64() || value.is_string(),
        }
    }
}

#[derive(Default)]
pub struct Schema {
    pub sort: Sort,
    pub nullable: bool,
    pub keeps_unknown: bool,
    /// The root, or an embedded resource.
    pub is_resource: bool,
    /// `additionalProperties: false`
    pub is_closed: bool,
    is_atomic: bool,
    /// Here or further down.
    pub has_rules: bool,
    /// Whether rules can see it, which takes a type all the way down its items.
    is_typed: bool,
    /// Of the shortest JSON that fits.
    least_bytes: u32,
    /// The places in `properties` of those with a default.
    defaulted: Box<[u32]>,
    /// By name.
    pub properties: Box<[(Box<str>, Schema)]>,
    /// `items` or `additionalProperties`.
    pub element: Option<Box<Schema>>,
    /// Empty for a set; absent for an atomic list.
    pub list_keys: Option<Box<[String]>>,
    /// The keywords of [`KEYWORDS`] that it has. Most schemas have none.
    keywords: Box<[(&'static str, Value)]>,
    pub junctors: Box<[Junctor]>,
    pub rules: Box<[Rule]>,
}

/// One of [`JUNCTORS`], and its branches.
type Junctor = (&'static str, Box<[Schema]>);

const KEYWORDS: &str = "default enum exclusiveMaximum exclusiveMinimum format maxItems maxLength maxProperties maximum \
    minItems minLength minProperties minimum multipleOf pattern required";

pub struct Rule {
    /// An item of `x-kubernetes-validations`.
    pub written: Value,
    compiled: OnceLock<Box<Compiled>>,
}

pub struct Compiled {
    pub program: Program,
    pub is_transition: bool,
    pub message: Option<Program>,
}

impl Rule {
    pub fn compiled(&self) -> &Compiled {
        self.compiled.get_or_init(|| {
            let program = Program::new(self.written["rule"].text());
            let message = self.written["messageExpression"].as_str().map(Program::new);
            Compiled { is_transition: program.mentions("oldSelf"), program, message }.into()
        })
    }
}

/// The schemas in one of a junctor's keywords.
fn branches(junctor: &Value) -> &[Value] {
    if junctor.is_object() { std::slice::from_ref(junctor) } else { junctor.items() }
}

pub const JUNCTORS: [&str; 4] = ["allOf", "anyOf", "oneOf", "not"];

impl Schema {
    pub fn root(written: &Value) -> Self {
        Self { is_resource: true, ..Self::new(written) }
    }

    pub fn new(written: &Value) -> Self {
        let named = Sort::NAMES.iter().find(|(name, _)| written["type"] == *name).map_or(Sort::Any, |(_, sort)| *sort);
        let additional = &written["additionalProperties"];
        let element = [&written["items"], additional].into_iter().find(|it| it.is_object() || it.flag());
        let junctor = |name| Some((name, branches(written.get(name)?).iter().map(Self::new).collect()));
        let rule = |rule: &Value| Rule { written: rule.clone(), compiled: OnceLock::new() };
        let mut schema = Self {
            sort: if written["x-kubernetes-int-or-string"].flag() { Sort::IntOrString } else { named },
            nullable: written["nullable"].flag() || written.flag(),
            keeps_unknown: written["x-kubernetes-preserve-unknown-fields"].flag(),
            is_resource: written["x-kubernetes-embedded-resource"].flag(),
            is_closed: additional == false,
            is_atomic: written["x-kubernetes-map-type"] == "atomic",
            properties: written["properties"]
                .entries()
                .map(|(name, it)| (name.as_str().into(), Self::new(it)))
                .collect(),
            element: element.map(|element| Self::new(element).into()),
            list_keys: matches!(written["x-kubernetes-list-type"].text(), "set" | "map")
                .then(|| written["x-kubernetes-list-map-keys"].texts().map(str::to_owned).collect()),
            keywords: written
                .entries()
                .filter_map(|(name, value)| Some((KEYWORDS.split(' ').find(|own| own == name)?, value.clone())))
                .collect(),
            junctors: JUNCTORS.into_iter().filter_map(junctor).collect(),
            rules: written["x-kubernetes-validations"].items().iter().map(rule).collect(),
            ..<Self as Default>::default()
        };
        schema.properties.sort_by(|(one, _), (other, _)| one.cmp(other));
        let mut children = schema.properties.iter().map(|(_, child)| child).chain(schema.element.as_deref());
        schema.has_rules = !schema.rules.is_empty() || children.any(|child| child.has_rules);
        schema.is_typed = written.flag()
            || (schema.sort != Sort::Any && schema.element.as_ref().is_none_or(|element| element.is_typed));
        schema.least_bytes = sizes::least_bytes(&schema).try_into().unwrap_or(u32::MAX);
        let defaulted = (0..).zip(&schema.properties).filter(|(_, (_, own))| !own.keyword("default").is_null());
        schema.defaulted = defaulted.map(|(place, _)| place).collect();
        schema
    }

    pub fn least_bytes(&self) -> u64 {
        self.least_bytes.into()
    }

    /// The properties that have a default.
    pub fn defaulted(&self) -> impl Iterator<Item = &(Box<str>, Self)> {
        self.defaulted.iter().map(|place| &self.properties[*place as usize])
    }

    /// Null if the schema lacks it.
    pub fn keyword(&self, name: &str) -> &Value {
        self.keywords.iter().find(|(own, _)| *own == name).map_or(&Value::Null, |(_, value)| value)
    }

    pub fn named(&self, name: &str) -> Option<&Self> {
        self.properties.binary_search_by(|(own, _)| (**own).cmp(name)).ok().map(|index| &self.properties[index].1)
    }

    /// That of a property or an entry.
    pub fn child(&self, name: &str) -> Option<&Self> {
        self.named(name).or(self.element.as_deref())
    }

    /// Whether `name` is a field that every resource has.
    pub fn is_header(&self, name: &str) -> bool {
        self.is_resource && matches!(name, "apiVersion" | "kind" | "metadata")
    }

    /// What tells an item of this list from the others.
    pub fn identity(&self, item: &Value) -> Value {
        match self.list_keys.as_deref() {
            Some(keys @ [_, ..]) => {
                keys.iter().filter_map(|key| Some((key.as_str(), item.get(key)?.clone()))).collect()
            }
            _ => item.clone(),
        }
    }
}

impl Layout for Schema {
    fn division(&self) -> Division<'_> {
        match (self.sort, &self.list_keys) {
            (Sort::Object, _) if !self.is_atomic => Division::Fields,
            (Sort::Array, Some(keys)) => Division::Items(keys),
            (Sort::Any, _) if self.properties.is_empty() => Division::Deduced,
            (Sort::Any, _) => Division::Fields,
            _ => Division::Atomic,
        }
    }

    fn property(&self, name: &str) -> Option<&dyn Layout> {
        Some(self.named(name)?)
    }

    fn element(&self) -> Option<&dyn Layout> {
        Some(self.element.as_deref()?)
    }

    fn default(&self) -> Option<&Value> {
        Some(self.keyword("default")).filter(|default| !default.is_null())
    }

    fn is_resource(&self) -> bool {
        self.is_resource
    }
}

/// What rules can see of any resource.
static HEADERS: LazyLock<Schema> = LazyLock::new(|| {
    let text = json!({"type": "string"});
    let metadata = json!({"type": "object", "properties": {"name": text, "generateName": text}});
    Schema::new(&json!({"properties": {"apiVersion": text, "kind": text, "metadata": metadata}}))
});

impl Declared for Schema {
    fn declaration(&self) -> Declaration<'_> {
        match self.sort {
            Sort::Object if self.element.is_some() && self.properties.is_empty() => Declaration::Map,
            Sort::Object => Declaration::Object,
            Sort::Array => Declaration::List { ordered: self.list_keys.is_none() },
            Sort::String => Declaration::String(self.keyword("format").text()),
            Sort::Integer => Declaration::Integer,
            Sort::Number => Declaration::Double,
            Sort::Boolean => Declaration::Bool,
            Sort::Any | Sort::IntOrString => Declaration::Any,
        }
    }

    fn member(&self, name: &str) -> Option<&dyn Declared> {
        let declares_headers = || {
            let metadata = self.named("metadata");
            ["apiVersion", "kind"].iter().all(|name| self.named(name).is_some())
                && ["name", "generateName"].iter().all(|name| metadata.and_then(|it| it.named(name)).is_some())
        };
        Some(if self.is_header(name) && !declares_headers() { &HEADERS } else { self }.named(name)?)
    }

    fn largest(&self) -> u64 {
        sizes::largest(self)
    }

    fn is_visible(&self) -> bool {
        self.is_typed
    }

    fn element(&self) -> Option<&dyn Declared> {
        Some(self.element.as_deref()?)
    }
}
