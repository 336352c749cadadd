//! Cluster DNS, asked with dig, with dnsmasq as the servers outside.

use std::process::Stdio;

use serde_json::json;

use crate::support::network::{answers, cluster_with, servers, service};
use crate::support::{Background, Cluster};

fn dig(cluster: &Cluster, question: &str) -> String {
    cluster.on_node(&format!("dig +short +time=8 +tries=1 @10.43.0.10 {question} | sort | xargs"))
}

/// It gives every name of `domain` the address `answer`.
fn resolver(cluster: &Cluster, address: &str, port: u16, domain: &str, answer: &str) -> Background {
    let fixed = [
        "--keep-in-foreground",
        "--conf-file=/dev/null",
        "--no-resolv",
        "--no-hosts",
        "--bind-interfaces",
        "--pid-file=",
        "--local-ttl=600",
    ];
    let own =
        [format!("--listen-address={address}"), format!("--port={port}"), format!("--address=/{domain}/{answer}")];
    Background(cluster.command("dnsmasq").args(fixed).args(own).stdout(Stdio::null()).spawn().unwrap())
}

#[test]
fn the_clusters_names_are_answered_over_both_transports() {
    let cluster = cluster_with(&[]);
    servers(&cluster, &["one", "two"]);
    service(&cluster, "web", json!({"clusterIP": "10.43.0.80", "ports": [{"name": "http", "port": 80}]}));
    service(&cluster, "each", json!({"clusterIP": "None"}));
    service(&cluster, "alias", json!({"type": "ExternalName", "externalName": "web.default.svc.cluster.local"}));
    let cases = [
        ("each.default.svc.cluster.local", "10.42.0.2 10.42.0.3"),
        ("+tcp WEB.default.svc.cluster.local", "10.43.0.80"),
        ("SRV _http._tcp.web.default.svc.cluster.local", "0 100 80 web.default.svc.cluster.local."),
        ("-x 10.43.0.80", "web.default.svc.cluster.local."),
        ("alias.default.svc.cluster.local", "10.43.0.80 web.default.svc.cluster.local."),
        ("10-42-0-9.default.pod.cluster.local", "10.42.0.9"),
    ];
    cases.iter().for_each(|(question, expected)| answers(expected, || dig(&cluster, question)));
    let denial = cluster.on_node("dig @10.43.0.10 none.default.svc.cluster.local");
    assert!(denial.contains("NXDOMAIN") && denial.contains("SOA"), "{denial}");

    // Without a cookie each query is the same, so the answer is kept, but only until the zone changes.
    let repeated = || dig(&cluster, "+nocookie later.default.svc.cluster.local");
    assert_eq!([repeated(), repeated()], ["", ""]);
    service(&cluster, "later", json!({"clusterIP": "10.43.0.81"}));
    answers("10.43.0.81", repeated);
    assert_eq!(repeated(), "10.43.0.81");
    cluster.kubectl("delete service later");
    answers("", repeated);
}

#[test]
fn other_names_go_only_where_the_machine_or_the_flags_say() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("resolv.conf");
    std::fs::write(&file, "nameserver 127.0.0.53\n").unwrap();
    let flags = [
        &format!("--resolv-conf={}", file.display()),
        "--dns-stub-domain=corp.test=127.0.0.1:5353",
        "--dns-host=printer.lan=192.0.2.9",
    ];
    let cluster = Cluster::up(&[&["--"], &flags[..]].concat());
    let first = resolver(&cluster, "127.0.0.53", 53, "test", "192.0.2.1");
    let _others = [
        resolver(&cluster, "192.0.2.10", 53, "test", "192.0.2.2"),
        resolver(&cluster, "127.0.0.1", 5353, "corp.test", "192.0.2.3"),
    ];
    // With a cookie, no two queries are the same.
    for (question, expected) in [
        ("wiki.corp.test", "192.0.2.3"),
        ("printer.lan", "192.0.2.9"),
        ("+tcp b.test", "192.0.2.1"),
        ("+nocookie a.test", "192.0.2.1"),
    ] {
        answers(expected, || dig(&cluster, question));
    }
    drop(first);
    assert_eq!(dig(&cluster, "+nocookie a.test"), "192.0.2.1");
    std::fs::write(&file, "nameserver 192.0.2.10\n").unwrap();
    answers("192.0.2.2", || dig(&cluster, "c.test"));
    std::fs::remove_file(&file).unwrap();
    assert!(cluster.on_node("dig @10.43.0.10 d.test").contains("SERVFAIL"));
    assert_eq!(dig(&cluster, "kubernetes.default.svc.cluster.local"), "10.43.0.1");
}
