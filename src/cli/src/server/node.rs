//! Starts the node's components: network, proxy, DNS, runtime and kubelet.

use std::sync::Arc;

use anyhow::Context;
use coracle_addons::metrics::Metrics;
use coracle_api::patch::PatchKind;
use coracle_api::types::core::v1::Node;
use coracle_api::{Key, Meta, Typed, User};
use coracle_client::{Caches, Client, Event, Recorder, Request, Verb};
use coracle_kubelet::Kubelet;
use coracle_runtime::Builtin;
use serde_json::json;

use super::{Identity, Running, addons, image_store, kubelet_api, network, pulls};

pub async fn start(server: &Running, identity: &Identity, caches: &Caches) -> anyhow::Result<()> {
    let Running { options, api, tasks, .. } = server;
    let (folder, images, ranges) = (options.data_dir.join("agent"), image_store(&options.data_dir), &options.network);
    let as_server = api.client(User::new("system:apiserver", &[User::MASTERS]), "coracle");
    let client = api.client(User::new(format!("system:node:{}", identity.name), &["system:nodes"]), "kubelet");
    let recorder = Recorder::start(client.clone(), "kubelet", &identity.name, tasks);
    let puller = pulls::start(options, warner(&recorder, identity, "ImageImportFailed"), tasks);

    network::settle_dns_service(&*as_server, options).await?;
    let pods = network::pods(options, identity, caches).await?;
    let runtime = Arc::new(Builtin::start(&folder.join("sandboxes"), images, puller, pods.clone()).await?);
    network::start(options, identity, &pods, warner(&recorder, identity, "FirewallDropsPodTraffic"), caches, tasks)
        .await?;

    let config = coracle_kubelet::Config {
        node_name: identity.name.clone(),
        node_addresses: identity.addresses.subscribe(),
        external_addresses: ranges.node_external_ip.clone(),
        pod_ranges: ranges.pod_ranges().node.iter().map(ToString::to_string).collect(),
        cluster_dns: ranges.dns_address(),
        cluster_domain: ranges.cluster_domain.clone(),
        resolv_conf: ranges.resolv_conf.clone(),
        root: std::path::absolute(folder.join("kubelet"))?,
        log_root: "/var/log".into(),
        settings: options.node.settings(&folder)?,
    };
    let kubelet = Kubelet::start(config, client, caches, runtime.clone(), tasks).await?;
    let own_node = caches.filtered(Node::resource(), &format!("metadata.name={}", identity.name));
    addons::serve_metrics(options, api, Metrics::new(kubelet.clone(), runtime, own_node));
    kubelet_api::serve(server, identity, &kubelet).await?;
    server.kubelet.get_or_init(|| kubelet);
    mark_as_control_plane(&*as_server, &identity.name).await
}

/// A node may not give itself a role, so the server does.
async fn mark_as_control_plane(client: &dyn Client, node: &str) -> anyhow::Result<()> {
    const ROLE: &str = "node-role.kubernetes.io/control-plane";
    // Even a write that changes nothing needs the consent of webhooks, which may not be running yet.
    if client.call(Request::new(Node::resource(), &Key::cluster(node), Verb::Get)).await?.meta.labels.contains_key(ROLE)
    {
        return Ok(());
    }
    let patch = json!({"metadata": {"labels": {ROLE: "true"}}});
    let request = Request::new(Node::resource(), &Key::cluster(node), Verb::Patch(PatchKind::Merge, patch));
    client.call(request).await.map(drop).context("cannot label the node with its role")
}

/// Logs a problem of the node, and records it as an event there.
fn warner(recorder: &Recorder, identity: &Identity, reason: &'static str) -> Arc<dyn Fn(String) + Send + Sync> {
    // As in the kubelet's own events upstream, the name stands for the UID.
    let (recorder, node) =
        (recorder.clone(), Meta { key: Key::cluster(&identity.name), uid: identity.name.clone(), ..Meta::default() });
    Arc::new(move |problem| {
        tracing::warn!("{problem}");
        recorder.record(Event::warning(Node::resource(), &node, reason, problem));
    })
}
