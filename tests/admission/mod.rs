//! What the API adds to objects, and what it refuses because of other objects or of who asks.

mod identity;
mod pods;
mod quota;
mod storage;

use serde_json::{Value, json};

use crate::support::{Cluster, Response};

const PODS: &str = "/api/v1/namespaces/default/pods";

/// An API with no controllers, in which pods can be created.
fn bare_cluster() -> Cluster {
    let cluster = Cluster::api_only();
    cluster.kubectl("create serviceaccount default");
    cluster
}

/// A pod of one container, with `spec` as the rest of its spec.
fn pod(name: &str, mut spec: Value) -> Value {
    if spec["containers"].is_null() {
        spec["containers"] = json!([{"name": "app", "image": "app:1"}]);
    }
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})
}

fn create_pod(cluster: &Cluster, name: &str, spec: Value) -> Response {
    cluster.request("POST", PODS).json(&pod(name, spec)).send()
}

fn merge(cluster: &Cluster, path: &str, patch: Value) -> Response {
    cluster.request("PATCH", path).body("application/merge-patch+json", patch.to_string()).send()
}

#[track_caller]
fn assert_forbidden(response: Response, part: &str) {
    let status = response.expect(403);
    assert!(status["message"].as_str().unwrap().contains(part), "{status}");
}
