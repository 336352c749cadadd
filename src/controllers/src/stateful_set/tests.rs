use super::*;
use crate::testing::*;

fn settle(world: &mut World) -> Vec<&str> {
    world.settle(&StatefulSets, &Key::new("ns", "db"));
    let mut names = world.names("Pod");
    names.sort_unstable();
    names
}

/// Lets pods become ready until no more appear.
fn run(world: &mut World) {
    for _ in 0..5 {
        settle(world);
        world.edit("Pod", "", json!({"status": running()}));
    }
}

fn world(spec: Value) -> World {
    let base = json!({
        "replicas": 3, "serviceName": "peers", "selector": {"matchLabels": {"app": "web"}}, "template": template("a"),
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": {}}], "revisionHistoryLimit": 0,
    });
    World::new(&[object("apps/v1/StatefulSet/db", json!({"spec": with(base, spec)}))])
}

fn change(world: &mut World, spec: Value) {
    world.edit("StatefulSet", "", json!({"spec": spec}));
}

#[test]
fn pods_come_in_order_with_their_identity_and_go_in_reverse() {
    let mut world = world(json!({"ordinals": {"start": 5}}));
    assert_eq!(settle(&mut world), ["db-5"]);
    let spec = &world.all("Pod")[0]["spec"];
    assert_eq!([&spec["hostname"], &spec["subdomain"]], ["db-5", "peers"]);
    assert_eq!(spec["volumes"][0]["persistentVolumeClaim"]["claimName"], "data-db-5");
    run(&mut world);
    change(&mut world, json!({"replicas": 0}));
    assert_eq!(summary(&world.plan(&StatefulSets, &Key::new("ns", "db"))), ["delete pods/db-7"]);
    assert_eq!(settle(&mut world), [""; 0]);
    assert_eq!(world.names("PersistentVolumeClaim").len(), 3);
}

#[test]
fn parallel_pods_wait_for_nothing_and_a_failed_one_is_made_again() {
    let mut world = world(json!({"podManagementPolicy": "Parallel"}));
    assert_eq!(settle(&mut world), ["db-0", "db-1", "db-2"]);
    world.edit("Pod", "db-1", json!({"status": {"phase": "Failed"}}));
    assert_eq!(settle(&mut world).len(), 3);
    assert!(world.all("Pod").iter().all(|pod| pod["status"]["phase"].is_null()));
}

#[test]
fn a_rollout_goes_down_from_the_top_and_stops_at_the_partition() {
    let mut world = world(json!({"updateStrategy": {"rollingUpdate": {"partition": 1}}}));
    run(&mut world);
    change(&mut world, json!({"template": template("b")}));
    settle(&mut world);
    assert_eq!(world.images(), ["a", "a", "b"]);
    world.objects.retain(|it| it["metadata"]["name"] != "db-0");
    run(&mut world);
    assert_eq!(world.images(), ["a", "b", "b"]);
    change(&mut world, json!({"updateStrategy": null}));
    run(&mut world);
    let status = &world.all("StatefulSet")[0]["status"];
    assert_eq!((&status["currentRevision"], status["currentReplicas"].int()), (&status["updateRevision"], 3));
    assert_eq!(world.names("ControllerRevision"), [status["updateRevision"].text()]);
}

#[test]
fn the_retention_policy_chooses_the_owner_of_each_claim() {
    let policy = json!({"whenDeleted": "Delete", "whenScaled": "Delete"});
    let mut world = world(json!({"replicas": 2, "persistentVolumeClaimRetentionPolicy": policy}));
    run(&mut world);
    let demoted = json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db"}]);
    world.edit("PersistentVolumeClaim", "data-db-0", json!({"metadata": {"ownerReferences": demoted}}));
    change(&mut world, json!({"replicas": 1}));
    settle(&mut world);
    assert_eq!(world.all("PersistentVolumeClaim")[0]["metadata"]["ownerReferences"][0]["controller"], true);
    let claims = world.all("PersistentVolumeClaim");
    assert_eq!(Vec::from_iter(claims.iter().map(|it| &it["metadata"]["ownerReferences"][0]["name"])), ["db", "db-1"]);
    change(&mut world, json!({"replicas": 2}));
    assert_eq!(settle(&mut world), ["db-0"], "the doomed claim must go first");
}
