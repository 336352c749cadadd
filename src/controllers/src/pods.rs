//! What the controllers that make pods have in common.

use std::cmp::Reverse;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Container, Pod};
use coracle_api::{Typed, View, pod};
use coracle_client::driver::Step;
use coracle_client::{DeleteOptions, Event, Request};
use serde_json::{Value, json};

use crate::ownership;

/// The most pods that one plan creates or deletes.
pub const BURST: usize = 500;

pub fn template_of<K: Typed>(owner: &View<K>) -> Value {
    owner.object.value()["spec"]["template"].take()
}

/// A pod that `owner` controls, named after it.
pub fn from_template<K: Typed>(owner: &View<K>, template: &Value) -> Value {
    let key = &owner.meta().key;
    let mut metadata = json!({
        "generateName": format!("{}-", key.name), "namespace": *key.namespace,
        "ownerReferences": [ownership::controller_reference(owner)],
    });
    for field in ["labels", "annotations", "finalizers"] {
        metadata.put(field, template["metadata"][field].clone());
    }
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]})
}

pub fn create<K: Typed>(owner: &View<K>, pod: Value) -> Step {
    Request::create(Pod::resource(), pod)
        .announced(Event::normal(K::resource(), owner.meta(), "SuccessfulCreate", "Created pod: {name}"))
        .or_warn(Event::warning(K::resource(), owner.meta(), "FailedCreate", "Error creating: "))
}

pub fn delete<K: Typed>(owner: &View<K>, pod: &View<Pod>) -> Step {
    Request::delete(Pod::resource(), pod.meta(), DeleteOptions::default())
        .announced(Event::normal(K::resource(), owner.meta(), "SuccessfulDelete", "Deleted pod: {name}"))
        .or_warn(Event::warning(K::resource(), owner.meta(), "FailedDelete", "Error deleting: "))
}

pub fn node_name(pod: &Pod) -> &str {
    pod.spec.or_empty().node_name.or_empty()
}

pub fn phase(pod: &Pod) -> &str {
    pod.status.or_empty().phase.or_empty()
}

/// Those that run for as long as the pod does: its containers, and then its sidecars.
pub fn lasting_containers(pod: &Pod) -> impl Iterator<Item = &Container> {
    let spec = pod.spec.or_empty();
    spec.containers.iter().chain(spec.init_containers.or_empty().iter().filter(|init| pod::is_sidecar(init)))
}

fn ready_since(pod: &Pod) -> Option<Timestamp> {
    let ready = pod::condition(pod, "Ready").filter(|ready| ready.status == "True")?;
    Some(ready.last_transition_time.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0))
}

/// A pod is available once it has been ready for `minReadySeconds`.
#[derive(Clone, Copy)]
pub struct Availability {
    wait: i64,
    now: Timestamp,
}

impl Availability {
    pub fn new(min_ready_seconds: Option<i32>, now: Timestamp) -> Self {
        Self { wait: min_ready_seconds.unwrap_or(0).into(), now }
    }

    fn awaited(self, pod: &Pod) -> Option<Timestamp> {
        Some(time::after(ready_since(pod)?, self.wait)).filter(|end| self.wait > 0 && *end > self.now)
    }

    pub fn holds(self, pod: &Pod) -> bool {
        pod::is_ready(pod) && self.awaited(pod).is_none()
    }

    /// When the next of `pods` becomes available.
    pub fn next(self, pods: &[View<Pod>]) -> Option<Timestamp> {
        pods.iter().filter_map(|pod| self.awaited(pod)).min()
    }
}

/// The pods that sort first are deleted first. `neighbours` counts the related pods on the same node.
pub fn worth_keeping(pod: &View<Pod>, neighbours: usize) -> impl Ord + use<> {
    let status = pod.status.or_empty();
    let cost = pod.metadata.annotations.or_empty().get("controller.kubernetes.io/pod-deletion-cost");
    (
        pod.spec.or_empty().node_name.is_some(),
        ["Pending", "Unknown", "Running"].iter().position(|known| *known == phase(pod)),
        pod::is_ready(pod),
        cost.and_then(|cost| cost.parse::<i32>().ok()).unwrap_or(0),
        Reverse(neighbours),
        Reverse(ready_since(pod)),
        Reverse(status.container_statuses.or_empty().iter().map(|container| container.restart_count).max()),
        Reverse(pod.meta().created),
    )
}
