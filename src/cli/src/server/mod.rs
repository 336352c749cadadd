//! `coracle server`: checks the machine, starts the components, and stops them at a signal.

mod addons;
mod admin_socket;
mod apiserver_args;
mod arguments;
pub mod certificates;
pub mod config;
mod control;
pub mod datastore;
mod identity;
mod joining;
mod kubelet_args;
mod leading;
mod memory;
pub mod network;
pub mod network_options;
pub mod node;
mod node_services;
mod options;
mod own_node;
mod plugin_args;
mod preflight;
mod presence;
pub mod pulls;
mod runtime;
pub mod snapshots;
pub mod staged;

use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use admin_socket::Running;
use anyhow::Context;
use certificates::{Certificates, Dated};
use coracle_api::types::coordination::v1::Lease;
use coracle_api::types::core::v1::ServiceAccount;
use coracle_api::{Key, Typed, time};
use coracle_apiserver::{Api, Audit};
use coracle_client::Caches;
use coracle_host::tasks::Tasks;
pub use identity::Identity;
pub use joining::cluster_secret;
use leading::Leadership;
use node_services::AllNodes;
pub use options::{DEFAULT_DATA_DIR, DEFAULT_KUBECONFIG, KEYS, Options, lifetime};
pub use plugin_args::RuntimeSettings;
pub use preflight::{check_node_support, lock_data_folder, prepare_process};
use snapshots::Snapshots;

pub const STOP_LIMIT: Duration = Duration::from_secs(5);

pub fn image_store(data_dir: &Path) -> coracle_image::Store {
    coracle_image::Store::new(&data_dir.join("agent/images"))
}

pub fn run(options: Options) -> anyhow::Result<()> {
    options.check()?;
    let (_lock, listeners) = preflight::claim(&options)?;
    prepare_process(&options)?;
    in_runtime(serve(&Arc::new(options), listeners))
}

pub fn in_runtime(daemon: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    memory::limit_arenas();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    runtime.spawn(memory::keep_giving_back());
    let outcome = runtime.block_on(daemon);
    // Whatever still blocks, such as an image that is being unpacked, is safe to abandon.
    runtime.shutdown_background();
    outcome
}

async fn serve(options: &Arc<Options>, listeners: Vec<std::net::TcpListener>) -> anyhow::Result<()> {
    let (stop, tasks) = (crate::stop_signal()?, Tasks::default());
    let (identity, shutdown_delay) = (Identity::follow(options, &tasks)?, options.apiserver_args()?.shutdown_delay);
    tasks.report("start-up", Some("under way".into()));
    let server = start_api(options, &identity, listeners, &tasks).await?;
    let work = async {
        start_components(&server, &identity).await?;
        tasks.report("start-up", None);
        tracing::info!("Coracle is up and running; the kubeconfig is {}", options.write_kubeconfig.display());
        announce_ready();
        std::future::pending().await
    };
    let outcome: anyhow::Result<()> = tokio::select! {
        failed = work => failed,
        () = stop => Ok(()),
    };
    tracing::info!("stopping; pods keep running");
    if outcome.is_ok() && !shutdown_delay.is_zero() {
        tasks.report("shutdown-delay", Some("under way".into()));
        tokio::time::sleep(shutdown_delay).await;
    }
    tokio::time::timeout(STOP_LIMIT, tasks.stop()).await.ok();
    if server.etcd.is_some() {
        let (name, client) = (server.name.clone(), server.client());
        let leave =
            async { (presence::withdraw(&name, &*client).await, server.leadership.resign(&name, &*client).await) };
        tokio::time::timeout(STOP_LIMIT, leave).await.ok();
    }
    server.api.close().await?;
    outcome
}

