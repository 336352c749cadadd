//! What a pod has written to the node's disk, against its limits.

use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::Pod;
use coracle_api::{Quantity, View, pod};
use coracle_host::files::{self, DiskUsage};
use tokio::task::spawn_blocking;

use crate::Kubelet;
use crate::pod::Files;

const RESOURCE: &str = "ephemeral-storage";

/// Both lists are by name.
pub struct Written {
    /// Their roots and logs.
    containers: Vec<(String, DiskUsage)>,
    volumes: Vec<(String, DiskUsage)>,
}

/// This walks all the pod's files.
pub async fn measure(kubelet: &Arc<Kubelet>, pod: &View<Pod>) -> anyhow::Result<Written> {
    let running = kubelet.runtime.usage(&pod.meta().uid, true).await.unwrap_or_default().containers;
    let (files, pod) = (Files::of(&kubelet.config, &pod.meta().uid), pod.clone());
    let walk = move || {
        let containers = running.into_iter().map(|container| {
            let logs = container.state.log.parent().map(files::disk_usage).unwrap_or_default();
            (container.state.labels.name, [container.layer, logs].into_iter().sum())
        });
        let on_disk = pod.spec.or_empty().volumes.or_empty().iter().filter(|volume| {
            volume.config_map.is_some() || volume.empty_dir.as_ref().is_some_and(|it| it.medium.or_empty().is_empty())
        });
        let volumes = on_disk.map(|volume| (volume.name.clone(), files::disk_usage(&files.volume(&volume.name))));
        Written { containers: containers.collect(), volumes: volumes.collect() }
    };
    Ok(spawn_blocking(walk).await?)
}

fn volume_limits(pod: &Pod) -> impl Iterator<Item = (&String, Quantity)> {
    pod.spec.or_empty().volumes.or_empty().iter().filter_map(|volume| {
        let on_disk = volume.empty_dir.as_ref().filter(|source| source.medium.or_empty().is_empty())?;
        Some((&volume.name, on_disk.size_limit.as_ref()?.0.parse().ok()?))
    })
}

pub fn has_limits(pod: &Pod) -> bool {
    volume_limits(pod).next().is_some() || pod::limits(pod.spec.or_empty()).contains_key(RESOURCE)
}

impl Written {
    pub fn total(&self) -> DiskUsage {
        self.containers.iter().chain(&self.volumes).map(|(_, usage)| *usage).sum()
    }

    /// The message for the first limit that the pod has passed.
    pub fn excess(&self, pod: &Pod) -> Option<String> {
        let spec = pod.spec.or_empty();
        let is_over = |usage: DiskUsage, limit: Quantity| !limit.is_zero() && usage.bytes as i64 > limit.units();
        let of = |all: &[(String, DiskUsage)], name: &str| {
            all.iter().filter(|(own, _)| own == name).map(|(_, it)| *it).sum()
        };
        if let Some((name, limit)) = volume_limits(pod).find(|(name, limit)| is_over(of(&self.volumes, name), *limit)) {
            return Some(format!("Usage of EmptyDir volume {name:?} exceeds the limit \"{limit}\". "));
        }
        if let Some(limit) = pod::limits(spec).remove(RESOURCE).filter(|limit| is_over(self.total(), *limit)) {
            return Some(format!("Pod ephemeral local storage usage exceeds the total limit of containers {limit}. "));
        }
        spec.containers.iter().chain(spec.init_containers.or_empty()).find_map(|container| {
            let (name, limit) =
                (&container.name, pod::amounts(&container.resources.or_empty().limits).remove(RESOURCE)?);
            is_over(of(&self.containers, name), limit)
                .then(|| format!("Container {name} exceeded its local ephemeral storage limit \"{limit}\". "))
        })
    }
}
