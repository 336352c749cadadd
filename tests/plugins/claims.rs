use serde_json::{Value, json};

use super::driver::Driver;
use super::{becomes_ready, reboot};
use crate::support::pods::{create, event, start};
use crate::support::{Cluster, eventually, foreign};

/// Two cameras, and a template that asks for the sharper one.
fn install<'a>(cluster: &'a Cluster, node: &str) -> Driver<'a> {
    let driver = Driver::start(cluster, "claims");
    assert_eq!(driver.call("NotifyRegistrationStatus", 0)["plugin_registered"], true);
    cluster.apply(&include_str!("cameras.yaml").replace("NODE", node));
    driver
}

fn using() -> Value {
    json!({"resources": {"claims": [{"name": "eye"}]}})
}

fn claiming() -> Value {
    json!({"resourceClaims": [{"name": "eye", "resourceClaimTemplateName": "sharp"}]})
}

fn a_device_passes_from_pod_to_pod<'a>(cluster: &'a Cluster, node: &str) -> Driver<'a> {
    let driver = install(cluster, node);
    start(cluster, "first", using(), claiming());
    let claim = cluster.get("resourceclaims")["items"][0].take();
    assert_eq!(claim["status"]["allocation"]["devices"]["results"][0]["device"], "rear");
    assert_eq!(driver.call("NodePrepareResources", 0)["claims"][0]["uid"], claim["metadata"]["uid"]);
    let listed = driver.resources_of("first")["dynamic_resources"][0].take();
    assert_eq!(listed["claim_name"], claim["metadata"]["name"]);
    assert_eq!(listed["claim_resources"][0]["device_name"], "rear");

    create(cluster, "second", using(), claiming());
    event(cluster, "second", "cannot allocate all claims");
    cluster.kubectl("delete pod first");
    assert_eq!(driver.call("NodeUnprepareResources", 0)["claims"][0]["uid"], claim["metadata"]["uid"]);
    becomes_ready(cluster, "second");
    eventually("the first claim is gone", || {
        (cluster.kubectl("get resourceclaims -o name").lines().count() == 1).then_some(())
    });
    driver
}

fn sees_the_camera(cluster: &Cluster, pod: &str) -> Option<()> {
    let seen = cluster.shell(pod, "head -c3 /dev/camera | wc -c; echo $CLAIM").stdout;
    seen.starts_with(&format!("3\n{pod}-eye-")).then_some(())
}

#[test]
fn the_driver_serves_our_kubelet_and_prepares_again_after_a_reboot() {
    let cluster = Cluster::with_busybox();
    let mut driver = a_device_passes_from_pod_to_pod(&cluster, Cluster::NAME);
    cluster.dev(&["restart", Cluster::NAME, "--kill"]).ok();
    sees_the_camera(&cluster, "second").unwrap();
    assert_eq!(driver.calls("NodePrepareResources").len(), 2);

    reboot(&cluster);
    driver.start_again();
    driver.call("NodePrepareResources", 2);
    eventually("it runs again", || sees_the_camera(&cluster, "second"));
}

#[test]
fn the_driver_serves_upstreams_kubelet() {
    a_device_passes_from_pod_to_pod(&foreign::with_upstream_kubelet(), foreign::UPSTREAM_NODE);
}

#[test]
fn on_containerd_the_device_reaches_the_container() {
    let cluster = Cluster::with_busybox();
    let _driver = install(&cluster, Cluster::NAME);
    start(&cluster, "user", using(), claiming());
    sees_the_camera(&cluster, "user").unwrap();
}

#[test]
fn a_bad_driver_holds_up_only_its_own_pods() {
    let cluster = Cluster::with_busybox();
    let mut driver = install(&cluster, Cluster::NAME);
    driver.set_mood("hang");
    create(&cluster, "user", using(), claiming());
    driver.call("NodePrepareResources", 0);
    start(&cluster, "other", json!({}), json!({}));
    driver.set_mood("nonsense");
    event(&cluster, "user", "FailedPrepareDynamicResources");
    driver.kill();
    driver.start_again();
    becomes_ready(&cluster, "user");
}
