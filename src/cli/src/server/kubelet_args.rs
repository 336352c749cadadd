//! `--kubelet-arg name=value`: those of upstream's flags that Coracle has, under upstream's names.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use coracle_api::pod::{self, Amounts};
use coracle_api::{Quantity, names};
use coracle_kubelet::{CgroupDriver, Level, Settings, Signal, Threshold, is_namespaced_sysctl};
use coracle_runtime::Rotation;
use serde_json::{Value, json};

use super::arguments::{Given, seconds};
use super::plugin_args::RuntimeSettings;

const NAMES: &[&str] = &[
    "allowed-unsafe-sysctls",
    "apparmor-default",
    "cgroup-driver",
    "cni-bin-dir",
    "cni-conf-dir",
    "container-log-max-files",
    "container-log-max-size",
    "cpu-manager-policy",
    "cpu-manager-policy-options",
    "eviction-hard",
    "eviction-max-pod-grace-period",
    "eviction-minimum-reclaim",
    "eviction-pressure-transition-period",
    "eviction-soft",
    "eviction-soft-grace-period",
    "fail-swap-on",
    "http-check-frequency",
    "image-gc-high-threshold",
    "image-gc-low-threshold",
    "kube-reserved",
    "manifest-url",
    "manifest-url-header",
    "max-pods",
    "pod-manifest-path",
    "pod-max-pids",
    "port",
    "reserved-cpus",
    "root-dir",
    "runtime-handlers",
    "seccomp-default",
    "system-reserved",
];
const RESERVABLE: [&str; 4] = ["cpu", "memory", "ephemeral-storage", "pid"];
const TAINT_EFFECTS: [&str; 3] = ["NoSchedule", "PreferNoSchedule", "NoExecute"];

#[derive(clap::Args)]
pub struct NodeOptions {
    /// A setting of the kubelet, under upstream's name for it; may be repeated
    #[arg(long, value_name = "NAME=VALUE", allow_hyphen_values = true)]
    pub(super) kubelet_arg: Vec<String>,
    /// A label that the node gets when it first registers
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',', value_parser = label)]
    node_label: Vec<(String, String)>,
    /// A taint that the node gets when it first registers
    #[arg(long, value_name = "KEY=VALUE:EFFECT", value_delimiter = ',', value_parser = taint)]
    node_taint: Vec<Value>,
    /// Run pods on the CRI runtime at this socket, such as containerd or CRI-O
    #[arg(long, value_name = "SOCKET", value_parser = socket)]
    pub container_runtime_endpoint: Option<PathBuf>,
    /// That runtime's socket for images, if it has another
    #[arg(long, value_name = "SOCKET", value_parser = socket, requires = "container_runtime_endpoint")]
    pub image_service_endpoint: Option<PathBuf>,
}

fn socket(text: &str) -> Result<PathBuf, &'static str> {
    let path = Some(PathBuf::from(text.strip_prefix("unix://").unwrap_or(text))).filter(|path| path.is_absolute());
    path.ok_or("write a socket's whole path, such as unix:///run/containerd/containerd.sock")
}

fn label(text: &str) -> Result<(String, String), String> {
    let (key, value) = text.split_once('=').unwrap_or((text, ""));
    names::qualified_name(key).or(names::label_value(value)).map_or(Ok((key.into(), value.into())), Err)
}

fn taint(text: &str) -> Result<Value, String> {
    let parts = text.rsplit_once(':').filter(|(_, effect)| TAINT_EFFECTS.contains(effect));
    let (pair, effect) = parts.ok_or(format!("end it with a colon and one of {}", TAINT_EFFECTS.join(", ")))?;
    label(pair).map(|(key, value)| json!({"key": key, "value": value, "effect": effect}))
}

