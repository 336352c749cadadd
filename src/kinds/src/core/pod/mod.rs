mod annotations;
mod columns;
mod container;
pub mod defaults;
mod environment;
mod image;
mod operating_system;
mod scheduling;
mod security;
mod spec;
mod status;
mod update;
mod volumes;

use coracle_api::json::Json;
use coracle_api::quota::quality_of_service;
use coracle_api::{names, time};
pub(crate) use scheduling::{RENAMED_LABELS, TAINT_EFFECTS, node_selector, tolerations};
use serde_json::{Value, json};
pub(crate) use spec::validate_template;

pub(crate) use super::resources::resource_list;
use crate::{Field, Hooks};

const CONTAINER_LISTS: [&str; 3] = ["initContainers", "containers", "ephemeralContainers"];
const STATUS_LISTS: [&str; 3] = ["initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses"];

pub const HOOKS: Hooks = Hooks {
    generation: &["spec"],
    prepare,
    validate,
    parts: &[status::STATUS, update::EPHEMERAL_CONTAINERS, update::RESIZE],
    grace: Some(grace),
    returns_deleted: true,
    columns: columns::COLUMNS,
    ..Hooks::PLAIN
};

fn all_containers<'a>(spec: &Field<'a>) -> impl Iterator<Item = Field<'a>> + use<'a> {
    CONTAINER_LISTS.map(|list| spec.at(list)).into_iter().flat_map(|list| list.each())
}

fn prepare(new: &mut Value, old: Option<&Value>) {
    if old.is_some() {
        return;
    }
    let mut spec = new["spec"].take();
    scheduling::resolve_label_keys(&mut spec, &new["metadata"]["labels"]);
    annotations::copy_app_armor(&mut spec, &new["metadata"]["annotations"]);
    new["status"] = json!({"phase": "Pending", "qosClass": quality_of_service(&spec)});
    if spec.get("schedulingGates").is_some() {
        let gated = json!({
            "type": "PodScheduled", "status": "False", "reason": "SchedulingGated",
            "message": "Scheduling is blocked due to non-empty scheduling gates",
            "lastTransitionTime": time::format(time::now()),
        });
        new["status"].push("conditions", gated);
    }
    new["spec"] = spec;
}

fn validate(pod: &Field) {
    let (spec, notes) = (pod.at("spec"), pod.at("metadata.annotations"));
    if pod.old.is_some() {
        // What was said about the spec at its creation is not said again, and an unchanged spec is still valid.
        if spec.changed() {
            validate_whole(pod);
            update::validate(&spec);
        } else if notes.changed() {
            annotations::validate(&notes, &spec);
        }
        return annotations::validate_update(&notes);
    }
    validate_whole(pod);
    annotations::agree_with_fields(&notes, &spec);
    spec.forbid_all(
        &["ephemeralContainers"],
        "cannot be set on create; use the ephemeralcontainers subresource instead",
    );
    if spec.get("schedulingGates").is_some() {
        spec.forbid_all(&["nodeName"], "cannot be set until all schedulingGates have been cleared");
    }
    warn_unless_label(&pod.at("metadata.name"));
}

/// For names that end up in pods' host names.
pub(crate) fn warn_unless_label(name: &Field) {
    if let Some(problem) = names::dns_label(name.text()) {
        name.warn(format!("this is used in the Pod's hostname, so a DNS label is recommended: {problem}"));
    }
}

/// What holds for a pod at any time, and not for a template.
fn validate_whole(pod: &Field) {
    let spec = pod.at("spec");
    annotations::validate(&pod.at("metadata.annotations"), &spec);
    spec::validate(&spec, Some(&pod["metadata"]));
    for image in all_containers(&spec).map(|container| container.at("image")) {
        if image.text().trim() != image.text() {
            image.invalid("must not have leading or trailing whitespace");
        }
    }
    let volumes = spec.at("volumes").each().filter(|_| spec["serviceAccountName"].is_null());
    for source in volumes.flat_map(|volume| volume.at("projected.sources").each()) {
        source.forbid_all(&["serviceAccountToken"], "must not be specified when serviceAccountName is not set");
    }
}

fn grace(pod: &Value, asked: Option<i64>) -> i64 {
    let nothing_runs =
        pod["spec"]["nodeName"].is_null() || matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed");
    if nothing_runs { 0 } else { asked.unwrap_or(pod["spec"]["terminationGracePeriodSeconds"].int()) }
}
