//! What a container may do, seen from inside, in its first process and in an exec alike.

use serde_json::{Value, json};

use crate::support::pods::{create, event, failure, start, status};
use crate::support::{Cluster, eventually};

pub fn secured(context: Value) -> Value {
    json!({"securityContext": context})
}

/// A line of `status`, which must be the same for the container's process and an exec's.
#[track_caller]
pub fn of_both(cluster: &Cluster, pod: &str, line: &str) -> String {
    cluster.shell(pod, &format!("grep -h ^{line}: /proc/1/status /proc/self/status | cut -f2 | uniq")).ok()
}

#[test]
fn seccomp_profiles_hold_for_the_container_its_execs_and_its_probes() {
    let cluster = Cluster::with_busybox();
    start(&cluster, "open", json!({}), json!({}));
    assert_eq!(of_both(&cluster, "open", "Seccomp"), cluster.on_node("grep ^Seccomp: /proc/self/status | cut -f2"));
    cluster.shell("open", "unshare -U true").ok();

    let probe =
        json!({"exec": {"command": ["sh", "-c", "! unshare -U true"]}, "periodSeconds": 1, "timeoutSeconds": 30});
    let usual = secured(json!({"runAsUser": 1000, "seccompProfile": {"type": "RuntimeDefault"}}));
    start(&cluster, "usual", json!({"readinessProbe": probe}), usual);
    assert_eq!(
        [of_both(&cluster, "usual", "Seccomp"), of_both(&cluster, "usual", "CapEff")],
        ["2", "0000000000000000"]
    );
    cluster.shell("usual", "unshare -U true").fails_with(&["not permitted"]);

    let local = secured(json!({"seccompProfile": {"type": "Localhost", "localhostProfile": "no-mkdir.json"}}));
    create(&cluster, "local", local, json!({}));
    event(&cluster, "local", "no-mkdir.json");
    let rule = json!({"names": ["mkdir", "mkdirat"], "action": "SCMP_ACT_ERRNO", "errnoRet": 28});
    let folder = cluster.folder().join("data/agent/kubelet/seccomp");
    std::fs::create_dir_all(&folder).unwrap();
    std::fs::write(
        folder.join("no-mkdir.json"),
        json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [rule]}).to_string(),
    )
    .unwrap();
    status(&cluster, "local", "/state/running");
    cluster.shell("local", "mkdir /tmp/new").fails_with(&["No space left"]);
    assert_eq!(of_both(&cluster, "local", "CapEff"), "00000000a80425fb");
}

#[test]
fn a_privileged_container_has_the_nodes_powers_and_devices() {
    let cluster = Cluster::with_busybox();
    start(&cluster, "admin", secured(json!({"privileged": true})), json!({}));
    assert_eq!(of_both(&cluster, "admin", "CapEff"), cluster.on_node("grep ^CapBnd: /proc/self/status | cut -f2"));
    cluster.shell("admin", ": < /dev/kmsg && mount -t tmpfs none /tmp && ip link set lo mtu 1400").ok();

    let before = cluster.on_node("ls -l /dev/ptmx");
    let mut container = secured(json!({"privileged": true}));
    container["volumeMounts"] = json!([{"name": "dev", "mountPath": "/dev"}]);
    container["terminationMessagePath"] = "/tmp/last-words".into();
    start(&cluster, "driver", container, json!({"volumes": [{"name": "dev", "hostPath": {"path": "/dev"}}]}));
    assert_eq!(cluster.shell("driver", "stat -c %d /dev").ok(), cluster.on_node("stat -c %d /dev"));
    assert_eq!(cluster.on_node("ls -l /dev/ptmx"), before);
}

#[test]
fn users_and_groups_are_as_asked() {
    let cluster = Cluster::with_busybox();
    start(
        &cluster,
        "member",
        json!({}),
        secured(json!({"runAsUser": 7, "runAsGroup": 8, "fsGroup": 9, "supplementalGroups": [10]})),
    );
    assert_eq!([of_both(&cluster, "member", "Uid"), of_both(&cluster, "member", "Groups")], ["7", "8 9 10"]);
    create(&cluster, "root", secured(json!({"runAsNonRoot": true})), json!({}));
    eventually("it is refused", || {
        (status(&cluster, "root", "/state/waiting/reason") == "CreateContainerConfigError").then_some(())
    });
}

#[test]
fn namespaces_are_shared_only_on_request() {
    let cluster = Cluster::with_busybox();
    let links = "for kind in pid ipc net; do readlink /proc/self/ns/$kind; done";
    let of_node = cluster.on_node(links);
    start(&cluster, "apart", json!({}), json!({}));
    assert!(cluster.shell("apart", links).ok().lines().all(|own| !of_node.contains(own)));
    start(&cluster, "among", json!({}), json!({"hostPID": true, "hostIPC": true, "hostNetwork": true}));
    assert_eq!(cluster.shell("among", links).ok(), of_node);

    let sidecar = json!({"name": "side", "image": "busybox:test", "restartPolicy": "Always", "command": ["sh", "-c", "echo hi > /dev/shm/note; exec sleep 7777"]});
    start(&cluster, "pair", json!({}), json!({"shareProcessNamespace": true, "initContainers": [sidecar]}));
    eventually("both are seen", || {
        (cluster.shell("pair", "ps | grep -c 'sleep 777[7]'; cat /dev/shm/note").stdout == "1\nhi\n").then_some(())
    });
}

#[test]
fn sysctls_must_be_safe_or_allowed() {
    let cluster = Cluster::with_kubelet(&["allowed-unsafe-sysctls=kernel.msg*"]);
    let setting = |pairs: &[(&str, &str)]| {
        secured(
            json!({"sysctls": Vec::from_iter(pairs.iter().map(|(name, value)| json!({"name": name, "value": value})))}),
        )
    };
    start(&cluster, "tuned", json!({}), setting(&[("net.ipv4.tcp_fin_timeout", "17"), ("kernel/msgmax", "4321")]));
    let read = "cat /proc/sys/net/ipv4/tcp_fin_timeout /proc/sys/kernel/msgmax";
    assert_eq!(cluster.shell("tuned", read).ok(), "17\n4321");
    assert!(cluster.on_node(read).lines().all(|value| value != "17" && value != "4321"));
    create(&cluster, "greedy", json!({}), setting(&[("net.core.somaxconn", "9")]));
    assert_eq!(failure(&cluster, "greedy")["reason"], "SysctlForbidden");
}
