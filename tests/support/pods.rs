//! Pods of one busybox container, named `main`.

use serde_json::{Value, json};

use super::{Cluster, eventually, images};

/// Creates a pod with one busybox container. `container` and `spec` add fields.
pub fn create(cluster: &Cluster, name: &str, mut container: Value, mut spec: Value) {
    (container["name"], container["image"]) = ("main".into(), images::BUSYBOX.into());
    spec["containers"] = json!([container]);
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
            .to_string(),
    );
}

pub fn start(cluster: &Cluster, name: &str, container: Value, spec: Value) {
    create(cluster, name, container, spec);
    cluster.kubectl(&format!("wait --for=condition=Ready pod/{name} --timeout=100s"));
}

pub fn script(text: &str) -> Value {
    json!({"command": ["sh", "-c", text]})
}

/// Waits until the container's status has a value at `pointer`.
#[track_caller]
pub fn status(cluster: &Cluster, pod: &str, pointer: &str) -> Value {
    eventually(pointer, || {
        cluster.get(&format!("pod {pod}")).pointer(&format!("/status/containerStatuses/0{pointer}")).cloned()
    })
}

/// Waits until the pod's events have `text`.
#[track_caller]
pub fn event(cluster: &Cluster, pod: &str, text: &str) {
    eventually(text, || cluster.kubectl(&format!("events --for pod/{pod}")).contains(text).then_some(()));
}

/// Waits until the pod has failed, and returns its status.
#[track_caller]
pub fn failure(cluster: &Cluster, pod: &str) -> Value {
    let status = || cluster.get(&format!("pod {pod}"))["status"].take();
    eventually("the pod fails", || Some(status()).filter(|status| status["phase"] == "Failed"))
}
