//! The annotations that mean something on a pod, most of them older forms of fields.

use std::collections::HashSet;

use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use serde_json::{Value, json};

use super::{CONTAINER_LISTS, all_containers, scheduling};
use crate::Field;
use crate::core::embedded_list;
use crate::pod_references::MIRROR;

const TOLERATIONS: &str = "scheduler.alpha.kubernetes.io/tolerations";
const POD_SECCOMP: &str = "seccomp.security.alpha.kubernetes.io/pod";
const SECCOMP: &str = "container.seccomp.security.alpha.kubernetes.io/";
const APP_ARMOR: &str = "container.apparmor.security.beta.kubernetes.io/";

/// The profile that an annotation's value stands for.
fn profile(text: &str, seccomp: bool) -> Option<Value> {
    match text {
        "unconfined" => Some(json!({"type": "Unconfined"})),
        "runtime/default" => Some(json!({"type": "RuntimeDefault"})),
        "docker/default" if seccomp => Some(json!({"type": "RuntimeDefault"})),
        _ => text.strip_prefix("localhost/").map(|name| json!({"type": "Localhost", "localhostProfile": name})),
    }
}

fn seccomp_profile(text: &str) -> Problem {
    match profile(text, true) {
        Some(profile) => names::descending_path(profile["localhostProfile"].text()),
        None => Some("must be a valid seccomp profile".into()),
    }
}

fn deletion_cost(text: &str) -> Problem {
    let is_valid = text.parse::<i32>().is_ok() && (text == "0" || !text.starts_with(['0', '+']));
    (!is_valid).then(|| "must be a 32bit integer".into())
}

pub fn validate(annotations: &Field, spec: &Value) {
    let containers = CONTAINER_LISTS.iter().flat_map(|list| spec[list].items());
    let containers: HashSet<_> = containers.map(|container| container["name"].text()).collect();
    for (key, entry) in annotations.each_entry() {
        match key {
            MIRROR if spec["nodeName"].is_null() => {
                entry.invalid("must set spec.nodeName if mirror pod annotation is set")
            }
            TOLERATIONS => embedded_list(annotations, key, scheduling::tolerations),
            "controller.kubernetes.io/pod-deletion-cost" => entry.check(deletion_cost),
            "scheduler.alpha.kubernetes.io/critical-pod" => {
                entry.warn("has no effect; use the \"priorityClassName\" field")
            }
            "security.alpha.kubernetes.io/sysctls" | "security.alpha.kubernetes.io/unsafe-sysctls" => {
                entry.warn("has no effect; use the \"sysctls\" field");
            }
            _ if key == POD_SECCOMP || key.starts_with(SECCOMP) => {
                entry.reported_as(annotations.path_to(key)).check(seccomp_profile);
                entry.warn("has no effect; use the \"seccompProfile\" field");
            }
            _ => {
                let Some(container) = key.strip_prefix(APP_ARMOR) else { continue };
                if !containers.contains(container) {
                    entry.invalid("container not found");
                } else if !entry.is_empty() && profile(entry.text(), false).is_none() {
                    entry.invalid("invalid AppArmor profile name");
                }
                entry.warn("deprecated; use the \"appArmorProfile\" field");
            }
        }
    }
}

pub fn validate_update(annotations: &Field) {
    let keys = annotations.entries().chain(annotations.before().entries()).map(|(key, _)| key);
    let fixed: HashSet<_> = keys.filter(|key| *key == MIRROR || key.starts_with(APP_ARMOR)).collect();
    for entry in fixed.into_iter().map(|key| annotations.key(key)).filter(Field::changed) {
        entry.forbidden("may not add, remove or update this annotation");
    }
}

/// Where a profile is given both ways, the two must agree.
pub fn agree_with_fields(annotations: &Value, spec: &Field) {
    let compare = |key: &str, field: &Value, place: Field, seccomp: bool| {
        let is_known = matches!(field["type"].text(), "Localhost" | "RuntimeDefault" | "Unconfined");
        let Some(text) = annotations[key].as_str().filter(|_| is_known) else { return };
        let annotated = profile(text, seccomp).unwrap_or_default();
        let compared = &["type", "localhostProfile"][..if field["type"] == "Localhost" { 2 } else { 1 }];
        if let Some(name) = compared.iter().find(|name| annotated[name] != field[name]) {
            place.at(name).forbidden(format!("must match the annotation {key}"));
        }
    };
    if annotations.is_null() {
        return;
    }
    let of_pod = spec.at("securityContext.seccompProfile");
    compare(POD_SECCOMP, of_pod.value, of_pod, true);
    for container in all_containers(spec) {
        let (name, seccomp) = (container["name"].text(), container.at("securityContext.seccompProfile"));
        compare(&format!("{SECCOMP}{name}"), seccomp.value, seccomp, true);
        let own = container.at("securityContext.appArmorProfile");
        let effective = if own.is_null() { &spec["securityContext"]["appArmorProfile"] } else { own.value };
        if spec["os"]["name"] != "windows" {
            compare(&format!("{APP_ARMOR}{name}"), effective, own, false);
        }
    }
}

/// A new pod's AppArmor annotations become fields, which alone the node reads.
pub fn copy_app_armor(spec: &mut Value, annotations: &Value) {
    let Some(of_pod) = spec.get("securityContext").filter(|_| spec["os"]["name"] != "windows") else { return };
    let of_pod = of_pod["appArmorProfile"].clone();
    let is_usable = |name: &str| (1..=4095).contains(&name.len()) && name.trim() == name;
    for list in CONTAINER_LISTS {
        for container in spec.items_mut(list) {
            let annotated = profile(annotations[format!("{APP_ARMOR}{}", container["name"].text())].text(), false);
            if let Some(profile) =
                annotated.filter(|it| *it != of_pod && it["localhostProfile"].as_str().is_none_or(is_usable))
            {
                container["securityContext"].or_set("appArmorProfile", profile);
            }
        }
    }
}
