//! Containers, seen from inside.

use serde_json::json;

use crate::support::pods::{create, script, start, status};
use crate::support::{Cluster, eventually, images};

#[test]
fn exec_carries_input_output_terminals_and_exit_codes() {
    let cluster = Cluster::with_busybox();
    start(
        &cluster,
        "shell",
        json!({"workingDir": "/made/up", "env": [{"name": "A", "value": "1"}, {"name": "B", "value": "$(A)2"}]}),
        json!({}),
    );
    let outcome = cluster.shell("shell", "echo $B $PWD $(hostname); echo problem >&2; exit 42");
    assert_eq!((outcome.code, outcome.stdout.as_str()), (42, "12 /made/up shell\n"));
    assert!(outcome.stderr.starts_with("problem\n"));

    let input = "0123456789abcde\n".repeat(200_000);
    assert!(cluster.try_kubectl("exec -i shell -- cat", &input).stdout == input);
    assert!(
        cluster
            .exec(&["script", "-qec", "kubectl exec -it shell -- tty", "/dev/null"], b"")
            .ok()
            .contains("/dev/pts/0")
    );
    cluster.try_kubectl("exec shell -- no-such-program", "").fails_with(&["no-such-program", "not found"]);
    assert!(
        cluster
            .try_kubectl("run -i --rm --restart=Never filter --image=busybox:test -- tr a-z A-Z", "quiet\n")
            .ok()
            .contains("QUIET")
    );
}

