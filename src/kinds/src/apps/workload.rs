//! What the kinds that keep pods running have in common.

use coracle_api::json::Json;
use serde_json::Value;

use crate::core::pod;
use crate::{Field, Part, metadata, rules};

/// The rules of Deployments and ReplicaSets.
pub fn validate_replicated(workload: &Field) {
    let spec = workload.at("spec");
    rules::advise_label_as_name(workload);
    rules::none_negative(&spec, &["replicas", "minReadySeconds"]);
    spec.at("selector").immutable();
    if validate_needed_selector(&spec) {
        pod::validate_template(&spec.at("template"));
        validate_endless(&spec);
    }
}

/// Returns whether the selector is well formed.
pub fn validate_selector(spec: &Field) -> bool {
    let selector = spec.at("selector");
    metadata::label_selector(&selector);
    if selector.as_object().is_some_and(|terms| terms.is_empty()) {
        selector.invalid("an empty selector would select every pod");
    }
    let is_valid = rules::is_valid_selector(&selector);
    if is_valid {
        rules::selects_template(&selector, &spec.at("template"));
    }
    is_valid
}

/// Returns whether the template is worth checking.
pub fn validate_needed_selector(spec: &Field) -> bool {
    spec.at("selector").need();
    let is_valid = validate_selector(spec);
    if !is_valid {
        spec.at("selector").invalid("invalid label selector");
    }
    is_valid
}

/// The pods must be meant to run for ever.
pub fn validate_endless(spec: &Field) {
    spec.at("template.spec.restartPolicy").one_of(&["Always"]);
    rules::when_given(spec, "template.spec.activeDeadlineSeconds", |deadline| {
        deadline.forbidden("is not supported for this kind; use a Job for pods that end");
    });
}

pub fn prepare_status(new: &mut Value, old: &Value) {
    Part::keep_all_but_status(new, old);
    rules::drop_fields(new, &["status.terminatingReplicas"]);
}

/// `subsets` count some of the replicas, as the ready and available ones do.
pub fn validate_counts(status: &Field, subsets: &[&str]) {
    rules::none_negative(status, &["replicas", "observedGeneration"]);
    for count in subsets.iter().chain(&["readyReplicas", "availableReplicas"]).map(|name| status.at(name)) {
        count.not_negative();
        if count.int() > status["replicas"].int() {
            count.invalid("cannot be greater than status.replicas");
        }
    }
    if status["availableReplicas"].int() > status["readyReplicas"].int() {
        status.at("availableReplicas").invalid("cannot be greater than status.readyReplicas");
    }
}

pub fn validate_collisions(status: &Field) {
    let count = status.at("collisionCount");
    count.not_negative();
    if count.as_i64() < count.old.and_then(Value::as_i64) {
        count.invalid("cannot be decremented");
    }
}
