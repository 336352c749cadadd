//! Living with the machine's own network and firewall.

use serde_json::json;

use crate::support::network::{Outside, answers, cluster_with, curl, from_pod, servers, service};
use crate::support::{CORACLE, Cluster, eventually};

#[test]
fn flushed_rules_come_back_and_a_blocking_firewall_is_named_with_its_cure() {
    let cluster = cluster_with(&[]);
    servers(&cluster, &["one", "two"]);
    service(&cluster, "web", json!({"selector": {"app": "one"}}));
    answers("one", || from_pod(&cluster, "two", "web"));
    let count = || cluster.on_node("nft list ruleset | wc -l");
    let before = count();
    for damage in ["nft flush ruleset", "nft flush table ip coracle"] {
        cluster.on_node(damage);
        answers(&before, count);
        assert_eq!(from_pod(&cluster, "two", "web"), "one");
    }

    cluster.on_node("nft 'table inet wall { chain through { type filter hook forward priority 0; policy drop; }; }'");
    assert_eq!(from_pod(&cluster, "two", "web"), "");
    let cure = eventually("the firewall is named", || {
        let events = cluster.get("events --field-selector reason=FirewallDropsPodTraffic");
        Some(events["items"][0]["message"].as_str()?.split_once("for example with: ")?.1.to_owned())
    });
    cluster.on_node(&cure);
    assert_eq!(from_pod(&cluster, "two", "web"), "one");
    cluster.dev(&["restart", Cluster::NAME]).ok();
    assert!(cluster.on_node("nft list table inet wall").contains("policy drop"));
}

#[test]
fn a_range_that_overlaps_the_machines_network_is_refused_before_anything_changes() {
    let cluster = Cluster::api_only();
    let folder = cluster.scratch("data");
    let flags = ["server", "--https-listen-port=7443", "--cluster-cidr=192.0.0.0/16", "-d", folder.to_str().unwrap()];
    cluster
        .exec(&[&[CORACLE], &flags[..]].concat(), b"")
        .fails_with(&["192.0.2.10/24 on eth0", "choose another range"]);
    assert!(!folder.exists() && !cluster.on_node("ip route").contains("coracle"));
}

#[test]
fn a_machine_with_no_network_runs_its_services_and_uses_a_link_that_comes_later() {
    let cluster = cluster_with(&[]);
    cluster.on_node("ip address flush dev eth0");
    cluster.dev(&["restart", Cluster::NAME]).ok();
    servers(&cluster, &["one"]);
    let spec = service(&cluster, "web", json!({"type": "NodePort"}));
    answers("one", || from_pod(&cluster, "one", "web"));
    assert_eq!(cluster.on_node(&curl(spec["clusterIP"].as_str().unwrap())), "one");
    assert_eq!(cluster.on_node(&curl("-k https://10.43.0.1/readyz")), "ok");
    cluster.on_node("ip address add 192.0.2.10/24 dev eth0");
    assert_eq!(Outside::attach(&cluster).fetch(&format!("192.0.2.10:{}", spec["ports"][0]["nodePort"])), "one");

    let field = |what: &str, path: &str| cluster.kubectl(&format!("get {what} -o jsonpath={{{path}}}"));
    answers("192.0.2.10", || field("node test", ".status.addresses[0].address"));
    answers("192.0.2.10", || field("endpointslice kubernetes", ".endpoints[0].addresses[0]"));
    answers("192.0.2.10", || field("pod one", ".status.hostIP"));
    for port in [6443, 10250] {
        answers("ok", || {
            cluster.try_kubectl(&format!("--server=https://192.0.2.10:{port} get --raw /healthz"), "").stdout
        });
    }
    assert_eq!(field("pod one", ".status.containerStatuses[0].restartCount"), "0");
}
