//! Where a pod may run: affinities, tolerations and topology spread.

use std::collections::{HashMap, HashSet};

use coracle_api::json::Json;
use coracle_api::names;
use serde_json::{Value, json};

use crate::{Field, metadata};

pub const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";
pub const TAINT_EFFECTS: &[&str] = &["NoSchedule", "PreferNoSchedule", "NoExecute"];

/// Node labels, and the labels that have replaced them.
pub const RENAMED_LABELS: [(&str, &str); 5] = [
    ("beta.kubernetes.io/arch", "kubernetes.io/arch"),
    ("beta.kubernetes.io/os", "kubernetes.io/os"),
    ("beta.kubernetes.io/instance-type", "node.kubernetes.io/instance-type"),
    ("failure-domain.beta.kubernetes.io/region", "topology.kubernetes.io/region"),
    ("failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/zone"),
];

fn warn_of_old_label(field: &Field, key: &str) {
    let master = ("node-role.kubernetes.io/master", "node-role.kubernetes.io/control-plane");
    if let Some((_, successor)) = RENAMED_LABELS.iter().chain([&master]).find(|(old, _)| *old == key) {
        field.warn(format!("{key} is deprecated; use {successor:?} instead"));
    }
}

pub fn validate(spec: &Field) {
    metadata::labels(&spec.at("nodeSelector"));
    spec.at("nodeSelector").each_entry().for_each(|(key, entry)| warn_of_old_label(&entry, key));
    if let Some(affinity) = spec.given("affinity") {
        affinity.at("nodeAffinity").given(REQUIRED).inspect(node_selector);
        for term in affinity.at("nodeAffinity").at(PREFERRED).each() {
            term.at("weight").in_range(1..=100);
            node_term(&term.at("preference"), false);
        }
        for kind in ["podAffinity", "podAntiAffinity"].map(|kind| affinity.at(kind)) {
            kind.at(REQUIRED).each().for_each(|term| pod_term(&term));
            for term in kind.at(PREFERRED).each() {
                term.at("weight").in_range(1..=100);
                pod_term(&term.at("podAffinityTerm"));
            }
        }
    }
    let gates = spec.at("schedulingGates");
    let gate_names = || gates.each().map(|gate| gate.at("name").reported_as(&gate.path));
    gate_names().for_each(|name| name.check(names::qualified_name));
    Field::all_distinct(gate_names());
    spread(&spec.at("topologySpreadConstraints"));
    tolerations(&spec.at("tolerations"));
}

/// A NodeSelector.
pub fn node_selector(selector: &Field) {
    let terms = selector.at("nodeSelectorTerms");
    if terms.is_empty() {
        terms.required("must have at least one node selector term");
    }
    terms.each().for_each(|term| node_term(&term, true));
}

/// A value that no label can have is refused only in a term that is `binding`.
fn node_term(term: &Field, binding: bool) {
    for rule in term.at("matchExpressions").each() {
        let values = rule.at("values");
        match (rule["operator"].text(), values.items().len()) {
            ("In" | "NotIn", 1..) | ("Exists" | "DoesNotExist", 0) | ("Gt" | "Lt", 1) => {}
            ("In" | "NotIn", _) => values.required("must be specified when `operator` is 'In' or 'NotIn'"),
            ("Gt" | "Lt", _) => values.required("must be specified single value when `operator` is 'Lt' or 'Gt'"),
            ("Exists" | "DoesNotExist", _) => values.forbidden("this operator takes no values"),
            _ => rule.at("operator").invalid("not a valid selector operator"),
        }
        rule.at("key").check(names::qualified_name);
        warn_of_old_label(&rule.at("key"), rule["key"].text());
        for (value, problem) in
            values.each().filter_map(|value| Some((value.clone(), names::label_value(value.text())?)))
        {
            if binding { value.invalid(problem) } else { value.warn(problem) }
        }
    }
    for rule in term.at("matchFields").each() {
        if !matches!(rule["operator"].text(), "In" | "NotIn") {
            rule.at("operator").invalid("not a valid selector operator");
        } else if rule["values"].items().len() != 1 {
            rule.at("values").required("must be only one value when `operator` is 'In' or 'NotIn'");
        }
        match rule["key"].text() {
            "metadata.name" => rule.at("values").each().for_each(|value| value.check(names::dns_subdomain)),
            _ => rule.at("key").invalid("not a valid field selector key"),
        }
    }
}

fn pod_term(term: &Field) {
    pod_selector(term, &["matchLabelKeys", "mismatchLabelKeys"]);
    metadata::label_selector(&term.at("namespaceSelector"));
    term.at_as("namespaces", "namespace").each_unnumbered().for_each(|name| name.check(names::dns_label));
    let excluded: HashSet<_> = term["mismatchLabelKeys"].texts().collect();
    for key in term.at("matchLabelKeys").each().filter(|key| excluded.contains(key.text())) {
        key.invalid("exists in both matchLabelKeys and mismatchLabelKeys");
    }
    term.at("topologyKey").need();
    term.at("topologyKey").check(names::qualified_name);
}

