use coracle_api::json::Json;
use serde_json::Value;

use crate::Hooks;
use crate::columns::{self, Column};

// Annotations count, since they are copied to the ReplicaSets.
pub const HOOKS: Hooks = Hooks { generation: &["spec", "metadata.annotations"], columns: COLUMNS, ..Hooks::PLAIN };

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