async fn start_api(
    options: &Arc<Options>,
    identity: &Identity,
    listeners: Vec<std::net::TcpListener>,
    tasks: &Tasks,
) -> anyhow::Result<Arc<Running>> {
    let replaced = staged::install(&options.server_folder())?;
    replaced.iter().for_each(|kept| {
        tracing::info!("the staged files are in place; those that they replace are in {}", kept.display())
    });
    let secret = cluster_secret(options)?;
    // Writes must go on for a moment after the other tasks have stopped.
    let (store, etcd) = datastore::open(options, &secret, replaced.is_some(), &Tasks::default()).await?;
    let (certificates, live_servers) =
        (Certificates::start(options, identity, tasks)?, tokio::sync::watch::Sender::default());
    certificates.all().iter().filter_map(Dated::warning).for_each(|warning| tracing::warn!("{warning}"));
    let arguments = options.apiserver_args()?;
    let audit = arguments.audit.map(|(policy, file)| Audit::open(policy, file)).transpose();
    let config = coracle_apiserver::Config {
        service_ranges: options.network.service_cidr.clone(),
        node_ports: options.service_node_port_range.clone(),
        advertised: identity.advertised.subscribe(),
        servers: etcd.as_ref().map(|_| live_servers.subscribe()),
        toleration_seconds: arguments.toleration_seconds,
        access: arguments.access,
        flow: arguments.flow,
        audit: audit.context("cannot open the audit log; choose another audit-log-path")?,
    };
    let snapshots = Snapshots::new(options, &store.mirror);
    let api = Api::start(config, store, certificates.authorities.clone(), tasks).await?;
    let (tokens, agents) = joining::start(options, &secret, identity, &certificates, &api)?;
    coracle_apiserver::serve(&api, listeners, &certificates.api)?;
    snapshots.start_schedule(tasks);
    let (options, tasks, kubelet) = (options.clone(), tasks.clone(), OnceLock::new());
    let server = Arc::new(Running {
        options,
        started: time::now(),
        leadership: Leadership::new(etcd.is_some(), &tasks),
        etcd,
        live_servers,
        name: format!("{}_{}", identity.name, *identity.advertised.borrow()),
        api,
        certificates,
        snapshots,
        tokens,
        agents,
        kubelet,
        tasks,
    });
    server.serve_commands().map(|()| server)
}

/// Returns once pods can be created, and run if there is a node.
async fn start_components(server: &Arc<Running>, identity: &Identity) -> anyhow::Result<()> {
    let Running { options, api, tasks, .. } = &**server;
    let caches = Caches::new(server.client(), tasks);
    control::start(server, &caches)?;
    if server.etcd.is_some() {
        join_other_servers(server, identity, &caches)?;
    }
    if options.disable_agent {
        let parts = (server.clone(), identity.clone(), caches.clone());
        tasks.spawn("built-in-services", move || {
            let (server, identity, caches) = parts.clone();
            async move {
                server.agents.first_arrival().await;
                start_services(&server, &identity, &caches).await
            }
        });
    } else {
        start_services(server, identity, &caches).await?;
    }
    addons::start_manifests(options, api, tasks);
    if !options.disable_controller_manager {
        caches.of(ServiceAccount::resource()).present(&Key::new("default", "default")).await;
    }
    Ok(())
}

fn join_other_servers(server: &Running, identity: &Identity, caches: &Caches) -> anyhow::Result<()> {
    let (name, advertised, client) = (server.name.clone(), identity.advertised.subscribe(), server.client());
    server.leadership.stand(name.clone(), client.clone());
    let certificates = server.certificates.clone();
    server.tasks.spawn("presence", move || {
        presence::announce(name.clone(), advertised.clone(), certificates.clone(), client.clone())
    });
    let parts = (
        caches.filtered(Lease::resource(), "metadata.namespace=kube-system"),
        server.live_servers.clone(),
        server.client(),
    );
    server.leadership.while_leading(move |tasks| {
        let parts = parts.clone();
        tasks.spawn("server-endpoints", move || presence::list_live(parts.0.clone(), parts.1.clone(), parts.2.clone()));
        Ok(())
    })
}

/// The server's own node, if it has one, and the services that are of use once the cluster has any.
async fn start_services(server: &Running, identity: &Identity, caches: &Caches) -> anyhow::Result<()> {
    let own = async {
        network::settle_dns_service(&*server.client(), &server.options).await?;
        if server.options.disable_agent {
            return Ok(None);
        }
        Ok(Some((identity.name.clone(), own_node::start(server, identity, caches).await?.services)))
    };
    let (own, ()) = tokio::try_join!(own, addons::start_ingress(server, identity, caches))?;
    addons::start_for_nodes(server, AllNodes { own, agents: server.agents.clone() }, caches)
}

/// Tells systemd, or the holder of a dev cluster.
pub fn announce_ready() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::SocketAddr;
    memory::give_back();
    let Ok(name) = std::env::var("NOTIFY_SOCKET") else { return };
    let address =
        name.strip_prefix('@').map_or_else(|| SocketAddr::from_pathname(&name), SocketAddr::from_abstract_name);
    if let Err(error) = address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address)) {
        tracing::warn!("cannot report readiness to {name}: {error}");
    }
}
