use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use super::devices::{self, MAX_ITEMS};
use crate::columns::{self, Column};
use crate::rules::{self, grammar};
use crate::{Field, Hooks, core};

/// The longest domain and name, and the slash between.
const MAX_KEY: usize = 96;

pub const HOOKS: Hooks = Hooks {
    generation: &["spec"],
    prepare,
    validate,
    columns: &[
        columns::NAME,
        Column::text("Node", |slice, _| slice["spec"]["nodeName"].text().into()),
        Column::text("Driver", |slice, _| slice["spec"]["driver"].clone()),
        Column::text("Pool", |slice, _| slice["spec"]["pool"]["name"].clone()),
        columns::AGE,
    ],
    ..super::COMMON
};

fn prepare(slice: &mut Value, _: Option<&Value>) {
    rules::drop_fields(slice, &["spec.sharedCounters", "spec.perDeviceNodeSelection"]);
    for device in slice["spec"].items_mut("devices") {
        rules::drop_fields(device, &["capacity.*.requestPolicy"]);
        if let Some(fields) = device.as_object_mut() {
            fields.retain(|name, _| matches!(name.as_str(), "name" | "attributes" | "capacity"));
        }
    }
}

fn validate(slice: &Field) {
    const ONE: &str = "exactly one of `nodeName`, `nodeSelector` and `allNodes` is required";
    let spec = slice.at("spec");
    devices::driver(&spec.at("driver"));
    devices::pool(&spec.at("pool.name"));
    rules::at_least(&spec.at("pool.resourceSliceCount"), 1);
    spec.at("pool.generation").not_negative();
    ["driver", "pool.name", "nodeName"].iter().for_each(|path| spec.at(path).immutable());
    spec.at("nodeName").check_given(names::dns_subdomain);
    rules::when_given(&spec, "nodeSelector", |selector| {
        core::pod::node_selector(selector);
        if selector["nodeSelectorTerms"].items().len() != 1 {
            selector.at("nodeSelectorTerms").invalid("must have exactly one node selector term");
        }
    });
    if spec["allNodes"] == false {
        spec.at("allNodes").invalid("must be either unset or set to true");
    }
    let placements = [!spec.at("nodeName").is_empty(), !spec["nodeSelector"].is_null(), spec["allNodes"].flag()];
    match placements.iter().filter(|is_set| **is_set).count() {
        0 => spec.required(ONE),
        1 => {}
        _ => spec.invalid(ONE),
    }
    devices::named_items(&spec.at("devices"), 128, validate_device);
}

/// The entries of a map, with their keys checked. A key that is too long loses its middle in the path.
fn named_entries<'a>(map: &Field<'a>) -> Vec<Field<'a>> {
    let check = |(key, mut entry): (&str, Field<'a>)| {
        if key.len() > MAX_KEY {
            let (head, tail) = (key.floor_char_boundary(47), key.floor_char_boundary(key.len() - 46));
            entry.path = format!("{}[{}...{}]", map.path, &key[..head], &key[tail..]);
        }
        devices::attribute_name(&entry, key);
        entry
    };
    map.each_entry().map(check).collect()
}

fn validate_device(device: &Field) {
    let attributes = named_entries(&device.at("attributes"));
    if attributes.len() + named_entries(&device.at("capacity")).len() > MAX_ITEMS {
        device.invalid(format_args!("the total number of attributes and capacities must not exceed {MAX_ITEMS}"));
    }
    for attribute in attributes {
        match attribute.entries().count() {
            0 => attribute.required("exactly one value must be specified"),
            1 => {}
            _ => attribute.invalid("exactly one value must be specified"),
        }
        attribute.at("string").max_length(64);
        attribute.at("version").max_length(64);
        attribute.at("version").check_given(grammar::semantic_version);
    }
}
