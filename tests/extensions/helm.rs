use base64::prelude::*;
use serde_json::{Value, json};

use super::merge;
use crate::support::{Cluster, eventually, run};

fn greeting(cluster: &Cluster) -> Value {
    let listed = cluster.get("deployments -n greetings");
    listed["items"][0]["spec"]["template"]["spec"]["containers"][0]["env"][0]["value"].clone()
}

fn packed_chart(cluster: &Cluster) -> String {
    let (archive, folder) = (cluster.scratch("chart.tgz"), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/description"));
    run(std::process::Command::new("tar").arg("-czf").arg(&archive).args(["-C", folder, "chart"]), b"").ok();
    BASE64_STANDARD.encode(std::fs::read(archive).unwrap())
}

fn object(kind: &str, spec: &Value) -> String {
    json!({"apiVersion": "helm.cattle.io/v1", "kind": kind, "metadata": {"name": "hello"}, "spec": spec}).to_string()
}

fn await_definitions(cluster: &Cluster) {
    eventually("HelmCharts are served", || {
        (cluster.try_kubectl("get helmcharts,helmchartconfigs", "").code == 0).then_some(())
    });
}

#[test]
fn a_helm_chart_is_installed_upgraded_and_removed() {
    let cluster = Cluster::up(&["--no-node"]);
    await_definitions(&cluster);
    let spec = json!({"chartContent": packed_chart(&cluster), "targetNamespace": "greetings", "createNamespace": true, "valuesContent": "greeting: one"});
    cluster.apply(&object("HelmChart", &spec));
    cluster.kubectl("wait --for=condition=Ready helmchart/hello --timeout=100s");
    assert_eq!(greeting(&cluster), "one");
    cluster.apply(&object("HelmChartConfig", &json!({"valuesContent": "greeting: two"})));
    eventually("the overlay counts", || (greeting(&cluster) == "two").then_some(()));
    merge(&cluster, "helmchart hello", &json!({"spec": {"set": {"greeting": "three,service=false"}}})).ok();
    eventually("the setting counts", || (greeting(&cluster) == "three,service=false").then_some(()));
    cluster.kubectl("delete helmchart hello");
    assert_eq!(greeting(&cluster), Value::Null);
}

#[test]
fn a_helm_chart_that_cannot_work_says_why() {
    let cluster = Cluster::unstarted();
    run(cluster.dev_command(&["up", Cluster::NAME, "--offline", "--no-node"]).env("PATH", "/usr/sbin:/sbin"), b"").ok();
    await_definitions(&cluster);
    cluster
        .try_kubectl("create -f -", &object("HelmChart", &json!({"jobImage": "mine"})))
        .fails_with(&["spec.jobImage", "not supported"]);
    for (spec, complaint) in [
        (json!({"chart": "/etc"}), "a URL as chart"),
        (json!({"chartContent": packed_chart(&cluster)}), "helm is not on the server's PATH"),
    ] {
        cluster.apply(&object("HelmChart", &spec));
        eventually(complaint, || {
            cluster.get("helmchart hello")["status"].to_string().contains(complaint).then_some(())
        });
    }
    cluster.kubectl("delete helmchart hello");
}
