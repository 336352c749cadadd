use coracle_api::json::{Json, lookup};

use super::legacy::LegacyEndpoints;
use super::mirroring::Mirroring;
use super::slices::EndpointSlices;
use super::*;
use crate::testing::*;

fn key() -> Key {
    Key::new("ns", "web")
}

/// A Service with a ready pod for each node and port. The nodes `a` and `b` are in zones of those names.
fn world(service: Value, pods: &[(&str, u16)]) -> World {
    let spec = json!({"selector": {"app": "web"}, "ipFamilies": ["IPv4"], "ports": [{"port": 80, "protocol": "TCP", "targetPort": "http"}]});
    let mut world = World::new(&[with(object("v1/Service/web", json!({"spec": spec})), service)]);
    for name in ["a", "b"] {
        let status = with(running(), json!({"phase": null, "allocatable": {"cpu": "2"}}));
        let node = json!({"metadata": {"labels": {coracle_api::placement::ZONE_LABEL: name}}, "status": status});
        world.objects.push(cluster_object(&format!("v1/Node/{name}"), node));
    }
    for (host, (node, port)) in pods.iter().enumerate() {
        let containers = json!([{"name": "c", "ports": [{"name": "http", "protocol": "TCP", "containerPort": port}]}]);
        let status = with(running(), json!({"podIPs": [{"ip": format!("10.0.0.{host}")}]}));
        let pod = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"nodeName": node, "containers": containers}, "status": status});
        world.objects.push(object(&format!("v1/Pod/p{host}"), pod));
    }
    world
}

fn hints(mut world: World, scope: &str) -> Vec<String> {
    world.settle(&EndpointSlices, &key());
    world.all("EndpointSlice")[0]["endpoints"]
        .items()
        .iter()
        .map(|it| it["hints"][scope][0]["name"].text().into())
        .collect()
}

#[test]
fn a_named_port_splits_pods_by_its_number() {
    let mut world = world(json!({}), &[("a", 80), ("a", 8080), ("b", 80)]);
    world.settle(&EndpointSlices, &key());
    let shape = |slice: &Value| (slice["ports"][0]["port"].int(), slice["endpoints"].items().len());
    assert_eq!(Vec::from_iter(world.all("EndpointSlice").into_iter().map(shape)), [(80, 2), (8080, 1)]);
    world.objects.retain(|it| it["kind"] != "Pod");
    world.settle(&EndpointSlices, &key());
    assert_eq!(Vec::from_iter(world.all("EndpointSlice").into_iter().map(shape)), [(0, 0)]);
}

#[test]
fn hints_keep_traffic_near_unless_that_would_overload() {
    let (near, pods) =
        (json!({"spec": {"trafficDistribution": "PreferSameNode"}}), [("a", 80), ("a", 80), ("a", 80), ("b", 80)]);
    assert_eq!(hints(world(near, &pods), "forNodes"), ["a", "a", "a", "b"]);
    let auto = json!({"metadata": {"annotations": {"service.kubernetes.io/topology-mode": "Auto"}}});
    assert_eq!(hints(world(auto.clone(), &pods), "forZones"), ["a", "a", "b", "b"]);
    assert_eq!(hints(world(auto, &pods[1..]), "forZones"), ["", "", ""]);
}

#[test]
fn endpoints_list_unready_pods_apart_and_go_with_their_service() {
    let mut world = world(json!({}), &[("a", 80), ("a", 80), ("a", 80)]);
    world.edit("Pod", "p1", json!({"status": {"conditions": []}}));
    world.edit("Pod", "p2", json!({"metadata": {"deletionTimestamp": stamp(0)}}));
    world.settle(&LegacyEndpoints, &key());
    let subset = &world.all("Endpoints")[0]["subsets"][0];
    let addresses = |list: &str| Vec::from_iter(subset[list].items().iter().map(|it| it["ip"].text()));
    assert_eq!(["addresses", "notReadyAddresses"].map(addresses), [["10.0.0.0"], ["10.0.0.1"]]);
    world.objects.remove(0);
    world.restart();
    world.settle(&LegacyEndpoints, &key());
    assert_eq!(world.names("Endpoints"), [""; 0]);
}

#[test]
fn endpoints_are_mirrored_by_family_until_the_service_has_a_selector() {
    let mut world = world(json!({"spec": {"selector": null}}), &[]);
    let subset =
        json!({"addresses": [{"ip": "10.1.1.1"}], "notReadyAddresses": [{"ip": "fd00::1"}], "ports": [{"port": 80}]});
    world.objects.push(object("v1/Endpoints/web", json!({"subsets": [subset]})));
    world.settle(&Mirroring, &key());
    let slices = world.all("EndpointSlice");
    let shape =
        |slice: &&Value| (slice["addressType"].clone(), lookup(&slice["endpoints"][0], "conditions.ready").flag());
    assert_eq!(Vec::from_iter(slices.iter().map(shape)), [(json!("IPv4"), true), (json!("IPv6"), false)]);
    world.edit("Service", "", json!({"spec": {"selector": {"app": "web"}}}));
    world.settle(&Mirroring, &key());
    assert_eq!(world.names("EndpointSlice"), [""; 0]);
}
