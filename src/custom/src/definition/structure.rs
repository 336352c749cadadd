//! What a schema must be like: structural, with sound defaults, patterns and rules.

use std::time::{Duration, Instant};

use coracle_api::json::Json;
use coracle_cel::{Budget, Sort as CelSort, pattern};
use coracle_kinds::{Field, cel};
use serde_json::{Value, json};

use crate::schema::{JUNCTORS, Schema, Sort};
use crate::shaping::{Pruning, fill_defaults};
use crate::{constraints, expressions};

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
const EMBEDDED: &str = "x-kubernetes-embedded-resource";
const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
const LIST_TYPE: &str = "x-kubernetes-list-type";
const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
const MAP_TYPE: &str = "x-kubernetes-map-type";
const RULES: &str = "x-kubernetes-validations";
/// Each pattern and rule is bounded, but a schema may have thousands.
const TIME_LIMIT: Duration = Duration::from_secs(20);

pub fn validate(root: &Field, has_status: bool) {
    root.given("nullable").inspect(|it| it.forbidden("nullable cannot be true at the root"));
    root.given("additionalProperties").inspect(|it| it.forbidden("must not be used at the root"));
    root.at("type").check_optional(|sort| (sort != "object").then(|| "must be object at the root".into()));
    if has_status && JUNCTORS.iter().chain(&["default"]).any(|keyword| root.get(keyword).is_some()) {
        root.invalid("allOf, anyOf, oneOf, not and default are not allowed at the root of the schema if the status subresource is enabled");
    }
    if let Some(metadata) = Some(root.at("properties").key("metadata")).filter(|it| !it.is_null()) {
        let is_named = |(name, _): (&String, _)| matches!(name.as_str(), "name" | "generateName");
        let is_bare = metadata.entries().all(|(keyword, _)| matches!(keyword.as_str(), "type" | "properties"));
        if !is_bare || !metadata["properties"].entries().all(is_named) {
            metadata.forbidden(
                "must not specify anything other than name and generateName, but metadata is implicitly specified",
            );
        }
    }
    let walk = Walk { budget: Budget::default(), deadline: Instant::now() + TIME_LIMIT };
    walk.visit(root, &Schema::root(root), true);
    if walk.is_late() {
        root.forbidden(format_args!(
            "its patterns and rules take more than {} s to check; use fewer or simpler ones",
            TIME_LIMIT.as_secs()
        ));
    }
}

struct Walk {
    budget: Budget,
    deadline: Instant,
}

impl Walk {
    fn is_late(&self) -> bool {
        Instant::now() > self.deadline
    }

    /// `has_predecessor` is false inside the items of a list that has no keys.
    fn visit(&self, node: &Field, schema: &Schema, has_predecessor: bool) {
        self.keywords(node);
        validate_type(node, schema);
        validate_merging(node);
        self.junctors(node, node);
        node.at(RULES)
            .each()
            .take_while(|_| !self.is_late())
            .for_each(|rule| validate_rule(&rule, schema, has_predecessor));
        if let Some(default) = node.given("default") {
            self.default(&default.with_value(default.value), schema);
        }
        for (name, property) in node.at("properties").each_entry() {
            schema.named(name).inspect(|own| self.visit(&property, own, has_predecessor));
        }
        for (keyword, is_matched) in [("items", node[LIST_TYPE] == "map"), ("additionalProperties", true)] {
            if let Some((below, own)) = node.given(keyword).filter(|it| it.is_object()).zip(schema.element.as_ref()) {
                self.visit(&below, own, has_predecessor && is_matched);
            }
        }
    }

    fn keywords(&self, node: &Field) {
        node.forbid_all(
            &["id", "$schema", "$ref", "additionalItems", "patternProperties", "definitions", "dependencies"],
            "is not supported",
        );
        node.forbid_all(
            &["uniqueItems"],
            "cannot be true, since the check takes quadratic time; use x-kubernetes-list-type: set",
        );
        if node["items"].is_array() {
            node.at("items").forbidden("items must be a schema object and not an array");
        }
        if let Some(additional) =
            node.given("additionalProperties").filter(|it| !it.flag() && node.get("properties").is_some())
        {
            additional.forbidden("additionalProperties and properties are mutual exclusive");
        }
        if node[KEEPS_UNKNOWN] == false {
            node.at(KEEPS_UNKNOWN).invalid("must be true or undefined");
        }
        node.at("type").optional().inspect(|sort| sort.one_of(&Sort::NAMES.map(|(name, _)| name)));
        if !self.is_late() {
            node.at("pattern").check_optional(|source| {
                Some(format!("must be a valid regular expression, but isn't: {}", pattern::compile(source).err()?))
            });
        }
    }

