//! Has CSI drivers stage, publish and expand volumes, and undo that.

mod selinux;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use coracle_grpc::Channel;
use coracle_host::files::{self, At};
use coracle_host::locks::Locks;
use coracle_pki::sha256_hex;
use coracle_protocols::csi as wire;
use parking_lot::Mutex;
pub use selinux::Labelling;
use serde::{Deserialize, Serialize};

use crate::Plugins;
use crate::checkpoint::Checkpoint;
use crate::registry::Kind;

const CALL_LIMIT: Duration = Duration::from_secs(120);
const CAN_STAGE: i32 = 1;
const CAN_EXPAND: i32 = 3;
const COUNTS_WRITERS: i32 = 5;
const CAN_SET_GROUP: i32 = 6;

pub type Texts = BTreeMap<String, String>;

/// A volume, as one pod wants it.
#[derive(Default)]
pub struct Volume {
    pub pod: String,
    /// Of the PersistentVolume, or of an inline volume in its pod.
    pub name: String,
    pub driver: String,
    pub handle: String,
    pub is_inline: bool,
    pub is_attached: bool,
    pub is_block: bool,
    pub read_only: bool,
    pub access_mode: String,
    pub file_system: String,
    pub mount_options: Vec<String>,
    pub group: Option<u32>,
    pub labelling: Labelling,
    pub attributes: Texts,
    /// What only `NodePublishVolume` is told: about the pod, and its tokens.
    pub pod_attributes: Texts,
    /// From its attachment.
    pub publish_context: Texts,
    pub stage_secrets: Texts,
    pub publish_secrets: Texts,
}

/// All that it takes to undo a publication once the pod's and the volume's objects are gone.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Use {
    pod: String,
    driver: String,
    handle: String,
    target: PathBuf,
    staging: Option<PathBuf>,
    is_attached: bool,
    is_published: bool,
    label: String,
}

impl Use {
    fn volume(&self) -> String {
        coracle_api::volume::attached_name(&self.driver, &self.handle)
    }
}

pub(crate) struct Volumes {
    uses: Checkpoint<Vec<Use>>,
    /// In this run of the daemon.
    staged: Mutex<BTreeSet<String>>,
    locks: Locks,
}

impl Volumes {
    pub fn load(state: &Path) -> anyhow::Result<Self> {
        Ok(Self { uses: Checkpoint::load(state.join("csi_state"))?, staged: Mutex::default(), locks: Locks::default() })
    }

    pub fn holders(&self) -> Vec<String> {
        self.uses.read(|all| all.iter().map(|it| it.pod.clone()).collect())
    }
}

struct Driver {
    channel: Channel,
    abilities: Vec<i32>,
}

impl Driver {
    fn can(&self, ability: i32) -> bool {
        self.abilities.contains(&ability)
    }

    fn capability(&self, volume: &Volume) -> Option<wire::VolumeCapability> {
        let mode = match (&*volume.access_mode, self.can(COUNTS_WRITERS)) {
            ("ReadOnlyMany", _) => 3,
            ("ReadWriteMany", _) => 5,
            ("ReadWriteOncePod", true) => 6,
            (_, true) => 7,
            (_, false) => 1,
        };
        let mount = wire::MountVolume {
            fs_type: volume.file_system.clone(),
            mount_flags: volume.mount_options.iter().cloned().chain(volume.labelling.mount_option()).collect(),
            volume_mount_group: volume
                .group
                .filter(|_| self.can(CAN_SET_GROUP))
                .map(|it| it.to_string())
                .unwrap_or_default(),
        };
        let (block, mount) = if volume.is_block { (Some(wire::BlockVolume {}), None) } else { (None, Some(mount)) };
        Some(wire::VolumeCapability { block, mount, access_mode: Some(wire::AccessMode { mode }) })
    }
}

fn text(path: &Path) -> String {
    path.to_string_lossy().into_owned()
}

