use coracle_api::json::Json;
use coracle_api::{Quantity, names};

use super::SOURCES;
use crate::{Field, core, rules};

pub fn autoscaler(scaler: &Field) {
    let (spec, target) = (scaler.at("spec"), scaler.at("spec.scaleTargetRef"));
    let least = spec.at("minReplicas");
    rules::at_least(&least, 1);
    rules::at_least(&spec.at("maxReplicas"), least.int().max(1));
    reference(&target);
    let version = target.at("apiVersion");
    let is_new = scaler.old.is_none() || version.changed() || target.at("kind").changed();
    let lacks_group = version.text().split_once('/').is_none_or(|(group, _)| group.is_empty());
    if is_new && lacks_group && target["kind"] != "ReplicationController" {
        version.invalid("apiVersion must specify API group");
    }
    let metrics = spec.at("metrics");
    metrics.each().for_each(|each| metric(&each));
    if least.int() == 0 && !metrics.items().iter().any(|it| matches!(it["type"].text(), "Object" | "External")) {
        metrics.forbidden("scaling to zero replicas needs an Object or External metric");
    }
    for direction in ["behavior.scaleUp", "behavior.scaleDown"] {
        rules::when_given(&spec, direction, scaling_rules);
    }
}

fn reference(reference: &Field) {
    for name in ["kind", "name"] {
        reference.at(name).check_needed(names::path_segment);
    }
    reference.at("apiVersion").check(|text| (text.matches('/').count() > 1).then(|| "must be GROUP/VERSION".into()));
}

fn scaling_rules(direction: &Field) {
    direction.at("stabilizationWindowSeconds").in_range(0..=3600);
    direction.at("selectPolicy").one_of_given(&["Disabled", "Max", "Min"]);
    let policies = direction.at("policies");
    policies.need();
    for policy in policies.each() {
        policy.at("type").one_of(&["Percent", "Pods"]);
        rules::at_least(&policy.at("value"), 1);
        policy.at("periodSeconds").in_range(1..=1800);
    }
}

fn metric(metric: &Field) {
    metric.at("type").need();
    metric.at("type").one_of(&SOURCES.map(|(kind, _)| kind));
    let expected = super::source_of(metric);
    if let Some(name) = expected {
        metric.at(name).need();
    }
    let present: Vec<_> = SOURCES.iter().filter_map(|(_, name)| Some((*name, metric.given(name)?))).collect();
    if let Some((name, first)) = present.first() {
        source(name, first);
    }
    for (_, extra) in present.iter().filter(|(name, _)| present.len() > 1 && expected != Some(name)) {
        extra.forbidden("must populate the given metric source only");
    }
}

fn source(kind: &str, source: &Field) {
    let target = source.at("target");
    // The measures of which one is needed, and whether both may be given.
    let ([usual, other], both_allowed) = match kind {
        "object" => (["averageValue", "value"], true),
        "external" => (["averageValue", "value"], false),
        "pods" => (["averageValue", "averageValue"], true),
        _ => (["averageUtilization", "averageValue"], false),
    };
    match (target.given(usual), target.given(other)) {
        (None, None) => target.at(usual).required("a target must be set"),
        (Some(_), Some(other)) if !both_allowed => other.forbidden(format_args!("may not be set with {usual}")),
        _ => {}
    }
    if matches!(kind, "resource" | "containerResource") {
        source.at("name").need();
    } else {
        source.at("metric.name").check_needed(names::path_segment);
    }
    if kind == "object" {
        reference(&source.at("describedObject"));
    } else if kind == "containerResource" {
        source.at("name").check_optional(core::resources::container_name);
        source.at("container").check_needed(names::dns_label);
    }
    target.at("type").need();
    if !matches!(target["type"].text(), "Utilization" | "Value" | "AverageValue") {
        target.at("type").invalid("must be either Utilization, Value, or AverageValue");
    }
    for amount in ["value", "averageValue"].map(|name| target.at(name)) {
        if amount.text().parse::<Quantity>().is_ok_and(|amount| amount <= Quantity::default()) {
            amount.invalid("must be positive");
        }
    }
    rules::when_given(&target, "averageUtilization", |percent| rules::at_least(percent, 1));
}
