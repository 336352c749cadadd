//! Starts the node's network: pod links, policies, the Service proxy and DNS.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use coracle_api::types::core::v1::Service;
use coracle_api::{Key, Typed};
use coracle_client::{Caches, Client, DeleteOptions, Request, Verb};
use coracle_host::tasks::Tasks;
use coracle_network::links::Links;
use coracle_network::nft::Monitor;
use coracle_network::policy::{self, Enforcer};
use coracle_network::{RoutedPods, dns, host, nodes, proxy};
use serde_json::json;

use super::node::{Access, Warner};
use super::{Identity, Options};
use crate::dev::HostSide;

/// Marks the DNS Service as the built-in one, and holds its node-side port for a proxy in another process.
pub const DNS_PORT_ANNOTATION: &str = "coracle/node-port";

pub fn dns_service() -> Key {
    Key::new("kube-system", "kube-dns")
}

fn dns_listener(options: &Options) -> Option<SocketAddr> {
    (!options.is_disabled("coredns")).then(|| SocketAddr::new(options.network.pod_ranges().gateways()[0], dns::PORT))
}

/// `None` if the user's CNI plug-ins connect the pods.
pub(super) async fn pods(
    options: &Options,
    identity: &Identity,
    caches: &Caches,
) -> anyhow::Result<Option<Arc<RoutedPods>>> {
    let network = &options.network;
    if network.pod_ranges().is_foreign {
        if !network.disable_network_policy {
            tracing::warn!(
                "with --flannel-backend=none, NetworkPolicies are left to your CNI plug-in; --disable-network-policy silences this"
            );
        }
        return network.pod_ranges().add_node_link(&Links::connect()?).await.map(|()| None);
    }
    let dns = dns_listener(options).map(|listener| policy::Dns { service: network.dns_address(), listener });
    let policies = (!network.disable_network_policy).then(|| Enforcer::new(&identity.name, dns, caches));
    RoutedPods::new(network.pod_ranges(), policies).await.map(Some)
}

/// `pods` must have adopted those that run.
pub(super) async fn start(
    options: &Arc<Options>,
    identity: &Identity,
    pods: Option<&Arc<RoutedPods>>,
    warner: &Warner,
    access: &Access,
    tasks: &Tasks,
) -> anyhow::Result<()> {
    let (network, monitor) = (&options.network, Monitor::default());
    let (name, caches) = (identity.name.clone(), access.caches.clone());
    let start_proxy = {
        let (options, name, caches) = (options.clone(), name.clone(), caches.clone());
        let (monitor, tasks) = (monitor.clone(), tasks.clone());
        move || start_proxy(options.clone(), name.clone(), caches.clone(), monitor.clone(), tasks.clone())
    };
    let start_dns = {
        let (options, tasks) = (options.clone(), tasks.clone());
        move || start_dns(options.clone(), caches.clone(), tasks.clone())
    };
    let rules = async {
        match pods {
            Some(pods) => pods.keep_rules(access.has_api, &monitor, tasks).await,
            None => Ok(()),
        }
    };
    if access.has_api {
        tokio::try_join!(start_proxy(), start_dns(), rules)?;
    } else {
        rules.await?;
        tasks.spawn("proxy-start", start_proxy);
        tasks.spawn("dns-start", start_dns);
    }
    let config = nodes::Config {
        node_name: name,
        ranges: network.pod_ranges(),
        backend: if network.flannel_backend == "vxlan" { nodes::Backend::Vxlan } else { nodes::Backend::Routes },
        mtu: network.node_mtu,
        warn: warner.about("NodeNetworkProblem"),
    };
    if pods.is_some() {
        nodes::start(config, &access.caches, &monitor, tasks);
    }
    monitor.start(tasks);
    host::firewall::watch(network.cluster_cidr.clone(), &monitor, warner.about("FirewallDropsPodTraffic"), tasks);
    Ok(())
}

/// Like [`start_dns`], it waits until the Services are known.
async fn start_proxy(
    options: Arc<Options>,
    node_name: String,
    caches: Caches,
    monitor: Monitor,
    tasks: Tasks,
) -> anyhow::Result<()> {
    let config = proxy::Config {
        node_name,
        cluster_ranges: options.network.cluster_cidr.clone(),
        node_services: Vec::from_iter(dns_listener(&options).map(|listener| (dns_service(), listener))),
    };
    if options.network.disable_kube_proxy { Ok(()) } else { proxy::start(config, &caches, &monitor, &tasks).await }
}

async fn start_dns(options: Arc<Options>, caches: Caches, tasks: Tasks) -> anyhow::Result<()> {
    let (keeper, network) = (crate::appliance::keeper(), &options.network);
    let Some(address) = dns_listener(&options) else {
        keeper.release(&[dns::PORT]);
        return Ok(());
    };
    let upstream: Arc<dyn dns::Upstream> = match options.host_side.clone() {
        Some(folder) => Arc::new(HostSide(folder)),
        None => Arc::new(dns::ResolvConf(network.resolv_conf.clone())),
    };
    let stub = |(domain, servers)| (domain, Arc::new(dns::Servers(servers)) as Arc<dyn dns::Upstream>);
    let stub_domains = network.dns_stub_domain.iter().cloned().map(stub).collect();
    let config = dns::Config {
        address,
        domain: network.cluster_domain.clone(),
        upstream,
        stub_domains,
        hosts: network.dns_host.clone(),
    };
    dns::start(config, keeper, &caches, &tasks).await
}

/// The Service only holds the address. Each node's proxy sends it to that node's own DNS server.
pub(super) async fn settle_dns_service(client: &dyn Client, options: &Options) -> anyhow::Result<()> {
    let (key, address) = (dns_service(), options.network.dns_address().to_string());
    let stored = client.call(Request::new(Service::resource(), &key, Verb::Get)).await.ok();
    let request = match (stored, options.is_disabled("coredns")) {
        (Some(stored), true) if stored.value()["metadata"]["annotations"].get(DNS_PORT_ANNOTATION).is_some() => {
            Request::delete(Service::resource(), &stored.meta, DeleteOptions::default())
        }
        (_, true) => return Ok(()),
        (Some(stored), false) => {
            let stored = stored.value()["spec"]["clusterIP"].take();
            anyhow::ensure!(
                stored == address,
                "this cluster's DNS address is {stored}, not {address}; start with the --service-cidr and --cluster-dns that it was made with"
            );
            return Ok(());
        }
        (None, false) => {
            let labels = json!({"k8s-app": "kube-dns", "kubernetes.io/cluster-service": "true"});
            let annotations = json!({DNS_PORT_ANNOTATION: dns::PORT.to_string()});
            let ports = json!([{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53, "protocol": "TCP"}]);
            let metadata =
                json!({"name": *key.name, "namespace": *key.namespace, "labels": labels, "annotations": annotations});
            Request::create(
                Service::resource(),
                json!({"metadata": metadata, "spec": {"clusterIP": address, "ports": ports}}),
            )
        }
    };
    client.call(request).await.map(drop).context("cannot set up the DNS Service")
}
