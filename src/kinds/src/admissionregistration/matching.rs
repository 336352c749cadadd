//! Which requests a webhook or policy is for.

use std::collections::HashSet;

use coracle_api::json::Json;
use coracle_api::names;
use serde_json::{Value, json};

use crate::{Field, metadata, rules};

const SELECTORS: [&str; 2] = ["namespaceSelector", "objectSelector"];

pub fn defaults(matcher: &mut Value) {
    matcher.or_set("matchPolicy", "Equivalent");
    SELECTORS.iter().for_each(|name| matcher.or_set(name, json!({})));
}

pub fn validate_selectors(matcher: &Field) {
    matcher.at("matchPolicy").one_of(&["Equivalent", "Exact"]);
    SELECTORS.iter().for_each(|name| metadata::label_selector(&matcher.at(name)));
}

pub fn validate_match_resources(matcher: &Field) {
    validate_selectors(matcher);
    for rule in matcher.at("resourceRules").each().chain(matcher.at("excludeResourceRules").each()) {
        validate_rule(&rule);
        Field::all_distinct(rule.at("resourceNames").each().inspect(|name| name.check(names::path_segment)));
    }
}

pub fn validate_rule(rule: &Field) {
    for name in ["operations", "apiGroups", "apiVersions"] {
        rules::wildcard_alone(&rule.at(name));
    }
    rule.at("operations").each().for_each(|it| it.one_of(&["*", "CONNECT", "CREATE", "DELETE", "UPDATE"]));
    rule.at("apiVersions").each().filter(Field::is_empty).for_each(|version| version.required(""));
    rule.at("scope").one_of(&["*", "Cluster", "Namespaced"]);
    validate_resources(&rule.at("resources"));
}

/// An entry is `resource` or `resource/subresource`, and must not repeat what a wildcard has said.
fn validate_resources(list: &Field) {
    list.need();
    let mut earlier = HashSet::new();
    for entry in list.each().filter(|entry| entry.need().is_some()) {
        if let Some((resource, part)) = entry.text().split_once('/') {
            for wider in [(resource, "*"), ("*", part)].iter().filter(|wider| earlier.contains(*wider)) {
                entry.invalid(format_args!("is already covered by '{}/{}'", wider.0, wider.1));
            }
            earlier.insert((resource, part));
        }
    }
    if earlier.contains(&("*", "*")) && list.items().len() > 1 {
        list.invalid("if '*/*' is present, must not specify other resources");
    }
    let whole: Vec<_> = list.texts().filter(|entry| !entry.is_empty() && !entry.contains('/')).collect();
    if whole.contains(&"*") && whole.last() != Some(&"*") {
        list.invalid("if '*' is present, must not specify other resources without subresources");
    }
}
