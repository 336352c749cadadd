//! Clients other than kubectl, and the parts of the protocol that only they use.

use serde_json::json;

use crate::support::{Cluster, eventually};

#[test]
fn the_python_client_lists_and_watches() {
    let cluster = Cluster::api_only();
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/list_and_watch.py");
    assert_eq!(
        cluster.exec(&["python3", program], b"").ok(),
        "default kube-node-lease kube-public kube-system\nADDED MODIFIED DELETED\nADDED MODIFIED DELETED"
    );
}

#[test]
fn a_pod_calls_the_api_with_its_own_token() {
    let cluster = Cluster::with_busybox();
    cluster.kubectl("run caller --image=busybox:test");
    cluster.kubectl("wait --for=condition=Ready pod/caller --timeout=100s");
    let read =
        |name: &str| cluster.shell("caller", &format!("cat /var/run/secrets/kubernetes.io/serviceaccount/{name}")).ok();
    assert_eq!(read("namespace"), "default");
    std::fs::write(cluster.scratch("ca.crt"), read("ca.crt")).unwrap();
    let (token, address) =
        (read("token"), cluster.shell("caller", "echo $KUBERNETES_SERVICE_HOST:$KUBERNETES_SERVICE_PORT").ok());
    // busybox speaks no TLS, so the pod proves the route and kubectl the credentials, at the same address.
    assert_eq!(cluster.shell("caller", "nc -w 10 kubernetes.default.svc 443 </dev/null; echo $?").ok(), "0");
    let flags = format!(
        "--kubeconfig=/dev/null --server=https://{address} --token={token} --certificate-authority={}",
        cluster.scratch("ca.crt").display()
    );
    assert!(cluster.kubectl(&format!("{flags} auth whoami")).contains("system:serviceaccount:default:default"));
    cluster.kubectl("delete pod caller");
    eventually("the token is void", || {
        cluster.try_kubectl(&format!("{flags} get --raw /api"), "").stderr.contains("logged in").then_some(())
    });
}

#[test]
fn server_side_apply_takes_over_conflicts_and_prunes() {
    let cluster = Cluster::api_only();
    let map =
        |data| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "m"}, "data": data}).to_string();
    cluster.apply(&map(json!({"a": "1", "b": "1"})));
    cluster.try_kubectl("apply --server-side -f -", &map(json!({"a": "2", "b": "1"}))).ok();
    let other = |flags: &str| {
        cluster.try_kubectl(&format!("apply --server-side --field-manager=other {flags} -f -"), &map(json!({"a": "3"})))
    };
    other("").fails_with(&["conflict with \"kubectl\"", ".data.a"]);
    other("--force-conflicts").ok();
    cluster.try_kubectl("apply --server-side -f -", &map(json!({"c": "1"}))).ok();
    let settled = cluster.get("configmap m");
    assert_eq!(settled["data"], json!({"a": "3", "c": "1"}));
    other("").ok();
    assert_eq!(cluster.get("configmap m"), settled);
}

#[test]
fn unknown_and_repeated_fields_are_judged_as_asked() {
    let cluster = Cluster::api_only();
    let create = |validation: &str| {
        let path = format!("/api/v1/namespaces/default/configmaps?dryRun=All&fieldValidation={validation}");
        cluster
            .request("POST", &path)
            .body("application/json", r#"{"metadata": {"name": "a", "name": "b"}, "dta": {}}"#)
            .send()
    };
    let refusal = create("Strict").expect(400)["message"].to_string();
    assert!(refusal.contains("unknown field") && refusal.contains("duplicate field"), "{refusal}");
    assert!(create("Warn").headers.contains(r#"warning: 299 - "unknown field \"dta\"""#));
    assert!(!create("Ignore").headers.contains("warning"));
}

#[test]
fn large_answers_are_compressed_and_requests_are_counted() {
    let cluster = Cluster::api_only();
    let (path, text) = ("/api/v1/namespaces/default/configmaps", "x".repeat(200_000));
    cluster
        .request("POST", path)
        .json(&json!({"metadata": {"name": "big"}, "data": {"text": text}}))
        .send()
        .expect(201);
    let list = cluster.request("GET", path).with(&["--compressed"]).send();
    assert!(list.headers.contains("content-encoding: gzip") && list.expect(200)["items"][0]["data"]["text"] == text);
    let metrics = cluster.kubectl("get --raw /metrics");
    let has = |parts: &[&str]| metrics.lines().any(|line| parts.iter().all(|part| line.contains(part)));
    assert!(
        has(&["apiserver_request_total{", "code=\"201\"", "resource=\"configmaps\"", "verb=\"POST\"", "} 1"]),
        "{metrics}"
    );
    assert!(has(&["apiserver_storage_objects{resource=\"namespaces\"} 4"]) && has(&["process_cpu_seconds_total "]));
    assert_eq!(cluster.kubectl("get --raw /readyz/ping"), "ok");
}

#[test]
fn a_head_request_gets_the_length_and_no_body() {
    let cluster = Cluster::api_only();
    let length = format!("content-length: {}", cluster.request("GET", "/version").send().body.len());
    for protocol in ["--http1.1", "--http2"] {
        let answer = cluster.request("HEAD", "/version").with(&["--head", protocol]).send();
        assert_eq!(answer.code, 200);
        assert!(answer.headers.contains(&length), "{answer:?}");
    }
}

#[test]
fn only_the_first_unknown_fields_of_a_custom_resource_are_named() {
    let cluster = Cluster::api_only();
    let entry = json!({"type": "object"});
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "additionalProperties": entry}}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}});
    let names = json!({"plural": "things", "kind": "Thing"});
    let spec = json!({"group": "example.com", "scope": "Cluster", "names": names, "versions": [version]});
    let definition = json!({"metadata": {"name": "things.example.com"}, "spec": spec});
    cluster
        .request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions")
        .json(&definition)
        .send()
        .expect(201);
    cluster.kubectl("wait --for=condition=Established crd/things.example.com");

    let many = serde_json::Value::from_iter((0..1000).map(|number| (format!("odd{number}"), 1)));
    let thing = json!({"metadata": {"name": "a"}, "spec": {"k".repeat(100_000): many}});
    let refusal = cluster.request("POST", "/apis/example.com/v1/things?fieldValidation=Strict").json(&thing).send();
    let message = refusal.expect(400)["message"].to_string();
    assert_eq!((message.matches("unknown field").count(), message.len() < 100_000), (100, true));
}
