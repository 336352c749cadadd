//! Makes the kubelet reachable: for this server directly, and for others over HTTPS.

use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::Context;
use coracle_apiserver::Api;
use coracle_kubelet::{Kubelet, server};

use super::{Identity, Options};

pub async fn serve(options: &Options, identity: &Identity, api: &Api, kubelet: &Arc<Kubelet>) -> anyhow::Result<()> {
    api.connect_node(&identity.name, server::link(kubelet));
    let address = SocketAddr::new(options.bind_address(), options.node.settings(&options.data_dir)?.port);
    let listener = tokio::net::TcpListener::bind(address).await.with_context(|| {
        format!(
            "cannot serve the kubelet's API on {address}. Stop the other kubelet or program that has the port \
             (`ss -ltnp sport = {}` names it), or choose another with --kubelet-arg=port=NUMBER",
            address.port()
        )
    })?;
    let authorities = api.authorities();
    let mut hosts = vec![identity.name.clone(), "localhost".into(), "127.0.0.1".into()];
    hosts.extend(identity.addresses.iter().map(ToString::to_string));
    hosts.extend(Some(options.bind_address()).filter(|bound| !bound.is_unspecified()).map(|bound| bound.to_string()));
    server::serve(kubelet, listener, &authorities.server.issue_server(&identity.name, &hosts)?, &authorities.client)
}