/// The `labelSelector` of `owner`, and the lists of keys that extend it.
fn pod_selector(owner: &Field, key_lists: &[&str]) {
    let selector = owner.at("labelSelector");
    metadata::label_selector(&selector);
    if selector.is_null() {
        selector.warn("a null labelSelector results in matching no pod");
        return owner.forbid_all(key_lists, "must not be specified when labelSelector is not set");
    }
    key_lists.iter().flat_map(|list| owner.at(list).each()).for_each(|key| key.check(names::qualified_name));
    // A pod's keys are in its selector once already, so only a second mention is the user's own.
    let places: HashMap<_, _> = owner["matchLabelKeys"].texts().zip(0..).collect();
    let mut mentioned: HashSet<_> = selector["matchLabels"].entries().map(|(key, _)| key.as_str()).collect();
    for key in selector["matchExpressions"].items().iter().map(|rule| &rule["key"]) {
        if let (false, Some(index)) = (mentioned.insert(key.text()), places.get(key.text())) {
            let place = owner.with_value(key).reported_as(format!("{}[{index}]", owner.path));
            place.invalid("exists in both matchLabelKeys and labelSelector");
        }
    }
}

fn spread(constraints: &Field) {
    let pair = |rule: &Value| format!("{{{}, {}}}", rule["topologyKey"].text(), rule["whenUnsatisfiable"].text());
    let last: HashMap<_, _> = constraints.items().iter().map(pair).zip(0..).collect();
    for (index, rule) in constraints.each().enumerate() {
        rule.at("maxSkew").positive();
        rule.at("topologyKey").need().inspect(|key| warn_of_old_label(key, key.text()));
        rule.at("whenUnsatisfiable").one_of(&["DoNotSchedule", "ScheduleAnyway"]);
        if last.get(&pair(&rule)) != Some(&index) {
            let path = rule.path_to("{topologyKey, whenUnsatisfiable}");
            rule.with_value(&pair(&rule).into()).reported_as(path).duplicate();
        }
        if let Some(domains) = rule.given("minDomains") {
            domains.positive();
            if rule["whenUnsatisfiable"] != "DoNotSchedule" {
                domains.invalid("can only use minDomains if whenUnsatisfiable=DoNotSchedule");
            }
        }
        rule.at("nodeAffinityPolicy").one_of_given(&["Honor", "Ignore"]);
        rule.at("nodeTaintsPolicy").one_of_given(&["Honor", "Ignore"]);
        pod_selector(&rule, &["matchLabelKeys"]);
    }
}

pub fn tolerations(list: &Field) {
    for toleration in list.each() {
        let [key, operator, effect] = ["key", "operator", "effect"].map(|name| toleration.at(name));
        let value = toleration.at_as("value", "operator");
        key.check_optional(names::qualified_name);
        if key.is_empty() && operator.text() != "Exists" {
            operator.invalid("operator must be Exists when `key` is empty");
        }
        match operator.text() {
            "" | "Equal" => value.check(names::label_value),
            "Exists" if value.is_empty() => {}
            "Exists" => value.invalid("value must be empty when `operator` is 'Exists'"),
            _ => operator.unsupported(&["Equal", "Exists"]),
        }
        if !toleration["tolerationSeconds"].is_null() && effect.text() != "NoExecute" {
            effect.invalid("effect must be 'NoExecute' when `tolerationSeconds` is set");
        }
        effect.optional().inspect(|effect| effect.one_of(TAINT_EFFECTS));
    }
}

/// Turns `matchLabelKeys` and `mismatchLabelKeys` into rules about the values that the new pod's labels have.
pub fn resolve_label_keys(spec: &mut Value, labels: &Value) {
    let resolve = |term: &mut Value| {
        for (list, operator) in [("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")] {
            let keys = term.get(list).cloned().unwrap_or_default();
            let Some(selector) = term.get_mut("labelSelector") else { continue };
            for (key, value) in keys.texts().filter_map(|key| Some((key, labels.get(key)?))) {
                selector.push("matchExpressions", json!({"key": key, "operator": operator, "values": [value]}));
            }
        }
    };
    spec.items_mut("topologySpreadConstraints").iter_mut().for_each(|term| resolve_in(term, resolve));
    for kind in ["/affinity/podAffinity", "/affinity/podAntiAffinity"] {
        for list in [REQUIRED, PREFERRED] {
            let terms = spec.pointer_mut(kind).into_iter().flat_map(|affinity| affinity.items_mut(list));
            terms.for_each(|term| resolve_in(term, resolve));
        }
    }
}

/// A weighted term holds the term proper.
fn resolve_in(term: &mut Value, resolve: impl Fn(&mut Value)) {
    match term.get_mut("podAffinityTerm") {
        Some(inner) => resolve(inner),
        None => resolve(term),
    }
}
