//! One pod's life on the node. `plan` and `status` are pure; `worker` does what they say.

mod actions;
mod container;
mod container_status;
mod containers;
mod environment;
mod etc;
mod files;
mod grpc;
mod plan;
mod probes;
mod sandbox;
mod security;
mod situation;
mod sources;
mod status;
mod support;
mod sysctls;
#[cfg(test)]
mod tests;
mod unenforced;
mod volumes;
mod worker;

pub use containers::{as_granted, have_same_resources};
use coracle_api::access::OrEmpty;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::{Pod, PodStatus};
use coracle_api::{Object, Typed, View};
pub use files::Files;
pub use security::check_enforceable;
pub use support::CONTAINER_LISTS;
pub use sysctls::is_namespaced as is_namespaced_sysctl;
pub use volumes::VolumeUsage;
pub use worker::{remove, work};

#[derive(Clone)]
pub struct Desired {
    pub pod: View<Pod>,
    /// Of a static pod, if the API has one.
    pub mirror: Option<View<Pod>>,
    /// The object is gone from the API, or the manifest from its place.
    pub removed: bool,
    pub ending: Option<Ending>,
}

/// Why the node fails a pod, whatever its containers do.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub reason: String,
    pub message: String,
    /// Instead of the pod's.
    pub grace_seconds: Option<i64>,
    /// The pod is not to blame.
    pub is_disruption: bool,
}

impl Ending {
    pub fn disruption(reason: &str, message: String, grace_seconds: Option<i64>) -> Self {
        Self { reason: reason.into(), message, grace_seconds, is_disruption: true }
    }
}

/// Why a container, or under the empty name the sandbox, could not be started.
#[derive(Clone)]
pub struct Setback {
    reason: &'static str,
    message: String,
    failures: u32,
    retry_at: Timestamp,
}

/// The next version of a static pod, whose status no API server keeps.
pub fn with_status(pod: &View<Pod>, status: PodStatus) -> Option<View<Pod>> {
    let next = Object::from_value(&Pod { status: Some(status), ..pod.edit() }.encode());
    View::of(&next.restamped(pod.meta().revision + 1))
}

/// As messages name a pod.
fn full_name(pod: &Pod) -> String {
    let metadata = &pod.metadata;
    format!("{}_{}({})", metadata.name.or_empty(), metadata.namespace.or_empty(), metadata.uid.or_empty())
}
