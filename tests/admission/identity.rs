//! The plugins that look at who asks.

use base64::prelude::*;
use serde_json::json;

use super::{bare_cluster, create_pod, pod};
use crate::support::{Cluster, eventually};

/// The group lets every request through authorisation, so that admission alone decides.
const AS_NODE: &str = "--as system:node:a --as-group system:nodes --as-group system:masters";

fn node(name: &str) -> String {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}).to_string()
}

#[test]
fn a_new_node_is_tainted_until_it_is_ready() {
    let cluster = Cluster::up(&["--no-node"]);
    cluster.apply(&node("a"));
    assert_eq!(cluster.get("node a")["spec"]["taints"][0]["key"], "node.kubernetes.io/not-ready");
    cluster.kubectl(
        r#"patch node a --subresource status -p {"status":{"conditions":[{"type":"Ready","status":"True"}]}}"#,
    );
    eventually("the taint is lifted", || cluster.get("node a")["spec"]["taints"].is_null().then_some(()));
}

#[test]
fn a_node_changes_only_what_is_its_own() {
    let cluster = bare_cluster();
    let as_node = |arguments: &str, input: &str| cluster.try_kubectl(&format!("{AS_NODE} {arguments}"), input);
    as_node("create -f -", &node("a")).ok();
    as_node("create -f -", &node("b")).fails_with(&["not allowed to modify node \"b\""]);
    as_node("label node a example.com/rack=1 topology.kubernetes.io/zone=z", "").ok();
    as_node("label node a node-role.kubernetes.io/control-plane=", "").fails_with(&["not allowed to modify labels"]);
    as_node("taint node a node.kubernetes.io/not-ready-", "").fails_with(&["not allowed to modify taints"]);

    as_node("create -f -", &pod("made", json!({"nodeName": "a"})).to_string()).fails_with(&["only create mirror pods"]);
    create_pod(&cluster, "own", json!({"nodeName": "a"})).expect(201);
    create_pod(&cluster, "other", json!({"nodeName": "b"})).expect(201);
    let token =
        |rest: &str| as_node(&format!("create token default --bound-object-kind Pod --bound-object-name {rest}"), "");
    let with_uid = |name: &str| {
        format!(
            "{name} --bound-object-uid {}",
            cluster.get(&format!("pod {name}"))["metadata"]["uid"].as_str().unwrap()
        )
    };
    token(&with_uid("own")).ok();
    token(&with_uid("other")).fails_with(&["does not run on it"]);
    as_node("create token default", "").fails_with(&["not bound to a pod"]);
    as_node("delete pod other --force", "").fails_with(&["spec.nodeName set to itself"]);
    as_node("delete pod own --force", "").ok();
}

fn signing_request(cluster: &Cluster, name: &str, subject: &str) -> String {
    let key = cluster.scratch("key.pem");
    let words =
        ["openssl", "req", "-new", "-newkey", "ed25519", "-nodes", "-subj", subject, "-keyout", key.to_str().unwrap()];
    let spec = json!({
        "request": BASE64_STANDARD.encode(cluster.exec(&words, b"").ok()),
        "signerName": "kubernetes.io/kube-apiserver-client", "usages": ["client auth"],
    });
    json!({"apiVersion": "certificates.k8s.io/v1", "kind": "CertificateSigningRequest", "metadata": {"name": name}, "spec": spec}).to_string()
}

/// Gives the user `clerk` a role with these arguments.
fn grant(cluster: &Cluster, role: &str, verbs: &[&str], resources: &[&str], names: &[&str]) {
    let rule =
        json!({"apiGroups": ["certificates.k8s.io"], "verbs": verbs, "resources": resources, "resourceNames": names});
    let object = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": role}, "rules": [rule]});
    cluster.apply(&object.to_string());
    cluster.kubectl(&format!("create clusterrolebinding {role} --clusterrole {role} --user clerk"));
}

#[test]
fn approving_and_attesting_need_a_right_over_the_signer() {
    let cluster = Cluster::api_only();
    let mighty = signing_request(&cluster, "mighty", "/CN=a/O=system:masters");
    cluster.try_kubectl("create -f -", &mighty).fails_with(&["system:masters group is not allowed"]);
    cluster.apply(&signing_request(&cluster, "plain", "/CN=a"));
    let objects = ["certificatesigningrequests", "certificatesigningrequests/approval", "clustertrustbundles"];
    grant(&cluster, "objects", &["*"], &objects, &[]);

    let approve = || cluster.try_kubectl("--as clerk certificate approve plain", "");
    approve().fails_with(&["not permitted to approve"]);
    grant(&cluster, "approve", &["approve"], &["signers"], &["kubernetes.io/*"]);
    approve().ok();

    let config: serde_json::Value =
        serde_json::from_str(&cluster.kubectl("config view --raw --flatten -o json")).unwrap();
    let authority = BASE64_STANDARD
        .decode(config["clusters"][0]["cluster"]["certificate-authority-data"].as_str().unwrap())
        .unwrap();
    let bundle = json!({
        "apiVersion": "certificates.k8s.io/v1beta1", "kind": "ClusterTrustBundle", "metadata": {"name": "example.com:ca:a"},
        "spec": {"signerName": "example.com/ca", "trustBundle": String::from_utf8(authority).unwrap()},
    });
    let attest = || cluster.try_kubectl("--as clerk create -f -", &bundle.to_string());
    attest().fails_with(&["not permitted to attest for signerName \"example.com/ca\""]);
    grant(&cluster, "attest", &["attest"], &["signers"], &["example.com/ca"]);
    attest().ok();
}
