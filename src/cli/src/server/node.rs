//! Starts a node's components, on a server or an agent: network, proxy, DNS, runtime and kubelet.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use coracle_addons::metrics::Metrics;
use coracle_api::json::Json;
use coracle_api::types::discovery::v1::EndpointSlice;
use coracle_api::{Key, Meta, Typed, types};
use coracle_client::{Caches, Client, Event, Recorder};
use coracle_host::tasks::Tasks;
use coracle_kubelet::Kubelet;
use coracle_pki::Presented;
use tokio::sync::Notify;

use super::node_services::NodeServices;
use super::{Identity, Options, network, runtime};

/// How a node reaches the cluster, and how it shows itself.
pub struct Access {
    /// With the node's identity.
    pub client: Arc<dyn Client>,
    pub caches: Caches,
    pub is_agent: bool,
    /// Whether a server answers just now. If not, nothing waits for one.
    pub has_api: bool,
    pub certificate: Arc<Presented>,
    pub client_authority: String,
}

pub struct Node {
    pub kubelet: Arc<Kubelet>,
    pub services: Arc<NodeServices>,
}

pub async fn start(options: &Arc<Options>, identity: &Identity, access: Access, tasks: &Tasks) -> anyhow::Result<Node> {
    let (folder, ranges) = (options.data_dir.join("agent"), &options.network);
    let (caches, mut settings) = (&access.caches, options.node.settings(&folder)?);
    let warner = Warner::new(Recorder::start(access.client.clone(), "kubelet", &identity.name, tasks), identity);

    let pods = network::pods(options, identity, caches).await?;
    let runtime = runtime::start(options, &mut settings, pods.as_ref(), &warner, tasks).await?;
    network::start(options, identity, pods.as_ref(), &warner, &access, tasks).await?;

    let listener = listen(SocketAddr::new(options.bind_address(), settings.port)).await?;
    let config = coracle_kubelet::Config {
        node_name: identity.name.clone(),
        node_addresses: identity.addresses.subscribe(),
        external_addresses: ranges.node_external_ip.clone(),
        pod_ranges: ranges.pod_ranges().node.iter().map(ToString::to_string).collect(),
        creates_node: !access.is_agent,
        has_api: access.has_api,
        cluster_dns: ranges.dns_address(),
        cluster_domain: ranges.cluster_domain.clone(),
        resolv_conf: ranges.resolv_conf.clone(),
        root: folder.join("kubelet"),
        log_root: "/var/log".into(),
        settings,
    };
    let kubelet = Kubelet::start(config, access.client.clone(), caches, runtime.clone(), tasks).await?;
    coracle_kubelet::server::serve(&kubelet, listener, &access.certificate, &access.client_authority)?;
    let own_node = caches.filtered(types::core::v1::Node::resource(), &format!("metadata.name={}", identity.name));
    let metrics = Metrics::new(kubelet.clone(), runtime, own_node);
    Ok(Node {
        kubelet,
        services: Arc::new(NodeServices { metrics, volumes: options.addons.storage_root(&options.data_dir)? }),
    })
}

async fn listen(address: SocketAddr) -> anyhow::Result<tokio::net::TcpListener> {
    tokio::net::TcpListener::bind(address).await.with_context(|| {
        format!(
            "cannot serve the kubelet's API on {address}. Stop the other kubelet or program that has the port \
             (`ss -ltnp sport = {}` names it), or choose another with --kubelet-arg=port=NUMBER",
            address.port()
        )
    })
}

/// Calls `seen` with the URLs of the cluster's servers, now and after each change. It never returns.
pub async fn follow_servers(caches: &Caches, seen: impl Fn(Vec<String>)) {
    let (slices, key, changed) =
        (caches.of(EndpointSlice::resource()), Key::new("default", "kubernetes"), Arc::new(Notify::new()));
    let (notifier, wanted) = (changed.clone(), key.clone());
    let _subscription =
        slices.subscribe(move |change| _ = (change.object.meta.key == wanted).then(|| notifier.notify_one()));
    loop {
        let slice = slices.get(&key).map(|slice| slice.value()).unwrap_or_default();
        let port = slice["ports"][0]["port"].int() as u16;
        let addresses =
            slice["endpoints"].items().iter().filter_map(|endpoint| endpoint["addresses"][0].text().parse().ok());
        seen(addresses.map(|address| format!("https://{}", SocketAddr::new(address, port))).collect());
        changed.notified().await;
    }
}

/// Logs problems of the node, and records them as events there.
pub struct Warner(Recorder, Meta);

impl Warner {
    fn new(recorder: Recorder, identity: &Identity) -> Self {
        // As in the kubelet's own events upstream, the name stands for the UID.
        Self(recorder, Meta { key: Key::cluster(&identity.name), uid: identity.name.clone(), ..Meta::default() })
    }

    pub fn about(&self, reason: &'static str) -> Arc<dyn Fn(String) + Send + Sync> {
        let (recorder, node) = (self.0.clone(), self.1.clone());
        Arc::new(move |problem| {
            tracing::warn!("{problem}");
            recorder.record(Event::warning(types::core::v1::Node::resource(), &node, reason, problem));
        })
    }
}
