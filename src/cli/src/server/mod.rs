//! `coracle server`: checks the machine, starts the components, and stops them at a signal.

mod addons;
mod admin_socket;
mod apiserver_args;
mod arguments;
pub mod certificates;
pub mod config;
mod control;
mod identity;
mod joining;
mod kubelet_args;
pub mod network;
pub mod network_options;
pub mod node;
mod node_services;
mod options;
mod own_node;
mod preflight;
pub mod pulls;
pub mod snapshots;
pub mod staged;

use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use admin_socket::Running;
use anyhow::Context;
use certificates::{Certificates, Dated};
use coracle_api::types::core::v1::ServiceAccount;
use coracle_api::{Key, Typed, time};
use coracle_apiserver::{Api, Audit};
use coracle_client::Caches;
use coracle_host::tasks::Tasks;
use coracle_store::{Keyring, Store};
pub use identity::Identity;
use node_services::AllNodes;
pub use options::{DEFAULT_KUBECONFIG, KEYS, Options, lifetime};
pub use own_node::follow_servers;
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
    if let Some(kept) = staged::install(&options.server_folder())? {
        tracing::info!("the staged files are in place; those that they replace are in {}", kept.display());
    }
    in_runtime(serve(&Arc::new(options), listeners))
}

pub fn in_runtime(daemon: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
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
    server.api.close().await?;
    outcome
}

async fn start_api(
    options: &Arc<Options>,
    identity: &Identity,
    listeners: Vec<std::net::TcpListener>,
    tasks: &Tasks,
) -> anyhow::Result<Arc<Running>> {
    let certificates = Certificates::start(options, identity, tasks)?;
    certificates.all().iter().filter_map(Dated::warning).for_each(|warning| tracing::warn!("{warning}"));
    let arguments = options.apiserver_args()?;
    let audit = arguments.audit.map(|(policy, file)| Audit::open(policy, file)).transpose();
    let config = coracle_apiserver::Config {
        service_ranges: options.network.service_cidr.clone(),
        node_ports: options.service_node_port_range.clone(),
        advertised: identity.advertised.subscribe(),
        toleration_seconds: arguments.toleration_seconds,
        access: arguments.access,
        flow: arguments.flow,
        audit: audit.context("cannot open the audit log; choose another audit-log-path")?,
    };
    let keyring = Keyring::open(&options.server_folder().join(KEYS), options.secrets_encryption)?;
    let store = Store::embedded(&options.store_folder(), keyring)?;
    let snapshots = Snapshots::new(options, &store.mirror);
    let api = Api::start(config, store, certificates.authorities.clone(), tasks).await?;
    let (tokens, agents) = joining::start(options, &joining::cluster_secret(options)?, identity, &certificates, &api)?;
    coracle_apiserver::serve(&api, listeners, &certificates.api)?;
    snapshots.start_schedule(tasks);
    let (options, tasks, kubelet) = (options.clone(), tasks.clone(), OnceLock::new());
    let server = Arc::new(Running {
        options,
        started: time::now(),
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
    control::start(options, api, &caches, tasks)?;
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
    addons::start_helm(options, api, tasks)?;
    addons::start_manifests(options, api, tasks);
    if !options.disable_controller_manager {
        caches.of(ServiceAccount::resource()).present(&Key::new("default", "default")).await;
    }
    Ok(())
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
    addons::start_for_nodes(server, AllNodes { own, agents: server.agents.clone() }, caches);
    Ok(())
}

/// Tells systemd, or the holder of a dev cluster.
pub fn announce_ready() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::SocketAddr;
    // SAFETY: this only returns free memory to the kernel.
    unsafe { libc::malloc_trim(0) };
    let Ok(name) = std::env::var("NOTIFY_SOCKET") else { return };
    let address =
        name.strip_prefix('@').map_or_else(|| SocketAddr::from_pathname(&name), SocketAddr::from_abstract_name);
    if let Err(error) = address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address)) {
        tracing::warn!("cannot report readiness to {name}: {error}");
    }
}
