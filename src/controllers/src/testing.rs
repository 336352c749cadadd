//! Data in, requests out.

use coracle_api::Key;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Snapshot, Verb};
use serde_json::{Value, json};

pub fn at(seconds: i64) -> Timestamp {
    time::after(Timestamp::UNIX_EPOCH, seconds)
}

/// `id` is `apiVersion/Kind/name`. The object is in the namespace `ns`, has its name as UID, and `rest` merged in.
pub fn object(id: &str, rest: Value) -> Value {
    let (rest_of_id, name) = id.rsplit_once('/').unwrap();
    let (api_version, kind) = rest_of_id.rsplit_once('/').unwrap();
    let mut object =
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": "ns", "uid": name}});
    coracle_api::patch::PatchKind::Merge.apply(&mut object, &rest, None).unwrap();
    object
}

pub fn owned_by(owner: &Value) -> Value {
    let metadata = &owner["metadata"];
    json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": metadata["name"], "uid": metadata["uid"], "controller": true, "blockOwnerDeletion": true}])
}

pub fn plan(controller: &dyn Controller, key: &Key, objects: &[Value], now: Timestamp) -> Plan {
    controller.plan(key, &Snapshot::from_objects(objects), now)
}

/// Such as `update replicasets/web status`.
pub fn summary(plan: &Plan) -> Vec<String> {
    let line = |request: &coracle_client::Request| {
        format!("{} {}/{} {}", request.verb.name(), request.resource.plural, request.key.name, request.subresource)
    };
    plan.requests().map(|request| line(request).trim().to_owned()).collect()
}

/// The bodies that the plan writes to one collection.
pub fn written<'a>(plan: &'a Plan, plural: &str) -> Vec<&'a Value> {
    let body = |request: &'a coracle_client::Request| match &request.verb {
        Verb::Create(body) | Verb::Update(body) | Verb::Patch(_, body) if request.resource.plural == plural => {
            Some(body)
        }
        _ => None,
    };
    plan.requests().filter_map(body).collect()
}

pub fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    object["status"]["conditions"].items().iter().find(|condition| condition["type"] == kind).unwrap()
}
