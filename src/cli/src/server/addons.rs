//! Starts the built-in services that `--disable` has not named.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use coracle_addons::ingress::{self, Ingress};
use coracle_addons::load_balancer::{self, LoadBalancers};
use coracle_addons::local_path::{self, LocalPath};
use coracle_addons::manifests::Manifests;
use coracle_api::User;
use coracle_apiserver::Api;
use coracle_client::{Caches, driver};
use coracle_host::tasks::Tasks;

use super::node_services::AllNodes;
use super::{Identity, Options, Running};

/// k3s's names. Coracle installs no RuntimeClasses, so there `runtimes` is always off.
const BUILT_IN: [&str; 6] = ["coredns", "local-storage", "metrics-server", "runtimes", "servicelb", "traefik"];

#[derive(clap::Args)]
pub struct AddonOptions {
    /// Where the volumes of the class local-path are kept [default: storage, in the data folder]
    #[arg(long, value_name = "FOLDER")]
    default_local_storage_path: Option<PathBuf>,
    /// Do not serve and carry out HelmCharts
    #[arg(long)]
    disable_helm_controller: bool,
}

impl AddonOptions {
    pub fn storage_root(&self, data_dir: &Path) -> std::io::Result<PathBuf> {
        std::path::absolute(self.default_local_storage_path.clone().unwrap_or(data_dir.join("storage")))
    }
}

pub(super) fn start_manifests(options: &Options, api: &Arc<Api>, tasks: &Tasks) {
    let (folder, client) = (
        options.data_dir.join("server/manifests"),
        api.client(User::new("system:apiserver", &[User::MASTERS]), "deploy"),
    );
    let is_file = |name: &str| ["yaml", "yml", "json"].iter().any(|end| folder.join(format!("{name}.{end}")).exists());
    for name in options.disable.iter().filter(|name| !BUILT_IN.contains(&name.as_str()) && !is_file(name)) {
        tracing::warn!(
            "--disable={name} names none of {}, and no manifest at the top of {}",
            BUILT_IN.join(", "),
            folder.display()
        );
    }
    Manifests { folder, disabled: options.disable.clone(), client }.start(tasks);
}

pub(super) fn start_helm(options: &Options, api: &Arc<Api>, tasks: &Tasks) -> anyhow::Result<()> {
    if !options.addons.disable_helm_controller && !options.disable_controller_manager {
        let client = api.client(User::new("system:helm-controller", &[User::MASTERS]), "helm-controller");
        coracle_helm::start(client, std::path::absolute(&options.write_kubeconfig)?, tasks);
    }
    Ok(())
}

/// The default classes of what is on, and the ingress, which runs on the server's own node.
pub(super) async fn start_ingress(server: &Running, identity: &Identity, caches: &Caches) -> anyhow::Result<()> {
    let (Running { options, api, tasks, .. }, client) = (server, server.client());
    let has_ingress = !options.is_disabled("traefik") && !options.disable_agent;
    let has_storage = !options.is_disabled("local-storage");
    let ingress_class =
        async { if options.disable_agent { Ok(()) } else { ingress::settle_class(&*client, has_ingress).await } };
    let classes = tokio::join!(ingress_class, local_path::settle_class(&*client, has_storage));
    // Whatever refused the write can be put right only through a server that is up.
    classes.0.and(classes.1).unwrap_or_else(|error| tracing::error!("cannot set up a default class: {error:#}"));
    if has_ingress {
        // The cluster's authority would vouch for whoever holds this key, so the name is none that a client of ours asks for.
        let own = api.authorities().server.issue_server("ingress", &["ingress.invalid".to_owned()])?;
        let (bind_address, node_addresses) = (options.every_address(), identity.addresses.subscribe());
        Ingress {
            bind_address,
            keeper: crate::appliance::keeper(),
            node_addresses,
            servers: server.etcd.as_ref().map(|_| server.live_servers.subscribe()),
            fallback_pem: [own.certificate_pem, own.key_pem],
            client: client.clone(),
            caches: caches.clone(),
        }
        .start(tasks);
    } else if !options.disable_agent {
        crate::appliance::keeper().release(&ingress::PORTS);
    }
    Ok(())
}

/// Those that work through all the nodes.
pub(super) fn start_for_nodes(server: &Running, nodes: AllNodes, caches: &Caches) -> anyhow::Result<()> {
    let (options, nodes, client, caches) = (server.options.clone(), Arc::new(nodes), server.client(), caches.clone());
    if !options.is_disabled("metrics-server") {
        server.api.provide(nodes.clone());
    }
    server.leadership.while_leading(move |tasks| {
        if !options.is_disabled("local-storage") {
            let usual_node = nodes.own.as_ref().map(|(name, _)| name.clone());
            LocalPath { usual_node, folders: nodes.clone(), client: client.clone(), caches: caches.clone() }
                .start(tasks);
        }
        if !options.is_disabled("servicelb") {
            let balancers = LoadBalancers { is_listened_on: load_balancer::is_listened_on };
            driver::start(Arc::new(balancers), client.clone(), &caches, tasks);
        }
        Ok(())
    })
}
