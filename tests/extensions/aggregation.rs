use serde_json::json;

use super::Server;
use crate::support::Cluster;

#[test]
fn an_api_service_is_discovered_and_told_who_is_asking() {
    let cluster = Cluster::api_only();
    let server = Server::start(&cluster);
    let spec = json!({
        "group": "far.example.com", "version": "v1", "groupPriorityMinimum": 100, "versionPriority": 100,
        "caBundle": server.bundle, "service": {"namespace": "default", "name": "far"},
    });
    cluster.apply(&json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.far.example.com"}, "spec": spec}).to_string());
    cluster.kubectl("wait --for=condition=Available apiservice/v1.far.example.com --timeout=100s");
    assert_eq!(cluster.kubectl("api-resources --api-group=far.example.com -o name"), "echoes.far.example.com");
    assert_eq!(cluster.get("echo me")["proxy"], "system:auth-proxy");

    let ask = || {
        cluster
            .request("GET", "/apis/far.example.com/v1/echoes/me")
            .header("impersonate-user", "ada")
            .header("x-remote-user", "root")
            .send()
    };
    ask().expect(403);
    cluster.kubectl("create clusterrolebinding ada --clusterrole=cluster-admin --user=ada");
    assert_eq!(ask().expect(200)["users"], json!(["ada"]));

    cluster.kubectl("delete endpointslice far");
    cluster.kubectl("wait --for=condition=Available=false apiservice/v1.far.example.com --timeout=100s");
    ask().expect(503);
    assert!(cluster.kubectl("get apiservice v1.far.example.com").contains("MissingEndpoints"));
}
