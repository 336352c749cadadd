//! Data in, requests out.

use coracle_api::Key;
use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_api::time::{self, Timestamp};
use coracle_client::driver::{Controller, Memo, Plan};
use coracle_client::{Request, Snapshot, Verb};
use serde_json::{Value, json};

pub fn at(seconds: i64) -> Timestamp {
    time::after(Timestamp::UNIX_EPOCH, seconds)
}

/// `id` is `apiVersion/Kind/name`. The object is in the namespace `ns`, has its name as UID, and `rest` merged in.
pub fn object(id: &str, rest: Value) -> Value {
    let (rest_of_id, name) = id.rsplit_once('/').unwrap();
    let (api_version, kind) = rest_of_id.rsplit_once('/').unwrap();
    let metadata = json!({"name": name, "namespace": "ns", "uid": name});
    with(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}), rest)
}

/// As [`object`], in no namespace.
pub fn cluster_object(id: &str, rest: Value) -> Value {
    with(object(id, rest), json!({"metadata": {"namespace": null}}))
}

pub fn with(mut object: Value, patch: Value) -> Value {
    PatchKind::Merge.apply(&mut object, &patch, None).unwrap();
    object
}

pub fn stamp(seconds: i64) -> String {
    time::format(at(seconds))
}

/// The status of a pod that has been ready since the epoch.
pub fn running() -> Value {
    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True", "lastTransitionTime": stamp(0)}]})
}

pub fn template(image: &str) -> Value {
    json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "web", "image": image}]}})
}

/// Objects that plans are carried out on, for tests that take several steps.
pub struct World {
    pub objects: Vec<Value>,
    pub now: i64,
    memo: Option<Memo>,
    created: usize,
}

impl World {
    pub fn new(objects: &[Value]) -> Self {
        Self { objects: objects.to_vec(), now: 0, memo: None, created: 0 }
    }

    pub fn all(&self, kind: &str) -> Vec<&Value> {
        self.objects.iter().filter(|object| object["kind"] == kind).collect()
    }

    pub fn names(&self, kind: &str) -> Vec<&str> {
        self.all(kind).iter().map(|object| object["metadata"]["name"].text()).collect()
    }

    /// Of the pods, in the order of their names.
    pub fn images(&self) -> Vec<&str> {
        let mut pods = self.all("Pod");
        pods.sort_by_key(|pod| pod["metadata"]["name"].text());
        pods.iter().map(|pod| pod["spec"]["containers"][0]["image"].text()).collect()
    }

    /// Merges `patch` into the objects of a kind whose names begin with `prefix`.
    pub fn edit(&mut self, kind: &str, prefix: &str, patch: Value) {
        let is_meant = |it: &&mut Value| it["kind"] == kind && it["metadata"]["name"].text().starts_with(prefix);
        self.objects.iter_mut().filter(is_meant).for_each(|object| *object = with(object.take(), patch.clone()));
    }

    pub fn plan(&mut self, controller: &dyn Controller, key: &Key) -> Plan {
        let mut snapshot = Snapshot::from_objects(&self.objects);
        snapshot.memo = self.memo.take();
        let plan = controller.plan(key, &snapshot, at(self.now));
        self.memo.clone_from(&plan.memo);
        plan
    }

    /// Forgets the memo.
    pub fn restart(&mut self) {
        self.memo = None;
    }

    /// Plans until there is nothing to do. Returns that last plan.
    pub fn settle(&mut self, controller: &dyn Controller, key: &Key) -> Plan {
        for _ in 0..50 {
            let plan = self.plan(controller, key);
            if plan.requests().next().is_none() {
                return plan;
            }
            plan.requests().for_each(|request| self.carry_out(request));
        }
        panic!("still planning {:?}", summary(&self.plan(controller, key)));
    }

    pub fn carry_out(&mut self, request: &Request) {
        let resource = &request.resource;
        let is_meant = |it: &Value| it["kind"] == resource.kind && it["metadata"]["name"] == *request.key.name;
        match (&request.verb, self.objects.iter_mut().find(|it| is_meant(it))) {
            (Verb::Create(body), found) => {
                assert!(found.is_none(), "{} exists", request.key);
                self.created += 1;
                let generated = format!("{}{}", body["metadata"]["generateName"].text(), self.created);
                let name = body["metadata"]["name"].as_str().unwrap_or(&generated);
                let metadata =
                    json!({"name": name, "uid": format!("uid-{}", self.created), "creationTimestamp": stamp(self.now)});
                let head = json!({"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata});
                let mut object = with(body.clone(), head);
                coracle_api::schema::normalize(&mut object, resource.schema.unwrap()).unwrap();
                self.objects.push(object);
            }
            (Verb::Update(body), Some(object)) => *object = body.clone(),
            (Verb::Patch(format, patch), Some(object)) => format.apply(object, patch, resource.schema).unwrap(),
            (Verb::Delete(_), Some(object)) => object["metadata"].or_set("deletionTimestamp", stamp(self.now)),
            _ => {}
        }
        let is_held = |metadata: &Value| metadata["finalizers"].items().iter().next().is_some();
        self.objects
            .retain(|it| !is_meant(it) || it["metadata"]["deletionTimestamp"].is_null() || is_held(&it["metadata"]));
    }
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
    let line = |request: &Request| {
        format!("{} {}/{} {}", request.verb.name(), request.resource.plural, request.key.name, request.subresource)
    };
    plan.requests().map(|request| line(request).trim().to_owned()).collect()
}

/// The bodies that the plan writes to one collection.
pub fn written<'a>(plan: &'a Plan, plural: &str) -> Vec<&'a Value> {
    let body = |request: &'a Request| match &request.verb {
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
