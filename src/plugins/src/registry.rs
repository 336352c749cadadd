//! Finds plug-ins by the sockets that they put into the registry folder.

use std::collections::{BTreeMap, HashMap};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use coracle_api::names;
use coracle_grpc::Channel;
use coracle_host::files;
use coracle_host::folder_watch::FolderWatch;
use coracle_host::tasks::back_off;
use coracle_protocols::{csi, registration};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::{Plugins, devices};

pub const FOLDER: &str = "plugins_registry";
const MAX_SOCKETS: usize = 256;
const CALL_LIMIT: Duration = Duration::from_secs(10);
/// The better one first.
const CLAIM_SERVICES: [(&str, &str); 2] = [
    ("v1.DRAPlugin", "k8s.io.kubelet.pkg.apis.dra.v1.DRAPlugin"),
    ("v1beta1.DRAPlugin", "k8s.io.kubelet.pkg.apis.dra.v1beta1.DRAPlugin"),
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Kind {
    Volumes,
    Claims,
}

#[derive(Clone)]
pub struct Driver {
    pub kind: Kind,
    pub name: String,
    pub channel: Channel,
    /// Of a CSI driver.
    pub node: csi::NodeInfo,
}

/// By the order of arrival. While a driver is replaced there are two of a name.
#[derive(Default)]
pub struct Registry(pub watch::Sender<BTreeMap<u64, Driver>>);

/// The driver is listed until this is dropped.
struct Listing<'a> {
    registry: &'a Registry,
    place: u64,
}

impl Drop for Listing<'_> {
    fn drop(&mut self) {
        self.registry.0.send_modify(|all| _ = all.remove(&self.place));
    }
}

impl Registry {
    fn list(&self, driver: Driver) -> Listing<'_> {
        let mut place = 0;
        self.0.send_modify(|all| {
            place = all.last_key_value().map_or(0, |(last, _)| last + 1);
            all.insert(place, driver);
        });
        Listing { registry: self, place }
    }

    pub fn find(&self, kind: Kind, name: &str) -> anyhow::Result<Channel> {
        let all = self.0.borrow();
        let newest = all.values().rfind(|driver| driver.kind == kind && driver.name == name);
        newest.map(|driver| driver.channel.clone()).with_context(|| {
            let kind = if kind == Kind::Volumes { "CSI" } else { "DRA" };
            format!("driver name {name} not found in the list of registered {kind} drivers; is its pod running here?")
        })
    }
}

/// A socket that is made anew under the same name is another plug-in.
type Socket = (PathBuf, u64, i64, i64);

fn sockets(folder: &Path, depth: usize, watch: &FolderWatch) -> std::io::Result<Vec<Socket>> {
    watch.add(folder)?;
    let mut found = Vec::new();
    for path in files::list(folder)?.into_iter().filter(|path| !files::name_of(path).starts_with('.')) {
        match path.symlink_metadata() {
            Ok(it) if it.file_type().is_socket() => found.push((path, it.ino(), it.mtime(), it.mtime_nsec())),
            Ok(it) if it.is_dir() && depth > 0 => found.extend(sockets(&path, depth - 1, watch)?),
            _ => {}
        }
    }
    Ok(found)
}

impl Plugins {
    pub(crate) async fn follow_sockets(self: Arc<Self>) -> anyhow::Result<()> {
        // Each set has one task, which ends when the set is dropped.
        let (watch, mut attended) = (FolderWatch::new()?, HashMap::<Socket, JoinSet<()>>::new());
        loop {
            let found = sockets(&self.config.root.join(FOLDER), 2, &watch)?;
            attended.retain(|socket, _| found.contains(socket));
            for socket in found {
                if attended.len() < MAX_SOCKETS && !attended.contains_key(&socket) {
                    let work = self.clone().attend(socket.0.clone());
                    attended.entry(socket).or_default().spawn(work);
                }
            }
            watch.changed().await?;
        }
    }

