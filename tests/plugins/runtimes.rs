//! Runtime handlers, and what the pod and network tests do not show of CRI and CNI.

use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use super::becomes_ready;
use super::driver::Driver;
use crate::support::network::{answers, from_pod, server, service};
use crate::support::pods::{create, event, start, status};
use crate::support::{Cluster, eventually, foreign};

/// Makes a RuntimeClass, and returns the spec of a pod that has it.
fn class(cluster: &Cluster, name: &str) -> Value {
    cluster.apply(&format!(
        "{{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {{name: {name}}}, handler: {name}}}"
    ));
    json!({"runtimeClassName": name})
}

#[test]
fn a_runtime_class_names_another_oci_runtime() {
    let cluster = Cluster::with_busybox();
    let program = cluster.scratch("runc");
    std::fs::write(&program, "#!/bin/sh\necho \"$@\" >> \"$0.calls\"\nexec runc \"$@\"\n").unwrap();
    std::fs::set_permissions(&program, PermissionsExt::from_mode(0o755)).unwrap();
    cluster.set_flags(&[&format!("--kubelet-arg=runtime-handlers=other={}", program.display())]);
    start(&cluster, "web", server(), class(&cluster, "other"));
    assert_eq!(from_pod(&cluster, "web", "127.0.0.1"), "web");
    let calls = std::fs::read_to_string(cluster.scratch("runc.calls")).unwrap();
    assert!(calls.contains(" create ") && calls.contains(" exec "), "{calls}");
    cluster.shell("web", "kill 1");
    assert_eq!(status(&cluster, "web", "/lastState/terminated/exitCode"), 0);
    cluster.kubectl("delete pod web");

    create(&cluster, "lost", json!({}), class(&cluster, "unknown"));
    event(&cluster, "lost", "runtime-handlers");
}

#[test]
fn an_image_is_pulled_and_removed_for_each_handler() {
    let cluster = Cluster::up(&[]);
    let runc = |name| format!("containerd.runtimes.{name} = {{runtime_type = \"io.containerd.runc.v2\"}}\n");
    let flags = foreign::containerd_flags(&cluster, &(runc("runc") + &runc("other")));
    let driver = Driver::start(&cluster, "images");
    eventually("it serves", || cluster.on_node("ls /run").contains("images.sock").then_some(()));
    cluster.set_flags(&flags.each_ref().map(String::as_str));
    cluster.set_flags(&["--image-service-endpoint=unix:///run/images.sock"]);
    class(&cluster, "other");
    cluster.kubectl("run plain --image=app:1");
    becomes_ready(&cluster, "plain");
    cluster.kubectl(r#"run special --image=app:1 --overrides={"spec":{"runtimeClassName":"other"}}"#);
    becomes_ready(&cluster, "special");
    let handlers =
        |method| Value::from_iter(driver.calls(method).iter().map(|it| it["image"]["runtime_handler"].clone()));
    assert_eq!(handlers("PullImage"), json!([null, "other"]));

    cluster.kubectl("delete pod special");
    cluster.set_flags(&["--kubelet-arg=image-gc-high-threshold=1", "--kubelet-arg=image-gc-low-threshold=0"]);
    driver.call("RemoveImage", 0);
    assert_eq!(handlers("RemoveImage"), json!(["other"]));
}

#[test]
fn on_containerd_pods_outlast_the_daemon_and_the_runtime() {
    let cluster = Cluster::with_busybox();
    start(&cluster, "web", server(), json!({}));
    service(&cluster, "web", json!({"selector": {"app": "web"}}));
    let id = status(&cluster, "web", "/containerID");
    assert!(
        foreign::ctr(&cluster, "tasks list -q").contains(id.as_str().unwrap().strip_prefix("containerd://").unwrap())
    );
    eventually("it is measured", || cluster.try_kubectl("top pod web", "").stdout.contains("Mi").then_some(()));
    cluster.dev(&["restart", Cluster::NAME, "--kill"]).ok();

    cluster.on_node(&format!(
        "kill -9 $(cat {}.pid); rm {}",
        cluster.scratch("containerd").display(),
        foreign::CONTAINERD_SOCKET
    ));
    cluster.kubectl("wait --for=condition=Ready=False node/test --timeout=100s");
    foreign::containerd_flags(&cluster, "");
    start(&cluster, "client", json!({}), json!({}));
    answers("web", || from_pod(&cluster, "client", "web"));
    assert_eq!(status(&cluster, "web", "/containerID"), id);
}

#[test]
fn a_pod_waits_for_the_users_network_and_gives_its_address_back() {
    let cluster = Cluster::with_busybox();
    cluster.set_flags(&[
        "--flannel-backend=none",
        &format!("--kubelet-arg=cni-conf-dir={}", cluster.scratch("cni").display()),
    ]);
    create(&cluster, "web", server(), json!({"nodeName": Cluster::NAME}));
    event(&cluster, "web", "scratch.cni");
    foreign::bridge_network(&cluster, &["10.42.7.0/24"]);
    becomes_ready(&cluster, "web");
    let lease = cluster.scratch("cni-leases").join("pods/10.42.7.2");
    assert!(lease.exists() && cluster.get("pod web")["status"]["podIP"] == "10.42.7.2");
    cluster.kubectl("delete pod web");
    assert!(!lease.exists());
}

#[test]
fn on_containerd_what_the_runtime_lacks_is_refused() {
    let cluster = Cluster::with_busybox();
    create(&cluster, "own-users", json!({}), json!({"hostUsers": false}));
    event(&cluster, "own-users", "UnsupportedField");
}
