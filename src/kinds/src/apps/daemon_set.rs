use coracle_api::json::Json;
use serde_json::Value;

use super::workload;
use crate::columns::{self, Column};
use crate::{Field, Hooks, core, rules};

/// An annotation that counts the changes to the template.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

pub const HOOKS: Hooks = Hooks {
    generation: &["spec"],
    prepare,
    validate,
    parts: &[crate::Part { prepare: prepare_status, ..rules::status(validate_status) }],
    columns: COLUMNS,
    ..Hooks::PLAIN
};

pub fn defaults(spec: &mut Value) {
    spec.or_set("revisionHistoryLimit", 10);
    let strategy = &mut spec["updateStrategy"];
    strategy.or_set("type", "RollingUpdate");
    if strategy["type"] == "RollingUpdate" {
        strategy["rollingUpdate"].or_set("maxSurge", 0);
        strategy["rollingUpdate"].or_set("maxUnavailable", 1);
    }
}

fn template_generation(set: &Value) -> i64 {
    set["metadata"]["annotations"][TEMPLATE_GENERATION].text().parse().unwrap_or(0)
}

fn stamp(set: &mut Value, generation: i64) {
    set["metadata"]["annotations"].put(TEMPLATE_GENERATION, generation.to_string().into());
}

fn prepare(new: &mut Value, old: Option<&Value>) {
    let generation = old.map_or(template_generation(new).max(1), |old| {
        template_generation(old).saturating_add((old["spec"]["template"] != new["spec"]["template"]).into())
    });
    stamp(new, generation);
}

fn prepare_status(new: &mut Value, old: &Value) {
    workload::prepare_status(new, old);
    stamp(new, template_generation(old));
}

fn validate(set: &Field) {
    let spec = set.at("spec");
    spec.at("selector").immutable();
    workload::validate_selector(&spec);
    core::pod::validate_template(&spec.at("template"));
    workload::validate_endless(&spec);
    rules::none_negative(&spec, &["minReadySeconds", "revisionHistoryLimit"]);
    let strategy = spec.at("updateStrategy");
    let (unavailable, surge) = (strategy.at("rollingUpdate.maxUnavailable"), strategy.at("rollingUpdate.maxSurge"));
    match strategy["type"].text() {
        "OnDelete" => {}
        "RollingUpdate" => match (rules::share(&unavailable), rules::share(&surge)) {
            (0, 0) => unavailable.required("cannot be 0 when maxSurge is 0"),
            (0, _) | (_, 0) => {}
            _ => surge.invalid("may not be set when maxUnavailable is non-zero"),
        },
        _ => strategy.unsupported(&["RollingUpdate", "OnDelete"]),
    }
}

fn validate_status(set: &Field) {
    let status = set.at("status");
    status.entries().filter(|(_, value)| value.is_number()).for_each(|(name, _)| status.at(name).not_negative());
    workload::validate_collisions(&status);
}

const COLUMNS: &[Column] = &[
    columns::NAME,
    Column::integer("Desired", |set, _| set["status"]["desiredNumberScheduled"].int().into()),
    Column::integer("Current", |set, _| set["status"]["currentNumberScheduled"].int().into()),
    Column::integer("Ready", |set, _| set["status"]["numberReady"].int().into()),
    Column::integer("Up-to-date", |set, _| set["status"]["updatedNumberScheduled"].int().into()),
    Column::integer("Available", |set, _| set["status"]["numberAvailable"].int().into()),
    Column::text("Node Selector", |set, _| columns::labels(&set["spec"]["template"]["spec"]["nodeSelector"])),
    columns::AGE,
    super::CONTAINERS,
    super::IMAGES,
    super::SELECTOR,
];
