//! Starts the node's components: network, proxy, DNS, runtime and kubelet.

use std::net::SocketAddrV4;
use std::sync::Arc;

use anyhow::Context;
use coracle_api::patch::PatchKind;
use coracle_api::types::core::v1::{Node, Service};
use coracle_api::{Key, Typed, User};
use coracle_apiserver::Api;
use coracle_client::{Caches, Client, Request, Verb};
use coracle_host::tasks::Tasks;
use coracle_kubelet::Kubelet;
use coracle_network::{RoutedPods, dns, proxy};
use coracle_runtime::Builtin;
use serde_json::json;

use super::{Identity, Options, image_store, kubelet_api, pulls};
use crate::dev::HostSide;

pub async fn start(
    options: &Options,
    identity: &Identity,
    api: &Arc<Api>,
    caches: &Caches,
    tasks: &Tasks,
) -> anyhow::Result<()> {
    let (pod_range, folder, images) =
        (options.pod_range(), options.data_dir.join("agent"), image_store(&options.data_dir));
    let puller = pulls::start(options, identity, api, tasks);
    let upstream: Arc<dyn dns::Upstream> = match options.host_side.clone() {
        Some(folder) => Arc::new(HostSide(folder)),
        None => Arc::new(dns::ResolvConf(options.resolv_conf.clone())),
    };
    let network = Arc::new(RoutedPods::start(pod_range, options.service_cidr).await?);

    let (dns_service, dns_address) =
        (Key::new("kube-system", "kube-dns"), SocketAddrV4::new(RoutedPods::gateway(pod_range), dns::PORT));
    let as_server = api.client(User::new("system:apiserver", &[User::MASTERS]), "coracle");
    ensure_dns_service(&*as_server, &dns_service, options).await?;
    dns::start(dns_address, &options.cluster_domain, upstream, caches, tasks).await?;

    let config = proxy::Config {
        nft: proxy::find_nft()?,
        node_name: identity.name.clone(),
        cluster_range: options.cluster_cidr,
        service_range: options.service_cidr,
        node_services: vec![(dns_service, dns_address)],
    };
    let sandboxes = folder.join("sandboxes");
    let ((), runtime) =
        tokio::try_join!(proxy::start(config, caches, tasks), Builtin::start(&sandboxes, images, puller, network))?;

    let config = coracle_kubelet::Config {
        node_name: identity.name.clone(),
        node_address: identity.address.into(),
        pod_range: pod_range.to_string(),
        cluster_dns: options.dns_address().into(),
        cluster_domain: options.cluster_domain.clone(),
        resolv_conf: options.resolv_conf.clone(),
        root: std::path::absolute(folder.join("kubelet"))?,
        log_root: "/var/log".into(),
        settings: options.node.settings(&folder)?,
    };
    let client = api.client(User::new(format!("system:node:{}", identity.name), &["system:nodes"]), "kubelet");
    let kubelet = Kubelet::start(config, client, caches, Arc::new(runtime), tasks).await?;
    kubelet_api::serve(options, identity, api, &kubelet).await?;
    mark_as_control_plane(&*as_server, &identity.name).await
}

/// A node may not give itself a role, so the server does.
async fn mark_as_control_plane(client: &dyn Client, node: &str) -> anyhow::Result<()> {
    let patch = json!({"metadata": {"labels": {"node-role.kubernetes.io/control-plane": "true"}}});
    let request = Request::new(Node::resource(), &Key::cluster(node), Verb::Patch(PatchKind::Merge, patch));
    client.call(request).await.map(drop).context("cannot label the node with its role")
}

/// The Service only holds the address. Each node's proxy sends it to that node's own DNS server.
async fn ensure_dns_service(client: &dyn Client, key: &Key, options: &Options) -> anyhow::Result<()> {
    let address = options.dns_address().to_string();
    if let Ok(stored) = client.call(Request::new(Service::resource(), key, Verb::Get)).await {
        let stored = stored.value()["spec"]["clusterIP"].take();
        anyhow::ensure!(
            stored == address,
            "this cluster's DNS address is {stored}, not {address}; start with the --service-cidr and --cluster-dns that it was made with"
        );
        return Ok(());
    }
    let service = json!({
        "metadata": {"name": *key.name, "namespace": *key.namespace, "labels": {"k8s-app": "kube-dns", "kubernetes.io/cluster-service": "true"}},
        "spec": {"clusterIP": address, "ports": [{"name": "dns", "port": 53, "protocol": "UDP"}, {"name": "dns-tcp", "port": 53, "protocol": "TCP"}]},
    });
    client.call(Request::create(Service::resource(), service)).await.map(drop).context("cannot create the DNS Service")
}
