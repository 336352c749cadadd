//! What envtest does with an existing cluster, from the host: it installs definitions, and webhooks on its own loopback.

use serde_json::json;

use crate::support::{Cluster, Outcome, Person, run};

/// Returns the outcome of a request that the webhook would refuse.
fn call_webhook_on_host(flags: &str) -> Outcome {
    let cluster = Cluster::of(Person::WithOneId);
    let host = cluster.host();
    let kubectl = |words: &str, input: &str| {
        run(host.command("kubectl").arg("--kubeconfig=ci.yaml").args(words.split(' ')), input.as_bytes())
    };
    host.shell(&format!("coracle dev up test --no-node {flags}; coracle dev kubeconfig test > ci.yaml")).ok();
    kubectl("apply -f -", include_str!("../extensions/widgets.yaml")).ok();
    kubectl("wait --for=condition=Established crd/widgets.example.com --timeout=100s", "").ok();

    let certify = "openssl req -x509 -nodes -newkey rsa:2048 -subj /CN=hook -addext subjectAltName=IP:127.0.0.1";
    let bundle = host.shell(&format!("{certify} -out hook.crt -keyout hook.key; base64 -w0 hook.crt")).ok();
    let hook = json!({
        "name": "hook.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"url": "https://127.0.0.1:8443/refuse", "caBundle": bundle},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["secrets"]}],
    });
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "hook"}, "webhooks": [hook],
    });
    kubectl("create -f -", &configuration.to_string()).ok();
    kubectl("create secret generic early", "").fails_with(&["127.0.0.1:8443", "refused"]);
    std::fs::write(host.home.join("server.py"), include_str!("../extensions/server.py")).unwrap();
    std::fs::write(host.home.join("far_api.py"), include_str!("../extensions/far_api.py")).unwrap();
    let _server = host.serve("127.0.0.1:8443", "python3 server.py hook.crt hook.key hook.crt 2>/dev/null");
    kubectl("create secret generic late", "")
}

#[test]
fn a_webhook_on_the_hosts_loopback_is_called() {
    call_webhook_on_host("").fails_with(&["denied the request", "CREATE v1 by admin"]);
}

#[test]
fn an_offline_cluster_does_not_reach_the_hosts_loopback() {
    call_webhook_on_host("--offline").fails_with(&["127.0.0.1:8443", "refused"]);
}
