use coracle_api::Key;
use coracle_api::json::Json;
use coracle_client::Verb;
use serde_json::{Value, json};

use super::*;
use crate::tests::{nodes, object, pod};
use crate::{Controller, Scheduler, Timestamp};

const VERSION: &str = "resource.k8s.io/v1";

/// `REQUEST=DEVICE` for all that a claim with these `devices` gets, or why its pod waits. `c` is in use.
fn allocate(devices: Value) -> String {
    let device = |(name, bus, memory)| json!({"name": name, "attributes": {"bus": {"int": bus}}, "capacity": {"memory": {"value": memory}}});
    let offered = [("a", 1, "1Gi"), ("b", 2, "1Gi"), ("c", 1, "8Gi"), ("d", 2, "4Gi")].map(device);
    let pool = json!({"name": "p", "generation": 1, "resourceSliceCount": 1});
    let slice = json!({"spec": {"driver": "gpu.test", "nodeName": "two", "pool": pool, "devices": offered}});
    let results = json!([{"request": "r", "driver": "gpu.test", "pool": "p", "device": "c"}]);
    let claim = json!({"metadata": {"finalizers": [CLAIM_FINALIZER]}, "spec": {"devices": devices}});
    let objects = [
        object(VERSION, "ResourceSlice", "s", slice),
        object(VERSION, "DeviceClass", "gpu", json!({})),
        object(
            VERSION,
            "ResourceClaim",
            "ns/other",
            json!({"status": {"allocation": {"devices": {"results": results}}}}),
        ),
        object(VERSION, "ResourceClaim", "ns/own", claim),
        pod("p", "0", json!({"resourceClaims": [{"name": "gpu", "resourceClaimName": "own"}]})),
    ];
    let snapshot = Snapshot::from_objects(&[&objects[..], &nodes(&["one", "two"])].concat());
    let plan = Scheduler.plan(&Key::default(), &snapshot, Timestamp::UNIX_EPOCH);
    let (Verb::Update(body) | Verb::Patch(_, body)) = &plan.requests().next().unwrap().verb else { panic!() };
    let Some(allocation) = body["status"].get("allocation") else {
        return body["status"]["conditions"][0]["message"].text().into();
    };
    assert_eq!(allocation["nodeSelector"]["nodeSelectorTerms"][0]["matchFields"][0]["values"], json!(["two"]));
    let pair = |it: &Value| format!("{}={}", it["request"].text(), it["device"].text());
    Vec::from_iter(allocation["devices"]["results"].items().iter().map(pair)).join(" ")
}

fn at_least(memory: &str) -> Value {
    let expression = format!("device.capacity['gpu.test'].memory.compareTo(quantity('{memory}')) >= 0");
    json!([{"cel": {"expression": expression}}])
}

fn exactly(mut request: Value) -> Value {
    request["deviceClassName"] = "gpu".into();
    json!({"requests": [{"name": "r", "exactly": request}]})
}

#[test]
fn selectors_and_counts_choose_among_the_free_devices() {
    assert_eq!(allocate(exactly(json!({"selectors": at_least("2Gi")}))), "r=d");
    assert_eq!(allocate(exactly(json!({"count": 3}))), "r=a r=b r=d");
    for request in [json!({"count": 4}), json!({"allocationMode": "All"})] {
        assert!(allocate(exactly(request)).contains("2 cannot allocate all claims"));
    }
    let broken = json!([{"cel": {"expression": "device.attributes['gpu.test'].colour == 'red'"}}]);
    assert!(allocate(exactly(json!({"selectors": broken}))).contains("CEL runtime error"));
}

#[test]
fn an_administrator_gets_devices_that_are_in_use() {
    assert_eq!(allocate(exactly(json!({"allocationMode": "All", "adminAccess": true}))), "r=a r=b r=c r=d");
}

#[test]
fn a_constraint_makes_the_search_go_back() {
    let mut devices = exactly(json!({"count": 2}));
    devices["constraints"] = json!([{"matchAttribute": "gpu.test/bus"}]);
    assert_eq!(allocate(devices), "r=b r=d");
}

#[test]
fn the_first_entry_of_a_list_that_can_be_met_is_taken() {
    let entry = |(name, memory)| json!({"name": name, "deviceClassName": "gpu", "selectors": at_least(memory)});
    let list = [("large", "8Gi"), ("medium", "4Gi"), ("small", "1Gi")].map(entry);
    assert_eq!(allocate(json!({"requests": [{"name": "r", "firstAvailable": list}]})), "r/medium=d");
}