fn reservation(text: &str) -> Option<Amounts> {
    let entry = |entry: &str| {
        let (name, amount) = entry.split_once('=').filter(|(name, _)| RESERVABLE.contains(name))?;
        Some((name.to_owned(), amount.parse().ok().filter(|amount: &Quantity| !amount.is_negative())?))
    };
    text.split(',').map(entry).collect()
}

fn by_signal<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<Vec<(Signal, T)>> {
    let entry = |entry: &str| entry.split_once('=').and_then(|(name, value)| Some((name.parse().ok()?, parse(value)?)));
    text.split(',').map(entry).collect()
}

impl NodeOptions {
    /// `folder` is the node's share of the data folder.
    pub fn settings(&self, folder: &Path) -> anyhow::Result<Settings> {
        let usual = Settings {
            node_labels: self.node_label.iter().cloned().collect(),
            node_taints: self.node_taint.clone(),
            ..Settings::new(folder.join("pod-manifests"))
        };
        let parse = || {
            Given::new(&self.kubelet_arg, NAMES)
                .and_then(|given| given.plugins(given.manifests(given.kubelet(usual)?)?))
        };
        self.runtime_settings().and(parse().context("--kubelet-arg"))
    }

    pub fn runtime_settings(&self) -> anyhow::Result<RuntimeSettings> {
        Given::new(&self.kubelet_arg, NAMES).and_then(|given| given.runtime()).context("--kubelet-arg")
    }
}

