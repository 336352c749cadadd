use serde_json::Value;

use super::start;
use crate::support::{Cluster, eventually};

#[test]
fn the_kubelet_answers_those_whom_the_cluster_allows() {
    let cluster = Cluster::with_busybox();
    start(&cluster, "box", &[], "echo logged; sleep 9999");
    let (token, authority) =
        (cluster.kubectl("create token default"), cluster.folder().join("data/server/tls/server-ca.crt"));
    let get = |token: &str, path: &str| {
        let (header, url) =
            (format!("Authorization: Bearer {token}"), format!("https://{}:10250{path}", Cluster::NODE_ADDRESS));
        let words = [
            "curl",
            "-sS",
            "--path-as-is",
            "--noproxy",
            "*",
            "--cacert",
            authority.to_str().unwrap(),
            "-w",
            "%{http_code}",
            "-H",
            &header,
            &url,
        ];
        cluster.exec(&words, b"").ok()
    };
    assert!(get("", "/pods").ends_with("401") && get("made-up", "/healthz").ends_with("401"));
    assert!(get(&token, "/pods").ends_with("403"));
    cluster.kubectl("create clusterrole reader --verb=get --resource=nodes/proxy");
    cluster.kubectl("create clusterrolebinding reader --clusterrole=reader --serviceaccount=default:default");
    let pods: Value = serde_json::from_str(get(&token, "/pods").strip_suffix("200").unwrap()).unwrap();
    assert_eq!(pods["items"][0]["metadata"]["name"], "box");
    assert_eq!(get(&token, "/containerLogs/default/box/box"), "logged\n200");
    assert!(get(&token, "/containerLogs/other/box/box").ends_with("404"));
    for path in ["/exec/default/box/box?command=id&output=1", "/metrics", "/stats/summary", "/logs/"] {
        assert!(get(&token, path).ends_with("403"), "{path}");
    }
    assert_eq!(cluster.request("GET", "/api/v1/nodes/test/proxy/logs/%2e%2e/%2e%2e/etc/passwd").send().code, 404);

    // kubectl speaks to the kubelet as it would to an API server, with the admin's certificate.
    assert_eq!(cluster.kubectl("--server=https://127.0.0.1:10250 get --raw /healthz"), "ok");
    assert_eq!(cluster.get("node test")["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"], 10250);
}

#[test]
fn the_figures_show_what_a_container_consumes() {
    let cluster = Cluster::with_busybox();
    let script = "head -c 8m /dev/zero > /tmp/file; head -c 24m /dev/zero > /dev/shm/held; echo ready; sleep 9999";
    start(&cluster, "box", &[], script);
    eventually("it has written", || (cluster.kubectl("logs box") == "ready").then_some(()));
    let get = |path: &str| cluster.kubectl(&format!("get --raw /api/v1/nodes/test/proxy/{path}"));
    // A CRI runtime measures layers only now and then.
    let summary = eventually("the layer is measured", || {
        let summary: Value = serde_json::from_str(&get("stats/summary")).unwrap();
        (summary["pods"][0]["containers"][0]["rootfs"]["usedBytes"].as_u64() >= Some(8 << 20)).then_some(summary)
    });
    let mebibytes = |pointer: &str| summary.pointer(pointer).and_then(Value::as_u64).expect(pointer) >> 20;
    assert_eq!(summary["pods"][0]["podRef"]["name"], "box");
    assert_eq!(
        ["containers/0/rootfs", "ephemeral-storage"].map(|it| mebibytes(&format!("/pods/0/{it}/usedBytes"))),
        [8, 8]
    );
    assert!((24..64).contains(&mebibytes("/pods/0/containers/0/memory/workingSetBytes")), "{summary}");
    assert!(mebibytes("/node/memory/workingSetBytes") >= 24 && mebibytes("/node/runtime/imageFs/usedBytes") >= 1);
    assert!(summary["pods"][0]["cpu"]["usageNanoCores"].as_u64() > Some(0), "{summary}");
    assert_eq!(summary["pods"][0]["network"]["name"], "eth0");
    assert!(!get("stats/summary?only_cpu_and_memory=true").contains("usedBytes"));

    let sample = |path: &str, start: &str| {
        let line = get(path).lines().find(|line| line.starts_with(start)).expect(start).to_owned();
        line.split(' ').skip(1).map(|number| number.parse().unwrap()).collect::<Vec<f64>>()
    };
    for path in ["metrics/resource", "metrics/cadvisor"] {
        let [bytes, _time] = sample(path, "container_memory_working_set_bytes{container=\"box\"")[..] else {
            panic!("{path}")
        };
        assert!((24e6..64e6).contains(&bytes), "{path}: {bytes}");
        assert!(sample(path, "container_cpu_usage_seconds_total{container=\"box\"")[0] > 0.0);
    }
    assert_eq!(sample("metrics", "kubelet_running_pods"), [1.0]);
    assert!(sample("metrics", "kubelet_cgroup_manager_duration_seconds_count{operation_type=\"create\"}")[0] >= 2.0);
    assert!(get("configz").contains("\"maxPods\":110") && get("logs/containers/").contains("box_default_box-"));
}

#[test]
fn streams_work_on_a_port_of_the_operators_choice() {
    let cluster = Cluster::with_kubelet(&["port=10350"]);
    start(&cluster, "box", &[], "httpd -p 80 -h /etc; while sleep 0.2; do echo tick; done");
    eventually("it runs", || cluster.kubectl("logs box").contains("tick").then_some(()));
    assert_eq!(cluster.get("node test")["status"]["daemonEndpoints"]["kubeletEndpoint"]["Port"], 10350);
    cluster.kubectl(
        "create clusterrolebinding node --clusterrole=system:kubelet-api-admin --serviceaccount=default:default",
    );
    let (token, authority) =
        (cluster.kubectl("create token default"), cluster.folder().join("data/server/tls/server-ca.crt"));
    let client = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/streams/kubelet_client.py");
    let words = ["python", client, "wss://127.0.0.1:10350", authority.to_str().unwrap(), &token];
    assert_eq!(cluster.exec(&words, b"").ok(), "tick\nbox");
}
