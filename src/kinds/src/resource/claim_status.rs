//! What the scheduler and the drivers record in a claim.

use std::collections::HashSet;

use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use super::devices::{self, MAX_ITEMS};
use crate::rules::{self, addresses};
use crate::{Field, Part, core};

pub const PART: Part = Part { prepare, validate, ..Part::STATUS };

fn id(device: &Value) -> [&str; 3] {
    ["driver", "pool", "device"].map(|name| device[name].text())
}

fn allocated(status: &Value) -> HashSet<[&str; 3]> {
    status["allocation"]["devices"]["results"].items().iter().map(id).collect()
}

fn prepare(new: &mut Value, old: &Value) {
    rules::only_status(new, old);
    let status = &mut new["status"];
    rules::drop_fields(status, &["allocation.allocationTimestamp", "devices.*.shareID"]);
    for name in ["bindingConditions", "bindingFailureConditions", "shareID", "consumedCapacity"] {
        rules::drop_fields(status, &[&format!("allocation.devices.results.*.{name}")]);
    }
    // A device's status goes with its allocation.
    let (before, now) = (allocated(&old["status"]), allocated(status));
    let kept = status["devices"].items().iter().filter(|it| now.contains(&id(it)) || !before.contains(&id(it)));
    status.put("devices", kept.cloned().collect());
}

fn validate(claim: &Field) {
    let (status, allocation) = (claim.at("status"), claim.at("status.allocation"));
    let users = status.at("reservedFor");
    users.max_items(256);
    Field::all_distinct(rules::each_at(&users, "uid"));
    for name in ["resource", "name", "uid"] {
        rules::each_at(&users, name).filter(Field::is_empty).for_each(|missing| missing.required(""));
    }
    let is_new = |user| !users.old.is_some_and(|old| old.items().contains(user));
    if !users.is_empty() && allocation.is_null() {
        users.forbidden("may not be specified when `allocation` is not set");
    } else if !claim["metadata"]["deletionTimestamp"].is_null() && users.items().iter().any(is_new) {
        users.forbidden("new entries may not be added while the claim is being deleted");
    }
    match allocation.old {
        _ if allocation.is_null() => {}
        Some(Value::Object(_)) => allocation.immutable(),
        _ => validate_allocation(&allocation, &claim["spec"]["devices"]),
    }
    let (allocated, mut seen) = (allocated(&status), HashSet::new());
    for device in status.at("devices").each() {
        if !allocated.contains(&id(&device)) {
            device.invalid("must be an allocated device in the claim");
        }
        if !seen.insert(id(device.value)) {
            device.reported_as(device.path_to("deviceID")).duplicate();
        }
        validate_device_status(&device);
    }
}

fn validate_id(device: &Field) {
    devices::driver(&device.at("driver"));
    devices::pool(&device.at("pool"));
    device.at("device").check(names::dns_label);
}

fn validate_allocation(allocation: &Field, claimed: &Value) {
    rules::when_given(allocation, "nodeSelector", core::pod::node_selector);
    let (results, config) = (allocation.at("devices.results"), allocation.at("devices.config"));
    results.max_items(MAX_ITEMS);
    for result in results.each() {
        devices::request_reference(&result.at("request"), claimed);
        validate_id(&result);
    }
    devices::configurations(&config, 2 * MAX_ITEMS);
    devices::request_references(&config, claimed);
    rules::each_at(&config, "source").for_each(|source| source.one_of_needed(&["FromClaim", "FromClass"]));
}

fn validate_device_status(device: &Field) {
    validate_id(device);
    device.at("conditions").max_items(8);
    rules::conditions(&device.at("conditions"));
    rules::when_given(device, "data", devices::driver_data);
    device.at("networkData.interfaceName").max_length(256);
    device.at("networkData.hardwareAddress").max_length(128);
    let ips = device.at("networkData.ips");
    ips.max_items(16);
    Field::all_distinct(ips.each().inspect(|ip| ip.check(addresses::canonical_interface)));
}
