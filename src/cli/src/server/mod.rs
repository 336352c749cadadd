//! `coracle server`: checks the machine, starts the components, and stops them at a signal.

mod addons;
mod apiserver_args;
mod arguments;
mod control;
mod kubelet_api;
mod kubelet_args;
pub mod network;
pub mod network_options;
mod node;
mod options;
mod preflight;
pub mod pulls;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use coracle_api::types::core::v1::ServiceAccount;
use coracle_api::{Key, Typed, User};
use coracle_apiserver::{Api, Audit};
use coracle_client::Caches;
use coracle_host::files;
use coracle_host::tasks::Tasks;
use coracle_pki::Authorities;
use coracle_store::{Keyring, Store};
pub use options::{DEFAULT_DATA_DIR, Options};
pub use preflight::check_node_support;

const STOP_LIMIT: Duration = Duration::from_secs(5);

pub fn image_store(data_dir: &Path) -> coracle_image::Store {
    coracle_image::Store::new(&data_dir.join("agent/images"))
}

pub fn run(mut options: Options) -> anyhow::Result<()> {
    options.check()?;
    options.data_dir = std::path::absolute(&options.data_dir)?;
    let (_lock, listeners) = preflight::claim(&options)?;
    start_logging(options.debug);
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().build()?;
    let outcome = runtime.block_on(serve(&options, listeners));
    // Whatever still blocks, such as an image that is being unpacked, is safe to abandon.
    runtime.shutdown_background();
    outcome
}

pub fn start_logging(debug: bool) {
    use tracing::Level;
    use tracing_subscriber::prelude::*;
    let targets = tracing_subscriber::filter::Targets::new()
        .with_default(Level::ERROR)
        .with_target("coracle", if debug { Level::DEBUG } else { Level::INFO });
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false))
        .with(targets)
        .init();
}

/// This machine's place in the cluster.
struct Identity {
    name: String,
    /// One for each of the cluster's families.
    addresses: Vec<IpAddr>,
}

async fn serve(options: &Options, listeners: Vec<std::net::TcpListener>) -> anyhow::Result<()> {
    let (stop, tasks) = (crate::stop_signal()?, Tasks::default());
    let addresses = coracle_network::host::addresses();
    let identity =
        Identity { name: options.resolve_node_name()?, addresses: options.network.node_addresses(&addresses) };

    let shutdown_delay = options.apiserver_args()?.shutdown_delay;
    tasks.report("start-up", Some("under way".into()));
    let api = start_api(options, &identity, &addresses, listeners, &tasks).await?;
    let work = async {
        start_components(options, &identity, &api, &tasks).await?;
        tasks.report("start-up", None);
        // SAFETY: this only returns free memory to the kernel.
        unsafe { libc::malloc_trim(0) };
        tracing::info!("Coracle is up and running; the kubeconfig is {}", options.write_kubeconfig.display());
        notify_ready();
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
    api.close().await?;
    outcome
}

async fn start_api(
    options: &Options,
    identity: &Identity,
    addresses: &[IpAddr],
    listeners: Vec<std::net::TcpListener>,
    tasks: &Tasks,
) -> anyhow::Result<Arc<Api>> {
    let folder = options.data_dir.join("server");
    let authorities = Arc::new(Authorities::load_or_create(&folder.join("tls"))?);
    let bound = Some(options.bind_address()).filter(|address| !address.is_unspecified());
    let advertised =
        options.advertise_address.or(bound.filter(|address| !address.is_loopback())).unwrap_or(identity.addresses[0]);

    let service = format!("kubernetes.default.svc.{}", options.network.cluster_domain);
    let names = [
        "localhost",
        "127.0.0.1",
        "::1",
        "kubernetes",
        "kubernetes.default",
        "kubernetes.default.svc",
        &service,
        &identity.name,
    ];
    let own = addresses
        .iter()
        .chain(&identity.addresses)
        .copied()
        .chain([advertised, coracle_network::nth_address(options.network.service_cidr[0], 1)])
        .chain(bound);
    let hosts: std::collections::BTreeSet<_> = names
        .map(String::from)
        .into_iter()
        .chain(own.map(|address| address.to_string()))
        .chain(options.tls_san.clone())
        .collect();
    let certificate = authorities.server.issue_server("kube-apiserver", &Vec::from_iter(hosts))?;

    let url =
        format!("https://{}", SocketAddr::new(bound.unwrap_or(Ipv4Addr::LOCALHOST.into()), options.https_listen_port));
    let admin = authorities.client.issue_client("admin", User::MASTERS)?;
    let (path, kubeconfig) = (&options.write_kubeconfig, coracle_pki::kubeconfig(&url, &authorities.server, &admin));
    let written = path
        .parent()
        .map_or(Ok(()), |folder| files::create_folder(folder, 0o755))
        .and_then(|()| files::replace(path, kubeconfig, options.write_kubeconfig_mode));
    written.context("cannot write the kubeconfig; choose another place with --write-kubeconfig")?;

    let arguments = options.apiserver_args()?;
    let audit = arguments.audit.map(|(policy, file)| Audit::open(policy, file)).transpose();
    let config = coracle_apiserver::Config {
        service_ranges: options.network.service_cidr.clone(),
        node_ports: options.service_node_port_range.clone(),
        advertise_address: advertised,
        port: options.https_listen_port,
        access: arguments.access,
        flow: arguments.flow,
        audit: audit.context("cannot open the audit log; choose another audit-log-path")?,
    };
    let store =
        Store::embedded(&folder.join("db"), Keyring::open(&folder.join("secrets.keys"), options.secrets_encryption)?)?;
    crate::secrets_encrypt::serve(&folder, store.backend.clone(), tasks)?;
    let api = Api::start(config, store, authorities, tasks).await?;
    coracle_apiserver::serve(&api, listeners, &certificate)?;
    Ok(api)
}

/// Returns once pods can be created, and run if there is a node.
async fn start_components(options: &Options, identity: &Identity, api: &Arc<Api>, tasks: &Tasks) -> anyhow::Result<()> {
    let caches = Caches::new(api.client(User::new("system:apiserver", &[User::MASTERS]), "coracle"), tasks);
    control::start(options, api, &caches, tasks)?;
    if !options.disable_agent {
        tokio::try_join!(
            node::start(options, identity, api, &caches, tasks),
            addons::start(options, identity, api, &caches, tasks)
        )?;
    }
    addons::start_helm(options, api, tasks)?;
    addons::start_manifests(options, api, tasks);
    if !options.disable_controller_manager {
        caches.of(ServiceAccount::resource()).present(&Key::new("default", "default")).await;
    }
    Ok(())
}

/// Tells systemd, or the holder of a dev cluster.
fn notify_ready() {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::SocketAddr;
    let Ok(name) = std::env::var("NOTIFY_SOCKET") else { return };
    let address =
        name.strip_prefix('@').map_or_else(|| SocketAddr::from_pathname(&name), SocketAddr::from_abstract_name);
    if let Err(error) = address.and_then(|address| UnixDatagram::unbound()?.send_to_addr(b"READY=1", &address)) {
        tracing::warn!("cannot report readiness to {name}: {error}");
    }
}
