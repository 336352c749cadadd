mod columns;
pub mod defaults;

use coracle_api::Quantity;
use coracle_api::json::Json;
use coracle_api::time;
use serde_json::{Value, json};

use crate::{Field, Hooks, Part, metadata};

pub const HOOKS: Hooks = Hooks {
    generation: &["spec"],
    prepare,
    parts: &[Part { prepare: prepare_status, ..Part::STATUS }],
    grace: Some(grace),
    returns_deleted: true,
    columns: columns::COLUMNS,
    ..Hooks::PLAIN
};

fn prepare(new: &mut Value, old: Option<&Value>) {
    if old.is_some() {
        return;
    }
    new["status"] = json!({"phase": "Pending", "qosClass": quality_of_service(&new["spec"])});
    if !new["spec"]["schedulingGates"].is_null() {
        let gated = json!({
            "type": "PodScheduled", "status": "False", "reason": "SchedulingGated",
            "message": "Scheduling is blocked due to non-empty scheduling gates",
            "lastTransitionTime": time::format(time::now()),
        });
        new["status"].push("conditions", gated);
    }
}

fn prepare_status(new: &mut Value, old: &Value) {
    Part::keep_all_but_status(new, old);
    new["metadata"].put("ownerReferences", old["metadata"]["ownerReferences"].clone());
    new["status"].or_set("qosClass", old["status"]["qosClass"].clone());
}

fn grace(pod: &Value, asked: Option<i64>) -> i64 {
    let nothing_runs =
        pod["spec"]["nodeName"].is_null() || matches!(pod["status"]["phase"].text(), "Succeeded" | "Failed");
    if nothing_runs { 0 } else { asked.unwrap_or(pod["spec"]["terminationGracePeriodSeconds"].int()) }
}

fn quality_of_service(spec: &Value) -> &'static str {
    let amount = |list: &Value, name: &str| {
        list[name].text().parse::<Quantity>().ok().filter(|amount| *amount > Quantity::default())
    };
    let pairs_of = |owner: &Value| {
        ["cpu", "memory"]
            .map(|name| (amount(&owner["resources"]["requests"], name), amount(&owner["resources"]["limits"], name)))
    };
    let containers = spec["containers"].items().iter().chain(spec["initContainers"].items());
    let pod_level = pairs_of(spec);
    let pairs: Vec<_> =
        if pod_level == [(None, None); 2] { containers.flat_map(pairs_of).collect() } else { pod_level.into() };
    if pairs.iter().all(|pair| *pair == (None, None)) {
        "BestEffort"
    } else if pairs.iter().all(|(request, limit)| limit.is_some() && request == limit) {
        "Guaranteed"
    } else {
        "Burstable"
    }
}

/// A PodTemplateSpec.
pub(crate) fn validate_template(template: &Field) {
    metadata::labels(&template.at("metadata.labels").reported_as(template.path_to("labels")));
    template.at("spec.containers").need();
}

/// A NodeSelector.
pub(crate) fn node_selector(selector: &Field) {
    selector.at("nodeSelectorTerms").need();
}

pub(crate) fn tolerations(list: &Field) {
    list.each().for_each(|toleration| toleration.at("key").check_optional(coracle_api::names::qualified_name));
}

/// A map of resource names to amounts, by the rules of a container's limits.
pub(crate) fn resource_list(list: &Field) {
    list.each_entry()
        .for_each(|(name, amount)| metadata::check_text(&amount, name, coracle_api::names::qualified_name));
}
