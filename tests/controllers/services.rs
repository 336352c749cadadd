use std::process::Command;

use super::*;
use crate::support::run;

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

#[test]
fn a_node_port_outside_a_narrowed_range_is_kept_and_told_of() {
    let create = |cluster: &Cluster, name, port| {
        cluster.try_kubectl(&format!("create service nodeport {name} --tcp=80 --node-port={port}"), "")
    };
    let (wide, cluster) =
        (Cluster::api_only(), Cluster::up(&["--api-only", "--", "--service-node-port-range=30000-30100"]));
    create(&wide, "inside", 30001).ok();
    create(&wide, "outside", 32000).ok();
    // A dev cluster keeps its flags, so the data moves instead.
    std::fs::rename(cluster.folder().join("data"), cluster.scratch("data")).unwrap();
    run(Command::new("cp").arg("-a").arg(wide.folder().join("data")).arg(cluster.folder()), b"").ok();
    cluster.dev(&["restart", Cluster::NAME, "--kill"]).ok();
    let warnings = "events --field-selector=involvedObject.kind=Service,type=Warning";
    expect(&cluster, warnings, "{.items[*].involvedObject.name}:{.items[*].reason}", "outside:PortOutOfRange");
    cluster.kubectl("label service outside still=editable");
    create(&cluster, "second", 30001).fails_with(&["already allocated"]);
}
