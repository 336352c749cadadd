use coracle_api::Key;
use coracle_api::json::Json;
use serde_json::{Value, json};

use super::eviction::TaintEviction;
use super::health::NodeHealth;
use super::pod_collection::PodCollection;
use super::ranges::PodRanges;
use super::taints::NodeTaints;
use crate::testing::*;

fn node(name: &str, ready: &str) -> Value {
    cluster_object(&format!("v1/Node/{name}"), json!({"status": {"conditions": [{"type": "Ready", "status": ready}]}}))
}

fn pod(name: &str, rest: Value) -> Value {
    with(object(&format!("v1/Pod/{name}"), json!({"spec": {"nodeName": "n"}, "status": running()})), rest)
}

fn taints(world: &mut World) -> Vec<String> {
    world.settle(&NodeTaints, &Key::default());
    let short = |taint: &Value| {
        format!("{}:{}", taint["key"].text().trim_start_matches("node.kubernetes.io/"), taint["effect"].text())
    };
    world
        .all("Node")
        .iter()
        .map(|node| Vec::from_iter(node["spec"]["taints"].items().iter().map(short)).join(" "))
        .collect()
}

#[test]
fn a_node_is_unknown_fifty_seconds_after_its_last_renewal_whatever_its_clock_says() {
    let lease =
        json!({"metadata": {"namespace": "kube-node-lease"}, "spec": {"renewTime": "1999-01-01T00:00:00.000000Z"}});
    let mut world =
        World::new(&[node("n", "True"), object("coordination.k8s.io/v1/Lease/n", lease), pod("p", json!({}))]);
    let look = |world: &mut World, now| {
        world.now = now;
        world.settle(&NodeHealth { grace_seconds: 50 }, &Key::cluster("n")).wake_at
    };
    assert_eq!(look(&mut world, 0), Some(at(50)));
    world.edit("Lease", "", json!({"spec": {"renewTime": "1999-01-01T00:00:10.000000Z"}}));
    assert_eq!([10, 59, 60].map(|now| look(&mut world, now)), [Some(at(60)), Some(at(60)), None]);
    assert_eq!(["Node", "Pod"].map(|kind| &condition(world.all(kind)[0], "Ready")["status"]), ["Unknown", "False"]);
}

#[test]
fn nodes_are_emptied_one_at_a_time_and_not_when_all_are_down() {
    let mut world = World::new(&[node("a", "Unknown"), node("b", "False"), node("c", "True")]);
    world.edit(
        "Node",
        "c",
        json!({"spec": {"unschedulable": true, "taints": [{"key": "mine", "effect": "NoExecute"}]}}),
    );
    let expected = [
        "unreachable:NoSchedule unreachable:NoExecute",
        "not-ready:NoSchedule",
        "mine:NoExecute unschedulable:NoSchedule",
    ];
    assert_eq!(taints(&mut world), expected);
    world.now = 10;
    assert_eq!(taints(&mut world)[1], "not-ready:NoSchedule not-ready:NoExecute");
    world.objects[2] = node("c", "False");
    assert_eq!(taints(&mut world), ["unreachable:NoSchedule", "not-ready:NoSchedule", "not-ready:NoSchedule"]);
    world.objects[0]["status"] = node("a", "True")["status"].take();
    assert_eq!(taints(&mut world)[0], "");
}

#[test]
fn a_pod_stays_for_as_long_as_it_tolerates_the_taint() {
    let taint = json!({"key": "k", "effect": "NoExecute", "timeAdded": stamp(100)});
    let tainted = with(node("n", "True"), json!({"spec": {"taints": [taint]}}));
    let tolerating = |seconds: Option<i64>| json!([{"operator": "Exists", "tolerationSeconds": seconds}]);
    for (tolerations, wake_at, steps) in
        [(json!([]), None, 2), (tolerating(Some(30)), Some(at(130)), 0), (tolerating(None), None, 0)]
    {
        let objects = [tainted.clone(), pod("p", json!({"spec": {"tolerations": tolerations}}))];
        let plan = plan(&TaintEviction, &Key::new("ns", "p"), &objects, at(110));
        assert_eq!((plan.wake_at, summary(&plan).len()), (wake_at, steps));
    }
}

#[test]
fn pods_of_a_missing_node_fail_and_go_after_a_quarantine() {
    let mut world = World::new(&[pod("p", json!({}))]);
    assert_eq!(world.plan(&PodCollection { most_finished: 0 }, &Key::cluster("n")).wake_at, Some(at(40)));
    world.now = 40;
    let plan = world.plan(&PodCollection { most_finished: 0 }, &Key::cluster("n"));
    assert_eq!(summary(&plan), ["patch pods/p status", "delete pods/p"]);
    assert_eq!(condition(written(&plan, "pods")[0], "DisruptionTarget")["reason"], "DeletionByPodGC");
}

#[test]
fn the_oldest_finished_pods_go_when_there_are_too_many() {
    let ended = |name, created| {
        pod(name, json!({"metadata": {"creationTimestamp": stamp(created)}, "status": {"phase": "Succeeded"}}))
    };
    let pods = [ended("a", 5), ended("b", 1), ended("c", 9), pod("running", json!({}))];
    assert_eq!(summary(&plan(&PodCollection { most_finished: 2 }, &Key::default(), &pods, at(10))), ["delete pods/b"]);
}

#[test]
fn blocks_come_from_each_range_in_turn_until_none_is_left() {
    let nets = |all: &[&str]| all.iter().map(|range| range.parse().unwrap()).collect();
    let ranges = PodRanges {
        ranges: nets(&["10.0.0.0/22", "fd00::/56", "10.9.0.0/24"]),
        reserved: nets(&["10.0.0.0/23"]),
        ipv4_block_prefix: 24,
        ipv6_block_prefix: 64,
    };
    let mut nodes = ["a", "b", "c", "d"].map(|name| node(name, "True"));
    nodes[3]["spec"] = json!({"podCIDRs": ["10.0.2.128/25"]});
    let plan = plan(&ranges, &Key::default(), &nodes, at(0));
    let given = Value::from_iter(written(&plan, "nodes").iter().map(|patch| patch["spec"]["podCIDRs"].clone()));
    assert_eq!(given, json!([["10.0.3.0/24", "fd00::/64"], ["10.9.0.0/24", "fd00:0:0:1::/64"]]));
    assert_eq!(plan.events[0].reason, "CIDRNotAvailable");
}
