//! The node's plug-in interfaces. Each driver is also run against upstream's kubelet, which proves the protocol.

mod claims;
mod cpus;
mod devices;
mod driver;
mod runtimes;
mod volumes;

use serde_json::{Value, json};

use crate::support::{Cluster, pods};

/// Runs a pod to its end, and returns what `script` has printed. Upstream's kubelet is not asked for logs.
#[track_caller]
fn output(cluster: &Cluster, name: &str, script: &str, mut container: Value, mut spec: Value) -> Value {
    container["command"] = json!(["sh", "-c", format!("({script}) >/dev/termination-log 2>&1; true")]);
    spec["restartPolicy"] = "Never".into();
    pods::create(cluster, name, container, spec);
    pods::status(cluster, name, "/state/terminated")["message"].take()
}

#[track_caller]
fn becomes_ready(cluster: &Cluster, pod: &str) {
    cluster.kubectl(&format!("wait --for=condition=Ready pod/{pod} --timeout=110s"));
}

/// The node's pods end with no word to anyone, and its mounts and sockets go.
fn reboot(cluster: &Cluster) {
    cluster.cut_own_power();
    crate::support::eventually("it starts", || (cluster.dev(&["start", Cluster::NAME]).code == 0).then_some(()));
}
