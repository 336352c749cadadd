use super::*;

#[test]
fn a_silent_node_is_tainted_and_loses_its_pods() {
    let cluster = Cluster::up(&["--", "--kube-controller-manager-arg=node-monitor-grace-period=20s"]);
    node(&cluster, "silent");
    let patience = json!({"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 1});
    pod(&cluster, "stranded", json!({"nodeName": "silent", "tolerations": [patience]}));
    expect(&cluster, "pod stranded", "{.status.conditions[*].reason}", "DeletionByTaintManager");
    assert_eq!(read(&cluster, "node silent", "{.spec.taints[*].key}"), ["node.kubernetes.io/unreachable"; 2].join(" "));
    expect(&cluster, "nodes", "{.items[*].status.conditions[?(@.type=='Ready')].status}", "Unknown True");
    cluster.kubectl("taint node silent node.kubernetes.io/out-of-service=nodeshutdown:NoExecute");
    expect(&cluster, "pods", "{.items[*].metadata.name}", "");
}

#[test]
fn nodes_get_blocks_from_each_range_in_turn() {
    let cluster = Cluster::up(&[
        "--no-node",
        "--",
        "--cluster-cidr=10.42.0.0/23",
        "--kube-controller-manager-arg=cluster-cidr=10.50.0.0/24",
    ]);
    ["a", "b", "c"].into_iter().for_each(|name| node(&cluster, name));
    expect_described(&cluster, "node c", "CIDRNotAvailable");
    assert_eq!(read(&cluster, "nodes", "{.items[*].spec.podCIDR}"), "10.42.1.0/24 10.50.0.0/24");
    cluster.kubectl("delete node a");
    expect(&cluster, "node c", "{.spec.podCIDR}", "10.42.1.0/24");
}

#[test]
fn a_setting_that_is_unknown_or_wrong_is_refused() {
    for (setting, cure) in [
        ("colour=red", "use one of"),
        ("node-monitor-grace-period=soon", "such as 1h30m"),
        ("cluster-cidr=10.42.1.0/24", "overlaps"),
    ] {
        let flag = format!("--kube-controller-manager-arg={setting}");
        Cluster::unstarted().dev(&["up", Cluster::NAME, "--offline", "--no-node", "--", &flag]).fails_with(&[cure]);
    }
}

#[test]
fn during_the_shutdown_delay_the_server_serves_but_is_not_ready() {
    let cluster = Cluster::up(&["--no-node", "--", "--kube-apiserver-arg=shutdown-delay-duration=4s"]);
    expect(
        &cluster,
        "leases -n kube-system -l apiserver.kubernetes.io/identity",
        "{.items[*].spec.leaseDurationSeconds}",
        "3600",
    );
    std::thread::scope(|scope| {
        scope.spawn(|| cluster.dev(&["restart", Cluster::NAME]).ok());
        eventually("it is not ready", || {
            cluster.request("GET", "/readyz").send().text().contains("[-]shutdown").then_some(())
        });
        assert_eq!(["/livez", "/api/v1/namespaces"].map(|path| cluster.request("GET", path).send().code), [200, 200]);
    });
}
