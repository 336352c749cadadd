//! The reviews that ask what someone may do. Each function returns the status.

use coracle_api::json::Json;
use coracle_api::{FieldSelector, Status, User};
use coracle_kinds::Field;
use serde_json::{Value, json};

use super::check;
use crate::access::{Attributes, authorization};
use crate::pipeline::Call;

pub async fn review_access(call: &Call<'_>, review: &Value) -> Result<Value, Status> {
    let (is_own, namespace) = (call.kind.resource.plural.starts_with("self"), &*call.key.namespace);
    check(call, review, |review| validate(review, is_own, namespace)).await?;
    let spec = &review["spec"];
    let texts = |list: &Value| list.texts().map(String::from).collect();
    let named = User {
        name: spec["user"].text().into(),
        uid: spec["uid"].text().into(),
        groups: texts(&spec["groups"]),
        extra: spec["extra"].entries().map(|(key, values)| (key.clone(), texts(values))).collect(),
        in_process: false,
    };
    let user = if is_own { &call.caller.user } else { &named };
    Ok(match authorization::decide(call.api, user, &attributes(call, spec)) {
        Ok(reason) => json!({"allowed": true, "reason": reason.as_deref()}),
        Err(reason) => json!({"allowed": false, "reason": reason}),
    })
}

fn validate(review: &Field, is_own: bool, namespace: &str) {
    let (objects, path) = (review.at("spec.resourceAttributes"), review.at("spec.nonResourceAttributes"));
    match (objects.is_null(), path.is_null()) {
        (false, false) => path.invalid("cannot be specified in combination with resourceAttributes"),
        (true, true) => objects.invalid("exactly one of nonResourceAttributes or resourceAttributes must be specified"),
        _ => {}
    }
    if !is_own && review.at("spec.user").is_empty() && review.at("spec.groups").is_empty() {
        review.at("spec.user").invalid("at least one of user or group must be specified");
    }
    for selector in ["fieldSelector", "labelSelector"].iter().filter_map(|name| objects.given(name)) {
        let (raw, requirements) = (selector.at("rawSelector"), selector.at("requirements"));
        match (raw.is_empty(), requirements.is_empty()) {
            (false, false) => raw.invalid("may not specified at the same time as requirements"),
            (true, true) => requirements.required("requirements or rawSelector is required"),
            _ => {}
        }
    }
    let metadata = review.at("metadata");
    if metadata.entries().any(|(name, value)| !value.is_null() && name != "namespace" && name != "managedFields") {
        metadata.invalid(if namespace.is_empty() { "must be empty" } else { "must be empty except for namespace" });
    }
    if !namespace.is_empty() && !objects.is_null() && objects.at("namespace").text() != namespace {
        objects.at("namespace").invalid("must match metadata.namespace");
    }
    if !namespace.is_empty() && !path.is_null() {
        path.invalid("disallowed on this kind of request");
    }
}

fn attributes(call: &Call, spec: &Value) -> Attributes {
    let (objects, path) = (&spec["resourceAttributes"], &spec["nonResourceAttributes"]);
    if objects.is_null() {
        let (verb, path) = (path["verb"].text().into(), path["path"].as_str().unwrap_or("/").into());
        return Attributes { verb, path, ..Attributes::default() };
    }
    let [verb, group, version, resource, subresource, namespace, name] =
        ["verb", "group", "version", "resource", "subresource", "namespace", "name"]
            .map(|field| objects[field].text().to_owned());
    let selector = &objects["fieldSelector"];
    let from_text = || {
        let kind = call.api.registry.find(format!("{group}/v1").trim_start_matches('/'), &resource).ok()?;
        FieldSelector::parse(selector["rawSelector"].as_str()?, &kind.resource)
            .ok()?
            .exact("spec.nodeName")
            .map(String::from)
    };
    let from_requirement = |term: &Value| match term["values"].items() {
        [node] if term["key"] == "spec.nodeName" && term["operator"] == "In" => Some(node.text().to_owned()),
        _ => None,
    };
    let selected_node =
        selector["requirements"].items().iter().find_map(from_requirement).or_else(from_text).unwrap_or_default();
    Attributes { verb, group, version, resource, subresource, namespace, name, selected_node, path: String::new() }
}

pub async fn review_rules(call: &Call<'_>, review: &Value) -> Result<Value, Status> {
    let (api, user) = (call.api, &call.caller.user);
    let namespace =
        review["spec"]["namespace"].as_str().ok_or_else(|| Status::bad_request("no namespace on request"))?;
    check(call, review, |_| {}).await?;
    let (rules, missing) = api.access.rbac.rules(&api.store.mirror, user, namespace);
    // What a node may do follows from its pods, and cannot be listed as rules.
    let mut status = json!({"incomplete": user.in_group("system:nodes"), "evaluationError": missing});
    for rule in rules {
        if !rule.resources.is_empty() {
            status.push("resourceRules", json!({"verbs": rule.verbs, "apiGroups": rule.api_groups, "resources": rule.resources, "resourceNames": rule.resource_names}));
        }
        if !rule.paths.is_empty() {
            status.push("nonResourceRules", json!({"verbs": rule.verbs, "nonResourceURLs": rule.paths}));
        }
    }
    Ok(status)
}
