use serde_json::{Value, json};

use super::{Server, merge};
use crate::support::{Cluster, eventually};

fn register(cluster: &Cluster, server: &Server, name: &str) {
    let (version, group) = name.split_once('.').unwrap();
    let spec = json!({
        "group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 100,
        "caBundle": server.bundle, "service": {"namespace": "default", "name": "far"},
    });
    cluster.apply(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": name}, "spec": spec}).to_string());
    cluster.kubectl(&format!("wait --for=condition=Available apiservice/{name} --timeout=100s"));
}

fn with_far_api(flags: &[&str]) -> (Cluster, Server) {
    let cluster = Cluster::up(flags);
    let server = Server::start(&cluster);
    register(&cluster, &server, "v1.far.example.com");
    (cluster, server)
}

/// Makes a Thing or a ConfigMap, and returns a reference to it as an owner.
fn create(cluster: &Cluster, kind: &str, metadata: Value) -> Value {
    let api_version = if kind == "Thing" { "far.example.com/v1" } else { "v1" };
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": metadata});
    let uid = cluster.try_kubectl("create --validate=false -o jsonpath={.metadata.uid} -f -", &object.to_string()).ok();
    json!({"apiVersion": api_version, "kind": kind, "name": metadata["name"], "uid": uid, "blockOwnerDeletion": true})
}

#[track_caller]
fn await_names(cluster: &Cluster, what: &str, names: &str) {
    let ask = format!("get {what} -o jsonpath={{.items[*].metadata.name}}");
    eventually(&format!("{what} are {names:?}"), || (cluster.kubectl(&ask) == names).then_some(()));
}

#[test]
fn an_api_service_is_discovered_and_told_who_is_asking() {
    let (cluster, _server) = with_far_api(&["--api-only"]);
    let listed = cluster.kubectl("api-resources --api-group=far.example.com -o name");
    assert_eq!(listed, "echoes.far.example.com\nthings.far.example.com");
    assert_eq!(cluster.get("echo me")["proxy"], "system:auth-proxy");

    let ask = || {
        cluster
            .request("GET", "/apis/far.example.com/v1/echoes/me")
            .header("impersonate-user", "ada")
            .header("x-remote-user", "root")
            .send()
    };
    let greet = || cluster.exec(&["python3", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/extensions/greet.py")], b"");
    ask().expect(403);
    greet().fails_with(&["403"]);
    cluster.kubectl("create clusterrolebinding ada --clusterrole=cluster-admin --user=ada");
    assert_eq!(ask().expect(200)["users"], json!(["ada"]));
    assert_eq!(greet().ok(), "hello, ada");

    cluster.kubectl("delete endpointslice far");
    cluster.kubectl("wait --for=condition=Available=false apiservice/v1.far.example.com --timeout=100s");
    ask().expect(503);
    assert!(cluster.kubectl("get apiservice v1.far.example.com").contains("MissingEndpoints"));
}

#[test]
fn an_escaped_path_does_not_lead_to_another_server() {
    let (cluster, _server) = with_far_api(&["--api-only"]);
    cluster.kubectl("create clusterrole paths --verb=get --non-resource-url=/*");
    cluster.kubectl("create clusterrolebinding ada --clusterrole=paths --user=ada");
    let ask = |path| cluster.request("GET", path).header("impersonate-user", "ada").send();
    ask("/apis/far.example.com/v1/echoes/me").expect(403);
    ask("/apis/far.example.com%2Fv1%2Fechoes/me").expect(404);
    ask("/%61pis/far.example.com/v1/echoes/me").expect(404);
}

#[test]
fn its_part_of_openapi_v2_comes_and_goes_with_it_and_alters_nothing_else() {
    let (cluster, _server) = with_far_api(&["--api-only"]);
    assert!(cluster.kubectl("explain thing -o plaintext-openapiv2").contains("A thing from afar."));
    let document = || cluster.request("GET", "/openapi/v2").send().expect(200);
    let merged = document();
    assert_eq!(merged["paths"]["/apis/far.example.com/v1/things"]["parameters"][0]["name"], "pretty");
    cluster.kubectl("delete apiservice v1.far.example.com");
    let (own, pod) = (document(), "io.k8s.api.core.v1.Pod");
    assert!(own["definitions"]["far.Thing"].is_null() && own["definitions"][pod] == merged["definitions"][pod]);
}

#[test]
fn garbage_is_collected_across_servers() {
    let (cluster, _server) = with_far_api(&["--no-node"]);
    let owned = |kind, name, owner: &Value| {
        create(&cluster, kind, json!({"name": name, "ownerReferences": [owner], "labels": {"owned": "yes"}}))
    };
    let root = create(&cluster, "ConfigMap", json!({"name": "root"}));
    owned("ConfigMap", "leaf", &owned("Thing", "branch", &root));
    let keeper = create(&cluster, "ConfigMap", json!({"name": "keeper"}));
    owned("Thing", "orphan", &keeper);
    let mut vanished = keeper.clone();
    vanished["uid"] = "another".into();
    owned("Thing", "stray", &vanished);
    await_names(&cluster, "things", "branch orphan");

    // Its owner is in no cache, and is there all the same.
    owned("ConfigMap", "kept", &create(&cluster, "Thing", json!({"name": "unseen"})));
    cluster.kubectl("delete configmap keeper --cascade=orphan");
    cluster.kubectl("delete configmap root --cascade=foreground");
    await_names(&cluster, "configmaps -l owned", "kept");
    await_names(&cluster, "things", "orphan unseen");

    // A server that is down holds up nothing else.
    cluster.kubectl("delete endpointslice far");
    cluster.dev(&["restart", Cluster::NAME]).ok();
    owned("ConfigMap", "late", &root);
    await_names(&cluster, "configmaps -l owned", "kept");
}

#[test]
fn a_namespace_waits_for_what_another_server_holds() {
    let (cluster, _server) = with_far_api(&["--no-node"]);
    let await_condition = |namespace, condition| {
        cluster.kubectl(&format!("delete namespace {namespace} --wait=false"));
        cluster.kubectl(&format!("wait --for=condition={condition} namespace/{namespace} --timeout=100s"));
    };
    cluster.kubectl("create namespace one");
    create(&cluster, "Thing", json!({"name": "outside"}));
    create(&cluster, "Thing", json!({"name": "unseen", "namespace": "one"}));
    create(&cluster, "Thing", json!({"name": "held", "namespace": "one", "finalizers": ["example.com/hold"]}));
    await_condition("one", "NamespaceFinalizersRemaining");
    merge(&cluster, "thing held -n one", &json!({"metadata": {"finalizers": []}})).ok();
    cluster.kubectl("wait --for=delete namespace/one --timeout=100s");
    await_names(&cluster, "things -A", "outside");

    cluster.kubectl("create namespace two");
    cluster.kubectl("delete endpointslice far");
    await_condition("two", "NamespaceDeletionDiscoveryFailure");
    cluster.kubectl("delete apiservice v1.far.example.com");
    cluster.kubectl("wait --for=delete namespace/two --timeout=100s");
}

#[test]
fn another_metrics_server_takes_over_until_it_is_removed() {
    let cluster = Cluster::up(&[]);
    let is_ours = || cluster.kubectl("get --raw /apis/metrics.k8s.io/v1beta1").contains("PodMetrics");
    let top = || cluster.kubectl("top nodes --no-headers");
    assert!(is_ours());
    let server = Server::start(&cluster);
    register(&cluster, &server, "v1beta1.metrics.k8s.io");
    assert!(!is_ours() && top().contains(" 777m ") && top().contains(" 55Mi "), "{}", top());
    assert_eq!(cluster.kubectl("api-resources --api-group=metrics.k8s.io -o name"), "nodes.metrics.k8s.io");

    cluster.kubectl("delete endpointslice far");
    cluster.kubectl("wait --for=condition=Available=false apiservice/v1beta1.metrics.k8s.io --timeout=100s");
    cluster.request("GET", "/apis/metrics.k8s.io/v1beta1/nodes").send().expect(503);
    cluster.kubectl("create namespace unhindered");
    cluster.kubectl("delete namespace unhindered");

    cluster.kubectl("delete apiservice v1beta1.metrics.k8s.io");
    assert!(is_ours() && top().starts_with("test ") && !top().contains(" 55Mi "), "{}", top());
}