#[test]
fn a_container_is_confined() {
    let cluster = Cluster::with_busybox();
    start(&cluster, "plain", json!({"resources": {"limits": {"memory": "48Mi", "cpu": "700m"}}}), json!({}));
    let inside = |text: &str| cluster.shell("plain", text).ok();
    assert_eq!(inside("grep CapEff /proc/1/status /proc/self/status | cut -f2 | uniq"), "00000000a80425fb");
    assert_eq!(inside("cat /proc/1/comm; ls /proc/1/fd; ls /sys/class/net").replace('\n', " "), "sh 0 1 2 eth0 lo");
    assert_eq!(inside("cd /sys/fs/cgroup; cat memory.max || cat memory/memory.limit_in_bytes"), "50331648");
    assert!(inside("cd /sys/fs/cgroup; cat cpu.max || cat cpu*/cpu.cfs_quota_us").starts_with("70000"));
    assert_eq!(inside("cat /proc/kcore /proc/keys /proc/timer_list 2>/dev/null | wc -c"), "0");
    cluster.shell("plain", "echo x > /proc/sys/kernel/hostname").fails_with(&["Read-only"]);
    cluster.shell("plain", "mknod /dev/kernel-log c 1 11 && : < /dev/kernel-log").fails_with(&["not permitted"]);
    inside("echo own > /bin/added");

    let security = json!({"runAsUser": 1000, "runAsGroup": 2000, "readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}});
    start(&cluster, "strict", json!({"securityContext": security}), json!({}));
    assert_eq!(
        cluster.shell("strict", "id -u; id -g; grep -E 'CapBnd|NoNewPrivs' /proc/self/status | cut -f2").ok(),
        "1000\n2000\n0000000000000000\n1"
    );
    cluster.shell("strict", "touch /tmp/x").fails_with(&["Read-only"]);
    cluster.shell("strict", "cat /bin/added").fails_with(&["No such file"]);
}

#[test]
fn exits_follow_the_restart_policy() {
    let cluster = Cluster::with_busybox();
    create(&cluster, "crashing", script("echo attempt; exit 3"), json!({}));
    create(
        &cluster,
        "done",
        script("echo one; sleep 1; printf two; echo bye > /dev/termination-log"),
        json!({"restartPolicy": "OnFailure"}),
    );
    create(&cluster, "absent", json!({"command": ["no-such-program"]}), json!({"restartPolicy": "Never"}));
    // containerd begins to listen for the kernel's notice only after the start.
    let mut greedy = script("sleep 5; dd if=/dev/zero of=/dev/null bs=200M count=1");
    greedy["resources"] = json!({"limits": {"memory": "32Mi"}});
    create(&cluster, "greedy", greedy, json!({"restartPolicy": "Never"}));

    status(&cluster, "done", "/containerID");
    assert_eq!(cluster.kubectl("logs --follow done"), "one\ntwo");
    assert_eq!(cluster.kubectl("logs --tail=1 done"), "two");
    assert_eq!(status(&cluster, "done", "/state/terminated/message"), "bye\n");
    cluster.kubectl("wait --for=jsonpath={.status.phase}=Succeeded pod/done");
    cluster.kubectl(
        "wait --for=jsonpath={.status.containerStatuses[0].state.waiting.reason}=CrashLoopBackOff pod/crashing",
    );
    assert_eq!(status(&cluster, "crashing", "/lastState/terminated/exitCode"), 3);
    assert_eq!(cluster.kubectl("logs --previous crashing"), "attempt");
    assert_eq!(status(&cluster, "absent", "/state/terminated/reason"), "StartError");
    let killed = status(&cluster, "greedy", "/state/terminated");
    assert!(killed["exitCode"] == 137 && killed["reason"] == "OOMKilled", "{killed}");
}

#[test]
fn deletion_signals_and_then_kills() {
    let cluster = Cluster::with_busybox();
    let stubborn = script("trap 'echo asked' TERM; echo up; while :; do sleep 1 & wait; done");
    start(&cluster, "stubborn", stubborn, json!({"terminationGracePeriodSeconds": 3600}));
    let has_logged = |text: &str| eventually(text, || (cluster.kubectl("logs stubborn") == text).then_some(()));
    has_logged("up");
    cluster.kubectl("delete pod stubborn --wait=false");
    has_logged("up\nasked");
    assert!(cluster.kubectl("get pod stubborn").contains("Terminating"));
    cluster.kubectl("delete pod stubborn --grace-period=1");
}

#[test]
fn a_pod_that_cannot_run_says_why() {
    let cluster = Cluster::with_busybox();
    create(
        &cluster,
        "remote",
        json!({}),
        json!({"volumes": [{"name": "v", "iscsi": {"targetPortal": "192.0.2.1", "iqn": "iqn.2001-04.com.example:a", "lun": 0}}]}),
    );
    create(&cluster, "huge", json!({"resources": {"requests": {"cpu": "9999"}}}), json!({}));
    create(&cluster, "unset", json!({"envFrom": [{"configMapRef": {"name": "later"}}]}), json!({}));
    cluster.kubectl("run never --image=missing:1 --image-pull-policy=Never");
    let expected = [
        ("remote", "does not support spec.volumes[0].iscsi"),
        ("huge", "0/1 nodes are available: 1 Insufficient cpu."),
        ("unset", "configmap \"later\" not found"),
        ("never", "not present with pull policy of Never; import it first"),
    ];
    for (pod, message) in expected {
        eventually(message, || cluster.kubectl(&format!("events --for pod/{pod}")).contains(message).then_some(()));
        assert_eq!(cluster.get(&format!("pod {pod}"))["status"]["phase"], "Pending");
    }
    cluster.kubectl("create configmap later --from-literal=KEY=value");
    cluster.kubectl("wait --for=condition=Ready pod/unset --timeout=100s");
    assert_eq!(cluster.shell("unset", "echo $KEY").ok(), "value");
}

#[test]
fn volumes_show_their_sources_and_follow_them() {
    let cluster = Cluster::with_busybox();
    cluster.kubectl("create secret generic key --from-literal=password=swordfish");
    let mounts: Vec<_> = ["settings", "key", "facts", "shared"]
        .map(|name| json!({"name": name, "mountPath": format!("/{name}")}))
        .into();
    let volumes = json!([
        {"name": "settings", "configMap": {"name": "settings"}},
        {"name": "key", "secret": {"secretName": "key", "defaultMode": 0o400}},
        {"name": "facts", "downwardAPI": {"items": [{"path": "labels", "fieldRef": {"fieldPath": "metadata.labels"}}]}},
        {"name": "shared", "emptyDir": {}},
    ]);
    let init = json!([{"name": "init", "image": images::BUSYBOX, "command": ["cp", "/settings/colour", "/shared/first"], "volumeMounts": mounts}]);
    create(&cluster, "reader", json!({"volumeMounts": mounts}), json!({"volumes": volumes, "initContainers": init}));
    eventually("it waits for the ConfigMap", || {
        cluster.kubectl("events --for pod/reader").contains("FailedMount").then_some(())
    });
    cluster.kubectl("create configmap settings --from-literal=colour=red");
    cluster.kubectl("wait --for=condition=Ready pod/reader --timeout=100s");
    assert_eq!(
        cluster.shell("reader", "cat /key/password; stat -Lc ' %a' /key/password; stat -fc %T /key").ok(),
        "swordfish 400\ntmpfs"
    );
    cluster.shell("reader", "touch /settings/x").fails_with(&["Read-only"]);

    cluster.kubectl("patch configmap settings -p {\"data\":{\"colour\":\"blue\"}}");
    cluster.kubectl("label pod reader app-");
    cluster.kubectl("label pod reader tier=web");
    eventually("the files follow", || {
        (cluster.shell("reader", "cat /shared/first /settings/colour /facts/labels").stdout == "redbluetier=\"web\"")
            .then_some(())
    });
}

#[test]
fn a_probe_that_is_redirected_to_another_host_passes_with_a_warning() {
    let cluster = Cluster::with_busybox();
    let mut web = script(
        r#"mkdir /tmp/cgi-bin; cd /tmp/cgi-bin
        echo '#!/bin/sh' >away; echo 'printf "Status: 302 Found\r\nLocation: http://far.invalid/\r\n\r\nmoved"' >>away
        chmod +x away; httpd -f -h /tmp"#,
    );
    web["readinessProbe"] =
        json!({"httpGet": {"port": 80, "path": "/cgi-bin/away"}, "periodSeconds": 1, "timeoutSeconds": 30});
    crate::support::pods::start(&cluster, "web", web, json!({}));
    crate::support::pods::event(&cluster, "web", "probe warning: Probe terminated redirects, Response body: moved");
}

#[test]
fn probes_decide_readiness_and_restarts() {
    let cluster = Cluster::with_busybox();
    let mut web = script("trap 'exit 0' TERM; touch /tmp/alive; httpd -h /tmp; sleep 9999 & wait");
    web["ports"] = json!([{"name": "http", "containerPort": 80}]);
    web["startupProbe"] = json!({"tcpSocket": {"port": 80}, "periodSeconds": 1, "failureThreshold": 100});
    web["readinessProbe"] =
        json!({"httpGet": {"port": "http", "path": "/ready"}, "periodSeconds": 1, "timeoutSeconds": 30});
    web["livenessProbe"] = json!({"exec": {"command": ["cat", "/tmp/alive"]}, "periodSeconds": 1, "timeoutSeconds": 30, "failureThreshold": 1});
    create(&cluster, "web", web, json!({}));
    let has_event = |pod: &str, text: &str| {
        eventually(text, || cluster.kubectl(&format!("events --for pod/{pod}")).contains(text).then_some(()))
    };
    has_event("web", "Readiness probe failed: HTTP probe failed with statuscode: 404");
    assert_eq!(status(&cluster, "web", "/ready"), false);
    cluster.shell("web", "touch /tmp/ready").ok();
    cluster.kubectl("wait --for=condition=Ready pod/web --timeout=100s");

    let before = cluster.get("pod web");
    cluster.dev(&["restart", Cluster::NAME, "--kill"]).ok();
    cluster.shell("web", "true").ok();
    assert_eq!(cluster.get("pod web"), before);
    cluster.shell("web", "rm /tmp/alive");
    has_event("web", "failed liveness probe, will be restarted");
    cluster.kubectl("wait --for=jsonpath={.status.containerStatuses[0].restartCount}=1 pod/web --timeout=100s");

    create(
        &cluster,
        "slow",
        json!({"readinessProbe": {"exec": {"command": ["sleep", "777"]}, "periodSeconds": 3600, "timeoutSeconds": 3}}),
        json!({}),
    );
    has_event("slow", "timed out after 3s");
    eventually("the probe is killed", || (!cluster.shell("slow", "ps").ok().contains("777")).then_some(()));
}

#[test]
fn hooks_and_sidecars_run_in_order() {
    let cluster = Cluster::with_busybox();
    let note = |text: &str| format!("echo {text} >> /notes/order");
    let until_stopped =
        |name: &str| format!("trap '{}; exit 0' TERM; touch /notes/{name}; sleep 9999 & wait", note(name));
    let mounts = json!([{"name": "notes", "mountPath": "/notes"}]);
    let mut main = script(&until_stopped("main"));
    main["volumeMounts"] = mounts.clone();
    let post_start =
        format!("until [ -e /notes/main -a -e /notes/sidecar ]; do sleep 0.1; done; {}", note("postStart"));
    // The sidecar's hook does not wait for the sidecar's turn to stop.
    let pre_stop = format!("until grep -q drain /notes/order; do sleep 0.1; done; {}", note("preStop"));
    main["lifecycle"] = json!({"postStart": {"exec": script(&post_start)}, "preStop": {"exec": script(&pre_stop)}});
    let sidecar = json!({
        "name": "sidecar", "image": images::BUSYBOX, "restartPolicy": "Always", "volumeMounts": mounts,
        "command": ["sh", "-c", until_stopped("sidecar")], "lifecycle": {"preStop": {"exec": script(&note("drain"))}},
    });
    let volumes =
        json!([{"name": "notes", "hostPath": {"path": cluster.scratch("notes"), "type": "DirectoryOrCreate"}}]);
    start(&cluster, "ordered", main, json!({"initContainers": [sidecar], "volumes": volumes}));
    assert!(cluster.kubectl("get pod ordered").contains("2/2"));
    cluster.kubectl("delete pod ordered");
    assert_eq!(
        std::fs::read_to_string(cluster.scratch("notes").join("order")).unwrap(),
        "postStart\ndrain\npreStop\nmain\nsidecar\n"
    );
}
