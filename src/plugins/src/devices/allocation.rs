//! Gives containers their devices.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Context, ensure};
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Container, Pod};
use coracle_api::{View, pod};
use coracle_protocols::device_plugin as wire;
use coracle_runtime::{ContainerConfig, Device, Mount};
use serde::{Deserialize, Serialize};

use super::{CALL_LIMIT, Devices, Offer};
use crate::Plugins;

/// The path on the host, that in the container, and whether it is read-only.
type Passage = (PathBuf, PathBuf, bool);

/// One container's devices of one resource, and what the plug-in said of them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Grant {
    container: String,
    pub resource: String,
    pub ids: Vec<String>,
    env: BTreeMap<String, String>,
    mounts: Vec<Passage>,
    nodes: Vec<Passage>,
    annotations: BTreeMap<String, String>,
    cdi: Vec<String>,
}

impl Devices {
    pub fn holders(&self) -> Vec<String> {
        self.stored.read(|stored| stored.grants.keys().cloned().collect())
    }

    pub fn release(&self, uid: &str) -> std::io::Result<()> {
        self.stored.update(|stored| _ = stored.grants.remove(uid))
    }

    pub fn of_container(&self, uid: &str, container: &str) -> Vec<Grant> {
        let all = self.stored.read(|stored| stored.grants.get(uid).cloned());
        all.into_iter().flatten().filter(|grant| grant.container == container).collect()
    }

    pub fn equip(&self, uid: &str, container: &str, config: &mut ContainerConfig) {
        for grant in self.of_container(uid, container) {
            // The pod's own variables win.
            config.env.splice(0..0, grant.env);
            let mount = |(host, container, read_only)| Mount { host, container, read_only, ..Mount::default() };
            config.mounts.extend(grant.mounts.into_iter().map(mount));
            config.devices.extend(grant.nodes.into_iter().map(|(host, container, read_only)| Device {
                host,
                container,
                read_only,
            }));
            config.annotations.extend(grant.annotations);
            config.cdi_devices.extend(grant.cdi);
        }
    }
}

impl Offer {
    /// Adds to `chosen` until it has `count`.
    async fn choose(
        &self,
        mut chosen: Vec<String>,
        mut free: Vec<String>,
        count: usize,
    ) -> anyhow::Result<Vec<String>> {
        let available = chosen.len() + free.len();
        ensure!(
            available >= count,
            "requested number of devices unavailable. Requested: {count}, Available: {available}"
        );
        if self.options.get_preferred_allocation_available && chosen.len() < count {
            let choice = wire::Choice {
                available: [&chosen[..], &free].concat(),
                must_include: chosen.clone(),
                size: count as i32,
            };
            let request = wire::PreferredRequest { containers: vec![choice] };
            let answer: wire::IdsByContainer =
                self.channel.call("GetPreferredAllocation", &request, CALL_LIMIT).await?;
            let preferred = BTreeSet::from_iter(answer.containers.into_iter().flat_map(|it| it.ids));
            free.sort_by_key(|id| !preferred.contains(id));
        }
        chosen.extend(free);
        chosen.truncate(count);
        Ok(chosen)
    }

    async fn grant(&self, container: &str, resource: &str, ids: Vec<String>) -> anyhow::Result<Grant> {
        let request = wire::IdsByContainer { containers: vec![wire::Ids { ids: ids.clone() }] };
        let answer: wire::AllocateResponse = self.channel.call("Allocate", &request, CALL_LIMIT).await?;
        let answer = answer.containers.into_iter().next().context("the plug-in's answer is empty")?;
        let node =
            |it: wire::DeviceSpec| (it.host_path.into(), it.container_path.into(), !it.permissions.contains('w'));
        Ok(Grant {
            container: container.into(),
            resource: resource.into(),
            ids,
            env: answer.envs,
            mounts: answer
                .mounts
                .into_iter()
                .map(|it| (it.host_path.into(), it.container_path.into(), it.read_only))
                .collect(),
            nodes: answer.devices.into_iter().map(node).collect(),
            annotations: answer.annotations,
            cdi: answer.cdi_devices.into_iter().map(|device| device.name).collect(),
        })
    }
}

fn wanted(container: &Container, resource: &str) -> usize {
    pod::amounts(&container.resources.or_empty().limits)
        .get(resource)
        .map_or(0, |amount| amount.units().max(0) as usize)
}

impl Plugins {
    /// Before each new sandbox, since a reboot may have changed what a device needs. A container keeps those of its
    /// devices that are still healthy.
    pub async fn allocate_devices(&self, pod: &View<Pod>) -> anyhow::Result<()> {
        let limits = pod::limits(pod.spec.or_empty());
        for resource in self.device_counts().keys().filter(|name| limits.get(*name).is_some_and(|it| !it.is_zero())) {
            self.allocate(pod, resource).await.with_context(|| format!("cannot allocate {resource}"))?;
        }
        Ok(())
    }

    fn offer(&self, resource: &str) -> anyhow::Result<Offer> {
        let offer = self.devices.offers.lock().get(resource).filter(|offer| offer.ended.is_none()).cloned();
        offer.context("its device plug-in is not running")
    }

    async fn allocate(&self, pod: &View<Pod>, resource: &str) -> anyhow::Result<()> {
        let (devices, uid, spec) = (&self.devices, &pod.meta().uid, pod.spec.or_empty());
        let _held = devices.locks.take(resource).await;
        let (offer, mut all) = (self.offer(resource)?, devices.stored.read(|stored| stored.grants.clone()));
        let earlier = all.remove(uid).unwrap_or_default();
        let taken =
            BTreeSet::from_iter(all.values().flatten().filter(|it| it.resource == resource).flat_map(|it| &it.ids));
        let mut free = Vec::from_iter(offer.healthy().map(|it| it.id.clone()).filter(|id| !taken.contains(id)));
        // An init container's devices pass on to the containers after it.
        let (mut reusable, mut grants) = (Vec::<String>::new(), Vec::new());
        let inits = spec.init_containers.or_empty().iter().map(|it| (it, pod::is_sidecar(it)));
        for (container, stays) in inits.chain(spec.containers.iter().map(|it| (it, true))) {
            let count = wanted(container, resource);
            if count == 0 {
                continue;
            }
            let had = earlier.iter().filter(|it| it.container == container.name && it.resource == resource);
            let kept = had.flat_map(|it| &it.ids).filter(|id| free.contains(id));
            let first = Vec::from_iter(reusable.iter().chain(kept).take(count).cloned());
            let others = free.iter().filter(|id| !first.contains(id)).cloned().collect();
            let ids = offer.choose(first, others, count).await?;
            [&mut free, &mut reusable].into_iter().for_each(|list| list.retain(|id| !ids.contains(id)));
            reusable.extend(ids.iter().filter(|_| !stays).cloned());
            grants.push(offer.grant(&container.name, resource, ids).await?);
        }
        Ok(devices.stored.update(|stored| {
            let own = stored.grants.entry(uid.clone()).or_default();
            own.retain(|grant| grant.resource != resource);
            own.extend(grants);
        })?)
    }

    /// Before each start of a container, for the plug-ins that ask for it.
    pub async fn ready_devices(&self, uid: &str, container: &str) -> anyhow::Result<()> {
        for Grant { resource, ids, .. } in self.devices.of_container(uid, container) {
            let offer = self.offer(&resource).context(resource.clone())?;
            if offer.options.pre_start_required {
                offer
                    .channel
                    .call::<()>("PreStartContainer", &wire::Ids { ids }, CALL_LIMIT)
                    .await
                    .context(resource)?;
            }
        }
        Ok(())
    }
}
