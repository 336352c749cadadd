//! What may change in a pod's spec: directly, and through `ephemeralcontainers` and `resize`.

use std::collections::{HashMap, HashSet};

use coracle_api::json::Json;
use coracle_api::quota::quality_of_service;
use serde_json::{Value, json};

use super::scheduling::REQUIRED;
use super::validate_whole;
use crate::core::resources::same;
use crate::pod_references::is_mirror;
use crate::{Field, Part};

const LISTS: [&str; 2] = ["containers", "initContainers"];

pub const EPHEMERAL_CONTAINERS: Part = Part {
    name: "ephemeralcontainers",
    prepare: |new, old| {
        let containers = new["spec"]["ephemeralContainers"].take();
        restore(new, old);
        new["spec"].put("ephemeralContainers", containers);
    },
    validate: validate_ephemeral,
};

pub const RESIZE: Part = Part { name: "resize", prepare: prepare_resize, validate: validate_resize };

fn restore(new: &mut Value, old: &Value) {
    let managers = new["metadata"]["managedFields"].take();
    *new = old.clone();
    new["metadata"].put("managedFields", managers);
}

fn has_other_length(list: &Field) -> bool {
    list.items().len() != list.before().items().len()
}

pub fn validate(spec: &Field) {
    if let Some(list) = LISTS.iter().map(|list| spec.at(list)).find(has_other_length) {
        return list.forbidden("pod updates may not add or remove containers");
    }
    let deadline = spec.at("activeDeadlineSeconds");
    if deadline.changed() {
        let ceiling = deadline.before().as_i64().unwrap_or(i32::MAX.into());
        if deadline.is_null() {
            deadline.invalid("must not update from a positive integer to nil value");
        } else if !(0..=ceiling).contains(&deadline.int()) {
            return deadline.invalid(format!("must be between 0 and {ceiling}: it may only be lowered"));
        }
    }
    only_added_tolerations(&spec.at("tolerations"));
    let gates = spec.at("schedulingGates");
    let had: HashSet<_> = gates.before().items().iter().collect();
    for gate in gates.each().filter(|gate| !had.contains(gate.value)) {
        gate.at("name").forbidden("only deletion is allowed, but found a new scheduling gate");
    }
    let is_gated = !had.is_empty();
    if is_gated {
        only_narrowed(spec);
    }
    if !same(&fixed_part(spec, is_gated), &fixed_part(spec.before(), is_gated)) {
        spec.forbidden(
            "pod updates may not change fields other than `spec.containers[*].image`,`spec.initContainers[*].image`,\
             `spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to existing tolerations)",
        );
    }
}

fn fixed_part(spec: &Value, is_gated: bool) -> Value {
    let mut rest = spec.clone();
    for name in ["activeDeadlineSeconds", "tolerations", "schedulingGates"] {
        rest.remove(name);
    }
    for list in LISTS {
        rest.items_mut(list).iter_mut().for_each(|container| drop(container.remove("image")));
    }
    if is_gated {
        rest.remove("nodeSelector");
        rest["affinity"].put("nodeAffinity", json!({}));
    }
    rest
}

fn only_added_tolerations(list: &Field) {
    fn identity(toleration: &Value) -> [&Value; 4] {
        ["key", "operator", "value", "effect"].map(|name| &toleration[name])
    }
    let kept: HashSet<_> = list.items().iter().map(identity).collect();
    if !list.before().items().iter().all(|toleration| kept.contains(&identity(toleration))) {
        list.forbidden("existing toleration can not be modified except its tolerationSeconds");
    }
}

/// While a pod is gated, its choice of nodes may be narrowed.
fn only_narrowed(spec: &Field) {
    let selector = spec.at("nodeSelector");
    if selector.before().entries().any(|(key, value)| selector[key] != *value) {
        selector.invalid("only additions to spec.nodeSelector are allowed (no mutations or deletions)");
    }
    let terms = spec.at("affinity.nodeAffinity").at(REQUIRED).at("nodeSelectorTerms");
    if terms.before().is_null() {
        return;
    } else if has_other_length(&terms) {
        return terms.invalid("no additions/deletions to non-empty NodeSelectorTerms list are allowed");
    }
    for term in terms.each().filter(Field::changed) {
        let is_extended = |list: &&str| term[list].items().starts_with(term.before()[list].items());
        // An empty term matches no node, so any addition would widen it.
        if *term.before() == json!({}) || !["matchExpressions", "matchFields"].iter().all(is_extended) {
            term.invalid("only additions are allowed (no mutations or deletions)");
        }
    }
}

