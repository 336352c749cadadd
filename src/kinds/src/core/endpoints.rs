use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use super::network;
use crate::columns::{self, Column};
use crate::{Field, Hooks};

pub const HOOKS: Hooks = Hooks {
    create_on_update: true,
    validate,
    columns: &[columns::NAME, Column::text("Endpoints", |it, _| targets(&it["subsets"])), columns::AGE],
    ..Hooks::PLAIN
};

fn validate(endpoints: &Field) {
    for subset in endpoints.at("subsets").each() {
        let lists = [subset.at("addresses"), subset.at("notReadyAddresses")];
        if lists.iter().all(Field::is_empty) {
            subset.required("must specify `addresses` or `notReadyAddresses`");
        }
        for address in lists.iter().flat_map(Field::each) {
            network::endpoint_ip(&address.at("ip"));
            address.at("hostname").check_optional(names::dns_label);
            address.at("nodeName").check_given(names::dns_subdomain);
        }
        network::named_ports(&subset.at("ports"));
    }
}

fn targets(subsets: &Value) -> Value {
    let (mut shown, mut count) = (Vec::new(), 0);
    for subset in subsets.items() {
        let addresses = subset["addresses"].items();
        let ports = subset["ports"].as_array().map_or(&[Value::Null][..], Vec::as_slice);
        count += ports.len() * addresses.len();
        let pairs =
            ports.iter().flat_map(|port| addresses.iter().map(|address| (address["ip"].text(), port.get("port"))));
        shown.extend(pairs.take(3 - shown.len()).map(|pair| match pair {
            (address, None) => address.to_owned(),
            (address, Some(port)) if address.contains(':') => format!("[{address}]:{port}"),
            (address, Some(port)) => format!("{address}:{port}"),
        }));
    }
    match count {
        _ if subsets.is_null() => "<none>".into(),
        ..=3 => shown.join(",").into(),
        _ => format!("{} + {} more...", shown.join(","), count - 3).into(),
    }
}
