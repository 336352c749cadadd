//! Gives LoadBalancer Services the nodes' addresses. The proxy then takes their ports there.

use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Node, Service, ServicePort};
use coracle_api::{Change, Key, Resource, Typed, View};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Event, Request, Snapshot};
use serde_json::{Value, json};

const ENABLE_LABEL: &str = "svccontroller.k3s.cattle.io/enablelb";
const POOL_LABEL: &str = "svccontroller.k3s.cattle.io/lbpool";
/// No event tells that a program has let go of a port.
const RETRY_SECONDS: i64 = 30;

pub struct LoadBalancers {
    /// Whether a program of this machine listens on a port of a protocol. Taking that port would cut it off.
    pub is_listened_on: fn(&str, u16) -> bool,
}

pub fn is_listened_on(protocol: &str, port: u16) -> bool {
    let address = (Ipv4Addr::UNSPECIFIED, port);
    let bound = match protocol {
        "TCP" => TcpListener::bind(address).map(drop),
        "UDP" => UdpSocket::bind(address).map(drop),
        _ => Ok(()),
    };
    bound.is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
}

fn is_ours(service: &Service) -> bool {
    service.spec.or_empty().type_.or_empty() == "LoadBalancer" && service.spec.or_empty().load_balancer_class.is_none()
}

/// The addresses in its status.
pub(crate) fn granted(service: &Service) -> Vec<IpAddr> {
    let points =
        service.status.iter().filter_map(|status| status.load_balancer.as_ref()).flat_map(|it| it.ingress.or_empty());
    points.filter_map(|point| point.ip.or_empty().parse().ok()).collect()
}

/// Each serving node's external addresses, or failing those its internal ones.
fn offered(service: &View<Service>, nodes: &[View<Node>]) -> Vec<IpAddr> {
    let is_chosen = |node: &View<Node>| node.meta().labels.get(ENABLE_LABEL).is_some_and(|value| value == "true");
    let (spec, pool, has_chosen) =
        (service.spec.or_empty(), service.meta().labels.get(POOL_LABEL), nodes.iter().any(is_chosen));
    let serves = |node: &&View<Node>| {
        let is_ready =
            node.status.or_empty().conditions.or_empty().iter().any(|it| it.type_ == "Ready" && it.status == "True");
        is_ready
            && (!has_chosen
                || (is_chosen(node) && pool.is_none_or(|pool| node.meta().labels.get(POOL_LABEL) == Some(pool))))
    };
    let addresses = |node: &View<Node>| {
        let of_type = |kind: &str| {
            let own = node.status.or_empty().addresses.or_empty().iter().filter(|address| address.type_ == kind);
            Vec::from_iter(own.filter_map(|address| address.address.parse::<IpAddr>().ok()))
        };
        Some(of_type("ExternalIP")).filter(|all| !all.is_empty()).unwrap_or_else(|| of_type("InternalIP"))
    };
    let is_wanted = |address: &IpAddr| {
        spec.ip_families.or_empty().iter().any(|family| (family == "IPv4") == address.is_ipv4())
            && spec.load_balancer_ip.as_ref().is_none_or(|asked| asked.parse() == Ok(*address))
    };
    nodes.iter().filter(serves).flat_map(addresses).filter(is_wanted).collect()
}

impl LoadBalancers {
    /// A Service that has its addresses keeps them, unless an older one has them too.
    fn conflict(&self, service: &View<Service>, addresses: &[IpAddr], snapshot: &Snapshot) -> Option<String> {
        let age =
            |service: &View<Service>| (granted(service).is_empty(), service.meta().created, service.meta().key.clone());
        let mut rivals = snapshot.list::<Service>("");
        rivals.retain(|other| {
            is_ours(other) && age(other) < age(service) && granted(other).iter().any(|it| addresses.contains(it))
        });
        let taker = |port: &ServicePort| {
            let has_it = |other: &&View<Service>| {
                other
                    .spec
                    .or_empty()
                    .ports
                    .or_empty()
                    .iter()
                    .any(|it| (it.port, &it.protocol) == (port.port, &port.protocol))
            };
            let by_program = || {
                (self.is_listened_on)(port.protocol.or_empty(), port.port as u16)
                    .then(|| "a program on the node, or by the ingress".into())
            };
            let by_service = rivals.iter().find(has_it).map(|other| format!("the Service {}", other.meta().key));
            let (taker, protocol) = (by_service.or_else(by_program)?, port.protocol.or_empty());
            Some(format!("{protocol} port {} is in use by {taker}; choose another port", port.port))
        };
        service.spec.or_empty().ports.or_empty().iter().find_map(taker)
    }
}

impl Controller for LoadBalancers {
    fn name(&self) -> &'static str {
        "service-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Service::resource(), Node::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let matters =
            resource.plural == "nodes" || change.versions().filter_map(View::<Service>::of).any(|it| is_ours(&it));
        let all = if matters { snapshot.list::<Service>("") } else { Vec::new() };
        all.iter().filter(|service| is_ours(service)).map(|service| service.meta().key.clone()).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(service) = snapshot.get::<Service>(key).filter(|service| is_ours(service)) else {
            return Plan::default();
        };
        let (mut addresses, mut plan) = (offered(&service, &snapshot.list("")), Plan::default());
        let problem = match &service.spec.or_empty().load_balancer_ip {
            Some(asked) if addresses.is_empty() => Some((
                "UnavailableAddress",
                format!("no node that serves load balancers has the address {asked}; remove loadBalancerIP"),
            )),
            _ => self.conflict(&service, &addresses, snapshot).map(|why| ("PortConflict", why)),
        };
        if let Some((reason, why)) = problem {
            addresses.clear();
            let is_new = snapshot.recall::<String>() != Some(&why);
            plan.events.extend(is_new.then(|| Event::warning(Service::resource(), service.meta(), reason, &why)));
            plan = plan.remembering(why).waking_at(Some(time::after(now, RETRY_SECONDS)));
        }
        let points: Value = addresses.iter().map(|address| json!({"ip": address})).collect();
        let patch = json!({"status": {"loadBalancer": {"ingress": points}}});
        plan.then(
            (addresses != granted(&service))
                .then(|| Request::patch(Service::resource(), service.meta(), patch).at("status")),
        )
    }
}
