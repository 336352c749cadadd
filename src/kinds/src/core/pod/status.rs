//! The `status` subresource of a pod.

use std::collections::{HashMap, HashSet};

use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use super::{STATUS_LISTS, annotations, security};
use crate::core::network;
use crate::{Field, Part};

pub const STATUS: Part = Part { prepare, validate, ..Part::STATUS };

/// Keeps the fields that an older client would drop without meaning to.
fn prepare(new: &mut Value, old: &Value) {
    Part::keep_all_but_status(new, old);
    new["metadata"].put("ownerReferences", old["metadata"]["ownerReferences"].clone());
    let (status, before) = (&mut new["status"], &old["status"]);
    status.or_set("qosClass", before["qosClass"].clone());
    status.or_set("observedGeneration", before["observedGeneration"].clone());
    let earlier: HashMap<_, _> = before["conditions"].items().iter().map(|it| (&it["type"], it)).collect();
    for condition in status.items_mut("conditions") {
        if let Some(earlier) = earlier.get(&condition["type"]) {
            condition.or_set("observedGeneration", earlier["observedGeneration"].clone());
        }
    }
}

fn validate(pod: &Field) {
    let (status, spec) = (pod.at("status"), &pod["spec"]);
    annotations::validate_update(&pod.at("metadata.annotations"));
    if pod.at("metadata.annotations").changed() {
        annotations::validate(&pod.at("metadata.annotations"), spec);
    }
    status.at("observedGeneration").not_negative();
    status.at("qosClass").immutable();
    status.at("nominatedNodeName").check_optional(names::dns_subdomain);
    for condition in status.at("conditions").each() {
        condition.at("observedGeneration").not_negative();
        condition.at_as("type", "Type").check(names::qualified_name);
    }
    for list in STATUS_LISTS {
        no_revival(&status.at(list), list, spec);
        status.at(list).each().filter_map(|container| container.given("user.linux")).for_each(|it| user(&it, spec));
    }
    claims(&status.at("resourceClaimStatuses"), spec);
    for list in ["podIPs", "hostIPs"].map(|list| status.at(list)) {
        let parsed: Vec<_> =
            list.each().filter_map(|item| network::ip(&item.at("ip").reported_as(&item.path))).collect();
        network::one_per_family(&list, &parsed);
    }
    if let Some(first) =
        status.at("hostIPs").each().next().filter(|first| first["ip"].text() != status["hostIP"].text())
    {
        first.at("ip").invalid("must be equal to `hostIP`");
    }
}

/// A container that has ended for good stays ended.
fn no_revival(statuses: &Field, list: &str, spec: &Value) {
    let sidecars = spec["initContainers"].items().iter().filter(|container| container["restartPolicy"] == "Always");
    let sidecars: HashSet<_> = sidecars.map(|container| &container["name"]).collect();
    let alive = statuses.items().iter().filter(|status| status["state"]["terminated"].is_null());
    let alive: HashSet<_> = alive.map(|status| &status["name"]).collect();
    for (index, old) in statuses.before().items().iter().enumerate() {
        let Some(ended) = old["state"].get("terminated").filter(|_| alive.contains(&old["name"])) else { continue };
        let restarts = match spec["restartPolicy"].text() {
            _ if list == "ephemeralContainerStatuses" => false,
            "Always" => true,
            policy => sidecars.contains(&old["name"]) || (policy == "OnFailure" && ended["exitCode"] != 0),
        };
        if !restarts {
            let state = statuses.reported_as(format!("{}[{index}].state", statuses.path));
            state.forbidden("may not be transitioned to non-terminated state");
        }
    }
}

fn user(user: &Field, spec: &Value) {
    if spec["os"]["name"] == "windows" {
        return user.forbidden("cannot be set for a windows pod");
    }
    [user.at("uid"), user.at("gid")]
        .into_iter()
        .chain(user.at("supplementalGroups").each())
        .for_each(|id| security::id(&id));
}

fn claims(statuses: &Field, spec: &Value) {
    let declared: HashSet<_> = spec["resourceClaims"].items().iter().map(|claim| &claim["name"]).collect();
    for status in statuses.each() {
        if !declared.contains(&status["name"]) {
            status.at("name").invalid("must match the name of an entry in `spec.resourceClaims`");
        }
        status.at_as("resourceClaimName", "name").check_given(names::dns_subdomain);
    }
    Field::all_distinct(statuses.each().map(|status| status.at("name")));
}
