//! A pod's volumes: set up before it starts, and kept current while it runs.

mod atomic;
mod claims;
mod content;
mod csi;
mod local;
mod mounting;
mod ownership;
mod sub_path;
mod trust_bundles;
mod usage;

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Container, Volume, VolumeMount};
use coracle_api::{FieldSelector, Quantity, Resource};
use coracle_client::Changes;
use coracle_runtime::{Device, Features, Mount, Propagation};
use futures::StreamExt;
use futures::stream::SelectAll;
use local::Medium;
use tokio::task::spawn_blocking;
pub use usage::VolumeUsage;

use super::environment::expand;
use super::sources::Sources;
use super::{Files, containers};
use crate::{machine, qos};

const RETRY_SECONDS: i64 = 10;

#[derive(Default)]
pub struct Volumes {
    /// Of the objects that the volumes show or wait for. Absent until they are begun.
    /// The lock is never taken; it lets the worker be shared across its own awaits.
    watches: Option<parking_lot::Mutex<SelectAll<Changes>>>,
    tokens: content::Tokens,
    /// When the content must be looked at again. The default is long past.
    stale_at: Timestamp,
    /// By name.
    ready: HashMap<String, Ready>,
}

/// A volume that is set up.
#[derive(Default)]
struct Ready {
    path: PathBuf,
    read_only: bool,
    is_block: bool,
    /// A group that the pod's containers are given.
    group: Option<u32>,
    /// It is shared with the host or with others, so the runtime must not give it the pod's SELinux label.
    keeps_labels: bool,
    /// Of a CSI volume: when to see to it again, though nothing is heard of a change.
    look_again: Option<Timestamp>,
}

pub fn is_recursively_read_only(mount: &VolumeMount, features: &Features) -> bool {
    ["Enabled", "IfPossible"].contains(&mount.recursive_read_only.or_empty()) && features.recursive_read_only
}

/// A volume that no container names is never set up.
fn used<'a>(sources: &Sources<'a>, ephemeral: &[Container]) -> Vec<&'a Volume> {
    let names = |container: &Container, volume: &Volume| {
        container.volume_mounts.or_empty().iter().any(|mount| mount.name == volume.name)
            || container.volume_devices.or_empty().iter().any(|device| device.name == volume.name)
    };
    let is_used = |volume: &&Volume| containers::planned(sources.pod).chain(ephemeral).any(|it| names(it, volume));
    sources.pod.spec.or_empty().volumes.or_empty().iter().filter(is_used).collect()
}

impl Volumes {
    pub fn is_stale(&self) -> bool {
        self.stale_at <= time::now()
    }

    pub fn mark_stale(&mut self) {
        self.stale_at = Timestamp::MIN;
    }

    pub fn forget_tokens(&mut self) {
        self.tokens.clear();
        self.mark_stale();
    }

    /// Waits until a source has changed or a token is due. Safe to cancel.
    pub async fn go_stale(&mut self) {
        let due = tokio::time::sleep(time::until(self.stale_at, time::now()));
        tokio::pin!(due);
        while let Some(watches) =
            self.watches.as_mut().map(|watches| watches.get_mut()).filter(|watches| !watches.is_empty())
        {
            tokio::select! {
                () = &mut due => return,
                batch = watches.next() => match batch {
                    Some(Ok(changes)) if changes.is_empty() => continue,
                    Some(Ok(_)) => {}
                    _ => self.watches = None,
                },
            }
            return self.mark_stale();
        }
        due.await;
    }

