use std::collections::{BTreeSet, HashSet};

use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use super::pod::TAINT_EFFECTS;
use super::{embedded_list, network, resources};
use crate::columns::{self, Column, or, or_none};
use crate::defaults::{lead_list, round_resources};
use crate::{Field, Hooks, Part};

pub const HOOKS: Hooks = Hooks {
    status_on_create: true,
    validate,
    parts: &[Part { validate, ..Part::STATUS }],
    columns: COLUMNS,
    ..Hooks::PLAIN
};

pub fn spec_defaults(spec: &mut Value) {
    lead_list(spec, "podCIDR", "podCIDRs", None);
    // Kubelets no longer take their configuration from the API.
    spec.remove("configSource");
}

pub fn status_defaults(status: &mut Value) {
    status.or_set("allocatable", status["capacity"].clone());
    round_resources(status, &["capacity", "allocatable"]);
    status.remove("config");
}

fn validate(node: &Field) {
    let (spec, status) = (node.at("spec"), node.at("status"));
    taints(&node.at_as("spec.taints", "metadata.taints"));
    annotations(&node.at("metadata.annotations"));
    for list in [status.at("capacity"), status.at("allocatable")] {
        list.each_entry().for_each(|(name, amount)| resources::amount(name, &amount.reported_as(list.path_to(name))));
    }
    status
        .given("nodeInfo.swap.capacity")
        .inspect(|swap| swap.reported_as("metadata.nodeSwapStatus.capacity").positive());
    let ranges = spec.at("podCIDRs");
    let parsed: Vec<_> = ranges.each().filter_map(|range| Some(network::cidr(&range, false)?.addr())).collect();
    network::one_per_family(&ranges, &parsed);
    spec.given("externalID").inspect(|id| id.warn("this field is deprecated, and is unused by Kubernetes"));
    if node.old.is_none() {
        return;
    }
    Field::all_distinct(status.at("addresses").each());
    for field in [ranges, spec.at("providerID")].iter().filter(|field| field.changed() && !field.before().is_null()) {
        field.forbidden("may not be changed once set");
    }
    if spec.at("externalID").changed() {
        spec.at("externalID").forbidden("may not be updated");
    }
}

fn taints(list: &Field) {
    let mut seen = HashSet::new();
    for taint in list.each() {
        taint.at("key").check(names::qualified_name);
        taint.at("value").check(names::label_value);
        taint.at("effect").one_of_needed(TAINT_EFFECTS);
        if !seen.insert((&taint.value["key"], &taint.value["effect"])) {
            taint.duplicate();
        }
    }
}

fn annotations(annotations: &Field) {
    const TAINTS: &str = "scheduler.alpha.kubernetes.io/taints";
    const AVOID: &str = "scheduler.alpha.kubernetes.io/preferAvoidPods";
    if annotations.get(TAINTS).is_some() {
        embedded_list(annotations, TAINTS, taints);
    }
    let Some(text) = annotations[AVOID].as_str().filter(|text| !text.is_empty()) else { return };
    let Ok(avoided @ Value::Object(_)) = serde_json::from_str(text) else {
        return annotations.key(AVOID).reported_as(annotations.path_to("AvoidPods")).invalid("must be a JSON object");
    };
    for entry in annotations.with_value(&avoided["preferAvoidPods"]).reported_as(annotations.path_to(AVOID)).each() {
        let owner = entry.at_as("podSignature.podController", "PodSignature");
        if owner.need().is_some() && !owner["controller"].flag() {
            owner.at_as("controller", "PodController.Controller").invalid("must point to a controller");
        }
    }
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
