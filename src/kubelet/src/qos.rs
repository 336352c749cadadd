//! A pod's place in the cgroup tree, and its limits there.

use std::collections::BTreeMap;

use coracle_api::Quantity;
use coracle_api::access::OrEmpty;
use coracle_api::pod::{self, Amounts};
use coracle_api::types::core::v1::{Pod, ResourceRequirements};
use coracle_runtime::{Limits, cgroups};

use crate::{Config, Settings, machine};

const ALL_PODS: &str = "kubepods";
const BURSTABLE: &str = "kubepods/burstable";
const BEST_EFFORT: &str = "kubepods/besteffort";
/// Pods of this priority or more are never evicted.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CgroupDriver {
    Cgroupfs,
    Systemd,
}

impl CgroupDriver {
    pub const ALL: [Self; 2] = [Self::Cgroupfs, Self::Systemd];

    pub fn name(self) -> &'static str {
        ["cgroupfs", "systemd"][self as usize]
    }

    fn path(self, path: &str) -> String {
        if self == Self::Systemd { cgroups::systemd::slice_path(path) } else { path.to_owned() }
    }
}

pub fn all_pods(settings: &Settings) -> String {
    settings.cgroup_driver.path(ALL_PODS)
}

fn check_driver(driver: CgroupDriver) -> anyhow::Result<()> {
    if driver == CgroupDriver::Systemd {
        cgroups::systemd::check()?;
    }
    for other in CgroupDriver::ALL.into_iter().filter(|other| *other != driver) {
        anyhow::ensure!(
            cgroups::usage(&other.path(ALL_PODS)).map_or(0, |usage| usage.processes) == 0,
            "pods still run under the {0} cgroup driver; reboot, or start with cgroup-driver={0} and run `coracle stop-pods`",
            other.name()
        );
    }
    Ok(())
}

/// Makes the node's and the classes' cgroups.
pub fn create_tree(config: &Config) -> anyhow::Result<()> {
    let driver = config.settings.cgroup_driver;
    check_driver(driver)?;
    let reserved = |name: &str| config.settings.reserved.get(name).copied().unwrap_or_default();
    let (cpu, memory, pids) = (reserved("cpu").millis(), reserved("memory").units(), reserved("pid").units());
    let all = Limits {
        cpu_request_millis: machine::cpus() * 1000 - cpu,
        memory_bytes: Some(machine::memory() - memory),
        pids: Some(machine::max_processes() - pids),
        ..Limits::default()
    };
    anyhow::ensure!(
        all.cpu_request_millis > 0 && all.memory_bytes > Some(0) && all.pids > Some(0),
        "system-reserved and kube-reserved leave nothing for pods; lower them"
    );
    cgroups::apply(&driver.path(ALL_PODS), &all)?;
    [BEST_EFFORT, BURSTABLE].into_iter().try_for_each(|class| cgroups::apply(&driver.path(class), &Limits::default()))
}

/// Burstable pods compete with guaranteed ones by the sum of their requests.
pub fn weigh_burstable<'a>(admitted: impl Iterator<Item = &'a Pod>, settings: &Settings) -> anyhow::Result<()> {
    let requests = admitted.filter(|pod| class(pod) == "Burstable").map(|pod| pod::requests(pod.spec.or_empty()));
    let cpu_request_millis =
        requests.filter_map(|amounts| Some(amounts.get("cpu")?.millis())).fold(0, i64::saturating_add);
    cgroups::apply(&settings.cgroup_driver.path(BURSTABLE), &Limits { cpu_request_millis, ..Limits::default() })
}

pub fn class(pod: &Pod) -> &str {
    pod.status.or_empty().qos_class.or_empty()
}

pub fn priority(pod: &Pod) -> i32 {
    pod.spec.or_empty().priority.unwrap_or(0)
}

pub fn is_critical(pod: &Pod) -> bool {
    crate::static_pods::is_static(pod) || priority(pod) >= CRITICAL_PRIORITY
}

pub fn cgroup(pod: &Pod, settings: &Settings) -> String {
    let parent = match class(pod) {
        "Guaranteed" => ALL_PODS,
        "BestEffort" => BEST_EFFORT,
        _ => BURSTABLE,
    };
    settings.cgroup_driver.path(&format!("{parent}/pod{}", pod.metadata.uid.or_empty()))
}

/// For a pod whose class and driver are no longer known.
pub fn possible_cgroups(uid: &str) -> Vec<String> {
    let paths = [ALL_PODS, BURSTABLE, BEST_EFFORT].map(|parent| format!("{parent}/pod{uid}"));
    paths.iter().flat_map(|path| CgroupDriver::ALL.map(|driver| driver.path(path))).collect()
}

fn limits(requests: &Amounts, limits: &Amounts) -> Limits {
    let limit = |name: &str| limits.get(name).filter(|amount| !amount.is_zero());
    let pages = |(name, amount): (&String, &Quantity)| {
        Some((name.strip_prefix("hugepages-")?.parse::<Quantity>().ok()?.units(), amount.units()))
    };
    Limits {
        cpu_request_millis: requests.get("cpu").map_or(0, |amount| amount.millis()),
        cpu_limit_millis: limit("cpu").map(|amount| amount.millis()),
        memory_bytes: limit("memory").map(|amount| amount.units()),
        pids: None,
        cpus: None,
        huge_pages: Some(limits.iter().filter_map(pages).collect::<BTreeMap<_, _>>()),
    }
}

/// A container's own limits, and where it has none those of the pod as a whole.
pub fn limit_amounts(pod: &Pod, own: &ResourceRequirements) -> Amounts {
    let mut amounts = pod::amounts(&pod.spec.or_empty().resources.or_empty().limits);
    amounts.extend(pod::amounts(&own.limits).into_iter().filter(|(_, amount)| !amount.is_zero()));
    amounts
}

pub fn container_limits(pod: &Pod, own: &ResourceRequirements) -> Limits {
    limits(&pod::amounts(&own.requests), &limit_amounts(pod, own))
}

/// A pod has a limit only where every container has one.
pub fn pod_limits(pod: &Pod, settings: &Settings) -> Limits {
    let spec = pod.spec.or_empty();
    let sum = limits(&pod::requests(spec), &pod::limits(spec));
    let containers = spec.containers.iter().chain(spec.init_containers.or_empty());
    let each: Vec<_> = containers.map(|container| container_limits(pod, container.resources.or_empty())).collect();
    Limits {
        cpu_limit_millis: sum.cpu_limit_millis.filter(|_| each.iter().all(|own| own.cpu_limit_millis.is_some())),
        memory_bytes: sum.memory_bytes.filter(|_| each.iter().all(|own| own.memory_bytes.is_some())),
        pids: settings.pod_max_pids,
        ..sum
    }
}

/// The less a container asked for, the sooner the kernel kills it when the node runs out of memory.
pub fn oom_score_adjust(pod: &Pod, own: &ResourceRequirements) -> i32 {
    let requested = pod::amounts(&own.requests).get("memory").map_or(0, |amount| amount.units());
    match class(pod) {
        _ if pod.spec.or_empty().priority_class_name.or_empty() == "system-node-critical" => -997,
        "Guaranteed" => -997,
        "BestEffort" => 1000,
        _ => (1000 - requested.saturating_mul(1000) / machine::memory().max(1)).clamp(3, 999) as i32,
    }
}
