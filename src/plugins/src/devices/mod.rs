//! Device plug-ins: each offers the devices of one extended resource, and says what a container needs to use them.

mod allocation;

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

pub use allocation::Grant;
use anyhow::ensure;
use coracle_api::names;
use coracle_grpc::{Channel, Code, Status};
use coracle_host::files;
use coracle_host::locks::Locks;
use coracle_protocols::device_plugin as wire;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::Plugins;
use crate::checkpoint::Checkpoint;

const FOLDER: &str = "device-plugins";
const CALL_LIMIT: Duration = Duration::from_secs(30);
const MAX_RESOURCES: usize = 256;
/// The devices of a plug-in that has gone count as unhealthy for this long, and then as absent.
const GRACE: Duration = Duration::from_secs(300);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    /// How many devices each resource last had.
    capacities: BTreeMap<String, usize>,
    /// By the pod's UID.
    grants: BTreeMap<String, Vec<Grant>>,
}

#[derive(Clone)]
struct Offer {
    /// Tells a plug-in from its successor.
    serial: u64,
    channel: Channel,
    options: wire::Options,
    devices: Arc<[wire::Device]>,
    /// When its plug-in went.
    ended: Option<Instant>,
}

impl Offer {
    fn healthy(&self) -> impl Iterator<Item = &wire::Device> {
        self.devices.iter().filter(|device| self.ended.is_none() && device.health == "Healthy")
    }
}

pub struct Devices {
    stored: Checkpoint<Stored>,
    /// By resource.
    offers: Mutex<BTreeMap<String, Offer>>,
    started: Instant,
    locks: Locks,
}

impl Devices {
    pub fn load(state: &Path) -> anyhow::Result<Self> {
        let stored = Checkpoint::load(state.join("device_plugin_state"))?;
        Ok(Self { stored, offers: Mutex::default(), started: Instant::now(), locks: Locks::default() })
    }

    /// By resource.
    pub fn healthy(&self) -> BTreeMap<String, Vec<wire::Device>> {
        self.offers.lock().iter().map(|(name, offer)| (name.clone(), offer.healthy().cloned().collect())).collect()
    }
}

pub fn check(resource: &str, versions: &[String]) -> anyhow::Result<()> {
    ensure!(versions.iter().any(|version| version == "v1beta1"), "it speaks {versions:?}, and v1beta1 is needed");
    let is_extended =
        resource.contains('/') && !resource.contains("kubernetes.io/") && !resource.starts_with("requests.");
    ensure!(
        is_extended && names::qualified_name(resource).is_none(),
        "the ResourceName {resource:?} is invalid; write DOMAIN/NAME"
    );
    Ok(())
}

/// Marks an offer as ended, however its task ends.
struct Following<'a> {
    plugins: &'a Plugins,
    resource: &'a str,
    serial: u64,
}

impl Following<'_> {
    /// False once a successor has registered.
    fn edit(&self, change: impl FnOnce(&mut Offer)) -> bool {
        let Self { plugins, resource, serial } = *self;
        let edited = plugins.devices.offers.lock().get_mut(resource).filter(|offer| offer.serial == serial).map(change);
        plugins.status_changed.send_replace(());
        edited.is_some()
    }
}

impl Drop for Following<'_> {
    fn drop(&mut self) {
        self.edit(|offer| offer.ended = Some(Instant::now()));
    }
}

impl Plugins {
    /// The capacity and the allocatable amount of each resource that a device plug-in has, or has had.
    pub fn device_counts(&self) -> BTreeMap<String, [usize; 2]> {
        let (capacities, offers) = (self.devices.stored.read(|it| it.capacities.clone()), self.devices.offers.lock());
        let counts = |(resource, capacity): (String, usize)| {
            let offer = offers.get(&resource);
            let ended = offer.map_or(Some(self.devices.started), |offer| offer.ended);
            let capacity = if ended.is_some_and(|ended| ended.elapsed() > GRACE) { 0 } else { capacity };
            (resource, [capacity, offer.map_or(0, |offer| offer.healthy().count())])
        };
        capacities.into_iter().map(counts).collect()
    }

    pub(crate) fn listen_for_device_plugins(self: &Arc<Self>) -> std::io::Result<()> {
        let folder = self.config.root.join(FOLDER);
        // Losing its socket is how a plug-in learns that it must register again.
        let is_socket = |path: &&std::path::PathBuf| path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket());
        files::list(&folder)?.iter().filter(is_socket).try_for_each(std::fs::remove_file)?;
        let own = self.clone();
        let answer: coracle_grpc::Answer = Arc::new(move |method, request| {
            let outcome = match method {
                "/v1beta1.Registration/Register" => {
                    coracle_grpc::decode(request).and_then(|it| own.take_registration(it))
                }
                other => Err(Status::unimplemented(other)),
            };
            std::future::ready(outcome.map(|()| Vec::new())).boxed()
        });
        self.serve_socket(FOLDER, answer)
    }

    fn take_registration(self: &Arc<Self>, request: wire::RegisterRequest) -> Result<(), Status> {
        let wire::RegisterRequest { version, endpoint, resource_name } = request;
        check(&resource_name, &[version]).map_err(|why| Status::invalid_argument(why.to_string()))?;
        if endpoint.contains('/') {
            return Err(Status::invalid_argument("the endpoint must be the name of a socket beside the kubelet's"));
        }
        let (own, socket) = (self.clone(), self.config.root.join(FOLDER).join(endpoint));
        tokio::spawn(self.tasks.stopping().clone().run_until_cancelled_owned(async move {
            if let Err(error) = own.follow_devices(&resource_name, &socket).await {
                tracing::warn!("the device plug-in for {resource_name} is gone: {error:#}");
            }
        }));
        Ok(())
    }

    /// Returns when the plug-in has gone.
    pub(crate) async fn follow_devices(&self, resource: &str, socket: &Path) -> anyhow::Result<()> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let (channel, began) = (Channel::new(socket, "v1beta1.DevicePlugin"), Instant::now());
        let options = loop {
            match channel.call("GetDevicePluginOptions", &(), CALL_LIMIT).await {
                // Some register before they serve.
                Err(error) if error.code == Code::Unavailable && began.elapsed() < CALL_LIMIT => {
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
                answer => break answer?,
            }
        };
        let serial = SERIALS.fetch_add(1, Ordering::Relaxed);
        let following = Following { plugins: self, resource, serial };
        {
            let mut offers = self.devices.offers.lock();
            ensure!(
                offers.len() < MAX_RESOURCES || offers.contains_key(resource),
                "a node has at most {MAX_RESOURCES}"
            );
            let offer = Offer { serial, channel: channel.clone(), options, devices: [].into(), ended: None };
            offers.insert(resource.into(), offer);
        }
        let mut lists = Box::pin(channel.follow::<wire::Devices>("ListAndWatch").await?);
        while let Some(list) = lists.next().await {
            let (mut devices, mut seen) = (list?.devices, BTreeSet::new());
            devices.retain(|device| seen.insert(device.id.clone()));
            if !following.edit(|offer| offer.devices = devices.into()) {
                break;
            }
            self.devices.stored.update(|stored| stored.capacities.insert(resource.into(), seen.len()))?;
            self.status_changed.send_replace(());
        }
        Ok(())
    }
}