fn validate_ephemeral(pod: &Field) {
    if is_mirror(pod) {
        return pod.reported_as("[]").forbidden("static pods do not support ephemeral containers");
    }
    validate_whole(pod);
    let list = pod.at("spec.ephemeralContainers");
    let by_name: HashMap<_, _> = list.items().iter().map(|container| (&container["name"], container)).collect();
    for old in list.before().items().iter().filter(|old| by_name.get(&old["name"]) != Some(old)) {
        list.forbidden(format!("existing ephemeral containers {} may not be changed or removed", old["name"]));
    }
}

/// A request that rearranges the containers is left as it is, to be refused.
fn prepare_resize(new: &mut Value, old: &Value) {
    let asked = new["spec"].take();
    restore(new, old);
    for list in LISTS {
        let names =
            |spec: &'_ Value| -> Vec<Value> { spec[list].items().iter().map(|it| it["name"].clone()).collect() };
        if names(&asked) != names(&old["spec"]) {
            new["spec"].put(list, asked[list].clone());
        }
        for (container, asked) in new["spec"].items_mut(list).iter_mut().zip(asked[list].items()) {
            ["resources", "resizePolicy"].iter().for_each(|name| container.put(name, asked[name].clone()));
        }
    }
}

fn validate_resize(pod: &Field) {
    let spec = pod.at("spec");
    let obstacles = [
        (spec["resources"].entries().next().is_some(), "pods with pod-level resources"),
        (is_mirror(pod), "static pods"),
        (spec["os"]["name"] == "windows", "windows pods"),
    ];
    if let Some((_, which)) = obstacles.iter().find(|(applies, _)| *applies) {
        return pod.reported_as("[]").forbidden(format!("{which} cannot be resized"));
    }
    validate_whole(pod);
    let class = pod.at("status.qosClass").reported_as("spec");
    if class.text() != quality_of_service(&spec) {
        class.invalid("Pod QOS Class may not change as a result of resizing");
    }
    // A node that can resize reports the resources of the containers that it runs.
    let running = pod["status"]["containerStatuses"].items().iter().find(|it| it["state"].get("running").is_some());
    if running.is_some_and(|status| status["resources"].is_null()) {
        spec.forbidden("Pod running on node without support for resize");
    }
    if !spec.passes(same_containers) {
        return;
    }
    for list in LISTS {
        for container in spec.at(list).each().filter(|container| !same(container, container.before())) {
            if list == "containers" || container["restartPolicy"] == "Always" {
                resized(&container, &spec);
            } else {
                spec.forbidden("resources for non-sidecar init containers are immutable");
            }
        }
    }
}

fn same_containers(spec: &Field) {
    for list in LISTS.map(|list| spec.at(list)) {
        if has_other_length(&list) {
            list.forbidden("containers may not be added or removed on resize");
            continue;
        }
        for name in list.each().map(|container| container.at("name")).filter(Field::changed) {
            name.forbidden("containers may not be renamed or reordered on resize");
        }
    }
}

fn resized(container: &Field, spec: &Field) {
    let mut others_changed = container.at("resources.claims").changed();
    for kind in ["requests", "limits"] {
        let list = container.at("resources").at(kind);
        if list.before().entries().any(|(name, _)| list.get(name).is_none()) {
            list.forbidden(format!("resource {kind} cannot be removed"));
        }
        let names = list.entries().chain(list.before().entries()).map(|(name, _)| name);
        others_changed |= names.filter(|name| *name != "cpu" && *name != "memory").any(|name| list.key(name).changed());
    }
    if others_changed {
        spec.forbidden("only cpu and memory resources are mutable");
    }
}
