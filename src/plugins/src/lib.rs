//! The node's side of CSI, dynamic resource allocation, device plug-ins and CPU pinning. What a pod was given is
//! kept in a checkpoint until [`Plugins::release`]. A plug-in is only ever waited for by the pods that need it.

mod announce;
mod checkpoint;
mod claims;
pub mod cpus;
pub mod csi;
mod devices;
mod pod_resources;
mod registry;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use coracle_api::View;
use coracle_api::types::core::v1::{Container, Pod};
use coracle_client::Client;
use coracle_host::files::{self, At};
use coracle_host::tasks::Tasks;
use coracle_runtime::ContainerConfig;
use parking_lot::Mutex;
use tokio::sync::watch;

/// Where drivers' manifests expect the kubelet's sockets and mounts.
pub const USUAL_ROOT: &str = "/var/lib/kubelet";

/// A metric's name and labels.
pub type Series = (&'static str, Vec<(&'static str, String)>);

pub struct Config {
    pub node_name: String,
    /// Holds the sockets, and the volumes that drivers mount.
    pub root: PathBuf,
    /// Holds the checkpoints. A `root` that is missing becomes a link to it.
    pub state: PathBuf,
    pub pinning: Option<cpus::Settings>,
}

pub struct Plugins {
    config: Config,
    client: Arc<dyn Client>,
    tasks: Tasks,
    registry: registry::Registry,
    volumes: csi::Volumes,
    claims: claims::Claims,
    devices: devices::Devices,
    pub cpus: Option<cpus::Manager>,
    counters: Mutex<BTreeMap<Series, u64>>,
    /// Changes with what the Node's status says of devices and volumes.
    pub status_changed: watch::Sender<()>,
}

fn make_root(Config { root, state, .. }: &Config) -> std::io::Result<()> {
    if !root.exists() {
        // A link to a data folder that is gone.
        files::optional(std::fs::remove_file(root)).at(root)?;
        files::create_folder(root.parent().unwrap_or(Path::new("/")), 0o755)?;
        std::os::unix::fs::symlink(std::path::absolute(state)?, root).at(root)?;
    }
    // Drivers' pods mount these, and most want them to exist.
    ["pods", "plugins", registry::FOLDER].iter().try_for_each(|name| files::create_folder(&root.join(name), 0o750))
}

impl Plugins {
    pub fn load(config: Config, client: Arc<dyn Client>, tasks: &Tasks) -> anyhow::Result<Arc<Self>> {
        let state = &config.state;
        Ok(Arc::new(Self {
            registry: registry::Registry::default(),
            volumes: csi::Volumes::load(state)?,
            claims: claims::Claims::load(state)?,
            devices: devices::Devices::load(state)?,
            cpus: cpus::Manager::load(config.pinning.as_ref(), state)?,
            counters: Mutex::default(),
            status_changed: watch::Sender::default(),
            tasks: tasks.clone(),
            config,
            client,
        }))
    }

    /// Lets plug-ins register. `pods` gives those that hold resources.
    pub fn serve(self: &Arc<Self>, pods: impl Fn() -> Vec<View<Pod>> + Send + Sync + 'static) {
        let own = self.clone();
        self.tasks.spawn("plugin-objects", move || own.clone().announce());
        let listen = || {
            make_root(&self.config)?;
            self.listen_for_device_plugins()?;
            self.serve_pod_resources(Arc::new(pods))
        };
        // A read-only root file system is no reason to run no pods.
        if let Err(error) = listen() {
            return tracing::warn!("no plug-in can register: {error}; choose another --kubelet-arg=root-dir=FOLDER");
        }
        let own = self.clone();
        self.tasks.spawn_using_files("plugin-registry", move || own.clone().follow_sockets());
    }

    /// Answers at `kubelet.sock` in `folder` of the root. The task has the folder's name.
    fn serve_socket(&self, folder: &str, answer: coracle_grpc::Answer) -> std::io::Result<()> {
        let listener = Arc::new(coracle_grpc::listen(&self.config.root.join(folder), "kubelet.sock")?);
        self.tasks.spawn(folder, move || {
            let (listener, answer) = (listener.clone(), answer.clone());
            async move { Ok(coracle_grpc::serve(&listener, answer).await?) }
        });
        Ok(())
    }

    /// Adds the devices that the container was given.
    pub fn equip(&self, uid: &str, container: &Container, config: &mut ContainerConfig) {
        self.devices.equip(uid, &container.name, config);
        let claimed = self.claims.of_container(uid, container).into_iter().flat_map(|claim| claim.devices);
        config.cdi_devices.extend(claimed.flat_map(|device| device.cdi));
        let mut seen = BTreeSet::new();
        config.cdi_devices.retain(|name| seen.insert(name.clone()));
    }

    /// The UIDs of the pods that hold something.
    pub fn holders(&self) -> BTreeSet<String> {
        let pinned = self.cpus.iter().flat_map(cpus::Manager::holders);
        pinned.chain(self.devices.holders()).chain(self.claims.holders()).chain(self.volumes.holders()).collect()
    }

    /// Takes back all that a pod holds, once nothing of it runs. It may be repeated.
    pub async fn release(&self, uid: &str) -> anyhow::Result<()> {
        self.cpus.iter().try_for_each(|cpus| cpus.release(uid))?;
        self.devices.release(uid)?;
        let (claims, volumes) = tokio::join!(self.unprepare_claims(uid), self.unpublish_volumes(uid));
        claims.and(volumes)
    }

    fn count(&self, name: &'static str, labels: Vec<(&'static str, String)>) {
        *self.counters.lock().entry((name, labels)).or_default() += 1;
    }

    pub fn counters(&self) -> BTreeMap<Series, u64> {
        self.counters.lock().clone()
    }
}
