use super::*;
use crate::testing::*;

fn key() -> Key {
    Key::new("ns", "work")
}

fn started(spec: Value) -> World {
    let template = json!({"metadata": {"labels": {"job": "work"}}, "spec": {"containers": [{"name": "c"}]}});
    let base =
        json!({"completions": 1, "parallelism": 1, "selector": {"matchLabels": {"job": "work"}}, "template": template});
    let mut world = World::new(&[object("batch/v1/Job/work", json!({"spec": with(base, spec)}))]);
    world.settle(&Jobs, &key());
    world
}

/// Ends the pods whose names begin with `prefix`, and lets the controller finish.
fn exit(world: &mut World, prefix: &str, code: i32) -> Plan {
    let state = json!({"terminated": {"exitCode": code, "finishedAt": stamp(world.now)}});
    let phase = if code == 0 { "Succeeded" } else { "Failed" };
    world.edit(
        "Pod",
        prefix,
        json!({"status": {"phase": phase, "containerStatuses": [{"name": "c", "state": state}]}}),
    );
    world.settle(&Jobs, &key())
}

fn status(world: &World) -> &Value {
    &world.all("Job")[0]["status"]
}

fn reason<'a>(world: &'a World, kind: &str) -> &'a str {
    conditions::find(status(world), kind)["reason"].text()
}

#[test]
fn wherever_plans_are_cut_short_each_pod_counts_once() {
    for cut in 1..6 {
        let mut world = started(json!({"completions": 5, "parallelism": 2}));
        for _ in 0..60 {
            world.edit("Pod", "", json!({"status": {"phase": "Succeeded"}}));
            let plan = world.plan(&Jobs, &key());
            plan.requests().take(cut).for_each(|request| world.carry_out(request));
            world.restart();
        }
        assert_eq!((status(&world)["succeeded"].int(), world.names("Pod").len()), (5, 5), "cut after {cut}");
        assert_eq!(reason(&world, "Complete"), "CompletionsReached");
    }
}

#[test]
fn retries_wait_longer_each_time_until_the_limit() {
    let mut world = started(json!({"backoffLimit": 2}));
    for (pod, next) in [("work-1", 10), ("work-2", 30)] {
        assert_eq!(exit(&mut world, pod, 1).wake_at, Some(at(next)));
        world.now = next;
        world.settle(&Jobs, &key());
    }
    exit(&mut world, "work-3", 1);
    assert_eq!((reason(&world, "Failed"), status(&world)["failed"].int()), ("BackoffLimitExceeded", 3));
}

#[test]
fn the_replacement_policy_decides_whether_a_terminating_pod_keeps_its_place() {
    for (policy, active) in [("TerminatingOrFailed", 1), ("Failed", 0)] {
        let mut world = started(json!({"podReplacementPolicy": policy}));
        world.edit(
            "Pod",
            "",
            json!({"metadata": {"deletionTimestamp": stamp(0), "finalizers": [FINALIZER, "a/slow"]}}),
        );
        world.now = 10;
        world.settle(&Jobs, &key());
        assert_eq!([&status(&world)["active"], &status(&world)["terminating"]].map(Json::int), [active, 1]);
        exit(&mut world, "work-1", 137);
        world.now = 20;
        world.settle(&Jobs, &key());
        assert_eq!(["active", "terminating", "failed"].map(|name| status(&world)[name].int()), [1, 0, 1]);
    }
}

#[test]
fn an_index_fails_alone_after_its_own_retries() {
    let mut world =
        started(json!({"completionMode": "Indexed", "completions": 2, "parallelism": 2, "backoffLimitPerIndex": 1}));
    assert_eq!(world.all("Pod")[1]["spec"]["hostname"], "work-1");
    exit(&mut world, "work-0-", 0);
    assert_eq!(exit(&mut world, "work-1-", 1).wake_at, Some(at(10)));
    world.now = 10;
    world.restart();
    world.settle(&Jobs, &key());
    assert_eq!(world.all("Pod")[2]["metadata"]["annotations"][member::FAILURES], "1");
    exit(&mut world, "work-1-", 1);
    assert_eq!(["completedIndexes", "failedIndexes"].map(|name| status(&world)[name].text()), ["0", "1"]);
    assert_eq!((reason(&world, "Failed"), status(&world)["failed"].int()), ("FailedIndexes", 2));
}

