//! Makes the kubelet reachable: for this server directly, and for others over HTTPS.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use coracle_kubelet::{Kubelet, server};

use super::{Identity, Running};

pub async fn serve(running: &Running, identity: &Identity, kubelet: &Arc<Kubelet>) -> anyhow::Result<()> {
    let Running { options, api, certificates, .. } = running;
    api.connect_node(&identity.name, server::link(kubelet));
    let address = SocketAddr::new(options.bind_address(), options.node.settings(&options.data_dir)?.port);
    let listener = tokio::net::TcpListener::bind(address).await.with_context(|| {
        format!(
            "cannot serve the kubelet's API on {address}. Stop the other kubelet or program that has the port \
             (`ss -ltnp sport = {}` names it), or choose another with --kubelet-arg=port=NUMBER",
            address.port()
        )
    })?;
    server::serve(kubelet, listener, &certificates.kubelet, &certificates.authorities.client)
}
