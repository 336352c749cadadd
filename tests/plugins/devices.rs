use serde_json::{Value, json};

use super::driver::Driver;
use super::{becomes_ready, output};
use crate::support::network::answers;
use crate::support::pods::{create, event, start};
use crate::support::{Cluster, foreign};

const SENSOR: &str = "example.com/sensor";

fn wanting() -> Value {
    json!({"resources": {"limits": {SENSOR: 1}}})
}

/// Waits for `ALLOCATABLE of CAPACITY`.
#[track_caller]
fn node_has(cluster: &Cluster, expected: &str) {
    answers(expected, || {
        let status = cluster.get("nodes")["items"][0]["status"].take();
        ["allocatable", "capacity"].map(|list| status[list][SENSOR].as_str().unwrap_or("none")).join(" of ")
    });
}

fn devices_are_counted_and_handed_out(cluster: &Cluster) -> Driver<'_> {
    let driver = Driver::start(cluster, "devices");
    node_has(cluster, "2 of 2");
    start(cluster, "holder", wanting(), json!({}));
    assert_eq!(driver.call("PreStartContainer", 0)["ids"], json!(["b"]));
    assert_eq!(driver.resources_of("holder")["devices"], json!([{"resource_name": SENSOR, "device_ids": ["b"]}]));
    let script = "echo -n $SENSORS; head -c3 /dev/sensor-a | wc -c";
    assert_eq!(output(cluster, "second", script, wanting(), json!({})), "a3\n");
    driver.set_mood("sick");
    node_has(cluster, "1 of 2");
    driver
}

#[test]
fn the_plugin_serves_our_kubelet_across_a_restart() {
    let cluster = Cluster::with_busybox();
    let driver = devices_are_counted_and_handed_out(&cluster);
    cluster.dev(&["restart", Cluster::NAME, "--kill"]).ok();
    driver.set_mood("");
    node_has(&cluster, "2 of 2");
    assert_eq!(output(&cluster, "third", "echo -n $SENSORS", wanting(), json!({})), "a");
    assert_eq!(cluster.shell("holder", "ls /dev/sensor-*").ok(), "/dev/sensor-b");
}

#[test]
fn the_plugin_serves_upstreams_kubelet() {
    devices_are_counted_and_handed_out(&foreign::with_upstream_kubelet());
}

#[test]
fn a_bad_plugin_holds_up_only_its_own_pods() {
    let cluster = Cluster::with_busybox();
    let mut driver = Driver::start(&cluster, "devices");
    driver.set_mood("hang");
    create(&cluster, "user", wanting(), json!({}));
    driver.call("Allocate", 0);
    start(&cluster, "other", json!({}), json!({}));
    driver.set_mood("nonsense");
    event(&cluster, "user", "FailedDeviceAllocation");
    driver.kill();
    node_has(&cluster, "0 of 2");
    driver.start_again();
    becomes_ready(&cluster, "user");
}
