use coracle_api::json::Json;
use serde_json::{Value, json};

use super::*;
use crate::testing::*;

fn deployment(replicas: i64, image: &str) -> Value {
    let strategy = json!({"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 3, "maxUnavailable": 2}});
    let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": template(image), "strategy": strategy, "progressDeadlineSeconds": 600});
    object("apps/v1/Deployment/web", json!({"metadata": {"generation": 1}, "spec": spec}))
}

/// Named after its image, and last scaled for ten replicas.
fn set(image: &str, revision: i64, size: i64, available: i64) -> Value {
    let annotations =
        json!({sets::REVISION: revision.to_string(), sets::DESIRED_REPLICAS: "10", sets::MAX_REPLICAS: "13"});
    object(
        &format!("apps/v1/ReplicaSet/{image}"),
        json!({
            "metadata": {"labels": {"app": "web"}, "annotations": annotations, "ownerReferences": owned_by(&deployment(0, ""))},
            "spec": {"replicas": size, "selector": {}, "template": template(image)},
            "status": {"replicas": size, "availableReplicas": available},
        }),
    )
}

fn run(objects: &[Value], now: i64) -> Plan {
    plan(&Deployments, &Key::new("ns", "web"), objects, at(now))
}

fn resized(objects: &[Value]) -> Vec<String> {
    let describe = |set: &Value| {
        format!("{}={}", set["spec"]["template"]["spec"]["containers"][0]["image"].text(), set["spec"]["replicas"])
    };
    written(&run(objects, 0), "replicasets").into_iter().map(describe).collect()
}

#[test]
fn a_rollout_stays_within_surge_and_availability() {
    let web = deployment(10, "b");
    assert_eq!(resized(&[web.clone(), set("a", 1, 10, 10)]), ["b=3"]);
    assert_eq!(resized(&[web.clone(), set("a", 1, 10, 10), set("b", 2, 3, 0)]), ["a=8"]);
    assert_eq!(resized(&[web.clone(), set("a", 1, 8, 10), set("b", 2, 5, 0)]), [""; 0]);
    assert_eq!(resized(&[web, set("a", 1, 8, 8), set("b", 2, 5, 5)]), ["a=3"]);
}

#[test]
fn scaling_in_mid_rollout_keeps_the_proportions() {
    assert_eq!(resized(&[deployment(15, "b"), set("a", 1, 8, 8), set("b", 2, 5, 0)]), ["a=11", "b=7"]);
}

#[test]
fn a_rollback_gives_the_old_set_the_next_revision() {
    let plan = run(&[deployment(10, "a"), set("a", 1, 0, 0), set("b", 2, 10, 10)], 0);
    let annotations = &written(&plan, "replicasets")[0]["metadata"]["annotations"];
    assert_eq!(
        [annotations[sets::REVISION].text(), annotations["deployment.kubernetes.io/revision-history"].text()],
        ["3", "1"]
    );
}

#[test]
fn recreate_waits_for_the_old_pods() {
    let mut web = deployment(10, "b");
    web["spec"]["strategy"] = json!({"type": "Recreate"});
    let lingering = object("v1/Pod/old", json!({"metadata": {"ownerReferences": owned_by(&set("a", 1, 0, 0))}}));
    assert_eq!(resized(&[web.clone(), set("a", 1, 10, 10)]), ["a=0"]);
    assert_eq!(resized(&[web.clone(), set("a", 1, 0, 0), lingering]), [""; 0]);
    assert_eq!(resized(&[web, set("a", 1, 0, 0)]), ["b=10"]);
}

#[test]
fn a_stuck_rollout_is_quiet_until_its_deadline() {
    let stuck = |web: &Value, now| run(&[web.clone(), set("a", 1, 8, 8), set("b", 2, 5, 0)], now);
    let first = stuck(&deployment(10, "b"), 0);
    let web = written(&first, "deployments")[0];
    let waiting = stuck(web, 599);
    assert_eq!((summary(&waiting).len(), waiting.wake_at), (0, Some(at(601))));
    assert_eq!(
        condition(written(&stuck(web, 601), "deployments")[0], "Progressing")["reason"],
        "ProgressDeadlineExceeded"
    );
}

#[test]
fn a_paused_deployment_scales_but_does_not_roll() {
    let paused = |replicas| with(deployment(replicas, "b"), json!({"spec": {"paused": true}}));
    assert_eq!(resized(&[paused(10), set("a", 1, 10, 10)]), [""; 0]);
    assert_eq!(resized(&[paused(4), set("a", 1, 10, 10)]), ["a=4"]);
}

#[test]
fn history_beyond_the_limit_goes_oldest_first() {
    let web = with(deployment(10, "c"), json!({"spec": {"revisionHistoryLimit": 1}}));
    let mut world = World::new(&[web, set("a", 2, 0, 0), set("b", 1, 0, 0), set("c", 3, 10, 10)]);
    world.settle(&Deployments, &Key::new("ns", "web"));
    assert_eq!(world.names("ReplicaSet"), ["a", "c"]);
}
