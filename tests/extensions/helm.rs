use base64::prelude::*;
use serde_json::{Value, json};

use super::merge;
use crate::images::registry;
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
        await_complaint(&cluster, &spec, complaint);
    }
    cluster.kubectl("delete helmchart hello");
}

/// Packs the chart as `version`, into the folder that the test's servers serve. Returns the archive's path.
fn publish(cluster: &Cluster, version: &str) -> String {
    let (chart, folder) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/tests/description/chart"), cluster.scratch("registry"));
    let said = helm(cluster, &["package", chart, "--version", version, "--destination", folder.to_str().unwrap()]);
    said.rsplit(' ').next().unwrap().to_owned()
}

fn helm(cluster: &Cluster, arguments: &[&str]) -> String {
    let home = format!("HOME={}", cluster.scratch("home").display());
    cluster.exec(&[&["env", &home, "helm"], arguments].concat(), b"").ok()
}

/// Sends a HelmChart, and waits until the release has that version of the chart.
#[track_caller]
fn deploy(cluster: &Cluster, spec: &Value, version: &str) {
    cluster.apply(&object("HelmChart", spec));
    eventually(&format!("{version} is deployed"), || {
        let listed: Value = serde_json::from_str(&helm(cluster, &["list", "--deployed", "-o", "json"])).unwrap();
        listed[0]["chart"].as_str()?.ends_with(version).then_some(())
    });
    cluster.kubectl("wait --for=condition=Ready helmchart/hello --timeout=100s");
}

#[track_caller]
fn await_complaint(cluster: &Cluster, spec: &Value, complaint: &str) {
    cluster.apply(&object("HelmChart", spec));
    eventually(complaint, || cluster.get("helmchart hello")["status"].to_string().contains(complaint).then_some(()));
}

#[test]
fn a_chart_comes_from_a_repository_or_from_the_url_of_its_archive() {
    let cluster = Cluster::up(&["--no-node"]);
    await_definitions(&cluster);
    let (address, archives) = ("127.0.0.1:5003", ["1.0.0", "2.0.0", "3.0.0"].map(|it| publish(&cluster, it)));
    let (folder, oldest) = archives[0].rsplit_once('/').unwrap();
    helm(&cluster, &["repo", "index", folder]);
    let rules = registry::write(&cluster, "httpd.conf", "/:user:secret");
    let _server = registry::background(&cluster, address, &["busybox", "httpd", "-f", "-p", address, "-c", &rules]);
    cluster.kubectl("create secret generic login --from-literal=username=user --from-literal=password=secret");

    let (repo, name) = (format!("http://{address}"), oldest.rsplit_once('-').unwrap().0);
    await_complaint(&cluster, &json!({"repo": repo, "chart": name}), "401");
    let login = json!({"name": "login"});
    deploy(&cluster, &json!({"repo": repo, "chart": name, "version": "2.0.0", "authSecret": login}), "2.0.0");
    deploy(&cluster, &json!({"repo": repo, "chart": name, "authSecret": login}), "3.0.0");
    deploy(&cluster, &json!({"chart": format!("{repo}/{oldest}"), "authSecret": login}), "1.0.0");
}

#[test]
fn a_chart_comes_from_a_registry() {
    let cluster = Cluster::up(&["--no-node"]);
    await_definitions(&cluster);
    let archives = ["1.0.0", "2.0.0", "3.0.0"].map(|it| publish(&cluster, it));
    let _open = registry::start(&cluster, registry::OPEN, json!({}));
    let open = format!("oci://{}/charts", registry::OPEN);
    archives.iter().for_each(|archive| _ = helm(&cluster, &["push", "--plain-http", archive, &open]));
    let name = archives[0].rsplit_once('/').unwrap().1.rsplit_once('-').unwrap().0;
    deploy(&cluster, &json!({"chart": format!("{open}/{name}"), "version": "1.0.0", "plainHTTP": true}), "1.0.0");

    let (address, tls) = ("127.0.0.1:5003", rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let files = json!({
        "certificate": registry::write(&cluster, "tls.crt", &tls.cert.pem()),
        "key": registry::write(&cluster, "tls.key", &tls.signing_key.serialize_pem()),
    });
    let _guarded =
        registry::start(&cluster, address, json!({"http": {"tls": files}, "auth": registry::password_check(&cluster)}));
    let mut spec = json!({"chart": format!("oci://{address}/charts/{name}"), "version": "2.0.0"});
    await_complaint(&cluster, &spec, "certificate");
    cluster.kubectl(&format!(
        "create secret docker-registry pull --docker-server={address} --docker-username=user --docker-password=secret"
    ));
    (spec["repoCA"], spec["dockerRegistrySecret"]) = (tls.cert.pem().into(), json!({"name": "pull"}));
    deploy(&cluster, &spec, "2.0.0");

    cluster.kubectl("create secret generic login --from-literal=username=user --from-literal=password=secret");
    let spec = json!({"repo": format!("oci://{address}/charts"), "chart": name, "repoCA": tls.cert.pem(), "authSecret": {"name": "login"}});
    deploy(&cluster, &spec, "3.0.0");
}
