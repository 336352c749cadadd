//! `coracle proxy`: the Service proxy as a process of its own, which can do with fewer privileges than a server.

use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::path::PathBuf;

use anyhow::Context;
use coracle_api::json::Json;
use coracle_api::types::core::v1::{Node, Service};
use coracle_api::{Key, Typed};
use coracle_client::{Caches, Client, Request, Verb};
use coracle_host::tasks::Tasks;
use coracle_network::nft::Monitor;
use coracle_network::{Family, PodRanges, host, proxy};
use coracle_remote::Remote;
use ipnet::IpNet;

use crate::server::{network, network_options};

#[derive(clap::Args)]
pub struct Options {
    /// Do the set-up that needs root, and exit; a later run then needs only CAP_NET_ADMIN
    #[arg(long)]
    init_only: bool,
    /// Its user must be allowed what the role system:node-proxier allows
    #[arg(long, env = "KUBECONFIG", default_value = "/etc/coracle/coracle.yaml")]
    kubeconfig: PathBuf,
    /// The addresses of pods, as the server has them
    #[arg(long, default_value = "10.42.0.0/16", value_delimiter = ',', value_parser = network_options::range)]
    cluster_cidr: Vec<IpNet>,
    /// The node's name [default: the host name]
    #[arg(long, env = "CORACLE_NODE_NAME")]
    node_name: Option<String>,
    #[command(flatten)]
    logs: crate::logging::LogOptions,
}

pub fn run(options: Options) -> anyhow::Result<()> {
    coracle_network::nft::find_program()?;
    let families = network_options::families("--cluster-cidr", options.cluster_cidr.iter().map(IpNet::addr))?;
    let ready = families.into_iter().try_for_each(|family: Family| host::enable_forwarding(family));
    if options.init_only {
        return ready;
    }
    ready.context("run `coracle proxy --init-only` as root first")?;
    options.logs.start()?;
    crate::block_on(async {
        let (stop, tasks) = (crate::stop_signal()?, Tasks::default());
        tokio::select! {
            failed = serve(options, &tasks) => failed,
            () = stop => Ok(()),
        }
    })
}

async fn serve(options: Options, tasks: &Tasks) -> anyhow::Result<()> {
    let client = Remote::from_kubeconfig(&options.kubeconfig, tasks).await?;
    let node_name = options.node_name.unwrap_or(nix::unistd::gethostname()?.to_string_lossy().to_lowercase());
    let node = client.call(Request::new(Node::resource(), &Key::cluster(&node_name), Verb::Get)).await;
    let node = node
        .with_context(|| format!("cannot read the node {node_name:?}; check --kubeconfig and --node-name"))?
        .value();

    // The built-in DNS listens on the node's address among its pods.
    let key = network::dns_service();
    let (services, _) = client
        .list(Service::resource(), &format!("metadata.namespace={},metadata.name={}", key.namespace, key.name))
        .await?;
    let port = services
        .first()
        .and_then(|it| it.value()["metadata"]["annotations"][network::DNS_PORT_ANNOTATION].text().parse().ok());
    let gateway = node["spec"]["podCIDR"].text().parse().ok().map(gateway);
    let node_services = Vec::from_iter(gateway.zip(port).map(|(gateway, port)| (key, SocketAddr::new(gateway, port))));

    let (config, monitor) =
        (proxy::Config { node_name, cluster_ranges: options.cluster_cidr, node_services }, Monitor::default());
    proxy::start(config, &Caches::new(client, tasks), &monitor, tasks).await?;
    monitor.start(tasks);
    tracing::info!("the proxy is up and running");
    std::future::pending().await
}

/// Only a node with the user's CNI plug-ins has the foreign one.
fn gateway(range: IpNet) -> IpAddr {
    let [foreign, own] =
        [true, false].map(|is_foreign| PodRanges { cluster: Vec::new(), node: vec![range], is_foreign }.gateways()[0]);
    if UdpSocket::bind((foreign, 0)).is_ok() { foreign } else { own }
}
