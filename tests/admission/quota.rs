use serde_json::{Value, json};

use super::{PODS, assert_forbidden, create_pod, merge};
use crate::support::{Cluster, eventually};

fn with_quota(hard: &str) -> Cluster {
    let cluster = Cluster::up(&["--no-node"]);
    cluster.kubectl(&format!("create quota q --hard {hard}"));
    eventually("the quota is in force", || cluster.get("quota q")["status"].get("hard").cloned());
    cluster
}

fn await_usage(cluster: &Cluster, name: &str, amount: &str) {
    eventually("the usage is reported", || (cluster.get("quota q")["status"]["used"][name] == amount).then_some(()));
}

fn requesting(cpu: &str) -> Value {
    json!({"containers": [{"name": "app", "image": "app", "resources": {"requests": {"cpu": cpu}}}]})
}

#[test]
fn concurrent_creates_fill_a_quota_exactly() {
    let cluster = &with_quota("pods=5");
    let codes: Vec<_> = std::thread::scope(|scope| {
        let create = |index| scope.spawn(move || create_pod(cluster, &format!("p{index}"), json!({})).code);
        (0..20).map(create).collect::<Vec<_>>().into_iter().map(|it| it.join().unwrap()).collect()
    });
    assert_eq!([201, 403].map(|code| codes.iter().filter(|it| **it == code).count()), [5, 15], "{codes:?}");
    await_usage(cluster, "pods", "5");
}

#[test]
fn what_a_pod_gives_back_can_be_used_at_once() {
    let cluster = with_quota("requests.cpu=1");
    assert_forbidden(create_pod(&cluster, "vague", json!({})), "must specify requests.cpu for: app");
    create_pod(&cluster, "a", requesting("600m")).expect(201);
    create_pod(&cluster, "a", requesting("600m")).expect(409);
    let refusal = "exceeded quota: q, requested: requests.cpu=600m, used: requests.cpu=600m, limited: requests.cpu=1";
    assert_forbidden(create_pod(&cluster, "b", requesting("600m")), refusal);
    assert_forbidden(merge(&cluster, &format!("{PODS}/a/resize"), json!({"spec": requesting("2")})), "exceeded quota");

    merge(&cluster, &format!("{PODS}/a/status"), json!({"status": {"phase": "Succeeded"}})).expect(200);
    create_pod(&cluster, "b", requesting("700m")).expect(201);
    await_usage(&cluster, "requests.cpu", "700m");
}

#[test]
fn objects_of_any_kind_and_node_ports_are_counted() {
    let cluster = with_quota("count/deployments.apps=1,services.nodeports=0");
    cluster.kubectl("create deployment a --image a --replicas 0");
    cluster.try_kubectl("create deployment b --image b", "").fails_with(&["count/deployments.apps=1"]);
    cluster.kubectl("create service clusterip a --tcp 80");
    let exposed = merge(&cluster, "/api/v1/namespaces/default/services/a", json!({"spec": {"type": "NodePort"}}));
    assert_forbidden(exposed, "services.nodeports=1");
    await_usage(&cluster, "count/deployments.apps", "1");
}
