use coracle_api::json::Json;
use serde_json::Value;

use crate::columns::{self, Column};
use crate::core::network;
use crate::rules::{self, addresses, grammar};
use crate::{Field, Group, Hooks};
use coracle_api::names;

pub const GROUP: Group = Group {
    name: "discovery.k8s.io",
    kinds: &[("v1/endpointslices", &ENDPOINT_SLICE)],
    defaults: &[("discovery.v1.EndpointPort", |port| {
        port.or_set("name", "");
        port.or_set("protocol", "TCP");
    })],
};

const ENDPOINT_SLICE: Hooks = Hooks {
    generation: &["addressType", "endpoints", "ports", "metadata.labels"],
    prepare: |slice, _| rules::drop_fields(slice, &["endpoints.*.deprecatedTopology"]),
    validate,
    columns: COLUMNS,
    ..Hooks::PLAIN
};

fn validate(slice: &Field) {
    let family = slice.at("addressType");
    family.one_of_needed(&["FQDN", "IPv4", "IPv6"]);
    family.immutable();
    if family.text() == "FQDN" && slice.old.is_none() {
        family.warn("FQDN endpoints are deprecated");
    }
    if let Some(ports) = within(slice.at("ports"), 20_000) {
        Field::all_distinct(rules::each_at(&ports, "name"));
        for port in ports.each() {
            port.at("name").check_optional(names::dns_label);
            port.at("protocol").one_of(network::PROTOCOLS);
            port.at("appProtocol").check_given(names::qualified_name);
        }
    }
    let endpoints = slice.at("endpoints");
    if slice.old.is_none() || endpoints.changed() {
        within(endpoints, 1000).iter().flat_map(Field::each).for_each(|it| validate_endpoint(&it, family.text()));
    }
}

/// The list, unless it is too long to be worth checking.
fn within(list: Field, limit: usize) -> Option<Field> {
    list.max_items(limit);
    (list.items().len() <= limit).then_some(list)
}

fn validate_endpoint(endpoint: &Field, family: &str) {
    let list = endpoint.at("addresses");
    list.need();
    list.max_items(100);
    for address in list.each() {
        match (family, addresses::canonical_ip(address.text())) {
            ("FQDN", _) => address.check_needed(grammar::domain_name),
            ("IPv6", Some(problem)) => address.invalid(problem),
            ("IPv4" | "IPv6", _) => {
                network::endpoint_ip(&address);
                if network::parse_ip(address.text()).is_some_and(|ip| ip.is_ipv4() != (family == "IPv4")) {
                    list.with_value(&address).invalid(format_args!("must be an {family} address"));
                }
            }
            _ => {}
        }
    }
    endpoint.at("nodeName").check_given(names::dns_subdomain);
    endpoint.at("hostname").check_given(names::dns_label);
    for (path, grammar) in
        [("hints.forZones", names::label_value as fn(&str) -> _), ("hints.forNodes", names::dns_subdomain)]
    {
        let Some(hints) = within(endpoint.at(path), 8) else { return };
        Field::all_distinct(rules::each_at(&hints, "name"));
        rules::each_at(&hints, "name").for_each(|name| name.check(grammar));
    }
}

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
