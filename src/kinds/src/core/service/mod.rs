mod columns;
pub mod validation;

use coracle_api::json::Json;
use coracle_api::names;
use serde_json::{Value, json};

use crate::{Hooks, Part};

pub const HOOKS: Hooks = Hooks {
    name: names::dns_1035_label,
    create_on_update: true,
    prepare,
    validate: validation::validate,
    parts: &[Part { validate: validation::validate_status, ..Part::STATUS }],
    returns_deleted: true,
    columns: columns::COLUMNS,
    ..Hooks::PLAIN
};

pub fn defaults(service: &mut Value) {
    let spec = &mut service["spec"];
    spec.or_set("type", "ClusterIP");
    spec.or_set("sessionAffinity", "None");
    match spec["sessionAffinity"].text() {
        "None" => drop(spec.remove("sessionAffinityConfig")),
        "ClientIP" => spec["sessionAffinityConfig"]["clientIP"].or_set("timeoutSeconds", 10800),
        _ => {}
    }
    for port in spec.items_mut("ports").iter_mut().filter(|port| port["targetPort"] == 0 || port["targetPort"] == "") {
        port["targetPort"] = port["port"].clone();
    }
    if is_exposed(spec) {
        spec.or_set("externalTrafficPolicy", "Cluster");
    }
    if matches!(spec["type"].text(), "ClusterIP" | "NodePort" | "LoadBalancer") {
        spec.or_set("internalTrafficPolicy", "Cluster");
    }
    if spec["type"] == "LoadBalancer" {
        spec.or_set("allocateLoadBalancerNodePorts", true);
        for ingress in
            service["status"]["loadBalancer"].items_mut("ingress").iter_mut().filter(|ingress| !ingress["ip"].is_null())
        {
            ingress.or_set("ipMode", "VIP");
        }
    }
}

fn has_node_ports(spec: &Value) -> bool {
    matches!(spec["type"].text(), "NodePort" | "LoadBalancer")
}

fn is_exposed(spec: &Value) -> bool {
    has_node_ports(spec) || (spec["type"] == "ClusterIP" && !spec["externalIPs"].is_null())
}

fn has_health_check(spec: &Value) -> bool {
    spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local"
}

/// A field that only some types of Service have, and whether this one does.
type Conditional = (&'static str, fn(&Value) -> bool);
const CONDITIONAL: &[Conditional] = &[
    ("clusterIP", |spec| spec["type"] != "ExternalName"),
    ("clusterIPs", |spec| spec["type"] != "ExternalName"),
    ("ipFamilies", |spec| spec["type"] != "ExternalName"),
    ("ipFamilyPolicy", |spec| spec["type"] != "ExternalName"),
    ("healthCheckNodePort", has_health_check),
    ("externalTrafficPolicy", is_exposed),
    ("allocateLoadBalancerNodePorts", |spec| spec["type"] == "LoadBalancer"),
    ("loadBalancerClass", |spec| spec["type"] == "LoadBalancer"),
];

fn prepare(new: &mut Value, old: Option<&Value>) {
    if let Some(old) = old {
        carry_over(&mut new["spec"], &old["spec"]);
        if new["spec"]["type"] != "LoadBalancer" {
            new["status"].put("loadBalancer", json!({}));
        }
    }
    let spec = &mut new["spec"];
    if let Some(address) = spec.get("clusterIP").cloned() {
        // An old client changes the single field and sends the list back untouched.
        if old.is_some_and(|old| old["spec"]["clusterIP"] != address && old["spec"]["clusterIPs"] == spec["clusterIPs"])
        {
            spec.remove("clusterIPs");
        }
        spec.or_set("clusterIPs", vec![address]);
    }
    if spec["type"] == "ExternalName" && matches!(spec["internalTrafficPolicy"].text(), "Cluster" | "Local") {
        spec.remove("internalTrafficPolicy");
    }
}

/// An update keeps what the server allocated and the manifest does not name, and sheds what its new type cannot have.
fn carry_over(spec: &mut Value, old: &Value) {
    for (name, applies) in CONDITIONAL.iter().filter(|(_, applies)| applies(old)) {
        if !applies(spec) && spec[name] == old[name] {
            spec.remove(name);
        } else if applies(spec) && matches!(*name, "clusterIP" | "clusterIPs" | "healthCheckNodePort") {
            spec.or_set(name, old[name].clone());
        }
    }
    let node_ports = |spec: &Value| -> Vec<i64> {
        spec["ports"].items().iter().filter_map(|port| port["nodePort"].as_i64()).collect()
    };
    let (had, has, keeps_them) = (node_ports(old), node_ports(spec), has_node_ports(spec));
    for port in spec.items_mut("ports").iter_mut().filter(|_| has_node_ports(old)) {
        let namesake = old["ports"].items().iter().find(|other| other["name"] == port["name"]);
        match namesake.and_then(|other| other["nodePort"].as_i64()) {
            Some(number) if keeps_them && !has.contains(&number) => port.or_set("nodePort", number),
            _ if !keeps_them && has.iter().all(|number| had.contains(number)) => drop(port.remove("nodePort")),
            _ => {}
        }
    }
}
