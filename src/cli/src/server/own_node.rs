//! What sets a server's node apart from an agent's.

use std::sync::Arc;

use anyhow::Context;
use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_api::types::core::v1;
use coracle_api::{Key, Typed, User};
use coracle_client::{Caches, Client, Request, Verb};
use coracle_host::tls::{Trust, client_config};
use coracle_remote::tunnel::{Credentials, NodeEnd};
use serde_json::json;
use tokio::sync::{Notify, watch};

use super::node::{self, Access, Node};
use super::{Identity, Running};

const ROLE: &str = "node-role.kubernetes.io/control-plane";

pub async fn start(server: &Running, identity: &Identity, caches: &Caches) -> anyhow::Result<Node> {
    let Running { options, api, tasks, certificates, .. } = server;
    take_pod_ranges(server, identity, caches).await?;
    let access = Access {
        client: api.client(User::new(format!("system:node:{}", identity.name), &["system:nodes"]), "kubelet"),
        caches: caches.clone(),
        is_agent: false,
        has_api: true,
        certificate: certificates.kubelet.clone(),
        client_authority: certificates.authorities.client.certificate_pem.clone(),
    };
    let node = node::start(options, identity, access, tasks).await?;
    api.connect_node(&identity.name, coracle_kubelet::server::link(&node.kubelet));
    server.kubelet.get_or_init(|| node.kubelet.clone());
    open_tunnels(server, identity, &node, caches);
    mark_as_control_plane(&*server.client(), &identity.name).await.map(|()| node)
}

/// A server that is alone has the first block and need not ask. Any other gets its ranges as an agent does.
async fn take_pod_ranges(server: &Running, identity: &Identity, caches: &Caches) -> anyhow::Result<()> {
    let (options, mirror, key) = (&server.options, &server.api.store().mirror, Key::cluster(&identity.name));
    let ranges_of =
        |node: &coracle_api::Object| Vec::from_iter(node.value()["spec"]["podCIDRs"].texts().map(String::from));
    let first = Vec::from_iter(options.network.pod_ranges().node.iter().map(ToString::to_string));
    if mirror.get("nodes", &key).is_none() {
        // Under a new name, it is still the same machine.
        let is_agents =
            |node: &Arc<coracle_api::Object>| ranges_of(node) == first && !node.meta.labels.contains_key(ROLE);
        if server.etcd.is_none() && !mirror.all("nodes", "").iter().any(is_agents) {
            return Ok(());
        }
        let settings = options.node.settings(&options.data_dir)?;
        let node = json!({"metadata": {"name": identity.name, "labels": settings.labels_of(&identity.name)}, "spec": {"taints": settings.node_taints}});
        server.client().call(Request::create(v1::Node::resource(), node)).await?;
    }
    let (nodes, changed) = (caches.of(v1::Node::resource()), Arc::new(Notify::new()));
    let notifier = changed.clone();
    let _subscription = nodes.subscribe(move |_| notifier.notify_one());
    loop {
        match mirror.get("nodes", &key).map(|node| ranges_of(&node)).filter(|ranges| !ranges.is_empty()) {
            Some(ranges) => return options.network.assign(&ranges),
            None => changed.notified().await,
        }
    }
}

/// Other servers reach this node as they reach an agent.
fn open_tunnels(server: &Running, identity: &Identity, node: &Node, caches: &Caches) {
    let (others, credentials) = (watch::Sender::<Vec<String>>::default(), watch::Sender::default());
    let link = coracle_kubelet::server::link(&node.kubelet);
    let end = Arc::new(NodeEnd { node: link, services: node.services.clone(), credentials: credentials.subscribe() });
    let parts = (end, others, credentials, server.certificates.authorities.clone(), identity.clone(), caches.clone());
    server.tasks.spawn("tunnels", move || {
        let (end, others, credentials, authorities, identity, caches) = parts.clone();
        async move {
            let seen = |mut urls: Vec<String>| {
                urls.retain(|url| *url != format!("https://{}", *identity.advertised.borrow()));
                others.send_replace(urls);
            };
            let (mut company, instance) = (others.subscribe(), coracle_api::names::new_uid());
            let renew = async {
                while company.wait_for(|urls| !urls.is_empty()).await.is_ok() {
                    let own =
                        authorities.client.issue_client(&format!("system:node:{}", identity.name), "system:nodes")?;
                    let pair = (own.certificate_pem.as_bytes(), own.key_pem.as_bytes());
                    let tls = client_config(Trust::Only(authorities.server.certificate_pem.as_bytes()), Some(pair))?;
                    credentials.send_replace(Some(Credentials {
                        tls,
                        instance: instance.clone(),
                        password: String::new(),
                    }));
                    tokio::time::sleep(authorities.client.leaf_life / 2).await;
                }
                Ok(())
            };
            tokio::select! {
                () = node::follow_servers(&caches, seen) => Ok(()),
                failed = renew => failed,
                failed = end.serve(others.subscribe()) => failed,
            }
        }
    });
}

/// A node may not give itself a role, so the server does.
async fn mark_as_control_plane(client: &dyn Client, node: &str) -> anyhow::Result<()> {
    let request = |verb| Request::new(v1::Node::resource(), &Key::cluster(node), verb);
    // Even a write that changes nothing needs the consent of webhooks, which may not be running yet.
    if client.call(request(Verb::Get)).await?.meta.labels.contains_key(ROLE) {
        return Ok(());
    }
    let patch = json!({"metadata": {"labels": {ROLE: "true"}}});
    client
        .call(request(Verb::Patch(PatchKind::Merge, patch)))
        .await
        .map(drop)
        .context("cannot label the node with its role")
}
