//! What CSI drivers publish about themselves.

use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use crate::columns::{self, Column};
use crate::rules::{self, cells, grammar};
use crate::{Field, Hooks, metadata};

pub const DRIVER: Hooks = Hooks {
    generation: &["spec"],
    unconditional_update: false,
    prepare: |driver, old| {
        rules::drop_fields(driver, &["spec.nodeAllocatableUpdatePeriodSeconds"]);
        // This kind counts its generations from 0.
        if old.is_none() {
            driver["metadata"].remove("generation");
        }
    },
    validate: validate_driver,
    returns_deleted: true,
    columns: &[
        columns::NAME,
        cells::boolean("AttachRequired", |driver, _| driver["spec"]["attachRequired"].clone()),
        cells::boolean("PodInfoOnMount", |driver, _| driver["spec"]["podInfoOnMount"].clone()),
        cells::boolean("StorageCapacity", |driver, _| driver["spec"]["storageCapacity"].clone()),
        Column::text("TokenRequests", |driver, _| match &driver["spec"]["tokenRequests"] {
            Value::Null => "<unset>".into(),
            requests => columns::join_field(requests, "audience").into(),
        }),
        cells::boolean("RequiresRepublish", |driver, _| driver["spec"]["requiresRepublish"].clone()),
        Column::text("Modes", |driver, _| columns::join(driver["spec"]["volumeLifecycleModes"].texts()).into()),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

pub const NODE: Hooks = Hooks {
    unconditional_update: false,
    validate: validate_node,
    returns_deleted: true,
    columns: &[
        columns::NAME,
        Column::integer("Drivers", |it, _| it["spec"]["drivers"].items().len().into()),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

pub const CAPACITY: Hooks = Hooks { unconditional_update: false, validate: validate_capacity, ..Hooks::PLAIN };

pub fn driver_defaults(spec: &mut Value) {
    spec.or_set("attachRequired", true);
    for name in ["podInfoOnMount", "storageCapacity", "requiresRepublish", "seLinuxMount"] {
        spec.or_set(name, false);
    }
    spec.or_set("fsGroupPolicy", "ReadWriteOnceWithFSType");
    spec.or_set("volumeLifecycleModes", ["Persistent"]);
}

fn validate_driver(driver: &Field) {
    let (spec, modes) = (driver.at("spec"), driver.at("spec.volumeLifecycleModes"));
    spec.at("attachRequired").reported_as("spec.attachedRequired").immutable();
    spec.at("fsGroupPolicy").one_of(&["File", "None", "ReadWriteOnceWithFSType"]);
    modes.immutable();
    modes.each().for_each(|mode| mode.reported_as(&modes.path).one_of(&["Persistent", "Ephemeral"]));
    let tokens = spec.at("tokenRequests");
    Field::all_distinct(rules::each_at(&tokens, "audience"));
    tokens
        .each()
        .filter_map(|token| token.given("expirationSeconds"))
        .for_each(|seconds| seconds.in_range(600..=1 << 32));
}

fn validate_node(node: &Field) {
    let drivers = node.at("spec.drivers");
    let before = drivers.old.map_or(&[][..], Json::items).iter();
    let before: std::collections::HashMap<_, _> = before.map(|driver| (driver["name"].text(), driver)).collect();
    Field::all_distinct(rules::each_at(&drivers, "name"));
    for driver in drivers.each() {
        let name = driver.at("name");
        grammar::driver_name(&name, name.text());
        driver.at("nodeID").check_needed(|id| (id.len() > 256).then(|| "must be 256 characters or less".into()));
        driver.at("allocatable.count").not_negative();
        let keys = || driver.at("topologyKeys").each().map(|key| key.reported_as(&driver.path));
        Field::all_distinct(keys());
        for key in keys() {
            key.need();
            key.check(names::qualified_name);
        }
        if before.get(name.text()).is_some_and(|before| **before != *driver) {
            driver.reported_as(&drivers.path).invalid("field is immutable");
        }
    }
}

fn validate_capacity(capacity: &Field) {
    let (topology, class) = (capacity.at("nodeTopology"), capacity.at("storageClassName"));
    metadata::label_selector(&topology);
    topology.at("matchLabels").each_entry().for_each(|(key, label)| rules::advise_node_label(&label, key));
    rules::each_at(&topology.at("matchExpressions"), "key").for_each(|key| rules::advise_node_label(&key, key.text()));
    topology.immutable();
    class.check(names::dns_subdomain);
    class.immutable();
    capacity.at("capacity").check(|amount| amount.starts_with('-').then(|| "must not be negative".into()));
}
