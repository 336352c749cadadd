//! One version of a custom resource, and what it does to objects.

use std::cmp::Reverse;
use std::sync::{Arc, OnceLock};

use coracle_api::json::{self, Json};
use coracle_api::ownership::Layout;
use coracle_api::schema::{MAX_DEPTH, Type};
use coracle_api::time::{self, Timestamp};
use coracle_api::{Object, Resource, Subresource};
use coracle_kinds::{Field, columns};
use serde_json::{Value, json};

use crate::json_path::JsonPath;
use crate::schema::Schema;
use crate::shaping::{self, Pruning};
use crate::{constraints, expressions};

pub struct Version {
    pub resource: Arc<Resource>,
    pub served: bool,
    pub deprecation: Option<String>,
    pub scale: Option<ScalePaths>,
    /// Those after the name.
    pub columns: Vec<PrinterColumn>,
    /// The definition as the store holds it. Until the version is used, this is all that its schema costs.
    source: Arc<Object>,
    schema: OnceLock<Schema>,
}

/// Each is dotted, with no dot in front.
pub struct ScalePaths {
    pub wanted: String,
    pub actual: String,
    pub selector: Option<String>,
}

pub struct PrinterColumn {
    /// As a Table describes it.
    pub heading: Value,
    path: Option<JsonPath>,
}

/// Sorts `v2`, `v1`, `v1beta2`, `v1alpha1`, and then all other names.
pub fn version_rank(name: &str) -> impl Ord + use<> {
    let parse = |rest: &str| {
        let staged =
            [(1, "beta"), (0, "alpha")].into_iter().find_map(|(stage, word)| Some((stage, rest.split_once(word)?)));
        let (stage, (major, minor)) = staged.unwrap_or((2, (rest, "0")));
        Some((stage, major.parse::<u64>().ok()?, minor.parse::<u64>().ok()?))
    };
    (Reverse(name.strip_prefix('v').and_then(parse)), name.to_owned())
}

fn words(text: &str) -> Vec<String> {
    text.split(' ').map(str::to_owned).collect()
}

fn resource(definition: &Value, written: &Value) -> Resource {
    let (names, text) = (&definition["status"]["acceptedNames"], |value: &Value| value.text().to_owned());
    let (group, version) = (text(&definition["spec"]["group"]), text(&written["name"]));
    let (api_version, kind) = (format!("{group}/{version}"), text(&names["kind"]));
    let parts = [
        ("status", &*api_version, &*kind, None),
        ("scale", "autoscaling/v1", "Scale", Type::named("autoscaling.v1.Scale")),
    ];
    let parts = parts.into_iter().filter(|(name, ..)| written["subresources"].get(name).is_some());
    let subresources = parts.map(|(name, api_version, kind, schema)| Subresource {
        name: name.into(),
        api_version: api_version.into(),
        kind: kind.into(),
        verbs: words("get patch update"),
        schema,
    });
    Resource {
        subresources: subresources.collect(),
        plural: text(&definition["spec"]["names"]["plural"]),
        singular: text(&names["singular"]),
        list_kind: text(&names["listKind"]),
        namespaced: definition["spec"]["scope"] == "Namespaced",
        verbs: words("delete deletecollection get list patch create update watch"),
        short_names: names["shortNames"].items().iter().map(text).collect(),
        categories: names["categories"].items().iter().map(text).collect(),
        selectable_paths: written["selectableFields"].items().iter().filter_map(|it| dotted(&it["jsonPath"])).collect(),
        schema: None,
        group,
        version,
        api_version,
        kind,
    }
}

fn dotted(path: &Value) -> Option<String> {
    Some(path.as_str()?.trim_start_matches('.').to_owned())
}

impl Version {
    pub(crate) fn new(source: &Arc<Object>, definition: &Value, written: &Value) -> Self {
        let resource = resource(definition, written);
        let age = json!([{"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"}]);
        let usual_warning = format!("{} {} is deprecated", resource.api_version, resource.kind);
        Self {
            served: written["served"].flag(),
            deprecation: written["deprecated"]
                .flag()
                .then(|| written["deprecationWarning"].as_str().unwrap_or(&usual_warning).into()),
            scale: written["subresources"].get("scale").map(|scale| ScalePaths {
                wanted: dotted(&scale["specReplicasPath"]).unwrap_or_default(),
                actual: dotted(&scale["statusReplicasPath"]).unwrap_or_default(),
                selector: dotted(&scale["labelSelectorPath"]).filter(|path| !path.is_empty()),
            }),
            columns: written
                .get("additionalPrinterColumns")
                .unwrap_or(&age)
                .items()
                .iter()
                .map(PrinterColumn::new)
                .collect(),
            resource: resource.into(),
            source: source.clone(),
            schema: OnceLock::new(),
        }
    }

    /// The schema as it was written, with its descriptions.
    pub(crate) fn written_schema(&self) -> Value {
        let mut definition = self.source.value();
        let own = definition["spec"].items_mut("versions").iter_mut().find(|it| it["name"] == *self.resource.version);
        own.map(|own| own["schema"]["openAPIV3Schema"].take()).unwrap_or_default()
    }

