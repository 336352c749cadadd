//! Which addresses lead to which endpoints, from a Service and its EndpointSlices.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use coracle_api::View;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Service, ServicePort};
use coracle_api::types::discovery::v1::{Endpoint, EndpointSlice};
use ipnet::IpNet;

use crate::Family;
use crate::nft::syntax::transport;

/// Where the proxy runs.
pub struct Here<'a> {
    pub node: &'a str,
    pub zone: Option<&'a str>,
    /// If the node answers the Service itself, on all its ports.
    pub own_server: Option<SocketAddr>,
}

/// One port of one Service, in one family.
#[derive(Clone, Debug, PartialEq)]
pub struct Frontend {
    /// In lower case.
    pub protocol: &'static str,
    pub port: u16,
    pub cluster_address: IpAddr,
    pub external_addresses: Vec<IpAddr>,
    pub balancer_addresses: Vec<IpAddr>,
    /// Who may use those. With none listed in any family, everyone.
    pub source_ranges: Option<Vec<IpNet>>,
    pub node_port: Option<u16>,
    pub endpoints: Vec<SocketAddr>,
    /// Those on this node.
    pub local_endpoints: Vec<SocketAddr>,
    pub internal_is_local: bool,
    /// Outside clients reach only this node's endpoints, and keep their address.
    pub external_is_local: bool,
    pub affinity_seconds: Option<i32>,
}

pub fn is_ours(service: &View<Service>) -> bool {
    !service.meta().labels.contains_key("service.kubernetes.io/service-proxy-name")
}

pub fn frontends(service: &Service, slices: &[View<EndpointSlice>], family: Family, here: &Here) -> Vec<Frontend> {
    let spec = service.spec.or_empty();
    let of_family = |texts: &mut dyn Iterator<Item = &String>| -> Vec<IpAddr> {
        texts.filter_map(|text| text.parse().ok()).filter(|address| family.has(address)).collect()
    };
    let balancers =
        service.status.iter().filter_map(|status| status.load_balancer.as_ref()).flat_map(|it| it.ingress.or_empty());
    let balancers =
        of_family(&mut balancers.filter(|it| it.ip_mode.or_empty() != "Proxy").filter_map(|it| it.ip.as_ref()));
    let ranges = spec.load_balancer_source_ranges.as_ref().map(|ranges| {
        let parsed = ranges.iter().filter_map(|text| text.trim().parse::<IpNet>().ok());
        Vec::from_iter(parsed.filter(|range| family.has(&range.addr())))
    });
    let timeout = spec.session_affinity_config.as_ref().and_then(|config| config.client_ip.as_ref()?.timeout_seconds);
    let frontend = |port: &ServicePort| {
        let candidates = candidates(slices, port, family);
        let local: Vec<_> = candidates.iter().filter(|(_, it)| it.node_name.or_empty() == here.node).copied().collect();
        let own = here.own_server.map(|address| vec![address]);
        Some(Frontend {
            protocol: transport(port.protocol.or_empty())?,
            port: port.port.try_into().ok()?,
            cluster_address: *of_family(&mut spec.cluster_ips.or_empty().iter()).first()?,
            external_addresses: of_family(&mut spec.external_ips.or_empty().iter()),
            balancer_addresses: balancers.clone(),
            source_ranges: ranges.clone(),
            node_port: port.node_port.and_then(|number| number.try_into().ok()),
            endpoints: own.clone().unwrap_or_else(|| usable(&nearest(candidates, here))),
            local_endpoints: own.unwrap_or_else(|| usable(&local)),
            internal_is_local: spec.internal_traffic_policy.or_empty() == "Local",
            external_is_local: spec.external_traffic_policy.or_empty() == "Local",
            affinity_seconds: timeout.filter(|_| spec.session_affinity.or_empty() == "ClientIP"),
        })
    };
    spec.ports
        .or_empty()
        .iter()
        .filter(|_| here.own_server.is_none_or(|it| family.has(&it.ip())))
        .filter_map(frontend)
        .collect()
}

type Candidate<'a> = (SocketAddr, &'a Endpoint);

fn candidates<'a>(slices: &'a [View<EndpointSlice>], port: &ServicePort, family: Family) -> Vec<Candidate<'a>> {
    let mut found = Vec::new();
    for slice in slices {
        let mut ports = slice.ports.or_empty().iter();
        let named = ports.find(|own| own.name.or_empty() == port.name.or_empty() && own.protocol == port.protocol);
        let Some(number) = named.and_then(|named| u16::try_from(named.port?).ok()) else { continue };
        found.extend(slice.endpoints.iter().filter_map(|endpoint| {
            let address = endpoint.addresses.first()?.parse().ok().filter(|address| family.has(address))?;
            Some((SocketAddr::new(address, number), endpoint))
        }));
    }
    found
}

