//! The controllers and the scheduler, as kubectl sees them.

mod apps;
mod batch;
mod certificates;
mod nodes;
mod restarts;
mod scheduling;
mod services;
mod storage;

use serde_json::{Value, json};

use crate::support::{Cluster, eventually};

const IDLE: &str = "trap 'exit 0' TERM; sleep 9999 & wait";

fn apply(cluster: &Cluster, api_version: &str, kind: &str, name: &str, mut rest: Value) {
    (rest["apiVersion"], rest["kind"], rest["metadata"]["name"]) = (api_version.into(), kind.into(), name.into());
    cluster.apply(&rest.to_string());
}

/// Of pods with the label `app` that run a shell script.
fn template(app: &str, script: &str) -> Value {
    let container = json!({"name": "main", "image": "busybox:test", "command": ["sh", "-c", script]});
    json!({"metadata": {"labels": {"app": app}}, "spec": {"containers": [container]}})
}

/// A kind of `apps/v1` whose pods wait.
fn workload(cluster: &Cluster, kind: &str, name: &str, mut spec: Value) {
    (spec["selector"], spec["template"]) = (json!({"matchLabels": {"app": name}}), template(name, IDLE));
    apply(cluster, "apps/v1", kind, name, json!({"spec": spec}));
}

fn job(cluster: &Cluster, name: &str, script: &str, mut spec: Value) {
    spec["template"] = template(name, script);
    spec["template"]["spec"]["restartPolicy"] = "Never".into();
    apply(cluster, "batch/v1", "Job", name, json!({"spec": spec}));
}

/// A pod with `spec` as the rest of its spec.
fn pod(cluster: &Cluster, name: &str, mut spec: Value) {
    let mut pod = template(name, IDLE);
    if spec["containers"].is_null() {
        spec["containers"] = pod["spec"]["containers"].take();
    }
    pod["spec"] = spec;
    apply(cluster, "v1", "Pod", name, pod);
}

/// A ready Node object with two CPUs and no kubelet.
fn node(cluster: &Cluster, name: &str) {
    let status = json!({"capacity": {"cpu": "2", "pods": "20"}, "conditions": [{"type": "Ready", "status": "True"}]});
    apply(
        cluster,
        "v1",
        "Node",
        name,
        json!({"metadata": {"labels": {"kubernetes.io/hostname": name}}, "status": status}),
    );
}

/// Nodes there stay ready without heartbeats.
fn without_kubelet() -> Cluster {
    Cluster::up(&["--no-node", "--", "--kube-controller-manager-arg=node-monitor-grace-period=1h"])
}

fn read(cluster: &Cluster, what: &str, path: &str) -> String {
    let (arguments, format) = (what.split_whitespace(), format!("-o=jsonpath={path}"));
    let words: Vec<_> = ["kubectl", "get", &format].into_iter().chain(arguments).collect();
    cluster.exec(&words, b"").stdout.trim().to_owned()
}

/// Waits until a JSONPath gives `expected`.
#[track_caller]
fn expect(cluster: &Cluster, what: &str, path: &str, expected: &str) {
    let mut last = String::new();
    eventually(&format!("{path} of {what} is {expected:?}"), || {
        let found = read(cluster, what, path);
        if found != last {
            eprintln!("{what}: {found}");
        }
        last = found;
        (last == expected).then_some(())
    });
}

#[track_caller]
fn expect_described(cluster: &Cluster, what: &str, part: &str) {
    eventually(&format!("{what} says {part:?}"), || {
        cluster.kubectl(&format!("describe {what}")).contains(part).then_some(())
    });
}