#[test]
fn a_failure_policy_ignores_one_code_and_fails_the_job_on_another() {
    let rule = |action: &str, code: i32| json!({"action": action, "onExitCodes": {"operator": "In", "values": [code]}});
    let policy = json!({"rules": [rule("Ignore", 3), rule("FailJob", 42)]});
    let mut world = started(json!({"completions": 3, "parallelism": 3, "backoffLimit": 0, "podFailurePolicy": policy}));
    exit(&mut world, "work-1", 3);
    assert_eq!((reason(&world, "FailureTarget"), status(&world)["failed"].int()), ("", 0));
    exit(&mut world, "work-2", 42);
    assert_eq!((reason(&world, "Failed"), status(&world)["failed"].int()), ("PodFailurePolicy", 2));
    assert_eq!(world.names("Pod"), ["work-1", "work-2"]);
}

#[test]
fn a_success_policy_ends_the_rest_without_failing_them() {
    let policy = json!({"rules": [{"succeededIndexes": "1"}]});
    let mut world =
        started(json!({"completionMode": "Indexed", "completions": 3, "parallelism": 3, "successPolicy": policy}));
    exit(&mut world, "work-1-", 0);
    assert_eq!((reason(&world, "Complete"), status(&world)["failed"].int()), ("SuccessPolicy", 0));
    assert_eq!(world.names("Pod").len(), 1);
}

#[test]
fn suspension_stops_the_pods_and_the_deadline() {
    let mut world = started(json!({"activeDeadlineSeconds": 60}));
    for (now, suspend, pods, wake_at) in [(50, true, 0, None), (500, false, 1, Some(at(560)))] {
        world.now = now;
        world.edit("Job", "", json!({"spec": {"suspend": suspend}}));
        assert_eq!((world.settle(&Jobs, &key()).wake_at, world.names("Pod").len()), (wake_at, pods));
    }
    assert_eq!(status(&world)["failed"], Value::Null);
    world.now = 560;
    world.settle(&Jobs, &key());
    assert_eq!((reason(&world, "Failed"), world.names("Pod").len()), ("DeadlineExceeded", 0));
}

#[test]
fn a_finished_job_expires_and_a_deleted_one_frees_its_pods() {
    let mut world = started(json!({"ttlSecondsAfterFinished": 30}));
    let pod = world.all("Pod")[0].clone();
    assert_eq!(summary(&world.plan(&UntrackedPods, &Key::new("ns", "work-1"))), [""; 0]);
    assert_eq!(summary(&plan(&UntrackedPods, &Key::new("ns", "work-1"), &[pod], at(0))), ["patch pods/work-1"]);
    exit(&mut world, "", 0);
    assert_eq!(world.plan(&FinishedJobs, &key()).wake_at, Some(at(30)));
    world.now = 30;
    assert_eq!(summary(&world.plan(&FinishedJobs, &key())), ["delete jobs/work"]);
}

#[test]
fn a_pod_that_has_just_been_orphaned_is_adopted_and_not_replaced() {
    let mut world = started(json!({}));
    world.edit("Pod", "", json!({"metadata": {"ownerReferences": null, "resourceVersion": "8"}}));
    let plan_at = |horizon| {
        let mut snapshot = Snapshot::from_objects(&world.objects);
        snapshot.horizon = horizon;
        summary(&Jobs.plan(&key(), &snapshot, at(0)))
    };
    assert_eq!(plan_at(7), [""; 0]);
    assert_eq!(plan_at(8), ["patch pods/work-1"]);

    let untracking = world.plan(&UntrackedPods, &Key::new("ns", "work-1"));
    assert_eq!(written(&untracking, "pods"), [&json!({"metadata": {"finalizers": [], "resourceVersion": "8"}})]);
}
