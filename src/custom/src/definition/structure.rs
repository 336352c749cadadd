//! What a schema must be like: structural, with sound defaults and patterns.

use coracle_api::json::Json;
use coracle_cel::Budget;
use coracle_kinds::Field;
use serde_json::{Value, json};

use super::rules::{self, RULES};
use crate::schema::{JUNCTORS, Schema, Sort};
use crate::shaping::{MAX_DEFAULTED_BYTES, Pruning, fill_defaults};
use crate::{constraints, expressions};

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";
const EMBEDDED: &str = "x-kubernetes-embedded-resource";
const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
const LIST_TYPE: &str = "x-kubernetes-list-type";
const LIST_KEYS: &str = "x-kubernetes-list-map-keys";
const MAP_TYPE: &str = "x-kubernetes-map-type";
const MAX_LIST_KEYS: usize = 64;
const STEPS_PER_NODE: usize = 20;

pub fn validate_root(root: &Field, has_status: bool) {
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
}

/// Each stage needs what those before it have made sure of. Rules that run on defaults pay from `budget`.
pub fn validate(root: &Field, budget: &Budget) {
    let schema = Schema::root(root);
    let structure = |node: &Field, schema: &Schema| {
        keywords(node);
        validate_type(node, schema);
        validate_merging(node);
        junctors(node, node);
        node.at(RULES).each().for_each(|rule| rules::validate_form(&rule, schema));
    };
    let defaults = |node: &Field, schema: &Schema| {
        node.given("default").inspect(|default| validate_default(&default.with_value(default.value), schema, budget));
    };
    if root.passes(|root| walk(root, &schema, &structure)) && root.passes(|root| walk(root, &schema, &defaults)) {
        rules::compile_all(root, &schema);
    }
}

fn walk(node: &Field, schema: &Schema, visit: &dyn Fn(&Field, &Schema)) {
    if node.effort.spend(STEPS_PER_NODE + node.path.len() / 8) {
        visit(node, schema);
        for (below, own) in rules::properties(node, schema).chain(rules::element(node, schema)) {
            walk(&below, own, visit);
        }
    }
}

fn keywords(node: &Field) {
    node.forbid_all(
        &["id", "$schema", "$ref", "additionalItems", "patternProperties", "definitions", "dependencies"],
        "is not supported",
    );
    node.forbid_all(
        &["uniqueItems"],
        "cannot be true, since the check takes quadratic time; use x-kubernetes-list-type: set",
    );
    if !node["items"].items().is_empty() {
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
    node.at("pattern").check_optional(|source| {
        Some(format!("must be a valid regular expression, but isn't: {}", node.effort.pattern_problem(source)?))
    });
}

/// `outer` is the schema that describes the same value outside of all junctors.
fn junctors(node: &Field, outer: &Field) {
    let int_or_string = json!([{"type": "integer"}, {"type": "string"}]);
    for junctor in JUNCTORS.iter().filter_map(|name| node.given(name)).filter(|it| *it.value != int_or_string) {
        let all = if junctor.is_array() { junctor.each().collect() } else { vec![junctor.clone()] };
        all.iter().for_each(|one| branch(one, outer));
    }
}

fn branch(node: &Field, outer: &Field) {
    if !node.effort.spend(STEPS_PER_NODE + node.path.len() / 8) {
        return;
    }
    keywords(node);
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
    junctors(node, outer);
    let properties = node.at("properties").each_entry().map(|(name, below)| (below, outer.at("properties").key(name)));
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
        branch(&below, &outer);
    }
}

fn validate_default(default: &Field, schema: &Schema, budget: &Budget) {
    let (mut value, mut pruning) = (default.value.clone(), Pruning::default());
    pruning.prune(&mut value, schema, false);
    if !pruning.unknown.is_empty() || pruning.malformed.is_some() {
        return default.invalid("must not have unknown fields");
    }
    let added = fill_defaults(&mut value.clone(), schema);
    default.effort.spend(added.unwrap_or(MAX_DEFAULTED_BYTES) / 4);
    if added.is_none() {
        default.invalid("is too large with the defaults inside it");
    } else if default.passes(|default| constraints::check(&default.with_value(&value), schema)) {
        expressions::visit(&default.part(default.path.clone(), default.value, None), schema, budget, false);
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
    if schema.sort == Sort::Array && node.at("items").is_empty() {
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
    if !keys.is_empty() && list_type.text() != "map" {
        let report = if list_type.is_null() { Field::required } else { Field::invalid };
        report(&list_type, format!("must be map if {LIST_KEYS} is non-empty"));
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
        "map" if items.is_array() => items.invalid(format_args!("must be one schema if {LIST_TYPE} is map")),
        "map" if items["type"] != "object" => {
            items.at("type").invalid(format_args!("must be object if parent array's {LIST_TYPE} is map"))
        }
        "map" => keys.need().into_iter().for_each(|keys| validate_keys(keys, &items)),
        _ => {}
    }
}

fn validate_keys(keys: &Field, items: &Field) {
    let mut seen = std::collections::HashSet::new();
    keys.max_items(MAX_LIST_KEYS);
    for name in keys.texts().take(MAX_LIST_KEYS) {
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