    /// `outer` is the schema that describes the same value outside of all junctors.
    fn junctors(&self, node: &Field, outer: &Field) {
        let int_or_string = json!([{"type": "integer"}, {"type": "string"}]);
        for junctor in JUNCTORS.iter().filter_map(|name| node.given(name)).filter(|it| *it.value != int_or_string) {
            let all = if junctor.is_array() { junctor.each().collect() } else { vec![junctor.clone()] };
            all.iter().for_each(|branch| self.branch(branch, outer));
        }
    }

    fn branch(&self, node: &Field, outer: &Field) {
        self.keywords(node);
        let structural = [
            "type",
            "additionalProperties",
            "default",
            "title",
            "description",
            "nullable",
            KEEPS_UNKNOWN,
            EMBEDDED,
            INT_OR_STRING,
            LIST_TYPE,
            LIST_KEYS,
            MAP_TYPE,
            RULES,
        ];
        node.forbid_all(&structural, "must be empty to be structural");
        self.junctors(node, outer);
        let properties =
            node.at("properties").each_entry().map(|(name, below)| (below, outer.at("properties").key(name)));
        let items = node.given("items").filter(|it| it.is_object()).map(|below| (below, outer.at("items")));
        for (below, outer) in properties.chain(items) {
            // Kubernetes asks for this only of the junctors at the root.
            if outer.is_null()
                && node
                    .path
                    .split_once("openAPIV3Schema.")
                    .is_some_and(|(_, rest)| JUNCTORS.iter().any(|name| rest.starts_with(name)))
            {
                outer.required(format_args!("because it is defined in {}", below.path));
            }
            self.branch(&below, &outer);
        }
    }

    fn default(&self, default: &Field, schema: &Schema) {
        let (mut value, mut pruning) = (default.value.clone(), Pruning::default());
        pruning.prune(&mut value, schema, false);
        if !pruning.unknown.is_empty() || pruning.malformed.is_some() {
            default.invalid("must not have unknown fields");
        } else if !fill_defaults(&mut value.clone(), schema) {
            default.invalid("is too large with the defaults inside it");
        } else if default.passes(|default| constraints::check(&default.with_value(&value), schema)) {
            expressions::visit(&default.part(default.path.clone(), default.value, None), schema, &self.budget, false);
        }
    }
}

fn validate_type(node: &Field, schema: &Schema) {
    let sort = node.at("type");
    if node[EMBEDDED].flag() {
        sort.check_needed(|sort| (sort != "object").then(|| format!("must be object if {EMBEDDED} is true")));
        node.forbid_all(&["additionalProperties"], "must not be used in an embedded resource");
        if !schema.keeps_unknown && schema.properties.is_empty() {
            node.at("properties")
                .required(format_args!("must not be empty if {EMBEDDED} is true without {KEEPS_UNKNOWN}"));
        }
    } else if sort.is_empty() && !schema.keeps_unknown && schema.sort != Sort::IntOrString {
        sort.required("must not be empty for specified fields");
    }
    if schema.sort == Sort::IntOrString {
        let others = [KEEPS_UNKNOWN, EMBEDDED].into_iter().filter(|name| node[name].flag());
        others.for_each(|name| node.at(name).invalid(format_args!("must be false if {INT_OR_STRING} is true")));
    }
    if schema.sort == Sort::Array && node["items"].is_null() {
        node.at("items").required("must be specified");
    }
    for (name, wanted) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        let header = node.at("properties").key(name);
        if schema.is_resource && !header.is_null() && header["type"] != wanted {
            header.at("type").invalid(format_args!("must be {wanted}"));
        }
    }
}

