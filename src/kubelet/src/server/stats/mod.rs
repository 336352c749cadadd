//! What the node and its pods consume. Nothing is measured until someone asks.

pub mod metrics;
pub mod summary;

use coracle_api::View;
use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::Pod;
use coracle_host::files::{self, DiskUsage};
use coracle_runtime::{ContainerState, Limits, SandboxUsage};

use crate::{Kubelet, qos};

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
    coracle_runtime::log_files(&container.log).iter().map(|file| files::disk_usage(file)).sum()
}

fn container_limits(pod: &Pod, container: &str) -> Limits {
    let spec = pod.spec.or_empty();
    let own = spec.containers.iter().chain(spec.init_containers.or_empty()).find(|own| own.name == container);
    own.map(|own| qos::container_limits(pod, own.resources.or_empty())).unwrap_or_default()
}
