use std::collections::BTreeSet;

use coracle_api::json::Json;
use serde_json::Value;

use crate::columns::{self, Column, join, or, or_none};

pub const COLUMNS: &[Column] = &[
    columns::NAME,
    Column::text("Type", |service, _| service["spec"]["type"].clone()),
    Column::text("Cluster-IP", |service, _| or_none(service["spec"]["clusterIP"].text())),
    Column::text("External-IP", |service, _| external(service)),
    Column::text("Port(s)", |service, _| or_none(join(service["spec"]["ports"].items().iter().map(port)))),
    columns::AGE,
    Column::text("Selector", |service, _| columns::labels(&service["spec"]["selector"])).wide(),
];

fn external(service: &Value) -> Value {
    let spec = &service["spec"];
    match spec["type"].text() {
        "ExternalName" => spec["externalName"].text().into(),
        "LoadBalancer" => {
            let ingress = service["status"]["loadBalancer"]["ingress"].items().iter();
            let assigned: BTreeSet<_> =
                ingress.filter_map(|point| point["ip"].as_str().or(point["hostname"].as_str())).collect();
            or(join(assigned.into_iter().chain(spec["externalIPs"].texts())), "<pending>")
        }
        _ => or_none(join(spec["externalIPs"].texts())),
    }
}

fn port(port: &Value) -> String {
    let node_port = port.get("nodePort").map_or(String::new(), |number| format!(":{number}"));
    format!("{}{node_port}/{}", port["port"], port["protocol"].text())
}
