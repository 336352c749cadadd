use coracle_api::Key;
use coracle_api::json::{Json, lookup};
use serde_json::{Value, json};

use super::attachments::Attachments;
use super::claims::Claims;
use super::ephemeral::EphemeralClaims;
use super::volumes::Volumes;
use crate::testing::*;

fn volume(name: &str, size: &str, spec: Value) -> Value {
    let base = json!({"capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/x"}});
    cluster_object(&format!("v1/PersistentVolume/{name}"), json!({"spec": with(base, spec)}))
}

fn claim(spec: Value) -> Value {
    let base = json!({"resources": {"requests": {"storage": "2Gi"}}, "accessModes": ["ReadWriteOnce"]});
    object("v1/PersistentVolumeClaim/data", json!({"spec": with(base, spec)}))
}

/// Returns the reason of the event that the claim is left with.
fn settle(world: &mut World) -> String {
    for _ in 0..2 {
        world.settle(&Claims, &Key::new("ns", "data"));
        for key in Vec::from_iter(world.names("PersistentVolume").into_iter().map(Key::cluster)) {
            world.settle(&Volumes, &key);
        }
    }
    world.settle(&Claims, &Key::new("ns", "data")).events.pop().map(|event| event.reason).unwrap_or_default()
}

fn fields<'a>(world: &'a World, kind: &str, path: &str) -> Vec<&'a str> {
    world.all(kind).into_iter().map(|object| lookup(object, path).text()).collect()
}

#[test]
fn a_claim_takes_the_smallest_volume_that_suits_and_is_lost_with_it() {
    let mut world = World::new(&[
        claim(json!({})),
        volume("large", "9Gi", json!({})),
        volume("other-class", "2Gi", json!({"storageClassName": "fast"})),
        volume("reserved", "2Gi", json!({"claimRef": {"namespace": "ns", "name": "theirs"}})),
        volume("right", "3Gi", json!({})),
        volume("small", "1Gi", json!({})),
    ]);
    settle(&mut world);
    assert_eq!(
        fields(&world, "PersistentVolume", "status.phase"),
        ["Available", "Available", "Available", "Bound", "Available"]
    );
    assert_eq!(fields(&world, "PersistentVolumeClaim", "status.capacity.storage"), ["3Gi"]);
    world.objects.retain(|it| it["metadata"]["name"] != "right");
    settle(&mut world);
    assert_eq!(fields(&world, "PersistentVolumeClaim", "status.phase"), ["Lost"]);
}

#[test]
fn a_released_volume_is_never_bound_again_by_itself() {
    for (policy, phase) in [("Retain", "Released"), ("Delete", "Failed"), ("Recycle", "Failed")] {
        let mut world =
            World::new(&[claim(json!({})), volume("v", "2Gi", json!({"persistentVolumeReclaimPolicy": policy}))]);
        settle(&mut world);
        world.objects[0] = with(claim(json!({})), json!({"metadata": {"uid": "second"}}));
        assert_eq!(settle(&mut world), "FailedBinding");
        assert_eq!(fields(&world, "PersistentVolume", "status.phase"), [phase]);
    }
}

#[test]
fn a_later_default_class_applies_and_waits_for_a_consumer() {
    let metadata = json!({"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}});
    let class =
        json!({"metadata": metadata, "provisioner": "example.com/disks", "volumeBindingMode": "WaitForFirstConsumer"});
    let mut world = World::new(&[
        claim(json!({})),
        cluster_object("storage.k8s.io/v1/StorageClass/late", class),
        volume("v", "2Gi", json!({"storageClassName": "late"})),
    ]);
    assert_eq!(settle(&mut world), "WaitForFirstConsumer");
    world.edit(
        "PersistentVolumeClaim",
        "",
        json!({"metadata": {"annotations": {coracle_api::volume::SELECTED_NODE: "n"}}}),
    );
    assert_eq!(settle(&mut world), "ExternalProvisioning");
    world.edit(
        "PersistentVolume",
        "",
        json!({"spec": {"claimRef": {"namespace": "ns", "name": "data", "uid": "data"}}}),
    );
    settle(&mut world);
    assert_eq!(fields(&world, "PersistentVolumeClaim", "status.phase"), ["Bound"]);
}

#[test]
fn a_claim_grows_once_its_volume_has() {
    let mut world = World::new(&[claim(json!({"volumeName": "v"})), volume("v", "2Gi", json!({}))]);
    settle(&mut world);
    world.edit("PersistentVolumeClaim", "", json!({"spec": {"resources": {"requests": {"storage": "4Gi"}}}}));
    assert_eq!(settle(&mut world), "ExternalExpanding");
    world.edit("PersistentVolume", "", json!({"spec": {"capacity": {"storage": "5Gi"}}}));
    assert_eq!(settle(&mut world), "");
    assert_eq!(fields(&world, "PersistentVolumeClaim", "status.capacity.storage"), ["5Gi"]);
}

#[test]
fn a_pod_owns_its_ephemeral_claim() {
    let volumes = json!([{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim(json!({}))["spec"]}}}]);
    let mut world = World::new(&[object("v1/Pod/p", json!({"spec": {"volumes": volumes}}))]);
    world.settle(&EphemeralClaims, &Key::new("ns", "p"));
    let metadata = &world.all("PersistentVolumeClaim")[0]["metadata"];
    assert_eq!((metadata["name"].text(), &metadata["ownerReferences"]), ("p-tmp", &owned_by(&world.objects[0])));
}

#[test]
fn a_volume_moves_to_another_node_only_once_the_first_has_let_go_or_is_long_dead() {
    let source = json!({"hostPath": null, "csi": {"driver": "d", "volumeHandle": "h"}, "claimRef": {"namespace": "ns", "name": "data"}});
    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
    let [a, b] = ["a", "b"].map(|name| cluster_object(&format!("v1/Node/{name}"), json!({})));
    let pod = object("v1/Pod/p", json!({"spec": {"nodeName": "a", "volumes": volumes}}));
    let (mut world, key) = (World::new(&[volume("v", "1Gi", source), a, b, pod]), Key::default());
    world.settle(&Attachments, &key);
    world.edit("VolumeAttachment", "", json!({"status": {"attached": true}}));
    world.settle(&Attachments, &key);
    assert_eq!(world.all("Node")[0]["status"]["volumesAttached"][0]["name"], "kubernetes.io/csi/d^h");

    let down = json!([{"type": "Ready", "status": "Unknown", "lastTransitionTime": stamp(0)}]);
    world.edit("Node", "a", json!({"status": {"volumesInUse": ["kubernetes.io/csi/d^h"], "conditions": down}}));
    world.edit("Pod", "", json!({"spec": {"nodeName": "b"}}));
    world.now = 359;
    assert_eq!(world.settle(&Attachments, &key).events[0].reason, "FailedAttachVolume");
    assert_eq!(fields(&world, "VolumeAttachment", "spec.nodeName"), ["a"]);
    world.now = 360;
    world.settle(&Attachments, &key);
    assert_eq!(fields(&world, "VolumeAttachment", "spec.nodeName"), ["b"]);
}
