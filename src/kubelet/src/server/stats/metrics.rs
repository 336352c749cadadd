//! Prometheus metrics, under the names that metrics-server and the usual dashboards read.
//!
//! They are written here since prometheus-client gives a sample no time, which metrics-server needs for its rates.

use std::collections::BTreeMap;
use std::fmt::Write;

use coracle_api::time::{self, Timestamp};
use coracle_runtime::{Usage, cgroups};

use super::{Measured, measure_pods};
use crate::{Kubelet, VolumeUsage, machine, qos};

type Labels<'a> = [(&'a str, &'a str)];

/// The samples of each metric, which must stand together.
#[derive(Default)]
struct Page(BTreeMap<String, String>);

impl Page {
    fn add(&mut self, name: &str, labels: &Labels, value: f64, at: Option<Timestamp>) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let samples = self.0.entry(name.into()).or_insert_with(|| format!("# TYPE {name} {kind}\n"));
        let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let mut labels: Vec<_> = labels.iter().map(|(key, text)| format!("{key}=\"{}\"", escape(text))).collect();
        labels.sort();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        let time = at.map(|at| format!(" {}", at.as_millisecond())).unwrap_or_default();
        writeln!(samples, "{name}{labels} {value}{time}").ok();
    }

    fn add_resources(&mut self, level: &str, labels: &Labels, usage: &Usage, at: Timestamp) {
        self.add(&format!("{level}_cpu_usage_seconds_total"), labels, usage.cpu_nanos as f64 / 1e9, Some(at));
        self.add(&format!("{level}_memory_working_set_bytes"), labels, usage.working_set_bytes as f64, Some(at));
    }

    fn add_cgroup(&mut self, labels: &Labels, usage: &Usage, at: Timestamp) {
        self.add_resources("container", labels, usage, at);
        for (name, value) in [
            ("container_memory_usage_bytes", usage.memory_bytes),
            ("container_memory_rss", usage.rss_bytes),
            ("container_memory_cache", usage.cache_bytes),
            ("container_cpu_cfs_periods_total", usage.cpu_periods),
            ("container_cpu_cfs_throttled_periods_total", usage.throttled_periods),
            ("container_threads", usage.processes),
            ("container_last_seen", at.as_second() as u64),
        ] {
            self.add(name, labels, value as f64, Some(at));
        }
        self.add("container_cpu_cfs_throttled_seconds_total", labels, usage.throttled_nanos as f64 / 1e9, Some(at));
        for (kind, count) in [("pgfault", usage.page_faults), ("pgmajfault", usage.major_page_faults)] {
            let labels = [labels, &[("failure_type", kind), ("scope", "container")]].concat();
            self.add("container_memory_failures_total", &labels, count as f64, Some(at));
        }
    }

    fn text(self) -> String {
        self.0.into_values().collect()
    }
}

fn pod_labels(measured: &Measured) -> [(&'static str, &str); 2] {
    let key = &measured.pod.meta().key;
    [("namespace", &key.namespace), ("pod", &key.name)]
}

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1e3
}

pub async fn resource(kubelet: &Kubelet) -> anyhow::Result<String> {
    let mut page = Page::default();
    page.add_resources("node", &[], &cgroups::machine_usage()?, time::now());
    for measured in measure_pods(kubelet, false).await {
        page.add_resources("pod", &pod_labels(&measured), &measured.usage.pod, measured.at);
        for container in &measured.usage.containers {
            let labels = [&pod_labels(&measured)[..], &[("container", &container.state.labels.name)]].concat();
            page.add_resources("container", &labels, &container.usage, measured.at);
            page.add("container_start_time_seconds", &labels, seconds(container.state.started), None);
        }
    }
    page.add("resource_scrape_error", &[], 0.0, None);
    Ok(page.text())
}

