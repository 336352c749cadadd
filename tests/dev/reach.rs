//! Ways into and out of a cluster. The test's own [`Host`](crate::support::Host) is all that is ever reached.

use serde_json::json;

use crate::support::{Cluster, Person, network, pods};

#[test]
fn ports_are_published_at_up_and_later() {
    let cluster = Cluster::of(Person::WithOneId);
    let (host, publish) =
        (cluster.host(), |ports: &[&str]| cluster.dev(&[&["publish", Cluster::NAME], ports].concat()));
    let fetch = |port: &str| host.shell(&network::curl(&format!("127.0.0.1:{port}"))).stdout.trim().to_owned();
    cluster.start_with_busybox(&["-p", "8080:30080"]);
    network::servers(&cluster, &["web"]);
    network::service(&cluster, "front", json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30080}]}));
    network::answers("web", || fetch("8080"));

    let any = publish(&["0:30080"]).ok();
    assert_eq!(fetch(any.split([':', ' ']).nth(1).unwrap()), "web");
    // The cluster's own DNS server, behind a node port.
    let ports = json!([{"port": 53, "nodePort": 30053, "protocol": "UDP"}]);
    network::service(&cluster, "names", json!({"type": "NodePort", "selector": null, "ports": ports}));
    cluster.apply(
        "{apiVersion: v1, kind: Endpoints, metadata: {name: names},
          subsets: [{addresses: [{ip: 10.42.0.1}], ports: [{port: 10053, protocol: UDP}]}]}",
    );
    assert_eq!(publish(&["5353:30053/udp"]).ok(), "127.0.0.1:5353 -> 30053/udp");
    let dig = "dig +short +tries=1 +time=2 -p 5353 @127.0.0.1 kubernetes.default.svc.cluster.local";
    let ask = || host.shell(dig).stdout.trim().to_owned();
    network::answers("10.43.0.1", ask);
    cluster.dev(&["restart", Cluster::NAME]).ok();
    assert_eq!((fetch("8080"), ask()), ("web".into(), "10.43.0.1".into()));
    assert_eq!(host.as_root("ss -Htuln | awk '$5 !~ /^127.0.0.1:/'"), "");

    publish(&["8081:30080", "8080:80"]).fails_with(&["port 8080 is in use"]);
    publish(&["80"]).fails_with(&["only root may take port 80"]);
    publish(&["0.0.0.0:8082:80"]).fails_with(&["such as 8080:80"]);
    cluster.dev(&["unpublish", Cluster::NAME, "5353"]).fails_with(&["not published"]);
    cluster.dev(&["unpublish", Cluster::NAME, "8080", "5353/udp"]).ok();
    assert_eq!((fetch("8080"), fetch("8081"), publish(&[]).ok()), ("refused".into(), "refused".into(), any));
}

/// The host's one address beyond loopback.
const FAR: &str = "203.0.113.5";

fn check_egress(person: Person) {
    let cluster = Cluster::of(person);
    cluster.host().as_root(&format!("ip address add {FAR}/32 dev lo; echo far > index.html"));
    let _server = cluster.host().serve(&format!("{FAR}:8000"), "busybox httpd -f -p 8000");
    let fetch = |address: &str| network::from_pod(&cluster, "client", &format!("{address}:8000"));
    cluster.start_with_busybox(&[]);
    pods::start(&cluster, "client", json!({}), json!({}));
    assert_eq!(fetch(FAR), "");
    cluster.dev(&["down", Cluster::NAME]).ok();

    cluster.start_with_busybox(&["--egress"]);
    pods::start(&cluster, "client", json!({}), json!({}));
    assert_eq!((fetch(FAR), fetch("198.51.100.2")), ("far".into(), "".into()), "the gateway is no way to loopback");
    assert_eq!(cluster.get("pod client")["status"]["hostIP"], Cluster::NODE_ADDRESS);
    let helper = cluster.host().as_root(&format!("pgrep -P {} slirp4netns", cluster.settings()["holder"]));
    cluster.host().as_root(&format!("kill {helper}"));
    network::answers("far", || fetch(FAR));
    assert_eq!(cluster.host().as_root("ls /proc/sys/net/ipv4/conf | xargs"), "all default lo");
}

#[test]
fn egress_gives_pods_the_hosts_routes() {
    check_egress(Person::Root);
}

#[test]
fn egress_works_without_root() {
    check_egress(Person::WithOneId);
}

#[test]
fn an_egress_that_cannot_work_gets_cause_and_cure() {
    let cluster = Cluster::of(Person::WithOneId);
    cluster.dev(&["up", Cluster::NAME, "--egress", "--offline"]).fails_with(&["cannot be used with"]);
    cluster.host().as_root("chmod 600 /dev/net/tun");
    cluster.dev(&["up", Cluster::NAME, "--egress"]).fails_with(&["/dev/net/tun", "0666"]);
    assert!(!cluster.folder().exists());
}
