//! The ranges that Services' addresses come from, and the addresses that are taken.

use coracle_api::json::Json;
use coracle_api::names;

use crate::columns::{self, Column};
use crate::core::network;
use crate::rules::{self, addresses, cells};
use crate::{Field, Hooks};

pub const IP_ADDRESS: Hooks = Hooks {
    name: addresses::canonical_ip,
    validate: validate_address,
    columns: &[
        columns::NAME,
        Column::text("ParentRef", |address, _| {
            let part = |name: &str| address["spec"]["parentRef"][name].text();
            let resource = cells::in_group(part("resource"), part("group")).to_lowercase();
            let parts = [&resource, part("namespace"), part("name")];
            parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/").into()
        }),
    ],
    ..Hooks::PLAIN
};

pub const SERVICE_CIDR: Hooks = Hooks {
    status_on_create: true,
    validate: validate_ranges,
    parts: &[rules::bare_status(|_| {})],
    columns: &[
        columns::NAME,
        Column::text("CIDRs", |it, _| columns::join(it["spec"]["cidrs"].texts()).into()),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

fn validate_address(address: &Field) {
    let parent = address.at("spec.parentRef");
    parent.immutable();
    if parent.need().is_some() {
        parent.at("group").check_optional(names::dns_subdomain);
        parent.at("resource").check_needed(names::path_segment);
        parent.at("name").check_needed(names::path_segment);
        parent.at("namespace").check_optional(names::path_segment);
    }
}

fn validate_ranges(object: &Field) {
    let ranges = object.at("spec.cidrs");
    match (ranges.old.map(|old| old.items().len()), ranges.items().len()) {
        (Some(before), now) if before == now => return ranges.each().for_each(|range| range.immutable()),
        // A second family may be added.
        (Some(1), 2) => ranges.each().take(1).for_each(|range| range.immutable()),
        (Some(_), _) => return ranges.immutable(),
        (None, 0) => return ranges.required("at least one CIDR required"),
        (None, 3..) => return ranges.invalid("may only hold up to 2 values"),
        (None, _) => {}
    }
    ranges.each().for_each(|range| range.check(addresses::canonical_range));
    let families: Vec<_> =
        ranges.texts().filter_map(network::parse_cidr).map(|it| it.addr().to_canonical().is_ipv4()).collect();
    if matches!(families[..], [one, other] if one == other) {
        ranges.invalid("may hold no more than one range of each IP family");
    }
}
