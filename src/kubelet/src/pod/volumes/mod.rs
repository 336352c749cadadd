//! A pod's volumes: set up before it starts, and kept current while it runs.

mod atomic;
mod content;
mod local;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Context;
use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Container, Volume};
use coracle_api::{Quantity, Resource};
use coracle_client::Changes;
use coracle_runtime::Mount;
use futures::StreamExt;
use futures::stream::SelectAll;
use local::Medium;

use super::Files;
use super::environment::Sources;
use crate::qos;

const RETRY_SECONDS: i64 = 10;

#[derive(Default)]
pub struct Volumes {
    /// Of the ConfigMaps and Secrets that the volumes show. Absent until they are begun.
    /// The lock is never taken; it lets the worker be shared across its own awaits.
    watches: Option<parking_lot::Mutex<SelectAll<Changes>>>,
    tokens: content::Tokens,
    /// When the content must be looked at again. The default is long past.
    stale_at: Timestamp,
}

fn host_path(sources: &Sources, volume: &Volume) -> PathBuf {
    let own = || Files::of(&sources.kubelet.config, &sources.pod.meta().uid).0.join("volumes").join(&volume.name);
    volume.host_path.as_ref().map_or_else(own, |source| source.path.clone().into())
}

pub fn mounts(sources: &Sources, container: &Container) -> anyhow::Result<Vec<Mount>> {
    let volumes = sources.pod.spec.or_empty().volumes.or_empty();
    let resolve = |mount: &coracle_api::types::core::v1::VolumeMount| {
        let volume = volumes
            .iter()
            .find(|volume| volume.name == mount.name)
            .with_context(|| format!("the pod has no volume {:?}", mount.name))?;
        let read_only = mount.read_only == Some(true) || content::projections(volume).is_some();
        Ok(Mount {
            host: host_path(sources, volume),
            container: mount.mount_path.clone().into(),
            read_only,
            ..Mount::default()
        })
    };
    container.volume_mounts.or_empty().iter().map(resolve).collect()
}

impl Volumes {
    pub fn is_stale(&self) -> bool {
        self.stale_at <= time::now()
    }

    pub fn mark_stale(&mut self) {
        self.stale_at = Timestamp::MIN;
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
    pub async fn sync(&mut self, sources: &Sources<'_>) -> anyhow::Result<()> {
        self.stale_at = time::after(time::now(), RETRY_SECONDS);
        if self.watches.is_none() {
            self.watches = Some(watch_sources(sources).await?.into());
        }
        let mut outcome = Ok(());
        for volume in sources.pod.spec.or_empty().volumes.or_empty() {
            outcome = outcome.and(
                self.set_up(sources, volume)
                    .await
                    .with_context(|| format!("MountVolume.SetUp failed for volume {:?}", volume.name)),
            );
        }
        outcome.inspect(|()| {
            self.stale_at = self.tokens.values().map(|(_, renew_at)| *renew_at).min().unwrap_or(Timestamp::MAX)
        })
    }

    async fn set_up(&mut self, sources: &Sources<'_>, volume: &Volume) -> anyhow::Result<()> {
        let path = host_path(sources, volume);
        let group = sources.pod.spec.or_empty().security_context.or_empty().fs_group.map(u32::try_from).transpose()?;
        if let Some(source) = &volume.host_path {
            return local::check_host_path(source);
        }
        if let Some((projections, mode)) = content::projections(volume) {
            let payload = content::payload(sources, &volume.name, &projections, mode, &mut self.tokens).await?;
            // Secrets stay off the disk, and so does whatever changes as often as a token.
            local::ensure_folder(
                &path,
                if volume.config_map.is_some() { Medium::Disk } else { Medium::Memory(None) },
                group,
            )?;
            return atomic::write(&path, &payload, group);
        }
        let source = volume.empty_dir.as_ref().context("its kind is not supported")?;
        let limit = source
            .size_limit
            .as_ref()
            .and_then(|limit| limit.0.parse().ok())
            .map(Quantity::units)
            .or(qos::pod_limits(sources.pod).memory_bytes);
        local::ensure_folder(
            &path,
            if source.medium.or_empty() == "Memory" { Medium::Memory(limit) } else { Medium::Disk },
            group,
        )
    }
}

async fn watch_sources(sources: &Sources<'_>) -> anyhow::Result<SelectAll<Changes>> {
    let mut named = BTreeSet::new();
    for projection in
        sources.pod.spec.or_empty().volumes.or_empty().iter().filter_map(content::projections).flat_map(|(all, _)| all)
    {
        named.extend(projection.config_map.map(|map| ("configmaps", map.name)));
        named.extend(projection.secret.map(|secret| ("secrets", secret.name)));
    }
    let (client, mut watches) = (&sources.kubelet.client, SelectAll::new());
    for (plural, name) in named {
        let (resource, namespace) = (Resource::named("v1", plural), &sources.pod.meta().key.namespace);
        let fields =
            format!("metadata.namespace={namespace},metadata.name={}", coracle_api::FieldSelector::escape(&name));
        watches.push(client.watch(resource, &fields, client.list(resource, &fields).await?.1).await?);
    }
    Ok(watches)
}
