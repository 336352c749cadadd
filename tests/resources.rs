//! The node's resources: admission, limits, resizing, eviction, and what is left after a pod.

use serde_json::{Value, json};

use crate::support::pods::{create, failure, script, start, status};
use crate::support::{Cluster, eventually};

const LIMITS: &str = "cd /sys/fs/cgroup; cat memory.max memory/memory.limit_in_bytes cpu.max cpu/cpu.cfs_quota_us 2>/dev/null | cut -d' ' -f1 | xargs";

fn amounts(cpu: &str, memory: &str) -> Value {
    json!({"requests": {"cpu": cpu, "memory": memory}, "limits": {"cpu": cpu, "memory": memory}})
}

fn resize(cluster: &Cluster, pod: &str, resources: Value) {
    let patch = json!({"spec": {"containers": [{"name": "main", "resources": resources}]}});
    cluster.kubectl(&format!("patch pod {pod} --subresource=resize -p {patch}"));
}

#[track_caller]
fn condition(cluster: &Cluster, object: &str, kind: &str, field: &str, value: &str) {
    let path = format!("jsonpath={{.status.conditions[?(@.type==\"{kind}\")].{field}}}");
    eventually(kind, || (cluster.kubectl(&format!("get {object} -o {path}")) == value).then_some(()));
}

/// A cluster whose pods may have one CPU.
fn small_node(more: &[&str]) -> Cluster {
    let cpus: u32 =
        crate::support::run(std::process::Command::new("getconf").arg("_NPROCESSORS_ONLN"), b"").ok().parse().unwrap();
    Cluster::with_kubelet(&[&[&*format!("system-reserved=cpu={}", cpus - 1)], more].concat())
}

#[test]
fn the_node_takes_no_more_than_it_has() {
    let cluster = small_node(&["max-pods=3", "pod-max-pids=20"]);
    let allocatable = cluster.get("node test")["status"]["allocatable"].take();
    assert_eq!((&allocatable["cpu"], &allocatable["pods"]), (&json!("1"), &json!("3")));
    let (bound, most) = (json!({"nodeName": Cluster::NAME}), json!({"resources": amounts("700m", "32Mi")}));
    start(&cluster, "first", most.clone(), bound.clone());
    create(&cluster, "second", most.clone(), bound.clone());
    assert_eq!(failure(&cluster, "second")["reason"], "OutOfcpu");
    assert!(cluster.kubectl("get pod second").contains("OutOfcpu"));
    create(&cluster, "lost", json!({}), json!({"nodeName": Cluster::NAME, "nodeSelector": {"disk": "fast"}}));
    assert_eq!(failure(&cluster, "lost")["reason"], "NodeAffinity");
    cluster.shell("first", "for i in $(seq 30); do sleep 3 & done").fails_with(&["can't fork"]);

    start(&cluster, "vital", most, json!({"nodeName": Cluster::NAME, "priorityClassName": "system-node-critical"}));
    assert_eq!(failure(&cluster, "first")["reason"], "Preempting");
}

#[test]
fn deferred_resizes_go_by_priority_and_then_by_age() {
    let cluster = small_node(&[]);
    cluster.kubectl("create priorityclass high --value=1000");
    start(&cluster, "large", json!({"resources": amounts("600m", "32Mi")}), json!({}));
    for (pod, class) in [("early", ""), ("late", ""), ("vital", "high")] {
        start(&cluster, pod, json!({"resources": amounts("100m", "32Mi")}), json!({"priorityClassName": class}));
    }
    for pod in ["early", "late", "vital"] {
        resize(&cluster, pod, amounts("700m", "32Mi"));
        condition(&cluster, &format!("pod {pod}"), "PodResizePending", "reason", "Deferred");
    }
    for (leaving, next) in [("large", "vital"), ("vital", "early"), ("early", "late")] {
        cluster.kubectl(&format!("delete pod {leaving}"));
        eventually(next, || (status(&cluster, next, "/resources") == amounts("700m", "32Mi")).then_some(()));
    }
}

