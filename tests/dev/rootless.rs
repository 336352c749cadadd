//! Clusters of a user without root.

use serde_json::json;

use crate::support::images::{busybox_layer, docker_archive, tar};
use crate::support::{Cluster, Person, eventually, network, pods, run};

/// A Service by name, exec with and without a terminal, logs, metrics and a restart of the daemon.
fn check_ordinary_work(cluster: &Cluster) {
    network::servers(cluster, &["web"]);
    network::service(cluster, "front", json!({}));
    let mut client = pods::script("echo started; trap 'exit 0' TERM; sleep 9999 & wait");
    client["securityContext"] = json!({"seccompProfile": {"type": "RuntimeDefault"}, "readOnlyRootFilesystem": true});
    pods::start(cluster, "client", client, json!({"shareProcessNamespace": true}));
    network::answers("web", || network::from_pod(cluster, "client", "front"));
    assert_eq!(cluster.kubectl("logs client"), "started");
    let with_terminal = cluster.exec(&["script", "-qec", "kubectl exec -it client -- tty", "/dev/null"], b"").ok();
    assert!(with_terminal.contains("/dev/pts/0"), "{with_terminal}");
    assert_eq!(cluster.shell("client", "grep CapEff /proc/1/status").ok(), "CapEff:\t0000000000000000");
    eventually("the pod's memory is measured", || {
        let metrics = cluster.try_kubectl("get --raw /apis/metrics.k8s.io/v1beta1/namespaces/default/pods/web", "");
        (metrics.stdout.contains("\"memory\"") && !metrics.stdout.contains("\"memory\":\"0")).then_some(())
    });
    cluster.dev(&["restart", Cluster::NAME, "--kill"]).ok();
    network::answers("web", || network::from_pod(cluster, "client", "front"));
    assert_eq!(pods::status(cluster, "web", "/restartCount"), 0);
    assert!(!cluster.kubectl("events").contains("NotEnforced"));
}

/// Pipes in an image whose last layer hides files, and has one of user 33, mode 4750.
fn import_layered_image(cluster: &Cluster) {
    let mut top = tar::Builder::new(Vec::new());
    for name in ["data/.wh.removed", "hidden/.wh..wh..opq", "hidden/owned"] {
        let mut header = tar::Header::new_gnu();
        header.set_size(0);
        header.set_mode(0o4750);
        header.set_uid(33);
        header.set_gid(34);
        top.append_data(&mut header, name, &b""[..]).unwrap();
    }
    let layers = [busybox_layer(), tar(&[("data/removed", b""), ("hidden/old", b"")]), top.into_inner().unwrap()];
    let padded = [docker_archive("busybox:test", &layers), vec![0; 1 << 20]].concat();
    run(cluster.host().command("bash").args(["-o", "pipefail", "-c", "cat | coracle dev import test -"]), &padded).ok();
}

/// A pod of user 1000, with a volume for the group 2000 and its token.
fn start_as_user(cluster: &Cluster) {
    let security = json!({"runAsUser": 1000, "runAsGroup": 1001, "fsGroup": 2000, "runAsNonRoot": true});
    let container = json!({"volumeMounts": [{"name": "work", "mountPath": "/work"}]});
    pods::start(cluster, "user", container, json!({"securityContext": security, "volumes": [{"name": "work"}]}));
    cluster.shell("user", "mkdir -m 700 /work/own; cp /var/run/secrets/kubernetes.io/*/token /work/own").ok();
    assert_eq!(cluster.shell("user", "awk '/^(Uid|CapEff)/ {print $2}' /proc/1/status").ok(), "1000\n0000000000000000");
}

fn check_down_leaves_nothing(cluster: &Cluster) {
    let namespace = std::fs::read_link(format!("/proc/{}/ns/pid", cluster.settings()["holder"])).unwrap();
    cluster.dev(&["down", Cluster::NAME]).ok();
    assert!(!cluster.folder().exists());
    let number = namespace.to_str().unwrap().trim_matches(|letter: char| !letter.is_ascii_digit());
    assert_eq!(cluster.host().as_root(&format!("ps -eo pidns,stat,args | awk '$1 == {number} && $2 !~ /Z/'")), "");
    cluster.dev(&["cache", "clear"]).ok();
    cluster.host().shell("rm -r .local").ok();
}