    /// After an error, each volume keeps its last good content.
    pub async fn sync(
        &mut self,
        sources: &Sources<'_>,
        ephemeral: &[Container],
        is_running: bool,
    ) -> anyhow::Result<()> {
        self.stale_at = time::after(time::now(), RETRY_SECONDS);
        if self.watches.is_none() {
            self.watches = Some(watch_sources(sources).await?.into());
        }
        let mut outcome = Ok(());
        for volume in used(sources, ephemeral) {
            let projections = content::projections(volume);
            if projections.is_some() || self.ready.get(&volume.name).is_none_or(|ready| ready.look_again.is_some()) {
                let ready = self.set_up(sources, volume, is_running).await;
                let kept = ready.map(|ready| _ = self.ready.insert(volume.name.clone(), ready));
                outcome =
                    outcome.and(kept.with_context(|| format!("MountVolume.SetUp failed for volume {:?}", volume.name)));
            }
        }
        outcome.inspect(|()| {
            let renewals = self.tokens.values().map(|(_, renew_at)| *renew_at);
            self.stale_at =
                renewals.chain(self.ready.values().filter_map(|it| it.look_again)).min().unwrap_or(Timestamp::MAX)
        })
    }

    async fn set_up(&mut self, sources: &Sources<'_>, volume: &Volume, is_running: bool) -> anyhow::Result<Ready> {
        let (config, mut read_only) = (&sources.kubelet.config, false);
        let path = Files::of(config, &sources.pod.meta().uid).volume(&volume.name);
        let group = sources.pod.spec.or_empty().security_context.or_empty().fs_group.map(u32::try_from).transpose()?;
        let group = group.map(|group| coracle_image::ids::GROUPS.fit(group));
        if let Some(source) = &volume.host_path {
            return local::check_host_path(source).map(|()| Ready {
                path: source.path.clone().into(),
                keeps_labels: true,
                ..Ready::default()
            });
        } else if let Some(claim) = coracle_api::volume::claim_name(&sources.pod.meta().key.name, volume) {
            return Box::pin(claims::set_up(sources, volume, &claim, path, group, is_running)).await;
        } else if let Some(source) = &volume.csi {
            return Box::pin(csi::set_up_inline(sources, &volume.name, source, group, is_running)).await;
        } else if let Some(source) = &volume.nfs {
            mounting::nfs(source, &[], &path).await?;
            read_only = source.read_only == Some(true);
        } else if let Some((projections, mode)) = content::projections(volume) {
            let payload = content::payload(sources, &volume.name, &projections, mode, &mut self.tokens).await?;
            // Secrets stay off the disk, and so does whatever changes as often as a token.
            let medium = if volume.config_map.is_some() { Medium::Disk } else { Medium::Memory(None) };
            local::ensure_folder(&path, medium, group)?;
            atomic::write(&path, &payload, group)?;
            read_only = true;
        } else {
            let source = volume.empty_dir.as_ref().context("its kind is not supported")?;
            let own_limit = source.size_limit.as_ref().and_then(|limit| limit.0.parse().ok()).map(Quantity::units);
            let pod_limits = qos::pod_limits(sources.granted, &config.settings);
            let medium = match source.medium.or_empty() {
                "" => Medium::Disk,
                "Memory" => {
                    let of_node = machine::allocatable(config).get("memory").map(|amount| amount.units());
                    Medium::Memory(
                        [own_limit, pod_limits.memory_bytes, of_node].into_iter().flatten().filter(|it| *it > 0).min(),
                    )
                }
                named => {
                    Medium::HugePages(local::page_size(named, &pod_limits.huge_pages.unwrap_or_default())?, own_limit)
                }
            };
            local::ensure_folder(&path, medium, group)?;
        }
        Ok(Ready { path, read_only, keeps_labels: volume.nfs.is_some(), ..Ready::default() })
    }

    fn find(&self, name: &str, is_block: bool) -> anyhow::Result<&Ready> {
        let ready = self
            .ready
            .get(name)
            .with_context(|| format!("the volume {name:?} is not set up; the pod's events tell why"))?;
        let (mode, place) = if is_block { ("Filesystem", "volumeDevices") } else { ("Block", "volumeMounts") };
        ensure!(ready.is_block == is_block, "volume {name} has volumeMode {mode}, but is specified in {place}");
        Ok(ready)
    }

    pub fn groups(&self) -> impl Iterator<Item = u32> {
        self.ready.values().filter_map(|ready| ready.group)
    }

