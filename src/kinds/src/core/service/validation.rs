use std::collections::HashSet;

use coracle_api::json::Json;
use coracle_api::names;

use super::{has_health_check, is_exposed};
use crate::core::network;
use crate::{Field, metadata};

const ONLY_BALANCED: &str = "may only be used when `type` is 'LoadBalancer'";
const FIXED: &str = "may not change once set";
const TRAFFIC_POLICIES: &[&str] = &["Cluster", "Local"];

fn is_headless(addresses: &serde_json::Value) -> bool {
    addresses.texts().eq(["None"])
}

pub fn validate(service: &Field) {
    let (spec, annotations) = (service.at("spec"), service.at("metadata.annotations"));
    spec.at("type").one_of_needed(&["ClusterIP", "ExternalName", "LoadBalancer", "NodePort"]);
    if spec["type"] == "ExternalName" {
        spec.forbid_all(&["clusterIPs", "ipFamilies", "ipFamilyPolicy"], "may not be set for ExternalName services");
        let name = spec.at("externalName");
        name.with_value(&name.text().strip_suffix('.').unwrap_or(name.text()).into())
            .check_needed(names::dns_subdomain);
        spec.given("externalIPs").inspect(|list| list.warn("is ignored when spec.type is \"ExternalName\""));
    } else {
        spec.given("externalName").inspect(|name| name.warn("is ignored when spec.type is not \"ExternalName\""));
        cluster_addresses(&spec);
        if is_headless(&spec["clusterIPs"]) { headless(&spec) } else { spec.need_all(&["ports"]) }
    }
    ports(&spec);
    metadata::labels(&spec.at("selector"));
    spec.at("sessionAffinity").one_of_needed(&["ClientIP", "None"]);
    if spec["sessionAffinity"] == "ClientIP" {
        spec.at("sessionAffinityConfig.clientIP.timeoutSeconds").in_range(1..=86400);
    }
    spec.at("externalIPs").each().for_each(|address| network::endpoint_ip(&address));
    load_balancer(&spec, &annotations);
    traffic(&spec, &annotations);
    if spec.changed() {
        validate_update(&spec);
    }
}

fn headless(spec: &Field) {
    if super::has_node_ports(spec) {
        let why = format!("may not be set to 'None' for {} services", spec["type"].text());
        return spec.at("clusterIPs").each().for_each(|address| address.invalid(&why));
    }
    let affinity = (spec["sessionAffinity"] != "None").then_some("sessionAffinity");
    for ignored in ["loadBalancerIP", "externalIPs"].into_iter().chain(affinity).filter_map(|name| spec.given(name)) {
        ignored.warn("is ignored for headless services");
    }
}

fn ports(spec: &Field) {
    let ports = spec.at("ports");
    network::named_ports(&ports);
    Field::all_distinct(ports.each().filter_map(|port| port.given("name")));
    let (mut numbers, mut node_ports) = (HashSet::new(), HashSet::new());
    for port in ports.each() {
        let protocol = &port.value["protocol"];
        network::port_number_or_name(&port.at("targetPort"));
        if !numbers.insert((protocol, port["port"].int())) {
            port.duplicate();
        }
        let Some(node_port) = port.given("nodePort") else { continue };
        if spec["type"] == "ClusterIP" {
            node_port.forbidden("may not be used when `type` is 'ClusterIP'");
        }
        if !node_ports.insert((protocol, node_port.int())) {
            node_port.duplicate();
        }
    }
}

/// The addresses and families of a ServiceSpec. They must be sound before any address is allocated.
pub fn cluster_addresses(spec: &Field) {
    let (list, families) = (spec.at("clusterIPs"), spec.at("ipFamilies"));
    if list.is_empty() && !spec["clusterIP"].is_null() {
        list.required("");
    } else if !list.is_empty() && list[0] != spec["clusterIP"] {
        list.invalid("first value must match `clusterIP`");
    }
    families.each().for_each(|family| family.one_of(&["IPv4", "IPv6"]));
    Field::all_distinct(families.each());
    spec.at("ipFamilyPolicy").one_of_given(&["PreferDualStack", "RequireDualStack", "SingleStack"]);

    let skipped = usize::from(list[0] == "None");
    let parsed: Vec<_> = list.each().skip(skipped).filter_map(|address| network::ip(&address)).collect();
    if list.items().len() > 2 - skipped {
        list.invalid("may hold 'None' alone, or up to 2 addresses");
    }
    if parsed.len() < list.items().len() {
        return;
    }
    network::one_per_family(&list, &parsed);
    for ((field, address), family) in list.each().zip(parsed).zip(families.texts()) {
        if family == if address.is_ipv4() { "IPv6" } else { "IPv4" } {
            field.invalid(format!("expected an {family} value as indicated by `ipFamilies`"));
        }
    }
}

