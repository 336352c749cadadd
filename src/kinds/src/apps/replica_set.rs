use coracle_api::json::Json;

use super::workload;
use crate::columns::{self, Column};
use crate::{Hooks, Part};

pub const HOOKS: Hooks = Hooks {
    generation: &["spec"],
    validate: workload::validate_replicated,
    parts: &[Part {
        prepare: workload::prepare_status,
        validate: |set| workload::validate_counts(&set.at("status"), &["fullyLabeledReplicas"]),
        ..Part::STATUS
    }],
    columns: COLUMNS,
    ..Hooks::PLAIN
};

pub const COLUMNS: &[Column] = &[
    columns::NAME,
    Column::integer("Desired", |set, _| set["spec"]["replicas"].int().into()),
    Column::integer("Current", |set, _| set["status"]["replicas"].int().into()),
    Column::integer("Ready", |set, _| set["status"]["readyReplicas"].int().into()),
    columns::AGE,
    super::CONTAINERS,
    super::IMAGES,
    super::SELECTOR,
];
