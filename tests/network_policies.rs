//! NetworkPolicies, judged by packets.

use serde_json::{Value, json};

use crate::support::Cluster;
use crate::support::network::{
    DUAL_STACK, OUTSIDE_ADDRESS, Outside, answers, cluster_with, curl, from_pod, servers, service,
};
use crate::support::pods::{create, script, status};

/// Replaces the one policy.
fn policy(cluster: &Cluster, app: &str, mut spec: Value) {
    spec["podSelector"] = json!({"matchLabels": {"app": app}});
    cluster.apply(&json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "only"}, "spec": spec}).to_string());
}

fn system_pods(key: &str, value: &str) -> Value {
    json!({"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}}, "podSelector": {"matchLabels": {key: value}}})
}

#[test]
fn ingress_is_limited_by_peer_and_port_in_both_families() {
    let cluster = cluster_with(&DUAL_STACK);
    let outside = Outside::attach(&cluster);
    ["one", "friend", "stranger"].iter().for_each(|name| servers(&cluster, &[name]));
    service(&cluster, "web", json!({"selector": {"app": "one"}}));
    cluster.kubectl("create ingress web --default-backend=web:80");
    answers("one", || outside.fetch(Cluster::NODE_ADDRESS));

    policy(
        &cluster,
        "one",
        json!({"ingress": [{"from": [{"podSelector": {"matchLabels": {"app": "friend"}}}], "ports": [{"port": "web"}]}]}),
    );
    answers("", || from_pod(&cluster, "stranger", "10.42.0.2"));
    assert_eq!(
        ["10.42.0.2", "[fd42::2]", "web", "10.42.0.2:81"].map(|url| from_pod(&cluster, "friend", url)),
        ["one", "one", "one", ""]
    );
    assert_eq!([from_pod(&cluster, "stranger", "[fd42::2]"), outside.fetch("10.42.0.2")], ["", "dropped"]);
    assert_eq!([cluster.on_node(&curl("10.42.0.2:81")), from_pod(&cluster, "one", "10.42.0.4")], ["one", "stranger"]);
    cluster.kubectl("label pod stranger app=friend --overwrite");
    answers("one", || from_pod(&cluster, "stranger", "10.42.0.2"));

    let block = json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.42.0.0/16"]}});
    policy(&cluster, "one", json!({"ingress": [{"from": [block], "ports": [{"port": 81, "endPort": 90}]}]}));
    answers("one", || outside.fetch("10.42.0.2:81"));
    assert_eq!(from_pod(&cluster, "friend", "10.42.0.2:81"), "");
    // With no Ingress there is no pool, whose connections a new policy would leave alone.
    cluster.kubectl("delete ingress web");
    answers("refused", || outside.fetch(Cluster::NODE_ADDRESS));
    cluster.kubectl("create ingress web --default-backend=web:80");
    answers("502 Bad Gateway", || outside.fetch(Cluster::NODE_ADDRESS));
    policy(&cluster, "one", json!({"ingress": [{"from": [system_pods("app.kubernetes.io/name", "traefik")]}]}));
    answers("one", || outside.fetch(Cluster::NODE_ADDRESS));

    cluster.kubectl("delete networkpolicy only");
    answers("one", || from_pod(&cluster, "friend", "10.42.0.2:81"));
}

#[test]
fn egress_is_limited_from_a_pods_first_packet() {
    let cluster = cluster_with(&[]);
    let outside = Outside::attach(&cluster);
    outside.run("busybox httpd -h /etc >/dev/null 2>&1 </dev/null");
    ["allowed", "other"].iter().for_each(|name| servers(&cluster, &[name]));
    service(&cluster, "allowed", json!({"selector": {"app": "allowed"}}));
    answers("allowed", || from_pod(&cluster, "other", "allowed"));
    let dns = json!({"to": [system_pods("k8s-app", "kube-dns")], "ports": [{"port": 53, "protocol": "UDP"}]});
    policy(
        &cluster,
        "eager",
        json!({"policyTypes": ["Egress"], "egress": [dns, {"to": [{"podSelector": {"matchLabels": {"app": "allowed"}}}]}]}),
    );

    let targets = format!("10.42.0.3:80 allowed:80 {OUTSIDE_ADDRESS}:80 10.43.0.1:443");
    let each = "timeout 3 nc ${target%:*} ${target#*:} -e true && echo open || echo closed";
    create(
        &cluster,
        "eager",
        script(&format!("for target in {targets}; do {each}; done 2>/dev/null")),
        json!({"restartPolicy": "Never"}),
    );
    status(&cluster, "eager", "/state/terminated");
    assert_eq!(cluster.kubectl("logs eager"), "closed\nopen\nclosed\nclosed");
    create(
        &cluster,
        "free",
        script(&format!("for target in {targets}; do {each}; done")),
        json!({"restartPolicy": "Never"}),
    );
    status(&cluster, "free", "/state/terminated");
    assert_eq!(cluster.kubectl("logs free"), "open\nopen\nopen\nopen");
}
