use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use serde_json::{Value, json};

use crate::columns::{self, Column};
use crate::rules::{self, cells};
use crate::{Field, Hooks};

const VERBS: &[&str] = &["create", "delete", "deletecollection", "get", "list", "patch", "proxy", "update", "watch"];
const SUBJECTS: [(&str, &str); 3] = [("Group", "group"), ("ServiceAccount", "serviceAccount"), ("User", "user")];

pub const HOOKS: Hooks = Hooks {
    generation: &["spec"],
    validate,
    parts: &[super::STATUS],
    columns: &[
        columns::NAME,
        Column::text("PriorityLevel", |it, _| it["spec"]["priorityLevelConfiguration"]["name"].clone()),
        Column::text("MatchingPrecedence", |it, _| it["spec"]["matchingPrecedence"].clone()),
        Column::text("DistinguisherMethod", |it, _| columns::or_none(it["spec"]["distinguisherMethod"]["type"].text())),
        columns::AGE,
        Column::text("MissingPL", |it, _| columns::or(cells::condition(it, "Dangling")["status"].text(), "?")),
    ],
    ..Hooks::PLAIN
};

/// Two schemas cannot be edited: administrators must always get through, and every request must match something.
fn fixed_spec(name: &str) -> Option<Value> {
    let (precedence, groups, method) = match name {
        "exempt" => (1, &["system:masters"][..], Value::Null),
        "catch-all" => (10_000, &["system:unauthenticated", "system:authenticated"][..], json!({"type": "ByUser"})),
        _ => return None,
    };
    let subjects: Value = groups.iter().map(|group| json!({"kind": "Group", "group": {"name": group}})).collect();
    let mut spec = json!({"priorityLevelConfiguration": {"name": name}, "matchingPrecedence": precedence, "rules": [{
        "subjects": subjects,
        "resourceRules": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "clusterScope": true, "namespaces": ["*"]}],
        "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}],
    }]});
    spec.put("distinguisherMethod", method);
    Some(spec)
}

fn validate(schema: &Field) {
    let (name, spec) = (schema["metadata"]["name"].text(), schema.at("spec"));
    if fixed_spec(name).is_some_and(|fixed| fixed != *spec) {
        spec.invalid(format_args!("spec of '{name}' must equal the fixed value"));
    }
    spec.at("matchingPrecedence").in_range(if name == "exempt" { 1 } else { 2 }..=10_000);
    rules::when_given(&spec, "distinguisherMethod", |method| method.at("type").one_of(&["ByNamespace", "ByUser"]));
    spec.at("priorityLevelConfiguration.name").check_needed(names::dns_subdomain);
    for rule in spec.at("rules").each() {
        rule.at("subjects").need();
        rule.at("subjects").each().for_each(|subject| validate_subject(&subject));
        if rule["resourceRules"].is_null() && rule["nonResourceRules"].is_null() {
            rule.required("at least one of resourceRules and nonResourceRules has to be non-empty");
        }
        rule.at("resourceRules").each().for_each(|rule| validate_resource_rule(&rule));
        for rule in rule.at("nonResourceRules").each() {
            validate_verbs(&rule);
            let urls = rule.at("nonResourceURLs");
            if rules::wildcard_alone(&urls) {
                urls.each().for_each(|url| url.check(url_pattern));
            }
        }
    }
}

fn validate_subject(subject: &Field) {
    let Some((kind, own)) = SUBJECTS.into_iter().find(|(kind, _)| subject["kind"] == *kind) else {
        return subject.at("kind").unsupported(&SUBJECTS.map(|(kind, _)| kind));
    };
    for other in SUBJECTS.iter().filter(|(_, name)| *name != own).filter_map(|(_, name)| subject.given(name)) {
        other.forbidden(format_args!("may not be set when the kind is '{kind}'"));
    }
    if let Some(details) = subject.at(own).need() {
        details
            .at("name")
            .check_needed(|name| names::dns_subdomain(name).filter(|_| kind == "ServiceAccount" && name != "*"));
        if kind == "ServiceAccount" {
            details.at("namespace").check_needed(names::dns_label);
        }
    }
}

fn validate_verbs(rule: &Field) {
    let verbs = rule.at("verbs");
    if rules::wildcard_alone(&verbs) && !verbs.texts().all(|verb| VERBS.contains(&verb)) {
        verbs.unsupported(VERBS);
    }
}

fn validate_resource_rule(rule: &Field) {
    validate_verbs(rule);
    rules::wildcard_alone(&rule.at("apiGroups"));
    rules::wildcard_alone(&rule.at("resources"));
    let namespaces = rule.at("namespaces");
    let is_cluster_only = rule["clusterScope"].flag() && namespaces.is_empty();
    if !is_cluster_only && rules::wildcard_alone(&namespaces) {
        namespaces.each().for_each(|namespace| namespace.check(names::dns_label));
    }
}

fn url_pattern(text: &str) -> Problem {
    let stem = text.strip_suffix("/*").unwrap_or(text);
    let valid = text.starts_with('/') && !text.contains("//") && !stem.contains([' ', '*']);
    (!valid).then(|| "must start with '/', hold no space or '//', and have '*' only as its last segment".into())
}