pub async fn cadvisor(kubelet: &Kubelet) -> anyhow::Result<String> {
    let mut page = Page::default();
    page.add("machine_cpu_cores", &[], machine::cpus() as f64, None);
    page.add("machine_memory_bytes", &[], machine::memory() as f64, None);
    page.add_cgroup(&[("id", "/")], &cgroups::machine_usage()?, time::now());
    for measured in measure_pods(kubelet, false).await {
        let (cgroup, at) = (format!("/{}", qos::cgroup(&measured.pod, &kubelet.config.settings)), measured.at);
        let of_pod = [&pod_labels(&measured)[..], &[("id", &cgroup)]].concat();
        page.add_cgroup(&of_pod, &measured.usage.pod, at);
        for link in &measured.usage.interfaces {
            let labels = [&of_pod[..], &[("interface", &link.name)]].concat();
            for (name, count) in [
                ("receive_bytes", link.received_bytes),
                ("receive_errors", link.receive_errors),
                ("transmit_bytes", link.sent_bytes),
                ("transmit_errors", link.send_errors),
            ] {
                page.add(&format!("container_network_{name}_total"), &labels, count as f64, Some(at));
            }
        }
        for container in &measured.usage.containers {
            let (state, cgroup) = (&container.state, cgroups::within_pod(&cgroup, &container.state.id));
            let own = [
                ("container", &*state.labels.name),
                ("image", &state.labels.image),
                ("name", &state.id),
                ("id", &cgroup),
            ];
            let labels = [&pod_labels(&measured)[..], &own].concat();
            page.add_cgroup(&labels, &container.usage, at);
            page.add("container_start_time_seconds", &labels, seconds(state.started), None);
            let limit = super::container_limits(&measured.pod, &state.labels.name).memory_bytes;
            page.add("container_spec_memory_limit_bytes", &labels, limit.unwrap_or(0) as f64, None);
        }
    }
    Ok(page.text())
}

fn add_claims(page: &mut Page, kubelet: &Kubelet) {
    let mut claims = BTreeMap::new();
    for pod in kubelet.pods() {
        // Measuring the other volumes would walk their files.
        let mut with_claims = pod.edit();
        let volumes = with_claims.spec.as_mut().and_then(|spec| spec.volumes.as_mut());
        volumes
            .into_iter()
            .for_each(|all| all.retain(|it| it.persistent_volume_claim.is_some() || it.ephemeral.is_some()));
        for volume in kubelet.volume_usage(&with_claims) {
            claims.insert((pod.meta().key.namespace.clone(), volume.claim.clone().unwrap_or_default()), volume);
        }
    }
    for ((namespace, claim), VolumeUsage { used, space, .. }) in &claims {
        for (name, value) in [
            ("capacity_bytes", space.bytes),
            ("available_bytes", space.available_bytes),
            ("used_bytes", used.bytes as i64),
            ("inodes", space.inodes),
            ("inodes_free", space.free_inodes),
            ("inodes_used", used.inodes as i64),
        ] {
            let labels = [("namespace", &**namespace), ("persistentvolumeclaim", claim)];
            page.add(&format!("kubelet_volume_stats_{name}"), &labels, value as f64, None);
        }
    }
}

/// This blocks.
pub fn own(kubelet: &Kubelet) -> String {
    let mut page = Page::default();
    add_claims(&mut page, kubelet);
    for ((name, labels), count) in kubelet.plugins.counters() {
        page.add(name, &Vec::from_iter(labels.iter().map(|(key, value)| (*key, &**value))), count as f64, None);
    }
    let sandboxes: Vec<_> = kubelet.workers.lock().values().map(|worker| worker.sandbox.borrow().clone()).collect();
    page.add("kubelet_node_name", &[("node", &kubelet.config.node_name)], 1.0, None);
    page.add("kubelet_running_pods", &[], sandboxes.iter().filter(|sandbox| sandbox.running).count() as f64, None);
    for (state, has_exited) in [("running", false), ("exited", true)] {
        let containers = sandboxes.iter().flat_map(|sandbox| &sandbox.containers);
        let count = containers.filter(|container| container.exit.is_some() == has_exited).count();
        page.add("kubelet_running_containers", &[("container_state", state)], count as f64, None);
    }
    if let Some(process) = coracle_host::usage::Usage::of_this_process() {
        page.add("process_cpu_seconds_total", &[], process.cpu_seconds, None);
        page.add("process_resident_memory_bytes", &[], process.resident_bytes as f64, None);
        page.add("process_open_fds", &[], process.open_descriptors as f64, None);
    }
    page.text() + &cgroups::timings()
}
