//! What holds on the built-in runtime alone.

use serde_json::json;

use crate::isolation::{of_both, secured};
use crate::support::pods::{script, start, status};
use crate::support::{CORACLE, Cluster, eventually};

#[test]
fn a_pod_whose_supervisor_dies_starts_anew() {
    let cluster = Cluster::with_busybox();
    start(&cluster, "survivor", json!({}), json!({}));
    let folder = cluster
        .folder()
        .join("data/agent/sandboxes")
        .join(cluster.get("pod survivor")["metadata"]["uid"].as_str().unwrap());
    let supervisor = cluster.exec(&["pgrep", "-f", &format!("^coracle-pod {}", folder.display())], b"").ok();
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(supervisor.parse().unwrap()), nix::sys::signal::SIGKILL).unwrap();
    assert_eq!(status(&cluster, "survivor", "/lastState/terminated/reason"), "Unknown");
    eventually("it runs again", || (cluster.shell("survivor", "ip address | grep 10.42.0.").code == 0).then_some(()));
}

#[test]
fn a_container_cannot_overwrite_the_binary() {
    let cluster = Cluster::with_busybox();
    let before = std::fs::metadata(CORACLE).unwrap().modified().unwrap();
    start(
        &cluster,
        "spy",
        secured(json!({"capabilities": {"add": ["SYS_PTRACE"]}})),
        json!({"shareProcessNamespace": true}),
    );
    assert_eq!(cluster.shell("spy", "cut -c-7 /proc/1/comm").ok(), "coracle");
    cluster.shell("spy", "touch /proc/1/exe").fails_with(&["Read-only"]);
    assert_eq!(std::fs::metadata(CORACLE).unwrap().modified().unwrap(), before);
}

#[test]
fn a_pod_with_its_own_users_is_nobody_on_the_node() {
    let cluster = Cluster::with_busybox();
    let mut container = script("echo first > /data/file; trap 'exit 0' TERM; sleep 9999 & wait");
    container["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let spec = json!({"hostUsers": false, "volumes": [{"name": "data", "emptyDir": {}}]});
    let first_ids = ["one", "two"].map(|name| {
        start(&cluster, name, container.clone(), spec.clone());
        let map = cluster.shell(name, "cat /proc/1/uid_map /proc/self/uid_map | uniq").ok();
        let [0, first, 65536] = map.split_whitespace().map(|id| id.parse().unwrap()).collect::<Vec<u32>>()[..] else {
            panic!("{map}")
        };
        first
    });
    assert!(first_ids[0] > 65535 && first_ids[0] != first_ids[1], "{first_ids:?}");
    let owners =
        "echo more >> /data/file; touch /bin/new; id -u; stat -c %u /bin/busybox /bin/new /data/file /etc/hosts";
    assert_eq!(cluster.shell("one", owners).ok(), "0\n0\n0\n0\n0");
    assert_eq!(of_both(&cluster, "one", "CapEff"), "00000000a80425fb");
}
#[test]
fn strict_groups_are_honoured_and_reported() {
    let cluster = Cluster::with_busybox();
    let context = json!({"runAsUser": 7, "runAsGroup": 8, "fsGroup": 9, "supplementalGroups": [10], "supplementalGroupsPolicy": "Strict"});
    start(&cluster, "member", json!({}), secured(context));
    assert_eq!(of_both(&cluster, "member", "Groups"), "8 9 10");
    assert_eq!(
        status(&cluster, "member", "/user/linux"),
        json!({"uid": 7, "gid": 8, "supplementalGroups": [8, 9, 10]})
    );
    assert_eq!(
        cluster.shell("member", "stat -Lc '%u %g %a' /var/run/secrets/kubernetes.io/serviceaccount/token").ok(),
        "7 9 640"
    );
}

#[test]
fn a_mount_can_be_read_only_all_the_way_down() {
    let cluster = Cluster::with_busybox();
    let folder = cluster.scratch("shared").display().to_string();
    cluster.on_node(&format!("mkdir -p {folder}/inner; mount -t tmpfs inner {folder}/inner"));
    let mount = json!({"name": "v", "mountPath": "/deep", "readOnly": true, "recursiveReadOnly": "Enabled"});
    start(
        &cluster,
        "reader",
        json!({"volumeMounts": [mount]}),
        json!({"volumes": [{"name": "v", "hostPath": {"path": folder}}]}),
    );
    cluster.shell("reader", "touch /deep/inner/file").fails_with(&["Read-only"]);
    assert_eq!(status(&cluster, "reader", "/volumeMounts/0/recursiveReadOnly"), "Enabled");
}
