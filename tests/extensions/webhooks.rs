use serde_json::{Value, json};

use super::Server;
use crate::support::{Cluster, eventually};

/// A webhook for ConfigMaps, unless `settings` say otherwise.
fn webhook(server: &Server, path: &str, settings: Value) -> Value {
    let mut webhook = json!({
        "name": format!("{}.example.com", path[1..].replace('/', "-")), "clientConfig": server.client_config(path),
        "sideEffects": "None", "admissionReviewVersions": ["v1"], "rules": rules("", "v1", "configmaps"),
    });
    webhook.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
    webhook
}

fn rules(group: &str, version: &str, resource: &str) -> Value {
    json!([{"apiGroups": [group], "apiVersions": [version], "resources": [resource], "operations": ["*"]}])
}

fn configure(cluster: &Cluster, sort: &str, webhooks: &[Value]) {
    let kind = format!("{sort}WebhookConfiguration");
    cluster.apply(&json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": "test"}, "webhooks": webhooks}).to_string());
}

#[test]
fn mutations_run_in_order_and_again_for_those_that_ask() {
    let cluster = Cluster::api_only();
    let server = Server::start(&cluster);
    let by_url = json!({"clientConfig": {"url": "https://127.0.0.1:8443/append/b", "caBundle": server.bundle}});
    configure(
        &cluster,
        "Mutating",
        &[
            webhook(&server, "/append/a", json!({"reinvocationPolicy": "IfNeeded"})),
            webhook(&server, "/append/b", by_url),
        ],
    );
    cluster.kubectl("create configmap one --from-literal=trail=-");
    assert_eq!(cluster.get("configmap one")["data"]["trail"], "-aba");

    configure(&cluster, "Mutating", &[webhook(&server, "/move", json!({}))]);
    cluster.try_kubectl("create configmap two", "").fails_with(&["changes /metadata/namespace"]);
}

#[test]
fn a_validating_webhook_sees_what_it_matches_and_nothing_else() {
    let cluster = Cluster::api_only();
    let server = Server::start(&cluster);
    cluster.kubectl("create configmap guarded-old");
    let settings = json!({
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "default"}},
        "matchConditions": [{"name": "guarded", "expression": "request.name.startsWith('guarded')"}],
    });
    let scalers =
        webhook(&server, "/scalers", json!({"rules": rules("autoscaling", "v1", "horizontalpodautoscalers")}));
    configure(&cluster, "Validating", &[webhook(&server, "/deny", settings), scalers]);
    cluster.kubectl("create configmap other");
    cluster.kubectl("create configmap guarded -n kube-public");
    cluster.try_kubectl("create configmap guarded --dry-run=server", "").fails_with(&[
        "Warning: think again",
        "\"deny.example.com\" denied the request: CREATE v1",
        "dry: True",
    ]);
    cluster.try_kubectl("delete configmap guarded-old", "").fails_with(&["DELETE v1 by admin"]);
    let spec =
        json!({"maxReplicas": 2, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}});
    let scaler = json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler", "metadata": {"name": "web"}, "spec": spec});
    cluster.try_kubectl("create -f -", &scaler.to_string()).fails_with(&["CREATE autoscaling/v1"]);
}

#[test]
fn a_broken_webhook_follows_its_failure_policy_and_stops_nothing_else() {
    let cluster = Cluster::api_only();
    let server = Server::start(&cluster);
    configure(
        &cluster,
        "Validating",
        &[webhook(&server, "/slow", json!({"timeoutSeconds": 1, "failurePolicy": "Ignore"}))],
    );
    cluster.kubectl("create configmap one");
    configure(&cluster, "Validating", &[webhook(&server, "/slow", json!({"timeoutSeconds": 1}))]);
    cluster.try_kubectl("create configmap two", "").fails_with(&["failed calling webhook", "deadline exceeded"]);
    cluster.kubectl("create secret generic unmatched");

    let stranger = json!({"clientConfig": {"url": "https://127.0.0.1:8443/deny"}, "rules": rules("*", "*", "*/*")});
    configure(&cluster, "Validating", &[webhook(&server, "/deny", stranger)]);
    cluster.dev(&["restart", Cluster::NAME]).ok();
    cluster.try_kubectl("create configmap two", "").fails_with(&["TLS handshake failed"]);
    cluster.kubectl("delete validatingwebhookconfiguration test");
    cluster.kubectl("create configmap two");
}

#[test]
fn webhooks_see_the_writes_of_controllers() {
    let cluster = Cluster::up(&["--no-node"]);
    let server = Server::start(&cluster);
    configure(&cluster, "Validating", &[webhook(&server, "/deny", json!({"rules": rules("", "v1", "pods")}))]);
    cluster.kubectl("create deployment web --image=web");
    let is_told =
        || cluster.kubectl("get events").contains("by system:serviceaccount:kube-system:replicaset-controller");
    eventually("the refusal is reported", || is_told().then_some(()));
}

#[test]
fn a_node_restarts_under_a_dead_webhook_for_everything() {
    let cluster = Cluster::up(&[]);
    let dead = webhook(&Server::start(&cluster), "/deny", json!({"rules": rules("*", "*", "*/*")}));
    cluster.kubectl("delete endpointslice far");
    configure(&cluster, "Validating", &[dead]);
    cluster.dev(&["restart", Cluster::NAME]).ok();
    cluster.try_kubectl("create configmap one", "").fails_with(&["failed calling webhook"]);
    cluster.kubectl("delete validatingwebhookconfiguration test");
    eventually("every component has recovered", || {
        (cluster.request("GET", "/readyz").send().code == 200).then_some(())
    });
}