/// Those of a Service's port, in any family and on any node.
pub fn usable_endpoints(slices: &[View<EndpointSlice>], port: &ServicePort) -> Vec<SocketAddr> {
    usable(&Family::BOTH.map(|family| candidates(slices, port, family)).concat())
}

fn is_ready(endpoint: &Endpoint) -> bool {
    endpoint.conditions.as_ref().is_none_or(|conditions| conditions.ready != Some(false))
}

/// Hints count only if every ready endpoint has them, and one is for here. Those for nodes come before those for zones.
fn nearest<'a>(all: Vec<Candidate<'a>>, here: &Here) -> Vec<Candidate<'a>> {
    let for_node =
        |it: &Endpoint| Some(it.hints.as_ref()?.for_nodes.as_ref()?.iter().any(|hint| hint.name == here.node));
    let for_zone =
        |it: &Endpoint| Some(it.hints.as_ref()?.for_zones.as_ref()?.iter().any(|hint| Some(&*hint.name) == here.zone));
    let hinted = |is_for_here: &dyn Fn(&Endpoint) -> Option<bool>| {
        let ready = all.iter().filter(|(_, endpoint)| is_ready(endpoint));
        let judged = ready.map(|it| Some(is_for_here(it.1)?.then_some(*it))).collect::<Option<Vec<_>>>()?;
        Some(Vec::from_iter(judged.into_iter().flatten())).filter(|near| !near.is_empty())
    };
    hinted(&for_node).or_else(|| hinted(&for_zone)).unwrap_or(all)
}

/// The ready endpoints; failing those, the ones that still serve as they terminate.
fn usable(candidates: &[Candidate]) -> Vec<SocketAddr> {
    let is_draining = |it: &Endpoint| {
        it.conditions.as_ref().is_some_and(|it| it.serving != Some(false) && it.terminating == Some(true))
    };
    let those = |test: &dyn Fn(&Endpoint) -> bool| {
        BTreeSet::from_iter(candidates.iter().filter(|it| test(it.1)).map(|it| it.0))
    };
    Some(those(&is_ready))
        .filter(|ready| !ready.is_empty())
        .unwrap_or_else(|| those(&is_draining))
        .into_iter()
        .collect()
}

/// For a load balancer's health check. A pod with an address in each family counts once.
pub fn ready_on_node(slices: &[View<EndpointSlice>], node: &str) -> usize {
    let count = |kind: &str| {
        let endpoints = slices.iter().filter(|slice| slice.address_type == kind).flat_map(|slice| &slice.endpoints);
        let near = endpoints.filter(|it| is_ready(it) && it.node_name.or_empty() == node);
        BTreeSet::from_iter(near.filter_map(|endpoint| endpoint.addresses.first())).len()
    };
    count("IPv4").max(count("IPv6"))
}

#[cfg(test)]
mod tests {
    use coracle_api::{Object, Typed};
    use serde_json::{Value, json};

    use super::*;

    /// The last bytes of the endpoints that node `a` in zone `z` uses: for the cluster, and locally.
    fn chosen(mut endpoints: Value) -> [Vec<String>; 2] {
        for (index, endpoint) in endpoints.as_array_mut().unwrap().iter_mut().enumerate() {
            endpoint["addresses"] = json!([format!("10.0.0.{index}")]);
        }
        let slice = json!({"metadata": {"name": "s"}, "addressType": "IPv4", "endpoints": endpoints, "ports": [{"port": 80, "protocol": "TCP"}]});
        let service =
            Service::decode(br#"{"spec": {"clusterIPs": ["10.43.0.9"], "ports": [{"port": 80, "protocol": "TCP"}]}}"#)
                .unwrap();
        let here = Here { node: "a", zone: Some("z"), own_server: None };
        let found = frontends(&service, &[View::of(&Object::from_value(&slice)).unwrap()], Family::V4, &here).remove(0);
        [found.endpoints, found.local_endpoints]
            .map(|all| all.iter().map(|it| it.ip().to_string()[7..].into()).collect())
    }

    #[test]
    fn terminating_endpoints_serve_only_where_none_is_ready() {
        let draining = json!({"nodeName": "a", "conditions": {"ready": false, "serving": true, "terminating": true}});
        assert_eq!(chosen(json!([draining, {"nodeName": "b"}, {"conditions": {"ready": false}}])), [["1"], ["0"]]);
    }

    #[test]
    fn hints_count_only_when_all_have_them_and_one_is_for_here() {
        let hinted =
            |node: &str, zone: &str| json!({"hints": {"forNodes": [{"name": node}], "forZones": [{"name": zone}]}});
        assert_eq!(chosen(json!([hinted("a", "z"), hinted("b", "z")]))[0], ["0"]);
        assert_eq!(chosen(json!([hinted("c", "y"), hinted("b", "z")]))[0], ["1"]);
        assert_eq!(chosen(json!([hinted("c", "y"), hinted("b", "x")]))[0], ["0", "1"]);
        assert_eq!(chosen(json!([hinted("a", "z"), {}]))[0], ["0", "1"]);
    }
}
