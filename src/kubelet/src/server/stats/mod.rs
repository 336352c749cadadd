//! What the node and its pods consume. Nothing is measured until someone asks.

pub mod metrics;
pub mod summary;

use coracle_api::View;
use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Pod, PodSpec};
use coracle_host::files::{self, DiskUsage};
use coracle_runtime::{ContainerState, SandboxUsage};

use crate::Kubelet;

struct Measured {
    pod: View<Pod>,
    usage: SandboxUsage,
    at: Timestamp,
}

/// Those whose sandbox runs.
async fn measure_pods(kubelet: &Kubelet, with_layers: bool) -> Vec<Measured> {
    let mut all = Vec::new();
    for pod in kubelet.pods() {
        if let Ok(usage) = kubelet.runtime.usage(&pod.meta().uid, with_layers).await {
            all.push(Measured { pod, usage, at: time::now() });
        }
    }
    all
}

fn log_usage(container: &ContainerState) -> DiskUsage {
    total(coracle_runtime::log_files(&container.log).iter().map(|file| files::disk_usage(file)))
}

fn total(parts: impl IntoIterator<Item = DiskUsage>) -> DiskUsage {
    let add =
        |sum: DiskUsage, part: DiskUsage| DiskUsage { bytes: sum.bytes + part.bytes, inodes: sum.inodes + part.inodes };
    parts.into_iter().fold(DiskUsage::default(), add)
}

fn memory_limit(spec: &PodSpec, container: &str) -> Option<i64> {
    let mut all = spec.containers.iter().chain(spec.init_containers.or_empty());
    let limits = &all.find(|own| own.name == container)?.resources.as_ref()?.limits;
    coracle_api::pod::amounts(limits).get("memory").map(|amount| amount.units())
}
