//! Tells proxies which zone or node each ready endpoint should serve.

use std::collections::BTreeMap;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::placement::ZONE_LABEL;
use coracle_api::pod;
use coracle_api::types::core::v1::{Node, Service};
use coracle_client::Snapshot;
use serde_json::{Value, json};

use crate::node::readiness;

/// How much more than its even share of the traffic an endpoint may be given.
const MAX_OVERLOAD: f64 = 1.2;

pub fn add(service: &Service, mut endpoints: Vec<&mut Value>, snapshot: &Snapshot) {
    let annotations = service.metadata.annotations.or_empty();
    let mode = ["topology-aware-hints", "topology-mode"]
        .iter()
        .find_map(|it| annotations.get(&format!("service.kubernetes.io/{it}")));
    if mode.is_some_and(|mode| mode.eq_ignore_ascii_case("auto")) {
        return zone_shares(endpoints.len(), snapshot).into_iter().for_each(|shares| share_out(&mut endpoints, shares));
    }
    let scopes: &[_] = match service.spec.or_empty().traffic_distribution.or_empty() {
        "PreferClose" | "PreferSameZone" => &[("forZones", "zone")],
        "PreferSameNode" => &[("forZones", "zone"), ("forNodes", "nodeName")],
        _ => &[],
    };
    for endpoint in endpoints {
        for (hint, field) in scopes {
            if let Some(name) = endpoint[field].as_str().map(str::to_owned) {
                endpoint["hints"][hint] = json!([{"name": name}]);
            }
        }
    }
}

/// How many of `count` endpoints each zone should have, by its CPUs. `None` if hints would overload some.
fn zone_shares(count: usize, snapshot: &Snapshot) -> Option<BTreeMap<String, usize>> {
    let mut cpus = BTreeMap::<String, f64>::new();
    let is_control_plane = |node: &Node| {
        ["control-plane", "master"]
            .iter()
            .any(|role| node.metadata.labels.or_empty().contains_key(&format!("node-role.kubernetes.io/{role}")))
    };
    for node in snapshot.list::<Node>("").iter().filter(|node| readiness(node) == "True" && !is_control_plane(node)) {
        let cpu = pod::amounts(&node.status.or_empty().allocatable).remove("cpu").filter(|cpu| !cpu.is_zero())?;
        *cpus.entry(node.meta().labels.get(ZONE_LABEL)?.clone()).or_default() += cpu.millis() as f64;
    }
    let total: f64 = cpus.values().sum();
    let fair = |zone: &str| cpus[zone] / total * count as f64;
    let mut shares: BTreeMap<_, _> =
        cpus.keys().map(|zone| (zone.clone(), (fair(zone) / MAX_OVERLOAD).ceil() as usize)).collect();
    for _ in 0..count.checked_sub(shares.values().sum()).filter(|_| shares.len() > 1)? {
        let load = |(zone, share): &(&String, &mut usize)| fair(zone) / **share as f64;
        *shares.iter_mut().max_by(|one, other| load(one).total_cmp(&load(other)))?.1 += 1;
    }
    Some(shares)
}

/// Endpoints serve their own zone while it has a share left; the rest serve the zones that are short.
fn share_out(endpoints: &mut [&mut Value], mut shares: BTreeMap<String, usize>) {
    if endpoints.iter().any(|endpoint| endpoint["zone"].is_null()) {
        return;
    }
    for at_home in [true, false] {
        for endpoint in endpoints.iter_mut().filter(|endpoint| endpoint["hints"].is_null()) {
            let mut open = shares.iter_mut().filter(|(_, left)| **left > 0);
            if let Some((zone, left)) = open.find(|(zone, _)| !at_home || *zone == endpoint["zone"].text()) {
                *left -= 1;
                endpoint["hints"] = json!({"forZones": [{"name": zone}]});
            }
        }
    }
}