fn is_divisible(item: &Value) -> bool {
    (item["type"] == "object" && item[MAP_TYPE] != "atomic") || matches!(item[LIST_TYPE].text(), "set" | "map")
}

fn validate_merging(node: &Field) {
    let (list_type, keys, items) = (node.at(LIST_TYPE), node.at(LIST_KEYS), node.at("items"));
    list_type.one_of_given(&["atomic", "set", "map"]);
    node.at(MAP_TYPE).one_of_given(&["atomic", "granular"]);
    for (keyword, wanted) in
        [(LIST_TYPE, "array"), (MAP_TYPE, "object")].into_iter().filter(|(it, _)| node.get(it).is_some())
    {
        node.at("type")
            .check_needed(|sort| (sort != wanted).then(|| format!("must be {wanted} if {keyword} is specified")));
    }
    if !keys.is_empty() {
        list_type.check_needed(|sort| (sort != "map").then(|| format!("must be map if {LIST_KEYS} is non-empty")));
    }
    if matches!(list_type.text(), "set" | "map") && items["nullable"].flag() {
        items.at("nullable").forbidden(format_args!("cannot be nullable when {LIST_TYPE} is {}", list_type.text()));
    }
    match list_type.text() {
        "set" if is_divisible(&items) => {
            items
                .at(if items["type"] == "object" { MAP_TYPE } else { LIST_TYPE })
                .invalid("must be atomic as item of a set");
        }
        "map" if items["type"] != "object" => {
            items.at("type").invalid(format_args!("must be object if parent array's {LIST_TYPE} is map"))
        }
        "map" => keys.need().into_iter().for_each(|keys| validate_keys(keys, &items)),
        _ => {}
    }
}

fn validate_keys(keys: &Field, items: &Field) {
    let mut seen = std::collections::HashSet::new();
    for name in keys.texts() {
        let property = items.at("properties").key(name);
        if property.is_null() || !seen.insert(name) {
            keys.invalid("entries must all be names of item properties, and differ");
            continue;
        }
        if matches!(property["type"].text(), "array" | "object") {
            property.at("type").invalid("must be a scalar type, as a key of a list");
        }
        if property["default"].is_null() && !items["required"].texts().any(|own| own == name) {
            property.at("default").required(format_args!(
                "this property is in {LIST_KEYS}, so it must have a default or be a required property"
            ));
        }
        property.forbid_all(&["nullable"], "a key of a list cannot be nullable");
    }
}

fn validate_rule(rule: &Field, schema: &Schema, has_predecessor: bool) {
    let (source, is_optional) = (rule.at("rule"), rule["optionalOldSelf"].flag());
    let own = CelSort::of(schema);
    let scope = vec![("self", own), ("oldSelf", if is_optional { CelSort::Unknown } else { own })];
    if source.text().trim().is_empty() {
        source.required("rule is not specified");
    } else if source.passes(|source| _ = cel::compile(source, &scope, &[CelSort::Bool])) {
        let is_transition =
            source.text().contains("oldSelf") && coracle_cel::Program::new(source.text()).mentions("oldSelf");
        if is_transition && !has_predecessor {
            source.invalid(
                "oldSelf cannot be used on the uncorrelatable portion of the schema, inside a list that has no keys",
            );
        } else if !is_transition && rule.get("optionalOldSelf").is_some() {
            rule.at("optionalOldSelf").invalid("may not be set if oldSelf is not used in rule");
        }
    }
    let message = rule.at("message");
    message.check_optional(|text| {
        (text.trim().is_empty() || text.trim().contains(['\n', '\r'])).then(|| "must be one line of text".into())
    });
    if message.is_empty() && rule["messageExpression"].is_null() && source.text().trim().contains(['\n', '\r']) {
        message.required("message must be specified if rule contains line breaks");
    }
    rule.given("messageExpression").inspect(|expression| _ = cel::compile(expression, &scope, &[CelSort::String]));
    rule.at("reason").one_of_given(&[
        "FieldValueDuplicate",
        "FieldValueForbidden",
        "FieldValueInvalid",
        "FieldValueRequired",
    ]);
    rule.at("fieldPath")
        .check_optional(|path| expressions::follow(path, schema).is_none().then(|| "must be a valid path".into()));
}
