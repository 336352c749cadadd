//! The core kinds that hold a pod template: PodTemplate and ReplicationController.

use coracle_api::json::Json;
use serde_json::Value;

use super::pod;
use crate::columns::{self, Column};
use crate::{Field, Hooks, Part};

pub const POD_TEMPLATE: Hooks = Hooks {
    generation: &["template"],
    validate: |object| pod::validate_template(&object.at("template")),
    returns_deleted: true,
    columns: &[
        columns::NAME,
        Column::text("Containers", |it, _| of_containers(it, "name")),
        Column::text("Images", |it, _| of_containers(it, "image")),
        Column::text("Pod Labels", |it, _| columns::labels(&it["template"]["metadata"]["labels"])),
    ],
    ..Hooks::PLAIN
};

pub const REPLICATION_CONTROLLER: Hooks = Hooks {
    generation: &["spec"],
    validate: validate_controller,
    parts: &[Part { validate: validate_status, ..Part::STATUS }],
    orphans_by_default: true,
    columns: &[
        columns::NAME,
        Column::integer("Desired", |it, _| it["spec"]["replicas"].int().into()),
        Column::integer("Current", |it, _| it["status"]["replicas"].int().into()),
        Column::integer("Ready", |it, _| it["status"]["readyReplicas"].int().into()),
        columns::AGE,
        Column::text("Containers", |it, _| of_containers(&it["spec"], "name")).wide(),
        Column::text("Images", |it, _| of_containers(&it["spec"], "image")).wide(),
        Column::text("Selector", |it, _| columns::labels(&it["spec"]["selector"])).wide(),
    ],
    ..Hooks::PLAIN
};

fn of_containers(holder: &Value, name: &str) -> Value {
    columns::join_field(&holder["template"]["spec"]["containers"], name).into()
}

pub fn controller_defaults(controller: &mut Value) {
    let labels = coracle_api::json::lookup(controller, "spec.template.metadata.labels").clone();
    controller["spec"].or_set("selector", labels.clone());
    controller["metadata"].or_set("labels", labels);
}

fn validate_controller(controller: &Field) {
    let spec = controller.at("spec");
    if controller.old.is_none() {
        pod::warn_unless_label(&controller.at("metadata.name"));
    }
    spec.at("replicas").not_negative();
    spec.at("minReadySeconds").not_negative();
    spec.need_all(&["selector", "template"]);
    let Some(template) = spec.given("template") else { return };
    let labels = template.at("metadata.labels");
    if spec["selector"].entries().any(|(key, value)| labels[key] != *value) {
        labels.invalid("`selector` does not match template `labels`");
    }
    pod::validate_template(&template);
    template.at("spec.restartPolicy").one_of(&["Always"]);
    template.forbid_all(&["spec.activeDeadlineSeconds"], "is not supported in a ReplicationController");
}

fn validate_status(controller: &Field) {
    let status = controller.at("status");
    status.at("replicas").not_negative();
    status.at("observedGeneration").not_negative();
    for (name, ceiling) in
        [("fullyLabeledReplicas", "replicas"), ("readyReplicas", "replicas"), ("availableReplicas", "readyReplicas")]
    {
        status.at(name).not_negative();
        if status[name].int() > status[ceiling].int().min(status["replicas"].int()) {
            status.at(name).invalid(format!("cannot be greater than status.{ceiling}"));
        }
    }
}