impl Given<'_> {
    fn duration(&self, name: &'static str, least: i64) -> anyhow::Result<Option<Duration>> {
        let parse = |text: &str| seconds(text).filter(|count| (least..=86_400).contains(count));
        Ok(self
            .parsed(name, &format!("between {least}s and 24h"), parse)?
            .map(|count| Duration::from_secs(count as u64)))
    }

    fn within(&self, name: &'static str, range: std::ops::RangeInclusive<i64>) -> anyhow::Result<Option<i64>> {
        let form = format!("between {} and {}", range.start(), range.end());
        self.parsed(name, &form, |text| text.parse().ok().filter(|number| range.contains(number)))
    }

    fn kubelet(&self, usual: Settings) -> anyhow::Result<Settings> {
        let mut reserved = Amounts::new();
        for name in ["kube-reserved", "system-reserved"] {
            let form = format!("amounts of {}, such as cpu=100m,memory=256Mi", RESERVABLE.join(", "));
            pod::add(&mut reserved, &self.parsed(name, &form, reservation)?.unwrap_or_default());
        }
        let allowed_unsafe_sysctls = self.list("allowed-unsafe-sysctls").unwrap_or_default();
        if let Some(name) = allowed_unsafe_sysctls.iter().find(|name| !is_namespaced_sysctl(name)) {
            anyhow::bail!(
                "the sysctl {name:?} belongs to the whole machine, so no pod can be allowed it; set it on the node"
            );
        }
        ensure!(self.switch("fail-swap-on")? != Some(true), "Coracle always tolerates swap; remove fail-swap-on=true");
        let percent = |name, usual| anyhow::Ok(self.within(name, 0..=100)?.map_or(usual, |percent| percent as u32));
        let high = percent("image-gc-high-threshold", usual.image_gc_high_threshold)?;
        let low = percent("image-gc-low-threshold", usual.image_gc_low_threshold)?;
        ensure!(low <= high, "image-gc-low-threshold ({low}) must not be above image-gc-high-threshold ({high})");
        let size =
            |text: &str| text.parse().ok().map(Quantity::units).filter(|bytes| *bytes >= 1024).map(|it| it as u64);
        let driver = |text: &str| CgroupDriver::ALL.into_iter().find(|driver| driver.name() == text);
        Ok(Settings {
            port: self.within("port", 1..=65_535)?.map_or(usual.port, |port| port as u16),
            cgroup_driver: self.parsed("cgroup-driver", "cgroupfs or systemd", driver)?.unwrap_or(usual.cgroup_driver),
            soft_eviction_grace_seconds: self.within("eviction-max-pod-grace-period", 0..=86_400)?.unwrap_or(0),
            max_pods: self.within("max-pods", 1..=10_000)?.unwrap_or(usual.max_pods),
            pod_max_pids: self.within("pod-max-pids", -1..=1 << 22)?.filter(|most| *most > 0),
            eviction_thresholds: self.thresholds(usual.eviction_thresholds)?,
            pressure_transition: self
                .duration("eviction-pressure-transition-period", 0)?
                .unwrap_or(usual.pressure_transition),
            image_gc_high_threshold: high,
            image_gc_low_threshold: low,
            log_rotation: Rotation {
                max_bytes: self
                    .parsed("container-log-max-size", "1Ki or more", size)?
                    .unwrap_or(usual.log_rotation.max_bytes),
                max_files: self
                    .within("container-log-max-files", 2..=1000)?
                    .map_or(usual.log_rotation.max_files, |it| it as u32),
            },
            seccomp_default: self.switch("seccomp-default")?.unwrap_or(usual.seccomp_default),
            apparmor_default: self.switch("apparmor-default")?.unwrap_or(usual.apparmor_default),
            reserved,
            allowed_unsafe_sysctls,
            ..usual
        })
    }

    fn thresholds(&self, usual: Vec<Threshold>) -> anyhow::Result<Vec<Threshold>> {
        let form = "such as memory.available<100Mi,nodefs.available<5%,nodefs.inodesFree<5%,pid.available<500";
        let list = |text: &str| text.split(',').map(|part| part.parse().ok()).collect::<Option<Vec<Threshold>>>();
        let period = |text: &str| seconds(text)?.try_into().ok().map(Duration::from_secs);
        let graces = self
            .parsed("eviction-soft-grace-period", "such as memory.available=1m30s", |text| by_signal(text, period))?;
        let reclaims = self.parsed("eviction-minimum-reclaim", "such as nodefs.available=500Mi", |text| {
            by_signal(text, |level| level.parse::<Level>().ok())
        })?;
        let mut all = self.parsed("eviction-hard", form, list)?.unwrap_or(usual);
        for mut soft in self.parsed("eviction-soft", form, list)?.unwrap_or_default() {
            soft.grace = graces.iter().flatten().find(|(signal, _)| *signal == soft.signal).map(|(_, grace)| *grace);
            ensure!(soft.grace.is_some(), "each signal of eviction-soft needs a period in eviction-soft-grace-period");
            all.push(soft);
        }
        for (signal, level) in reclaims.unwrap_or_default() {
            all.iter_mut().filter(|it| it.signal == signal).for_each(|it| it.reclaim = level);
        }
        Ok(all)
    }

    fn manifests(&self, usual: Settings) -> anyhow::Result<Settings> {
        let web = |text: &str| ["http://", "https://"].iter().any(|it| text.starts_with(it)).then(|| text.to_owned());
        let manifest_url = self.parsed("manifest-url", "an http:// or https:// URL", web)?;
        if manifest_url.is_none() {
            ["manifest-url-header", "http-check-frequency"]
                .iter()
                .try_for_each(|it| self.refuse_without(it, "manifest-url"))?;
        }
        let header = |text: &str| text.split_once(':').map(|(name, value)| (name.trim().into(), value.trim().into()));
        let headers = self.all("manifest-url-header").map(header).collect::<Option<_>>();
        let folder = |text: &str| Some(PathBuf::from(text)).filter(|path| !path.is_file());
        Ok(Settings {
            manifest_folder: self.parsed("pod-manifest-path", "a folder", folder)?.unwrap_or(usual.manifest_folder),
            manifest_url_headers: headers.context("manifest-url-header must be NAME:VALUE")?,
            manifest_url_period: self.duration("http-check-frequency", 1)?.unwrap_or(usual.manifest_url_period),
            manifest_url,
            ..usual
        })
    }
}