/// Never more than the empty place itself: whatever a driver has left there may be a user's data.
fn remove_place(path: &Path) -> anyhow::Result<()> {
    let removed = if path.is_dir() { std::fs::remove_dir(path) } else { std::fs::remove_file(path) };
    files::optional(removed).at(path).context("the driver has left the volume in place")?;
    path.parent().map(std::fs::remove_dir);
    Ok(())
}

impl Plugins {
    async fn volume_driver(&self, name: &str) -> anyhow::Result<Driver> {
        let channel = self.registry.find(Kind::Volumes, name)?;
        let answer: wire::NodeCapabilities = channel.call("NodeGetCapabilities", &(), CALL_LIMIT).await?;
        Ok(Driver { channel, abilities: answer.capabilities.iter().filter_map(|it| Some(it.rpc?.r#type)).collect() })
    }

    /// Drivers' pods mount the folders of upstream's layout, so the places lie there.
    pub fn target(&self, Volume { pod, name, is_block, .. }: &Volume) -> PathBuf {
        self.config.root.join(match is_block {
            true => format!("plugins/kubernetes.io/csi/volumeDevices/publish/{name}/{pod}"),
            false => format!("pods/{pod}/volumes/kubernetes.io~csi/{name}/mount"),
        })
    }

    fn staging(&self, Volume { driver, handle, .. }: &Volume) -> PathBuf {
        self.config
            .root
            .join(format!("plugins/kubernetes.io/csi/{driver}/{}/globalmount", sha256_hex(handle.as_bytes())))
    }

    /// For the Node's status, which keeps them from being detached.
    pub fn volumes_in_use(&self) -> BTreeSet<String> {
        self.volumes.uses.read(|all| all.iter().filter(|it| it.is_attached).map(Use::volume).collect())
    }

    pub fn is_published(&self, volume: &Volume) -> bool {
        let target = self.target(volume);
        self.volumes.uses.read(|all| all.iter().any(|it| it.target == target && it.is_published))
    }

    /// Notes that the pod is going to use the volume.
    pub fn reserve(&self, volume: &Volume) -> anyhow::Result<()> {
        self.registry.find(Kind::Volumes, &volume.driver)?;
        let own = Use {
            pod: volume.pod.clone(),
            driver: volume.driver.clone(),
            handle: volume.handle.clone(),
            target: self.target(volume),
            is_attached: volume.is_attached,
            label: volume.labelling.label.clone(),
            ..Use::default()
        };
        self.volumes.uses.update(|all| {
            if all.iter().all(|other| other.target != own.target) {
                let others = all.iter().filter(|other| other.volume() == own.volume()).map(|other| &*other.label);
                let (metric, outcome) = volume.labelling.join(&volume.name, others);
                let labels = vec![
                    ("access_mode", selinux::short(&volume.access_mode)),
                    ("volume_plugin", format!("kubernetes.io/csi/{}", own.driver)),
                ];
                metric.into_iter().for_each(|name| self.count(name, labels.clone()));
                outcome?;
                all.push(own);
            }
            Ok(())
        })?
    }

    fn edit_use(&self, target: &Path, edit: impl FnOnce(&mut Use)) -> std::io::Result<()> {
        self.volumes.uses.update(|all| _ = all.iter_mut().find(|it| it.target == target).map(edit))
    }

    /// For a volume that is reserved. It may be repeated. Returns whether the driver has seen to the volume's group.
    pub async fn publish(&self, volume: &Volume) -> anyhow::Result<bool> {
        let id = coracle_api::volume::attached_name(&volume.driver, &volume.handle);
        let (_held, driver) = (self.volumes.locks.take(&id).await, self.volume_driver(&volume.driver).await?);
        let (target, staging) =
            (self.target(volume), (driver.can(CAN_STAGE) && !volume.is_inline).then(|| self.staging(volume)));
        self.edit_use(&target, |it| it.staging.clone_from(&staging))?;
        if let Some(staging) = staging.as_ref().filter(|_| !self.volumes.staged.lock().contains(&id)) {
            files::create_folder(staging, 0o750)?;
            let request = wire::StageRequest {
                volume_id: volume.handle.clone(),
                publish_context: volume.publish_context.clone(),
                staging_target_path: text(staging),
                volume_capability: driver.capability(volume),
                secrets: volume.stage_secrets.clone(),
                volume_context: volume.attributes.clone(),
            };
            driver.channel.call::<()>("NodeStageVolume", &request, CALL_LIMIT).await?;
            self.volumes.staged.lock().insert(id);
        }
        target.parent().map_or(Ok(()), |parent| files::create_folder(parent, 0o750))?;
        let request = wire::PublishRequest {
            volume_id: volume.handle.clone(),
            publish_context: volume.publish_context.clone(),
            staging_target_path: staging.as_deref().map(text).unwrap_or_default(),
            target_path: text(&target),
            volume_capability: driver.capability(volume),
            readonly: volume.read_only,
            secrets: volume.publish_secrets.clone(),
            volume_context: volume.attributes.clone().into_iter().chain(volume.pod_attributes.clone()).collect(),
        };
        driver.channel.call::<()>("NodePublishVolume", &request, CALL_LIMIT).await?;
        ensure!(target.exists(), "the driver says that it has published {}, but nothing is there", target.display());
        self.edit_use(&target, |it| it.is_published = true)?;
        Ok(driver.can(CAN_SET_GROUP))
    }

    /// For a volume that is published.
    pub async fn expand(&self, volume: &Volume, bytes: i64, secrets: Texts) -> anyhow::Result<()> {
        let id = coracle_api::volume::attached_name(&volume.driver, &volume.handle);
        let (_held, driver) = (self.volumes.locks.take(&id).await, self.volume_driver(&volume.driver).await?);
        ensure!(driver.can(CAN_EXPAND), "the driver {} cannot expand volumes on a node", volume.driver);
        let request = wire::ExpandRequest {
            volume_id: volume.handle.clone(),
            volume_path: text(&self.target(volume)),
            capacity_range: Some(wire::CapacityRange { required_bytes: bytes }),
            staging_target_path: if driver.can(CAN_STAGE) { text(&self.staging(volume)) } else { String::new() },
            volume_capability: driver.capability(volume),
            secrets,
        };
        Ok(driver.channel.call("NodeExpandVolume", &request, CALL_LIMIT).await?)
    }

    pub(crate) async fn unpublish_volumes(&self, pod: &str) -> anyhow::Result<()> {
        let mut outcome = Ok(());
        for own in self.volumes.uses.read(|all| Vec::from_iter(all.iter().filter(|it| it.pod == pod).cloned())) {
            outcome =
                outcome.and(self.unpublish(&own).await.with_context(|| format!("cannot unmount {}", own.volume())));
        }
        outcome
    }

    async fn unpublish(&self, own: &Use) -> anyhow::Result<()> {
        let (id, uses) = (own.volume(), &self.volumes.uses);
        let (_held, channel) = (self.volumes.locks.take(&id).await, self.registry.find(Kind::Volumes, &own.driver)?);
        let undo = async |method, path: &Path| {
            let request = wire::UndoRequest { volume_id: own.handle.clone(), path: text(path) };
            channel.call::<()>(method, &request, CALL_LIMIT).await?;
            remove_place(path)
        };
        undo("NodeUnpublishVolume", &own.target).await?;
        let is_shared = |all: &Vec<Use>| all.iter().any(|it| it.target != own.target && it.staging == own.staging);
        if let Some(staging) = own.staging.as_ref().filter(|_| !uses.read(is_shared)) {
            self.volumes.staged.lock().remove(&id);
            undo("NodeUnstageVolume", staging).await?;
        }
        // What is left of the pod's folder, unless that is the kubelet's own.
        let pod_folder = self.config.root.join("pods").join(&own.pod);
        if pod_folder.canonicalize().ok() != self.config.state.join("pods").join(&own.pod).canonicalize().ok() {
            own.target
                .ancestors()
                .take_while(|it| it.starts_with(&pod_folder))
                .for_each(|it| _ = std::fs::remove_dir(it));
        }
        uses.update(|all| all.retain(|it| it.target != own.target))?;
        self.status_changed.send_replace(());
        Ok(())
    }
}
