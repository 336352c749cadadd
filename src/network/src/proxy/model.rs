//! Which addresses lead to which endpoints, from Services and EndpointSlices.

use std::collections::{BTreeSet, HashMap};
use std::net::{Ipv4Addr, SocketAddrV4};

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Service, ServicePort};
use coracle_api::types::discovery::v1::{Endpoint, EndpointSlice};
use coracle_api::{Key, View};

use super::Config;

/// One port of one Service.
#[derive(Debug, PartialEq)]
pub struct Frontend {
    pub service: Key,
    /// In lower case.
    pub protocol: &'static str,
    pub port: u16,
    pub cluster_address: Ipv4Addr,
    pub external_addresses: Vec<Ipv4Addr>,
    pub node_port: Option<u16>,
    pub internal_endpoints: Vec<SocketAddrV4>,
    pub external_endpoints: Vec<SocketAddrV4>,
    /// Outside clients reach only this node's endpoints, and keep their address.
    pub external_is_local: bool,
    pub sticky: bool,
}

pub fn frontends(services: &[View<Service>], slices: &[View<EndpointSlice>], config: &Config) -> Vec<Frontend> {
    let mut slices_of = HashMap::<Key, Vec<&EndpointSlice>>::new();
    for (service, slice) in slices.iter().filter_map(|slice| Some((crate::service_of(slice)?, slice))) {
        slices_of.entry(service).or_default().push(slice);
    }
    let ours = services
        .iter()
        .filter(|service| !service.meta().labels.contains_key("service.kubernetes.io/service-proxy-name"));
    let of_service = |service: &View<Service>| {
        let slices = slices_of.get(&service.meta().key).map_or(&[][..], Vec::as_slice);
        service
            .spec
            .or_empty()
            .ports
            .or_empty()
            .iter()
            .filter_map(|port| frontend(service, port, slices, config))
            .collect::<Vec<_>>()
    };
    ours.flat_map(of_service).collect()
}

fn frontend(
    service: &View<Service>,
    port: &ServicePort,
    slices: &[&EndpointSlice],
    config: &Config,
) -> Option<Frontend> {
    let (spec, key) = (service.spec.or_empty(), &service.meta().key);
    let endpoints = |policy: &Option<String>| match config.node_services.iter().find(|(service, _)| service == key) {
        Some((_, address)) => vec![*address],
        None => usable(slices, port, (policy.or_empty() == "Local").then_some(&config.node_name)),
    };
    Some(Frontend {
        service: key.clone(),
        protocol: ["tcp", "udp", "sctp"]
            .into_iter()
            .find(|name| name.eq_ignore_ascii_case(port.protocol.or_empty()))?,
        port: port.port.try_into().ok()?,
        cluster_address: spec.cluster_ip.or_empty().parse().ok()?,
        external_addresses: spec.external_ips.or_empty().iter().filter_map(|address| address.parse().ok()).collect(),
        node_port: port.node_port.and_then(|number| number.try_into().ok()),
        internal_endpoints: endpoints(&spec.internal_traffic_policy),
        external_endpoints: endpoints(&spec.external_traffic_policy),
        external_is_local: spec.external_traffic_policy.or_empty() == "Local",
        sticky: spec.session_affinity.or_empty() == "ClientIP",
    })
}

/// The ready endpoints; failing those, the ones that still serve as they terminate.
fn usable(slices: &[&EndpointSlice], port: &ServicePort, only_on: Option<&String>) -> Vec<SocketAddrV4> {
    let (mut ready, mut draining) = (BTreeSet::new(), BTreeSet::new());
    for slice in slices {
        let named = slice
            .ports
            .or_empty()
            .iter()
            .find(|own| own.name.or_empty() == port.name.or_empty() && own.protocol == port.protocol);
        let Some(number) = named.and_then(|named| u16::try_from(named.port?).ok()) else { continue };
        let is_near = |endpoint: &&Endpoint| only_on.is_none() || endpoint.node_name.as_ref() == only_on;
        for endpoint in slice.endpoints.iter().filter(is_near) {
            let address = endpoint
                .addresses
                .first()
                .and_then(|address| address.parse().ok())
                .map(|address| SocketAddrV4::new(address, number));
            let conditions = endpoint.conditions.clone().unwrap_or_default();
            if conditions.ready != Some(false) {
                ready.extend(address);
            } else if conditions.serving != Some(false) && conditions.terminating == Some(true) {
                draining.extend(address);
            }
        }
    }
    if ready.is_empty() { draining } else { ready }.into_iter().collect()
}
