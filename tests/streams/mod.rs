//! exec, attach, logs, port-forward, the proxies and the kubelet's own API.

mod commands;
mod kubelet_api;
mod logs;
mod ports;

use crate::support::images::BUSYBOX;
use crate::support::{Cluster, Outcome};

/// kubectl's settings for WebSocket, and for SPDY.
const TRANSPORTS: [[&str; 2]; 2] = [
    ["KUBECTL_REMOTE_COMMAND_WEBSOCKETS=true", "KUBECTL_PORT_FORWARD_WEBSOCKETS=true"],
    ["KUBECTL_REMOTE_COMMAND_WEBSOCKETS=false", "KUBECTL_PORT_FORWARD_WEBSOCKETS=false"],
];

/// Starts a pod that runs `script`. `flags` are for `kubectl run`.
fn start(cluster: &Cluster, name: &str, flags: &[&str], script: &str) {
    cluster
        .exec(&[&["kubectl", "run", name, "--image", BUSYBOX], flags, &["--", "sh", "-c", script]].concat(), b"")
        .ok();
    cluster.kubectl(&format!("wait --for=condition=Ready pod/{name} --timeout=100s"));
}

/// Runs a script on the cluster's network, in the test's own folder.
fn shell(cluster: &Cluster, transport: [&str; 2], script: &str, input: &[u8]) -> Outcome {
    let folder = cluster.folder().with_file_name("");
    cluster.exec(&[&["env", "-C", folder.to_str().unwrap()], &transport[..], &["sh", "-ec", script]].concat(), input)
}