    fn schema(&self) -> &Schema {
        self.schema.get_or_init(|| Schema::root(&self.written_schema()))
    }

    pub fn layout(&self) -> &dyn Layout {
        self.schema()
    }

    pub fn declared(&self) -> &dyn coracle_cel::Declared {
        self.schema()
    }

    pub fn prune(&self, object: &mut Value) {
        Pruning::default().prune(object, self.schema(), false);
    }

    /// Drops unknown fields, whose paths it returns, and fills in defaults.
    pub fn shape(&self, object: &mut Value) -> Result<Vec<String>, String> {
        self.shape_by(Pruning::default(), object)
    }

    /// For what server-side apply has made of `live`. Its nulls stay, for validation to judge.
    pub fn shape_applied(&self, object: &mut Value, live: &Value) -> Result<Vec<String>, String> {
        shaping::void_emptied(object, live, self.schema());
        self.shape_by(Pruning { keeps_nulls: true, ..Pruning::default() }, object)
    }

    fn shape_by(&self, mut pruning: Pruning, object: &mut Value) -> Result<Vec<String>, String> {
        object.or_set("metadata", json!({}));
        pruning.prune(object, self.schema(), false);
        coracle_kinds::metadata::defaults(&mut object["metadata"]);
        if shaping::fill_defaults(object, self.schema()).is_none() {
            return Err("its defaults would make it too large".into());
        } else if json::is_deeper_than(object, MAX_DEPTH) {
            return Err(format!("nested more than {MAX_DEPTH} levels deep"));
        }
        pruning.malformed.map_or(Ok(pruning.unknown), Err)
    }

    /// What keeps server-side apply from reading `configuration`.
    pub fn unreadable(&self, configuration: &Value) -> Option<String> {
        let mut pruning = Pruning::default();
        pruning.prune(&mut configuration.clone(), self.schema(), false);
        let unknown = pruning.unknown.first().map(|path| format!(".{path}: field not declared in schema"));
        unknown.or(pruning.malformed).or_else(|| shaping::misfit(configuration, self.schema()))
    }

    /// Comes after the checks of the metadata.
    pub fn validate(&self, object: &Field, subresource: &str) {
        let schema = self.schema();
        if subresource != "status" {
            constraints::check(object, schema);
        } else if let Some((status, own)) = object.given("status").zip(schema.named("status")) {
            constraints::check(&status, own);
        }
        self.scale.iter().for_each(|scale| scale.validate(object));
        if object.effort.is_exhausted() {
            return;
        }
        constraints::embedded_resources(object, schema);
        constraints::distinct_items(object, schema);
        expressions::check(object, schema);
        let finalizers = object.at("metadata.finalizers");
        for name in finalizers.texts().filter(|name| !finalizers.before().texts().any(|old| old == *name)) {
            if coracle_kinds::metadata::owned_finalizer(name).is_some() {
                finalizers.warn(format_args!("{name:?}: prefer a domain-qualified finalizer name to avoid accidental conflicts with other finalizer writers"));
            }
        }
    }
}

impl ScalePaths {
    fn validate(&self, object: &Field) {
        let given = |path: &str| Some(object.given(path)?.reported_as(format!(".{path}")));
        for replicas in [&self.wanted, &self.actual].into_iter().filter_map(|path| given(path)) {
            if !replicas.as_i64().is_some_and(|count| (0..=i32::MAX.into()).contains(&count)) {
                replicas.invalid("should be a non-negative integer of 32 bits");
            }
        }
        if let Some(selector) = self.selector.as_deref().and_then(given).filter(|selector| !selector.is_string()) {
            selector.invalid("should be a string");
        }
    }
}

impl PrinterColumn {
    fn new(written: &Value) -> Self {
        let mut heading = json!({"priority": written["priority"].int()});
        ["name", "type", "format", "description"]
            .into_iter()
            .for_each(|name| heading.put(name, written[name].text().into()));
        Self { heading, path: JsonPath::parse(written["jsonPath"].text()) }
    }

    pub fn cell(&self, object: &Value, now: Timestamp) -> Value {
        let found = self.path.as_ref().and_then(|path| path.first(object)).unwrap_or(&Value::Null);
        match (self.heading["type"].text(), found) {
            (_, Value::Null)
            | ("string", Value::String(_))
            | ("number", Value::Number(_))
            | ("boolean", Value::Bool(_)) => found.clone(),
            ("string", _) => found.to_string().into(),
            ("integer", Value::Number(number)) => {
                number.as_i64().or(number.as_f64().map(|number| number as i64)).into()
            }
            ("date", Value::String(text)) if time::parse(text).is_none() => "<invalid>".into(),
            ("date", Value::String(_)) => columns::age(found, now).into(),
            _ => Value::Null,
        }
    }
}

#[test]
fn versions_sort_by_maturity_and_then_by_number() {
    let sorted = ["v10", "v2", "v11beta2", "v3beta1", "v12alpha1", "foo1", "foo10"];
    assert!(sorted.is_sorted_by_key(|name| version_rank(name)));
}