#[test]
fn subordinate_ids_give_pods_their_own_users() {
    let cluster = Cluster::of(Person::WithSubordinateIds);
    let warning = cluster.start_with_busybox(&[]);
    assert!(
        warning.contains("cannot enforce limits on cpu, memory, pids") && !warning.contains("single id"),
        "{warning}"
    );
    assert!(cluster.dev(&["list"]).ok().contains("test  running"));
    import_layered_image(&cluster);
    start_as_user(&cluster);
    assert_eq!(
        cluster.shell("user", "id; stat -c %u:%g /work/own").ok(),
        "uid=1000 gid=1001 groups=1001,2000\n1000:2000"
    );
    assert_eq!(cluster.shell("user", "stat -c '%n %u:%g %a' /hidden/*; ls /data").ok(), "/hidden/owned 33:34 4750");
    assert_eq!(cluster.host().as_root("find .local -path '*/work/own' -printf %U"), "700999");
    check_ordinary_work(&cluster);
    assert!(cluster.exec(&["coracle", "dev", "logs", Cluster::NAME], b"").ok().contains("up and running"));
    check_down_leaves_nothing(&cluster);
}

#[test]
fn a_single_id_runs_pods_and_says_what_it_cannot_keep_apart() {
    let cluster = Cluster::of(Person::WithOneId);
    let warning = cluster.start_with_busybox(&[]);
    assert!(warning.contains("single id") && warning.contains("usermod --add-subuids"), "{warning}");
    import_layered_image(&cluster);
    check_ordinary_work(&cluster);
    assert_eq!(cluster.shell("web", "stat -c '%n %u:%g %a' /hidden/*; ls /data").ok(), "/hidden/owned 0:0 750");
    start_as_user(&cluster);
    assert_eq!(cluster.shell("user", "id -u; id -g; stat -c %u /work/own").ok(), "1000\n1001\n1000");
    pods::event(&cluster, "user", "this node has no user 1000, group 1001, group 2000");
    check_down_leaves_nothing(&cluster);
}

#[test]
fn a_pod_that_asks_for_what_cannot_be_enforced_gets_an_event() {
    let cluster = Cluster::of(Person::WithSubordinateIds);
    cluster.start_with_busybox(&[]);
    pods::start(&cluster, "limited", json!({"resources": {"limits": {"memory": "64Mi"}}}), json!({}));
    pods::event(&cluster, "limited", "spec.containers[0].resources.limits.memory: not enforced");
    let powers = json!({"privileged": true, "capabilities": {"add": ["SYS_TIME", "NET_ADMIN"]}});
    pods::start(&cluster, "mighty", json!({"securityContext": powers}), json!({"hostNetwork": true}));
    pods::event(
        &cluster,
        "mighty",
        "privileged, spec.containers[0].securityContext.capabilities.add SYS_TIME: no power",
    );
    pods::start(&cluster, "far", json!({"securityContext": {"runAsUser": 1_000_000}}), json!({}));
    pods::event(&cluster, "far", "this node has no user 1000000");
    pods::create(&cluster, "walled", json!({}), json!({"hostUsers": false}));
    pods::event(&cluster, "walled", "cannot give a pod users of its own");
    assert_eq!(cluster.get("pod walled")["status"]["phase"], "Pending");
}

#[test]
fn without_cgroups_a_containers_processes_still_end_with_it() {
    let cluster = Cluster::of(Person::WithOneId);
    cluster.start_with_busybox(&[]);
    let count = |command: &str| {
        let script = format!("pgrep --ns {} --nslist user -cxf '{command}' || true", cluster.settings()["holder"]);
        cluster.host().as_root(&script)
    };
    let leaver = pods::script("sleep 7001 & until [ -e /tmp/end ]; do sleep 0.1; done");
    pods::start(&cluster, "leaver", leaver, json!({"hostPID": true, "restartPolicy": "Never"}));
    network::answers("1", || count("sleep 7001"));
    cluster.shell("leaver", "touch /tmp/end");
    network::answers("0", || count("sleep 7001"));

    let spec = json!({"hostPID": true, "restartPolicy": "Never"});
    pods::start(&cluster, "orphan", json!({"command": ["sleep", "7002"]}), spec);
    assert_eq!(count("sleep 7002"), "1");
    cluster.shell("orphan", "kill -9 $(awk '/^PPid/ {print $2}' /proc/$(pidof sleep)/status)");
    network::answers("0", || count("sleep 7002"));
}