fn load_balancer(spec: &Field, annotations: &Field) {
    let ranges = spec.at_as("loadBalancerSourceRanges", "LoadBalancerSourceRanges");
    let annotated = annotations.key("service.beta.kubernetes.io/load-balancer-source-ranges");
    ranges.each().for_each(|range| _ = network::cidr(&range, true));
    if ranges.is_empty() && !annotated.text().trim().is_empty() {
        annotated.text().split(',').for_each(|range| _ = network::cidr(&annotated.with_value(&range.into()), true));
    }
    if spec["type"] == "LoadBalancer" {
        return spec.at("loadBalancerClass").check_given(names::qualified_name);
    }
    spec.forbid_all(&["allocateLoadBalancerNodePorts", "loadBalancerClass"], ONLY_BALANCED);
    [ranges, annotated].iter().find(|field| !field.is_null()).inspect(|field| field.forbidden(ONLY_BALANCED));
}

fn traffic(spec: &Field, annotations: &Field) {
    let (policy, port) = (spec.at("externalTrafficPolicy"), spec.at("healthCheckNodePort"));
    if is_exposed(spec) {
        policy.one_of_needed(TRAFFIC_POLICIES);
    } else if !policy.is_empty() {
        policy.invalid("may only be set for externally-accessible services");
    }
    if has_health_check(spec) {
        port.need().inspect(|port| network::port_number(port));
    } else if !port.is_empty() {
        port.invalid("may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'");
    }
    spec.at("internalTrafficPolicy").one_of_given(TRAFFIC_POLICIES);
    spec.at("trafficDistribution").one_of_given(&["PreferClose", "PreferSameZone", "PreferSameNode"]);

    let mode = annotations.key("service.kubernetes.io/topology-mode");
    let hints = annotations.key("service.kubernetes.io/topology-aware-hints");
    if !hints.is_null() {
        hints.warn("deprecated; use service.kubernetes.io/topology-mode");
        if !mode.is_null() && mode.value != hints.value {
            mode.invalid(format!("must match {} when both are specified", hints.path));
        }
    }
}

fn validate_update(spec: &Field) {
    let (new, old) = (spec.value, spec.before());
    if new["type"] == "LoadBalancer" && old["type"] == "LoadBalancer" && spec.at("loadBalancerClass").changed() {
        spec.at("loadBalancerClass").invalid(FIXED);
    }
    if has_health_check(new) && has_health_check(old) && spec.at("healthCheckNodePort").changed() {
        spec.at("healthCheckNodePort").forbidden("field is immutable");
    }
    if new["type"] == "ExternalName" || old["type"] == "ExternalName" {
        return;
    }
    // A second family may come and go; what stays must stay the same.
    let addresses = spec.at("clusterIPs");
    addresses.each().filter(|it| it.changed() && !it.before().is_null()).for_each(|it| it.invalid(FIXED));
    let families = spec.at("ipFamilies");
    let is_reordered = families.texts().zip(families.before().texts()).any(|(now, before)| now != before);
    if is_reordered && !is_headless(&addresses) && !is_headless(addresses.before()) {
        families.reported_as("spec.ipFamilies[0]").invalid(FIXED);
    }
}

pub fn validate_status(service: &Field) {
    let ingress = service.at("status.loadBalancer.ingress");
    if service["spec"]["type"] != "LoadBalancer" && !ingress.is_empty() {
        return ingress.forbidden("may only be used when `spec.type` is 'LoadBalancer'");
    }
    for point in ingress.each() {
        match point.given("ip") {
            Some(address) => {
                network::ip(&address);
                point.at("ipMode").one_of_needed(&["Proxy", "VIP"]);
            }
            None => point.forbid_all(&["ipMode"], "may not be specified when `ip` is not set"),
        }
        point.at("hostname").check_optional(|name| names::dns_subdomain(name).or(network::not_an_address(name)));
    }
}
