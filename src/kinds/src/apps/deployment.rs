use coracle_api::json::Json;
use serde_json::Value;

use super::workload;
use crate::columns::{self, Column};
use crate::{Field, Hooks, Part, rules};

pub const HOOKS: Hooks = Hooks {
    // Annotations count, since they are copied to the ReplicaSets.
    generation: &["spec", "metadata.annotations"],

    validate,
    parts: &[Part { prepare: prepare_status, ..rules::status(validate_status) }],
    columns: COLUMNS,
    ..Hooks::PLAIN
};

pub fn defaults(spec: &mut Value) {
    spec.or_set("replicas", 1);
    spec.or_set("revisionHistoryLimit", 10);
    spec.or_set("progressDeadlineSeconds", 600);
    let strategy = &mut spec["strategy"];
    strategy.or_set("type", "RollingUpdate");
    if strategy["type"] == "RollingUpdate" {
        strategy["rollingUpdate"].or_set("maxUnavailable", "25%");
        strategy["rollingUpdate"].or_set("maxSurge", "25%");
    }
}

fn validate(deployment: &Field) {
    let spec = deployment.at("spec");
    workload::validate_replicated(deployment);
    spec.at("revisionHistoryLimit").not_negative();
    let deadline = spec.at("progressDeadlineSeconds");
    if deadline.int() <= spec["minReadySeconds"].int().max(-1) {
        deadline.invalid("must be greater than minReadySeconds, and not negative");
    }
    let (strategy, rolling) = (spec.at("strategy"), spec.at("strategy.rollingUpdate"));
    match strategy["type"].text() {
        "RollingUpdate" => {
            let unavailable = rolling.at("maxUnavailable");
            if (rules::share(&unavailable), rules::count_or_percent(&rolling.at("maxSurge"))) == (0, 0) {
                unavailable.invalid("may not be 0 when `maxSurge` is 0");
            }
        }
        "Recreate" if rolling.is_null() => {}
        "Recreate" => rolling.forbidden("may not be specified when strategy `type` is 'Recreate'"),
        _ => strategy.unsupported(&["Recreate", "RollingUpdate"]),
    }
}

fn prepare_status(new: &mut Value, old: &Value) {
    workload::prepare_status(new, old);
    new["metadata"].put("labels", old["metadata"]["labels"].clone());
}

fn validate_status(deployment: &Field) {
    let status = deployment.at("status");
    workload::validate_counts(&status, &["updatedReplicas"]);
    status.at("unavailableReplicas").not_negative();
    workload::validate_collisions(&status);
}

const COLUMNS: &[Column] = &[
    columns::NAME,
    Column::text("Ready", |it, _| format!("{}/{}", it["status"]["readyReplicas"].int(), it["spec"]["replicas"]).into()),
    Column::text("Up-to-date", |it, _| it["status"]["updatedReplicas"].int().into()),
    Column::text("Available", |it, _| it["status"]["availableReplicas"].int().into()),
    columns::AGE,
    super::CONTAINERS,
    super::IMAGES,
    super::SELECTOR,
];
