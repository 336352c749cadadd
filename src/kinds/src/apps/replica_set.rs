use coracle_api::json::Json;

use crate::Hooks;
use crate::columns::{self, Column};

pub const HOOKS: Hooks = Hooks { generation: &["spec"], columns: COLUMNS, ..Hooks::PLAIN };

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