    async fn attend(self: Arc<Self>, socket: PathBuf) {
        let (mut failures, mut last_problem) = (0, String::new());
        loop {
            match self.register(&socket).await.map_err(|why| format!("{why:#}")) {
                Ok(()) => failures = 1,
                Err(problem) => {
                    failures += 1;
                    // A socket exists a moment before it is served.
                    if failures > 3 && problem != last_problem {
                        tracing::warn!("cannot register the plug-in at {}: {problem}", socket.display());
                        last_problem = problem;
                    }
                }
            }
            tokio::time::sleep(back_off(failures, Duration::from_millis(100), Duration::from_secs(60))).await;
        }
    }

    /// Returns when the plug-in has gone.
    async fn register(&self, socket: &Path) -> anyhow::Result<()> {
        let registrar = Channel::new(socket, "pluginregistration.Registration");
        let info: registration::PluginInfo = registrar.call("GetInfo", &(), CALL_LIMIT).await?;
        let endpoint =
            if info.endpoint.is_empty() { socket } else { info.endpoint.trim_start_matches("unix://").as_ref() };
        let tell = async |problem: Option<&anyhow::Error>| {
            let error = problem.map(|why| format!("{why:#}")).unwrap_or_default();
            let status = registration::RegistrationStatus { plugin_registered: problem.is_none(), error };
            registrar.call::<()>("NotifyRegistrationStatus", &status, CALL_LIMIT).await
        };
        if info.r#type == "DevicePlugin" {
            let checked = devices::check(&info.name, &info.supported_versions);
            tell(checked.as_ref().err()).await?;
            checked?;
            return self.follow_devices(&info.name, endpoint).await;
        }
        let driver = greet(&info, endpoint).await;
        let listing = driver.as_ref().ok().map(|driver| self.registry.list(driver.clone()));
        tell(driver.as_ref().err()).await?;
        let driver = driver?;
        tracing::info!("the {} {} has registered", info.r#type, driver.name);
        match driver.kind {
            // Its registrar is another process, which does not come again when the driver restarts.
            Kind::Volumes => std::future::pending().await,
            Kind::Claims => driver.channel.lost().await,
        }
        drop(listing);
        Ok(())
    }
}

async fn greet(info: &registration::PluginInfo, endpoint: &Path) -> anyhow::Result<Driver> {
    let (name, versions) = (info.name.clone(), &info.supported_versions);
    ensure!(name.len() <= 63 && names::dns_subdomain(&name.to_lowercase()).is_none(), "{name:?} is no driver's name");
    match &*info.r#type {
        "CSIPlugin" => {
            let is_first = |version: &String| version.trim_start_matches('v').split('.').next() == Some("1");
            ensure!(versions.iter().any(is_first), "it speaks CSI {versions:?}, and 1.x is needed");
            let channel = Channel::new(endpoint, "csi.v1.Node");
            let node: csi::NodeInfo = channel.call("NodeGetInfo", &(), CALL_LIMIT).await?;
            ensure!((1..=256).contains(&node.node_id.len()), "its id for the node must have 1 to 256 bytes");
            let mut labels = node.accessible_topology.iter().flat_map(|topology| &topology.segments);
            if let Some(problem) =
                labels.find_map(|(key, value)| names::qualified_name(key).or(names::label_value(value)))
            {
                bail!("its topology cannot be labels: {problem}");
            }
            Ok(Driver { kind: Kind::Volumes, name, channel, node })
        }
        "DRAPlugin" => {
            let shared = CLAIM_SERVICES.iter().find(|(version, _)| versions.iter().any(|own| own == version));
            let (_, service) = shared.with_context(|| format!("it speaks {versions:?}, and v1.DRAPlugin is needed"))?;
            Ok(Driver { kind: Kind::Claims, name, channel: Channel::new(endpoint, service), node: Default::default() })
        }
        other => bail!("{other:?} is no known type of plug-in"),
    }
}
