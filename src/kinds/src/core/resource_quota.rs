use std::collections::BTreeSet;

use coracle_api::json::Json;
use coracle_api::quota::is_standard;
use serde_json::Value;

use super::resources;
use crate::columns::{self, Column};
use crate::defaults::round_resources;
use crate::metadata::check_text;
use crate::{Field, Hooks, Part};

pub const HOOKS: Hooks = Hooks {
    validate,
    parts: &[Part {
        validate: |quota| ["status.hard", "status.used"].iter().for_each(|list| amounts(&quota.at(list))),
        ..Part::STATUS
    }],
    returns_deleted: true,
    columns: &[
        columns::NAME,
        Column::text("Request", |quota, _| usage(&quota["status"], false)),
        Column::text("Limit", |quota, _| usage(&quota["status"], true)),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

pub fn defaults(quota: &mut Value) {
    round_resources(&mut quota["spec"], &["hard"]);
    round_resources(&mut quota["status"], &["hard", "used"]);
}

/// The standard resources that a quota with this scope may limit.
fn resources_in(scope: &str) -> Option<&'static [&'static str]> {
    match scope {
        "BestEffort" => Some(&["pods"]),
        "VolumeAttributesClass" => Some(&["persistentvolumeclaims", "requests.storage"]),
        "Terminating" | "NotTerminating" | "NotBestEffort" | "PriorityClass" | "CrossNamespacePodAffinity" => {
            Some(&["pods", "cpu", "memory", "limits.cpu", "limits.memory", "requests.cpu", "requests.memory"])
        }
        _ => None,
    }
}

fn amounts(list: &Field) {
    for (name, amount) in list.each_entry() {
        check_text(&amount, name, |name| {
            resources::any_name(name)
                .or_else(|| (name == "storage").then(|| "must be a standard resource for quota".into()))
        });
        resources::amount(name, &amount);
    }
}

/// Reports under `list`, except that an unknown scope is reported under its own path.
fn scopes<'a>(list: &Field, scopes: impl Iterator<Item = Field<'a>>, hard: &Value) {
    let mut known = BTreeSet::new();
    for scope in scopes {
        match resources_in(scope.text()) {
            None => scope.invalid("unsupported scope"),
            Some(allowed) => _ = known.insert((scope.text(), allowed)),
        }
    }
    for (scope, allowed) in &known {
        if hard.entries().any(|(name, _)| is_standard(name) && !allowed.contains(&name.as_str())) {
            list.invalid(format!("unsupported scope applied to resource: {scope}"));
        }
        if known.iter().any(|(other, _)| other.strip_prefix("Not") == Some(scope)) {
            list.invalid("conflicting scopes");
        }
    }
}

fn validate(quota: &Field) {
    let [hard, plain, rules] =
        ["hard", "scopes", "scopeSelector.matchExpressions"].map(|name| quota.at("spec").at(name));
    amounts(&hard);
    scopes(&plain, plain.each_unnumbered(), &hard);
    scopes(&rules, rules.each_unnumbered().map(|rule| rule.at("scopeName")), &hard);
    for rule in rules.each_unnumbered() {
        let (scope, operator, values) = (rule["scopeName"].text(), rule.at("operator"), rule.at("values"));
        if resources_in(scope).is_some() && !scope.ends_with("Class") && operator.text() != "Exists" {
            operator.invalid(format!("must be 'Exists' when the scope is {scope}"));
        }
        match (operator.text(), values.is_empty()) {
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => {}
            ("In" | "NotIn", true) => values.required("must be at least one value when `operator` is 'In' or 'NotIn'"),
            ("Exists" | "DoesNotExist", false) => values.invalid("this operator takes no values"),
            _ => operator.invalid("not a valid selector operator"),
        }
    }
    if plain.changed() && plain.texts().collect::<BTreeSet<_>>() != plain.before().texts().collect() {
        plain.invalid("field is immutable");
    }
}

fn usage(status: &Value, limits: bool) -> Value {
    let shown = status["hard"].entries().filter(|(name, _)| name.starts_with("limits.") == limits);
    let cells =
        shown.map(|(name, hard)| format!("{name}: {}/{}", status["used"][name].as_str().unwrap_or("0"), hard.text()));
    cells.collect::<Vec<_>>().join(", ").into()
}
