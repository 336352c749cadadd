use serde_json::Value;

use super::Server;
use crate::support::eventually;

fn listed(server: &Server) -> Vec<String> {
    let all: Vec<Value> = serde_json::from_str(&server.coracle("snapshot list -o json").ok()).unwrap();
    all.iter().map(|entry| entry["path"].as_str().unwrap().to_owned()).collect()
}

fn create(server: &Server, name: &str) -> u64 {
    server.kubectl(&format!("create configmap {name} -o jsonpath={{.metadata.resourceVersion}}")).parse().unwrap()
}

#[test]
fn a_snapshot_of_a_running_server_brings_a_cluster_back_on_another_disk() {
    let mut server = Server::started("");
    server.kubectl("create secret generic kept --from-literal=a=b");
    let (secret, old) = (server.kubectl("get secret kept -o yaml"), server.write("old", server.read("kubeconfig")));
    let file = server.coracle(&format!("etcd-snapshot save --dir {}", server.path("away"))).ok();
    assert_eq!(server.shell(&format!("stat -c %a {file}")), "600");
    let revision = create(&server, "later");
    server.coracle(&format!("snapshot restore {file}")).fails_with(&["another server is using", "stop it"]);

    server.stop();
    server.shell("rm -r data");
    server.coracle(&format!("snapshot restore {file}")).ok();
    server.start(&[]);
    assert!(server.accepts(&old) && server.kubectl("get secret kept -o yaml") == secret);
    assert!(create(&server, "later") > revision);
}

#[test]
fn a_damaged_store_is_kept_and_one_command_restores_the_newest_whole_snapshot() {
    let mut server = Server::started("");
    create(&server, "early");
    server.stop();
    server.coracle("snapshot save").ok();
    server.start(&[]);
    create(&server, "late");
    let newest = server.coracle("snapshot save").ok();
    server.stop();
    server.shell(&format!(
        "truncate -s -200 {newest}; echo torn > data/server/db/sled/db; rm -f data/server/db/sled/snap.*"
    ));
    server.coracle("server").fails_with(&["cannot read the store", "coracle snapshot restore"]);
    server.coracle(&format!("snapshot restore {newest}")).fails_with(&["is damaged"]);

    assert!(server.coracle("snapshot restore").ok().contains("replaced-"));
    server.start(&[]);
    assert_eq!(server.kubectl("get configmap early late --ignore-not-found -o name"), "configmap/early");
    assert_eq!(server.shell("ls data/server/replaced-* | xargs"), "db secrets.keys tls");
}

#[test]
fn scheduled_snapshots_follow_changes_and_only_the_newest_stay() {
    let server = Server::started("etcd-snapshot-schedule-cron: '@every 1s'\netcd-snapshot-retention: 2\ndebug: true");
    let skips = || server.read("log").matches("nothing has changed").count();
    let rest = || {
        let before = skips();
        eventually("it rests", || (skips() > before + 2).then(|| listed(&server)))
    };
    rest();
    let manual = server.coracle("snapshot save").ok();
    create(&server, "after-the-manual-one");
    let mut last = rest();
    assert_eq!(rest(), last);
    for name in ["a", "b"] {
        create(&server, name);
        let now = rest();
        assert!(now.last() != last.last() && now.len() == 3 && now[0] == manual, "{now:?}");
        last = now;
    }
    let second = server.coracle("snapshot save").ok();
    assert_eq!(server.coracle("snapshot prune --retention 1").ok(), format!("Removed {manual}"));
    server.coracle(&format!("snapshot delete {}", server.path("kubeconfig"))).fails_with(&["no snapshot"]);
    server.coracle(&format!("snapshot delete {}", second.rsplit('/').next().unwrap())).ok();
    assert_eq!(listed(&server), last[1..]);
}
