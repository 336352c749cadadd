use std::collections::BTreeSet;

use coracle_api::json::Json;
use serde_json::Value;

use crate::Hooks;
use crate::columns::{self, Column, or, or_none};
use crate::defaults::round_resources;

pub const HOOKS: Hooks = Hooks { status_on_create: true, columns: COLUMNS, ..Hooks::PLAIN };

pub fn status_defaults(status: &mut Value) {
    status.or_set("allocatable", status["capacity"].clone());
    round_resources(status, &["capacity", "allocatable"]);
}

const COLUMNS: &[Column] = &[
    columns::NAME,
    Column::text("Status", |node, _| {
        let ready = node["status"]["conditions"].items().iter().rfind(|condition| condition["type"] == "Ready");
        let state = ready.map_or("Unknown", |ready| if ready["status"] == "True" { "Ready" } else { "NotReady" });
        columns::join([state].into_iter().chain(node["spec"]["unschedulable"].flag().then_some("SchedulingDisabled")))
            .into()
    }),
    Column::text("Roles", |node, _| {
        let labels = &node["metadata"]["labels"];
        let named = labels.entries().filter_map(|(key, _)| key.strip_prefix("node-role.kubernetes.io/"));
        let roles: BTreeSet<_> =
            named.chain([labels["kubernetes.io/role"].text()]).filter(|role| !role.is_empty()).collect();
        or_none(columns::join(roles))
    }),
    columns::AGE,
    Column::text("Version", |node, _| node["status"]["nodeInfo"]["kubeletVersion"].clone()),
    Column::text("Internal-IP", |node, _| address(node, "InternalIP")).wide(),
    Column::text("External-IP", |node, _| address(node, "ExternalIP")).wide(),
    Column::text("OS-Image", |node, _| info(node, "osImage")).wide(),
    Column::text("Kernel-Version", |node, _| info(node, "kernelVersion")).wide(),
    Column::text("Container-Runtime", |node, _| info(node, "containerRuntimeVersion")).wide(),
];

fn address(node: &Value, kind: &str) -> Value {
    let found = node["status"]["addresses"].items().iter().find(|address| address["type"] == kind);
    or_none(found.map_or("", |found| found["address"].text()))
}

fn info(node: &Value, name: &str) -> Value {
    or(node["status"]["nodeInfo"][name].text(), "<unknown>")
}
