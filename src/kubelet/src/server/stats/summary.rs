//! `/stats/summary`.

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_host::files::{self, DiskUsage};
use coracle_runtime::{ContainerUsage, InterfaceUsage, Usage, cgroups};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::{Measured, container_limits, log_usage, measure_pods};
use crate::Kubelet;
use crate::machine::{self, Space};

/// A reading is the base of later rates until one that is at least this much newer is old enough too.
const SHORTEST_SPAN_SECONDS: i64 = 10;

/// A time, and the CPU nanoseconds consumed until then.
type Reading = (Timestamp, u64);

/// The last two that were kept, by pod UID, container id or system container.
static READINGS: Mutex<BTreeMap<String, [Reading; 2]>> = Mutex::new(BTreeMap::new());

pub async fn summary(kubelet: &Arc<Kubelet>, only_cpu_and_memory: bool) -> anyhow::Result<Value> {
    let (pods, kubelet) = (measure_pods(kubelet, !only_cpu_and_memory).await, kubelet.clone());
    tokio::task::spawn_blocking(move || {
        let disk = (!only_cpu_and_memory).then(|| machine::space(&kubelet.config.root));
        let mut report = Report { kubelet: &kubelet, now: time::now(), disk, readings: BTreeMap::new() };
        let node = report.node()?;
        let pods: Vec<_> = pods.iter().map(|pod| report.pod(pod)).collect();
        *READINGS.lock() = report.readings;
        Ok(json!({"node": node, "pods": pods}))
    })
    .await?
}

struct Report<'a> {
    kubelet: &'a Kubelet,
    now: Timestamp,
    /// Absent if only CPU and memory are wanted.
    disk: Option<Space>,
    readings: BTreeMap<String, [Reading; 2]>,
}

impl Report<'_> {
    fn nano_cores(&mut self, id: &str, started: Timestamp, nanos: u64) -> u64 {
        let mut kept =
            READINGS.lock().get(id).copied().filter(|[_, last]| last.1 <= nanos).unwrap_or([(started, 0); 2]);
        if time::after(kept[1].0, SHORTEST_SPAN_SECONDS) <= self.now {
            kept = [kept[1], (self.now, nanos)];
        }
        self.readings.insert(id.into(), kept);
        let [(then, before), _] = kept;
        ((nanos - before) as f64 / time::until(self.now, then).as_secs_f64().max(1e-3)) as u64
    }

    /// What nodes, pods and containers have in common.
    fn consumer(&mut self, id: &str, started: Timestamp, usage: &Usage, memory_limit: Option<i64>) -> Value {
        let (now, rate) = (time::format(self.now), self.nano_cores(id, started, usage.cpu_nanos));
        let mut memory = json!({
            "time": now, "usageBytes": usage.memory_bytes, "workingSetBytes": usage.working_set_bytes,
            "rssBytes": usage.rss_bytes, "pageFaults": usage.page_faults, "majorPageFaults": usage.major_page_faults,
        });
        memory.put(
            "availableBytes",
            memory_limit.map(|most| (most as u64).saturating_sub(usage.working_set_bytes)).into(),
        );
        let cpu = json!({"time": now, "usageNanoCores": rate, "usageCoreNanoSeconds": usage.cpu_nanos});
        json!({"startTime": time::format(started), "cpu": cpu, "memory": memory})
    }

    fn storage(&self, space: Space, used: DiskUsage) -> Value {
        json!({
            "time": time::format(self.now), "capacityBytes": space.bytes, "availableBytes": space.available_bytes,
            "inodes": space.inodes, "inodesFree": space.free_inodes, "usedBytes": used.bytes, "inodesUsed": used.inodes,
        })
    }

    fn node(&mut self) -> anyhow::Result<Value> {
        let booted = time::after(self.now, -(nix::sys::sysinfo::sysinfo()?.uptime().as_secs() as i64));
        let (config, usage) = (&self.kubelet.config, cgroups::machine_usage()?);
        let mut node = self.consumer("node", booted, &usage, Some(machine::memory()));
        let allocatable = machine::allocatable(config).get("memory").map(|amount| amount.units());
        let mut pods =
            self.consumer("pods", booted, &cgroups::usage(&crate::qos::all_pods(&config.settings))?, allocatable);
        pods["name"] = "pods".into();
        (node["nodeName"], node["systemContainers"]) = (json!(config.node_name), json!([pods]));
        if let Some(disk) = self.disk {
            node["fs"] = self.storage(disk, disk.used());
            let images = self.kubelet.runtime.image_folder();
            node["runtime"]["imageFs"] = self.storage(machine::space(images), files::disk_usage(images));
            node["rlimit"] =
                json!({"time": time::format(self.now), "maxpid": machine::max_processes(), "curproc": usage.processes});
        }
        Ok(node)
    }

    fn pod(&mut self, Measured { pod, usage, .. }: &Measured) -> Value {
        let meta = pod.meta();
        let started = pod.status.or_empty().start_time.as_ref().map_or(self.now, |time| time.0);
        let limits = crate::qos::pod_limits(pod, &self.kubelet.config.settings);
        let mut entry = self.consumer(&meta.uid, started, &usage.pod, limits.memory_bytes);
        entry["podRef"] = json!({"name": *meta.key.name, "namespace": *meta.key.namespace, "uid": meta.uid});
        let mut on_disk = Vec::new();
        let describe = |ContainerUsage { state, usage, layer }: &ContainerUsage| {
            let mut entry =
                self.consumer(&state.id, state.started, usage, container_limits(pod, &state.labels.name).memory_bytes);
            entry["name"] = json!(state.labels.name);
            if let Some(disk) = self.disk {
                let logs = log_usage(state);
                (entry["rootfs"], entry["logs"]) = (self.storage(disk, *layer), self.storage(disk, logs));
                on_disk.extend([*layer, logs]);
            }
            entry
        };
        entry["containers"] = usage.containers.iter().map(describe).collect();
        let Some(disk) = self.disk else { return entry };
        let describe = |volume: crate::VolumeUsage| {
            let mut entry = self.storage(volume.space, volume.used);
            let is_scratch = pod.spec.or_empty().volumes.or_empty().iter().any(|own| {
                own.name == volume.name && own.empty_dir.as_ref().is_some_and(|it| it.medium.or_empty().is_empty())
            });
            on_disk.extend(is_scratch.then_some(volume.used));
            entry
                .put("pvcRef", volume.claim.map(|name| json!({"name": name, "namespace": *meta.key.namespace})).into());
            entry["name"] = volume.name.into();
            entry
        };
        entry["volume"] = self.kubelet.volume_usage(pod).into_iter().map(describe).collect();
        entry["ephemeral-storage"] = self.storage(disk, on_disk.into_iter().sum());
        entry["process_stats"] = json!({"process_count": usage.pod.processes});
        // The default interface's figures stand beside the list.
        let mut network =
            usage.interfaces.iter().find(|link| link.name == "eth0").map_or(json!({"name": ""}), interface);
        (network["time"], network["interfaces"]) =
            (time::format(self.now).into(), usage.interfaces.iter().map(interface).collect());
        entry["network"] = network;
        entry
    }
}

fn interface(link: &InterfaceUsage) -> Value {
    json!({
        "name": link.name, "rxBytes": link.received_bytes, "rxErrors": link.receive_errors,
        "txBytes": link.sent_bytes, "txErrors": link.send_errors,
    })
}
