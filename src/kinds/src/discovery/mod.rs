use coracle_api::json::Json;
use serde_json::Value;

use crate::columns::{self, Column};
use crate::{Group, Hooks};

pub const GROUP: Group = Group {
    name: "discovery.k8s.io",
    kinds: &[("v1/endpointslices", &ENDPOINT_SLICE)],
    defaults: &[("discovery.v1.EndpointPort", |port| {
        port.or_set("name", "");
        port.or_set("protocol", "TCP");
    })],
};

const ENDPOINT_SLICE: Hooks =
    Hooks { generation: &["addressType", "endpoints", "ports", "metadata.labels"], columns: COLUMNS, ..Hooks::PLAIN };

const COLUMNS: &[Column] = &[
    columns::NAME,
    Column::text("AddressType", |slice, _| slice["addressType"].clone()),
    Column::text("Ports", |slice, _| {
        let shown = |port: &Value| port.get("port").map_or(port["name"].text().to_owned(), Value::to_string);
        abridged(slice["ports"].items().iter().map(shown))
    }),
    Column::text("Endpoints", |slice, _| {
        abridged(
            slice["endpoints"].items().iter().flat_map(|endpoint| endpoint["addresses"].texts()).map(str::to_owned),
        )
    }),
    columns::AGE,
];

fn abridged(parts: impl Iterator<Item = String>) -> Value {
    columns::or(columns::abridge(&parts.collect::<Vec<_>>()), "<unset>")
}
