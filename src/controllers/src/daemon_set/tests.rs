use super::*;
use crate::testing::*;

fn settle(world: &mut World) -> Plan {
    world.settle(&DaemonSets, &Key::new("ns", "agent"))
}

fn running_on_three_nodes(limits: Value) -> World {
    let spec = json!({"selector": {"matchLabels": {"app": "web"}}, "template": template("a"), "updateStrategy": {"rollingUpdate": limits}});
    let mut world = World::new(&["n1", "n2", "n3"].map(|name| cluster_object(&format!("v1/Node/{name}"), json!({}))));
    world.objects.push(object("apps/v1/DaemonSet/agent", json!({"spec": spec})));
    settle(&mut world);
    world.edit("Pod", "", json!({"status": running()}));
    world
}

#[test]
fn only_a_no_execute_taint_takes_a_pod_away() {
    let mut world = running_on_three_nodes(json!({}));
    for (node, key, effect) in
        [("n1", "a", "NoSchedule"), ("n2", "a", "NoExecute"), ("n3", "node.kubernetes.io/not-ready", "NoExecute")]
    {
        world.edit("Node", node, json!({"spec": {"taints": [{"key": key, "effect": effect}]}}));
    }
    settle(&mut world);
    let status = &world.all("DaemonSet")[0]["status"];
    assert_eq!(["desiredNumberScheduled", "numberMisscheduled", "numberReady"].map(|it| status[it].int()), [1, 1, 1]);
    assert_eq!(world.names("Pod").len(), 2);
}

#[test]
fn a_rollout_keeps_within_its_limit() {
    let cases =
        [(json!({"maxUnavailable": 2}), vec!["a", "b", "b"]), (json!({"maxSurge": 1}), vec!["a", "a", "a", "b"])];
    for (limits, halfway) in cases {
        let mut world = running_on_three_nodes(limits);
        world.edit("DaemonSet", "", json!({"spec": {"template": template("b")}}));
        settle(&mut world);
        assert_eq!(world.images(), halfway);
        for _ in 0..3 {
            world.edit("Pod", "", json!({"status": running()}));
            settle(&mut world);
        }
        assert_eq!(world.images(), ["b"; 3]);
    }
}

#[test]
fn pods_that_keep_failing_are_replaced_ever_more_slowly() {
    let mut world = running_on_three_nodes(json!({}));
    let fail_all = |world: &mut World| world.edit("Pod", "", json!({"status": {"phase": "Failed"}}));
    fail_all(&mut world);
    for (now, next) in [(0, 1), (1, 3), (3, 7)] {
        world.now = now;
        settle(&mut world);
        fail_all(&mut world);
        assert_eq!(settle(&mut world).wake_at, Some(at(next)));
    }
}
