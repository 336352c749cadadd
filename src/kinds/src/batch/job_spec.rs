//! The rules that a Job shares with a CronJob's template.

use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use super::indexes::Indexes;
use crate::rules::{self, grammar};
use crate::{Field, core};

/// These two keep the lists of indexes in the status small enough to store.
const MANY: i64 = 100_000;
const FEW: i64 = 10_000;
const MAX_RULES: usize = 20;

pub fn is_indexed(spec: &Value) -> bool {
    spec["completionMode"] == "Indexed"
}

pub fn validate(spec: &Field) {
    rules::none_negative(
        spec,
        &["parallelism", "completions", "backoffLimit", "backoffLimitPerIndex", "maxFailedIndexes"],
    );
    rules::none_negative(spec, &["activeDeadlineSeconds", "ttlSecondsAfterFinished"]);
    rules::when_given(spec, "managedBy", |manager| {
        manager.check_needed(grammar::domain_and_path);
        manager.max_length(63);
    });
    validate_mode(spec);
    let failure_rules = spec.at("podFailurePolicy.rules");
    failure_rules.max_items(MAX_RULES);
    failure_rules.each().for_each(|rule| validate_failure_rule(&rule, spec));
    let has_failure_policy = !spec["podFailurePolicy"].is_null();
    rules::when_given(spec, "podReplacementPolicy", |policy| {
        policy.one_of(if has_failure_policy { &["Failed"] } else { &["Failed", "TerminatingOrFailed"] });
    });
    core::pod::validate_template(&spec.at("template"));
    let restart = spec.at("template.spec.restartPolicy");
    match restart.text() {
        "Always" => restart.required("valid values: \"OnFailure\", \"Never\""),
        "OnFailure" if has_failure_policy => restart.invalid("only \"Never\" is supported with a podFailurePolicy"),
        _ => restart.one_of(&["OnFailure", "Never"]),
    }
}

fn validate_mode(spec: &Field) {
    if !spec["maxFailedIndexes"].is_null() && spec["backoffLimitPerIndex"].is_null() {
        spec.at("backoffLimitPerIndex").required("when maxFailedIndexes is specified");
    }
    let needing_indexes: &[&str] = match spec["completionMode"].as_str() {
        Some("Indexed") => return validate_indexed(spec),
        Some("NonIndexed") | None => &["successPolicy", "backoffLimitPerIndex", "maxFailedIndexes"],
        Some(_) => {
            spec.at("completionMode").unsupported(&["NonIndexed", "Indexed"]);
            &["successPolicy"]
        }
    };
    needing_indexes
        .iter()
        .filter_map(|name| spec.given(name))
        .for_each(|it| it.invalid("requires indexed completion mode"));
}

fn validate_indexed(spec: &Field) {
    let (completions, failures, parallelism) =
        (spec.at("completions"), spec.at("maxFailedIndexes"), spec.at("parallelism"));
    completions.need();
    let is_large = completions.int() > MANY;
    let tracks_many = is_large && !spec["backoffLimitPerIndex"].is_null();
    let limit = if tracks_many { FEW } else { MANY };
    for count in [&parallelism, &failures].into_iter().filter(|count| count.int() > limit) {
        count.invalid(format_args!("must be less than or equal to {limit} in an indexed Job of this size"));
    }
    if tracks_many && failures.is_null() {
        failures.required(format_args!("must be specified when completions is above {MANY}"));
    }
    if failures.as_i64().zip(completions.as_i64()).is_some_and(|(failures, completions)| failures > completions) {
        failures.invalid("must be less than or equal to completions");
    }
    if is_large && parallelism.int() > FEW {
        completions.warn("with so many completions and such parallelism, the status may grow too large to store");
    }
    rules::when_given(spec, "successPolicy", |policy| {
        let list = policy.at("rules");
        list.need();
        list.max_items(MAX_RULES);
        list.each().for_each(|rule| validate_success_rule(&rule, completions.int()));
    });
}

fn validate_success_rule(rule: &Field, completions: i64) {
    let (indexes, count) = (rule.at("succeededIndexes"), rule.at("succeededCount"));
    if indexes.is_null() && count.is_null() {
        rule.required("at least one of succeededCount or succeededIndexes must be specified");
    }
    indexes.max_length(64 << 10);
    let listed = Indexes::parse(indexes.text(), completions).inspect_err(|problem| indexes.invalid(problem));
    let most = if indexes.is_null() { completions } else { listed.map_or(0, |listed| listed.count()) };
    count.optional().inspect(|count| count.in_range(0..=most));
}

fn validate_failure_rule(rule: &Field, spec: &Value) {
    let action = rule.at("action");
    action.one_of_needed(&["Count", "FailIndex", "FailJob", "Ignore"]);
    if action.text() == "FailIndex" && spec["backoffLimitPerIndex"].is_null() {
        action.invalid("requires the backoffLimitPerIndex to be set");
    }
    let patterns = rule.at("onPodConditions");
    if patterns.is_empty() == rule["onExitCodes"].is_null() {
        rule.invalid("must have exactly one of onExitCodes and onPodConditions");
    }
    patterns.max_items(MAX_RULES);
    for pattern in patterns.each() {
        pattern.at("type").check(names::qualified_name);
        pattern.at("status").one_of(rules::CONDITION_STATUSES);
    }
    rules::when_given(rule, "onExitCodes", |codes| validate_exit_codes(codes, &spec["template"]["spec"]));
}

fn validate_exit_codes(codes: &Field, pod: &Value) {
    codes.at("operator").one_of_needed(&["In", "NotIn"]);
    let mut containers = pod["containers"].items().iter().chain(pod["initContainers"].items());
    if let Some(name) = codes.given("containerName").filter(|name| containers.all(|it| it["name"] != **name)) {
        name.invalid("must name a container or init container of the pod template");
    }
    let values = codes.at("values");
    values.max_items(255);
    if values.is_empty() || !values.items().is_sorted_by_key(Json::int) {
        values.invalid("must hold at least one exit code, in increasing order");
    }
    Field::all_distinct(values.each());
    for success in values.each().filter(|code| code.int() == 0 && codes["operator"] == "In") {
        success.invalid("must not be 0 for the In operator");
    }
}