#[test]
fn a_pod_is_resized_in_place() {
    let cluster = small_node(&[]);
    let has = |pod: &str, limits: &str| {
        eventually(limits, || (cluster.shell(pod, LIMITS).stdout.trim() == limits).then_some(()))
    };
    start(&cluster, "app", json!({"resources": amounts("200m", "32Mi")}), json!({}));
    for (cpu, memory, limits) in [("600m", "64Mi", "67108864 60000"), ("300m", "48Mi", "50331648 30000")] {
        resize(&cluster, "app", amounts(cpu, memory));
        has("app", limits);
        eventually("it is reported", || (status(&cluster, "app", "/resources") == amounts(cpu, memory)).then_some(()));
    }
    resize(&cluster, "app", amounts("2", "48Mi"));
    condition(&cluster, "pod app", "PodResizePending", "reason", "Infeasible");
    cluster.dev(&["restart", Cluster::NAME]).ok();

    let policy = json!([{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]);
    start(
        &cluster,
        "other",
        json!({"resources": amounts("600m", "32Mi"), "resizePolicy": policy}),
        json!({"nodeName": Cluster::NAME}),
    );
    resize(&cluster, "app", amounts("800m", "48Mi"));
    condition(&cluster, "pod app", "PodResizePending", "reason", "Deferred");
    has("app", "50331648 30000");
    resize(&cluster, "other", amounts("200m", "32Mi"));
    has("other", "33554432 20000");
    has("app", "50331648 80000");
    for (pod, restarts) in [("app", 0), ("other", 1)] {
        ["PodResizePending", "PodResizeInProgress"]
            .iter()
            .for_each(|kind| condition(&cluster, &format!("pod {pod}"), kind, "status", ""));
        assert_eq!(status(&cluster, pod, "/restartCount"), restarts);
    }
}

#[test]
fn a_pod_that_writes_more_than_it_may_is_evicted() {
    let cluster = Cluster::with_busybox();
    let writer = |file: &str| script(&format!("head -c 3000000 /dev/zero > {file}; exec sleep 9999"));
    let (mut in_volume, mut in_root) = (writer("/data/big"), writer("/big"));
    in_volume["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    in_root["resources"] = json!({"limits": {"ephemeral-storage": "2Mi"}});
    let volumes = |limit: &str| json!({"volumes": [{"name": "data", "emptyDir": {"sizeLimit": limit}}]});
    start(&cluster, "within", in_volume.clone(), volumes("10Mi"));
    create(&cluster, "volume", in_volume, volumes("2Mi"));
    create(&cluster, "root", in_root, json!({}));
    for (pod, cause) in
        [("volume", "EmptyDir volume \"data\" exceeds"), ("root", "ephemeral local storage usage exceeds")]
    {
        let status = failure(&cluster, pod);
        assert!(status["reason"] == "Evicted" && status["message"].as_str().unwrap().contains(cause), "{status}");
    }
    let count = format!("find {} -name big | wc -l", cluster.folder().display());
    eventually("their files are gone", || {
        (cluster.exec(&["sh", "-c", &count], b"").stdout.trim() == "1").then_some(())
    });
    assert_eq!(status(&cluster, "within", "/ready"), true);
}

#[test]
fn a_node_that_is_short_of_memory_evicts_the_greedy_and_recovers() {
    // Only the pods' own use counts towards a threshold this close to what is not reserved.
    let table = std::fs::read_to_string("/proc/meminfo").unwrap();
    let total_kib: u64 = table.split_whitespace().nth(1).unwrap().parse().unwrap();
    let reserved = format!("system-reserved=memory={}Ki", total_kib - 400 * 1024);
    let cluster = Cluster::with_kubelet(&[
        &reserved,
        "eviction-hard=memory.available<250Mi",
        "eviction-pressure-transition-period=15s",
    ]);
    start(&cluster, "modest", json!({"resources": {"requests": {"memory": "50Mi"}}}), json!({}));
    let mut greedy = script("head -c 200000000 /dev/zero > /ram/fill; exec sleep 9999");
    (greedy["volumeMounts"], greedy["resources"]) =
        (json!([{"name": "ram", "mountPath": "/ram"}]), json!({"requests": {"memory": "10Mi"}}));
    let volumes = json!([{"name": "ram", "emptyDir": {"medium": "Memory"}}]);
    create(&cluster, "greedy", greedy, json!({"volumes": volumes}));
    condition(&cluster, "node test", "MemoryPressure", "status", "True");
    assert!(
        failure(&cluster, "greedy")["message"].as_str().unwrap().starts_with("The node was low on resource: memory.")
    );
    condition(&cluster, "pod greedy", "DisruptionTarget", "reason", "TerminationByKubelet");
    condition(&cluster, "node test", "MemoryPressure", "status", "False");
    assert_eq!(status(&cluster, "modest", "/ready"), true);
}

#[test]
fn a_full_disk_evicts_pods_but_keeps_imported_images() {
    let cluster = Cluster::with_kubelet(&["eviction-pressure-transition-period=0s"]);
    let disk = cluster.folder().join("data/agent/kubelet").display().to_string();
    cluster.on_node(&format!("mount -t tmpfs -o size=32m small {disk}"));
    [&["restart", Cluster::NAME][..], &["restart", Cluster::NAME, "--kill"]]
        .iter()
        .for_each(|it| _ = cluster.dev(it).ok());
    start(&cluster, "before", json!({}), json!({}));
    cluster.on_node(&format!("head -c 31M /dev/zero > {disk}/filler"));
    assert!(failure(&cluster, "before")["message"].as_str().unwrap().contains("low on resource: ephemeral-storage"));
    create(&cluster, "during", json!({}), json!({"nodeName": Cluster::NAME}));
    assert!(failure(&cluster, "during")["message"].as_str().unwrap().contains("[DiskPressure]"));
    cluster.on_node(&format!("rm {disk}/filler"));
    condition(&cluster, "node test", "DiskPressure", "status", "False");
    start(&cluster, "after", json!({"imagePullPolicy": "Never"}), json!({}));
}

#[test]
fn a_node_that_is_short_of_inodes_or_processes_evicts_and_recovers() {
    let cluster = Cluster::with_kubelet(&["eviction-pressure-transition-period=0s"]);
    let disk = cluster.folder().join("data/agent/kubelet").display().to_string();
    cluster.on_node(&format!("mount -t tmpfs -o size=32m,nr_inodes=400 small {disk}"));
    let limit = "/proc/sys/kernel/threads-max";
    let cases = [
        (
            "inodes",
            "DiskPressure",
            format!("touch $(seq -f {disk}/x%g 400) 2>/dev/null || true"),
            format!("rm {disk}/x*"),
        ),
        (
            "pids",
            "PIDPressure",
            format!("echo 20 > {disk}/few; mount --bind {disk}/few {limit}"),
            format!("umount {limit}"),
        ),
    ];
    for (resource, pressure, cause, cure) in cases {
        start(&cluster, resource, json!({}), json!({}));
        cluster.on_node(&cause);
        let message = failure(&cluster, resource)["message"].to_string();
        assert!(message.contains(&format!("low on resource: {resource}")), "{message}");
        condition(&cluster, "node test", pressure, "status", "True");
        cluster.on_node(&cure);
        condition(&cluster, "node test", pressure, "status", "False");
    }
}

#[test]
fn a_soft_threshold_gives_a_pod_time_to_stop() {
    let cluster = Cluster::with_kubelet(&[
        "eviction-soft=nodefs.available<50%",
        "eviction-soft-grace-period=nodefs.available=5s",
        "eviction-max-pod-grace-period=60",
    ]);
    let disk = cluster.folder().join("data/agent/kubelet").display().to_string();
    cluster.on_node(&format!("mount -t tmpfs -o size=32m small {disk}"));
    start(&cluster, "slow", script("trap 'sleep 4; exit 7' TERM; sleep 9999 & wait"), json!({}));
    cluster.on_node(&format!("head -c 20M /dev/zero > {disk}/filler"));
    let status = failure(&cluster, "slow");
    assert_eq!(status["reason"], "Evicted");
    assert_eq!(status["containerStatuses"][0]["state"]["terminated"]["exitCode"], 7);
}

#[test]
fn deleted_pods_leave_nothing_behind() {
    let cluster = Cluster::with_busybox();
    let census = format!("sh {}/scripts/census {}", env!("CARGO_MANIFEST_DIR"), cluster.folder().display());
    let round = |count: usize| {
        let container = |index| json!({"ports": [{"containerPort": 80, "hostPort": 9000 + index}], "volumeMounts": [{"name": "v", "mountPath": "/v", "subPath": "part"}]});
        let spec = |index| json!({"shareProcessNamespace": index % 2 == 0, "volumes": [{"name": "v", "emptyDir": {"medium": "Memory"}}]});
        (0..count).for_each(|index| create(&cluster, &format!("pod-{index}"), container(index), spec(index)));
        cluster.kubectl("wait --for=condition=Ready pods --all --timeout=100s");
        cluster.shell("pod-0", "true").ok();
        cluster.kubectl("delete pods --all");
    };
    round(1);
    let before = cluster.on_node(&census);
    round(6);
    let count = |census: &str| {
        Vec::from_iter(census.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap()))
    };
    eventually(&before, || {
        count(&cluster.on_node(&census)).iter().zip(count(&before)).all(|(now, then)| *now <= then).then_some(())
    });
}

#[test]
fn a_bad_setting_of_the_kubelet_is_refused_with_its_cure() {
    let cases = [
        ("--kubelet-arg=eviction-soft=memory.available<1Gi", "needs a period in eviction-soft-grace-period"),
        ("--kubelet-arg=cgroup-driver=systemd", "use cgroup-driver=cgroupfs"),
        ("--kubelet-arg=eviction-hard=memory>1", "such as memory.available<100Mi"),
        ("--kubelet-arg=allowed-unsafe-sysctls=vm.swappiness", "belongs to the whole machine"),
        ("--node-taint=edge=true", "NoSchedule"),
    ];
    for (flag, cure) in cases {
        Cluster::unstarted().dev(&["up", Cluster::NAME, "--offline", "--", flag]).fails_with(&[cure]);
    }
}