#[test]
fn a_delegated_cgroup_holds_the_pods() {
    let mut cluster = Cluster::of(Person::WithSubordinateIds);
    let cgroup = cluster.host_mut().delegate_cgroup();
    let offered = std::fs::read_to_string(cgroup.join("cgroup.controllers")).unwrap();
    let warning = cluster.start_with_busybox(&[]);
    pods::start(&cluster, "limited", json!({"resources": {"limits": {"memory": "64Mi"}}}), json!({}));
    let found = |test: &str| cluster.host().as_root(&format!("find {} -mindepth 1 {test}", cgroup.display()));
    assert_ne!(found("-path '*/kubepods/burstable/pod*/*/cgroup.procs' -exec cat {} +"), "");
    // A host with cgroup v1 keeps its controllers there.
    if offered.contains("memory") {
        assert_eq!(cluster.shell("limited", "cat /sys/fs/cgroup/memory.max").ok(), "67108864");
    } else {
        assert!(warning.contains("memory"), "{warning}");
        pods::event(&cluster, "limited", "limits.memory: not enforced");
    }
    cluster.kubectl("delete pod limited");
    cluster.dev(&["down", Cluster::NAME]).ok();
    assert_eq!(found("-name 'coracle-dev-*'"), "");
}

#[test]
fn ids_that_cannot_be_had_leave_a_single_one_and_the_reason() {
    let cluster = Cluster::of(Person::WithSubordinateIds);
    let outcome = cluster.host().shell("setpriv --no-new-privs coracle dev up test");
    assert!(outcome.stderr.contains("single id") && outcome.stderr.contains("newuidmap"), "{outcome:?}");
    outcome.ok();
    cluster.dev(&["stop", Cluster::NAME]).ok();
    cluster.dev(&["start", Cluster::NAME]).ok();
}

#[test]
fn a_host_that_forbids_user_namespaces_gets_cause_and_cure() {
    let cluster = Cluster::of(Person::WithOneId);
    // Each user namespace has such a limit of its own, and the inner one here uses it up.
    let limited = "echo 1 > /proc/sys/user/max_user_namespaces; unshare --map-user=9 --map-group=9 coracle dev up test";
    let outcome = cluster.host().shell(&format!("unshare --map-root-user sh -ec '{limited}'"));
    outcome.fails_with(&["cannot make a user namespace", "sysctl -w user.max_user_namespaces", "sudo"]);
    assert!(!cluster.host().clusters().exists());
}

#[test]
fn a_users_cluster_reads_the_users_files_and_none_of_the_machines() {
    let cluster = Cluster::of(Person::WithOneId);
    let host = cluster.host();
    host.as_root(
        "mkdir -p top/coracle; echo '[' > top/coracle/config.yaml; mount -t overlay -o lowerdir=top:/etc etc /etc",
    );
    host.shell("mkdir -p .config/coracle; echo 'mirrors: 3' > .config/coracle/registries.yaml").ok();
    host.shell("coracle dev up test; coracle dev logs test | grep .config/coracle/registries.yaml").ok();
    cluster.dev(&["down", Cluster::NAME]).ok();

    host.shell("printf 'node-label: own=yes\\nprivate-registry: other.yaml\\n' > own.yaml").ok();
    cluster.dev(&["up", Cluster::NAME, "--", "--config", "own.yaml", "--flannel-backend=host-gw"]).ok();
    host.shell("cd /; coracle dev stop test; coracle dev start test").ok();
    assert_eq!(cluster.get("node test")["metadata"]["labels"]["own"], "yes");
    assert!(!cluster.dev(&["logs", Cluster::NAME]).ok().contains("registries.yaml"));
    cluster.kubectl("run demo --image=coracle.localhost/demo");
    cluster.kubectl("wait --for=condition=Ready pod/demo --timeout=100s");
}