    pub fn devices(&self, container: &Container) -> anyhow::Result<Vec<Device>> {
        let mut devices = Vec::new();
        for device in container.volume_devices.or_empty() {
            let Ready { path, read_only, .. } = self.find(&device.name, true)?;
            devices.push(Device {
                host: path.clone(),
                container: device.device_path.clone().into(),
                read_only: *read_only,
            });
        }
        Ok(devices)
    }

    pub async fn mounts(
        &self,
        files: &Files,
        container: &Container,
        env: &[(String, String)],
        features: &Features,
    ) -> anyhow::Result<Vec<Mount>> {
        let mut mounts = Vec::new();
        for (index, mount) in container.volume_mounts.or_empty().iter().enumerate() {
            let ready = self.find(&mount.name, false)?;
            let part = match &mount.sub_path_expr {
                Some(pattern) => Some(expand_fully(pattern, env)?),
                None => mount.sub_path.clone(),
            };
            let mut host = ready.path.clone();
            if let Some(part) = part {
                let (volume, place) = (host, files.sub_path(&container.name, index));
                let bound = spawn_blocking(move || sub_path::bind(&volume, &part, &place).map(|()| place)).await?;
                host = bound.with_context(|| format!("failed to prepare subPath for volumeMount {:?}", mount.name))?;
            }
            let all_read_only = is_recursively_read_only(mount, features);
            ensure!(
                all_read_only || mount.recursive_read_only.or_empty() != "Enabled",
                "recursiveReadOnly needs Linux 5.12 and a runtime that has it; use IfPossible"
            );
            let propagation = match mount.mount_propagation.or_empty() {
                "HostToContainer" => Propagation::HostToContainer,
                "Bidirectional" => Propagation::Bidirectional,
                _ => Propagation::None,
            };
            let read_only = ready.read_only || mount.read_only == Some(true);
            mounts.push(Mount {
                host,
                container: mount.mount_path.clone().into(),
                read_only,
                all_read_only,
                propagation,
                relabel: !ready.keeps_labels && machine::has_selinux(),
            });
        }
        Ok(mounts)
    }
}

/// A variable that is missing or empty would name another folder than the one that was meant.
fn expand_fully(pattern: &str, env: &[(String, String)]) -> anyhow::Result<String> {
    for (name, _) in pattern.replace("$$", "").split("$(").skip(1).filter_map(|rest| rest.split_once(')')) {
        ensure!(
            env.iter().rfind(|(own, _)| own == name).is_some_and(|(_, value)| !value.is_empty()),
            "missing value for {name}"
        );
    }
    expand(pattern, env)
}

async fn watch_sources(sources: &Sources<'_>) -> anyhow::Result<SelectAll<Changes>> {
    let (namespace, mut wanted) = (&sources.pod.meta().key.namespace, BTreeSet::new());
    let named = |name: &str| format!("metadata.namespace={namespace},metadata.name={}", FieldSelector::escape(name));
    for volume in sources.pod.spec.or_empty().volumes.or_empty() {
        wanted.extend(
            coracle_api::volume::claim_name(&sources.pod.meta().key.name, volume)
                .map(|claim| ("v1", "persistentvolumeclaims", named(&claim))),
        );
        for projection in content::projections(volume).into_iter().flat_map(|(all, _)| all) {
            wanted.extend(projection.config_map.map(|map| ("v1", "configmaps", named(&map.name))));
            wanted.extend(projection.secret.map(|secret| ("v1", "secrets", named(&secret.name))));
            let bundles = projection.cluster_trust_bundle.as_ref().map(trust_bundles::fields);
            wanted.extend(bundles.map(|fields| (trust_bundles::VERSION, trust_bundles::PLURAL, fields)));
        }
    }
    let (client, mut watches) = (&sources.kubelet.client, SelectAll::new());
    for (version, plural, fields) in wanted {
        let resource: &Arc<Resource> = Resource::named(version, plural);
        match client.list(resource, &fields).await {
            // A node may read a claim but not watch it, unless it shares a process with the server.
            Err(error) if error.code == 403 && plural == "persistentvolumeclaims" => {}
            listed => watches.push(client.watch(resource, &fields, listed?.1).await?),
        }
    }
    Ok(watches)
}
