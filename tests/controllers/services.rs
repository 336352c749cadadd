use super::*;

#[test]
fn a_service_without_a_selector_follows_its_endpoints() {
    let cluster = Cluster::with_busybox();
    cluster.kubectl("run web --image=coracle.localhost/demo:1");
    pod(&cluster, "client", json!({}));
    cluster.kubectl("expose pod web --port=80 --target-port=8080");
    cluster.kubectl("wait --for=condition=Ready pods --all");
    expect(
        &cluster,
        "endpoints web",
        "{.subsets[*].addresses[*].targetRef.name}:{.subsets[*].ports[*].port}",
        "web:8080",
    );
    apply(&cluster, "v1", "Service", "manual", json!({"spec": {"ports": [{"port": 80}]}}));
    apply(&cluster, "v1", "Endpoints", "manual", json!({"subsets": cluster.get("endpoints web")["subsets"]}));
    eventually("it answers", || {
        cluster.shell("client", "timeout 5 wget -qO- manual").stdout.contains("from web").then_some(())
    });
    cluster.kubectl("delete services web manual");
    expect(&cluster, "endpoints,endpointslices", "{.items[*].metadata.name}", "kubernetes kubernetes");
}
