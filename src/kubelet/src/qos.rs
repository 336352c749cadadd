//! A pod's place in the cgroup tree, and its limits there.

use coracle_api::access::OrEmpty;
use coracle_api::pod::{self, Amounts};
use coracle_api::types::core::v1::{Container, Pod};
use coracle_runtime::{Limits, cgroups};

const CLASSES: [(&str, &str); 3] =
    [("Guaranteed", "kubepods"), ("Burstable", "kubepods/burstable"), ("BestEffort", "kubepods/besteffort")];

/// Makes the node's and the classes' cgroups.
pub fn create_tree(cpus: i64) -> anyhow::Result<()> {
    let cpu_share = |millis| Limits { cpu_request_millis: millis, ..Limits::default() };
    CLASSES
        .iter()
        .zip([cpus * 1000, 1000, 0])
        .try_for_each(|((_, path), millis)| cgroups::apply(path, &cpu_share(millis)))
}

fn class(pod: &Pod) -> &str {
    pod.status.or_empty().qos_class.or_empty()
}

pub fn cgroup(pod: &Pod) -> String {
    let (_, parent) = CLASSES.iter().find(|(name, _)| *name == class(pod)).unwrap_or(&CLASSES[1]);
    format!("{parent}/pod{}", pod.metadata.uid.or_empty())
}

/// For a pod whose class is no longer known.
pub fn possible_cgroups(uid: &str) -> [String; 3] {
    CLASSES.map(|(_, parent)| format!("{parent}/pod{uid}"))
}

fn limits(requests: &Amounts, limits: &Amounts) -> Limits {
    let limit = |name: &str| limits.get(name).filter(|amount| !amount.is_zero());
    Limits {
        cpu_request_millis: requests.get("cpu").map_or(0, |amount| amount.millis()),
        cpu_limit_millis: limit("cpu").map(|amount| amount.millis()),
        memory_bytes: limit("memory").map(|amount| amount.units()),
        ..Limits::default()
    }
}

pub fn container_limits(container: &Container) -> Limits {
    let resources = container.resources.or_empty();
    limits(&pod::amounts(&resources.requests), &pod::amounts(&resources.limits))
}

/// A pod has a limit only where every container has one.
pub fn pod_limits(pod: &Pod) -> Limits {
    let spec = pod.spec.or_empty();
    let (sum, each) = (
        limits(&pod::requests(spec), &pod::limits(spec)),
        spec.containers.iter().chain(spec.init_containers.or_empty()).map(container_limits),
    );
    Limits {
        cpu_limit_millis: sum.cpu_limit_millis.filter(|_| each.clone().all(|own| own.cpu_limit_millis.is_some())),
        memory_bytes: sum.memory_bytes.filter(|_| each.clone().all(|own| own.memory_bytes.is_some())),
        ..sum
    }
}

/// The less a container asked for, the sooner the kernel kills it when the node runs out of memory.
pub fn oom_score_adjust(pod: &Pod, container: &Container, node_memory: i64) -> i32 {
    let requested =
        pod::amounts(&container.resources.or_empty().requests).get("memory").map_or(0, |amount| amount.units());
    match class(pod) {
        "Guaranteed" => -997,
        "BestEffort" => 1000,
        _ => (1000 - requested.saturating_mul(1000) / node_memory.max(1)).clamp(3, 999) as i32,
    }
}
