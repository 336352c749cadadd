use serde_json::json;

use super::start;
use crate::support::{Cluster, eventually};

#[test]
fn a_restart_restores_default_roles_unless_told_not_to_and_writes_nothing_else() {
    let cluster = Cluster::api_only();
    let versions = || {
        let kinds =
            "clusterroles,clusterrolebindings,roles,rolebindings,prioritylevelconfigurations,apiservices,configmaps";
        cluster.kubectl(&format!("get {kinds} -A -o jsonpath={{..resourceVersion}}"))
    };
    let before = versions();
    cluster.dev(&["restart", Cluster::NAME]).ok();
    assert_eq!(versions(), before);

    let own_rule = json!({"verbs": ["get"], "nonResourceURLs": ["/own"]});
    for role in ["system:discovery", "system:heapster"] {
        cluster.kubectl(&format!("patch clusterrole {role} --type merge -p {}", json!({"rules": [own_rule]})));
    }
    cluster
        .kubectl("annotate clusterrole system:heapster --overwrite rbac.authorization.kubernetes.io/autoupdate=false");
    cluster.kubectl("delete clusterrolebinding system:basic-user");
    cluster.dev(&["restart", Cluster::NAME]).ok();
    let rules = &cluster.get("clusterrole system:discovery")["rules"];
    assert_eq!((&rules[0], &rules[1]["nonResourceURLs"][0]), (&own_rule, &json!("/api")));
    assert_eq!(cluster.get("clusterrole system:heapster")["rules"], json!([own_rule]));
    cluster.kubectl("auth whoami --as anyone");
}

#[test]
fn the_objects_that_upstream_starts_with_are_there_and_come_back() {
    let cluster = start(Cluster::unstarted(), "--no-node", &[]);
    assert_eq!(cluster.get("priorityclass system-node-critical")["value"], 2_000_001_000);
    cluster.kubectl("wait --timeout 0 --for condition=Ready servicecidr/kubernetes");
    cluster.kubectl("wait --timeout 0 --for condition=Available apiservice/v1. apiservice/v2.autoscaling");
    assert_eq!(cluster.kubectl("get componentstatuses -o jsonpath={..status}"), "True True True");

    let objects =
        ["flowschema/catch-all", "apiservice/v1.apps", "-n kube-system configmap/extension-apiserver-authentication"];
    for object in objects {
        cluster.kubectl(&format!("delete {object} --wait=false"));
        eventually("it is back", || (cluster.try_kubectl(&format!("get {object}"), "").code == 0).then_some(()));
    }
    let authority = std::fs::read_to_string(super::tls_file(&cluster, "client-ca.crt")).unwrap();
    assert_eq!(cluster.get(objects[2])["data"]["client-ca-file"], authority);
}
