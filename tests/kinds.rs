//! The contract that every row of the kind table keeps.

use std::sync::{Mutex, PoisonError};

use coracle_api::codec::{Encoding, yaml};
use coracle_api::json::Json;
use serde_json::{Value, json};

use crate::support::{Cluster, Request, eventually};

const NAMESPACE: &str = "samples";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const MERGE: &str = "application/merge-patch+json";

/// A resource as discovery lists it.
struct Row<'a> {
    cluster: &'a Cluster,
    api_version: String,
    entry: &'a Value,
    collection: String,
}

impl Row<'_> {
    fn allows(&self, verb: &str) -> bool {
        self.entry["verbs"].texts().any(|own| own == verb)
    }

    fn request(&self, method: &str, rest: &str) -> Request<'_> {
        self.cluster.request(method, &format!("{}{rest}", self.collection))
    }

    fn complete(&self, mut sample: Value) -> Value {
        sample["apiVersion"] = self.api_version.as_str().into();
        sample["kind"] = self.entry["responseKind"]["kind"].clone();
        if !sample["kind"].text().ends_with("Review") {
            sample["metadata"].or_set("name", "sample");
            sample["metadata"]["labels"] = json!({"sample": "yes"});
        }
        sample
    }

    fn check_reads(&self, path: &str, created: &Value) {
        assert_eq!(&self.request("GET", path).send().expect(200), created);
        let answer = self.request("GET", path).header("accept", Encoding::Protobuf.media_type()).send();
        assert!(answer.body.starts_with(b"k8s\0"), "{answer:?}");
        let echoed = self.request("PUT", path).body(Encoding::Protobuf.media_type(), answer.body).send().expect(200);
        assert_eq!(&echoed, created, "protobuf carries the whole object both ways");

        let list = self.request("GET", "?labelSelector=sample").send().expect(200);
        assert_eq!(list["kind"], format!("{}List", created["kind"].text()));
        assert_eq!(
            list["items"].items().iter().map(|item| &item["metadata"]).collect::<Vec<_>>(),
            [&created["metadata"]]
        );
        let table = self.request("GET", path).header("accept", "application/json;as=Table;v=v1;g=meta.k8s.io");
        let table = table.send().expect(200);
        assert_eq!(table["rows"][0]["cells"].items().len(), table["columnDefinitions"].items().len());
        assert!(table["rows"][0]["cells"].items().contains(&created["metadata"]["name"]), "{table}");
    }

    fn check_writes(&self, path: &str, sample: &Value, mut object: Value) {
        object["metadata"]["labels"]["put"] = "yes".into();
        assert_eq!(self.request("PUT", path).json(&object).send().expect(200)["metadata"]["labels"]["put"], "yes");
        self.request("PUT", path).json(&object).send().expect(409);
        let labelled = |label: &str| json!({"metadata": {"labels": {label: "yes"}}});
        let mut applied = sample.clone();
        applied["metadata"]["labels"]["apply"] = "yes".into();
        for (label, media_type, patch) in [
            ("merge", MERGE, labelled("merge")),
            ("strategic", "application/strategic-merge-patch+json", labelled("strategic")),
            (
                "json",
                "application/json-patch+json",
                json!([{"op": "add", "path": "/metadata/labels/json", "value": "yes"}]),
            ),
            (
                "apply",
                "application/apply-patch+yaml",
                json!({"apiVersion": applied["apiVersion"], "kind": applied["kind"], "metadata": applied["metadata"]}),
            ),
        ] {
            let patched =
                self.request("PATCH", &format!("{path}?fieldManager={label}")).body(media_type, patch.to_string());
            assert_eq!(patched.send().expect(200)["metadata"]["labels"][label], "yes");
        }
        // The other subresources act on a node or have bodies of their own, and are tested where they are used.
        let is_view = |part: &&Value| part["verbs"] == json!(["get", "patch", "update"]);
        for part in self.entry["subresources"].items().iter().filter(is_view) {
            let path = format!("{path}/{}", part["subresource"].text());
            let view = self.request("GET", &path).send().expect(200);
            assert_eq!(view["kind"], part["responseKind"]["kind"]);
            assert_eq!(self.request("PUT", &path).json(&view).send().expect(200), view);
            assert_eq!(self.request("PATCH", &path).body(MERGE, "{}").send().expect(200), view);
        }
    }

    /// No controller runs, so the test lets go of what admission has protected.
    fn check_deletion(&self, path: &str, request: &str) {
        self.request("PATCH", path).body(MERGE, r#"{"metadata": {"finalizers": null}}"#).send().expect(200);
        self.request("DELETE", request).json(&json!({"propagationPolicy": "Background"})).send().expect(200);
        let left = self.request("GET", path).send();
        if self.entry["resource"] == "namespaces" {
            assert_eq!(left.expect(200)["status"]["phase"], "Terminating");
        } else if self.entry["resource"] == "customresourcedefinitions" {
            eventually("its objects and then it are gone", || {
                (self.request("GET", path).send().code == 404).then_some(())
            });
        } else {
            left.expect(404);
        }
    }

    /// Returns the revision from which a watch sees it all.
    fn check_life(&self, sample: &Value) -> String {
        let path = format!("/{}", sample["metadata"]["name"].text());
        let start = self.request("GET", "?limit=1").send().expect(200)["metadata"]["resourceVersion"].text().to_owned();
        let mut created = self.request("POST", "").json(sample).send().expect(201);
        let last_word = match created["kind"].text() {
            "FlowSchema" => Some("Dangling"),
            "ValidatingAdmissionPolicy" => Some("observedGeneration"),
            "CustomResourceDefinition" => Some("InitialNamesAccepted"),
            _ => None,
        };
        if let Some(word) = last_word {
            let read = || Some(self.request("GET", &path).send().expect(200));
            created = eventually("the server has set the status", || {
                read().filter(|it| it["status"].to_string().contains(word))
            });
        }
        assert_eq!(self.request("POST", "").json(sample).send().expect(409)["reason"], "AlreadyExists");
        self.check_reads(&path, &created);
        self.check_writes(&path, sample, created);
        self.check_deletion(&path, &path);
        if self.allows("deletecollection") {
            self.request("POST", "").json(sample).send().expect(201);
            self.check_deletion(&path, "?labelSelector=sample");
        }
        start
    }

    /// Returns the revision to watch from, if the resource can be watched.
    fn check(&self, sample: Option<&Value>) -> Option<String> {
        if !self.allows("create") {
            let list = self.request("GET", "").send().expect(200);
            assert_eq!(list["kind"], format!("{}List", self.entry["responseKind"]["kind"].text()));
            for name in list["items"].items().iter().map(|item| item["metadata"]["name"].text()) {
                assert_eq!(self.request("GET", &format!("/{name}")).send().expect(200)["metadata"]["name"], name);
            }
            return None;
        }
        let mut sample = self.complete(sample.expect("discovery lists a resource that has no sample").clone());
        if self.allows("watch") {
            return Some(self.check_life(&sample));
        } else if self.entry["resource"] == "bindings" {
            sample["metadata"] = json!({"name": "unbound"});
            self.cluster.kubectl(&format!("run unbound --image sample --namespace {NAMESPACE}"));
            self.request("POST", "").json(&sample).send().expect(201);
            assert_eq!(self.cluster.get(&format!("pod unbound --namespace {NAMESPACE}"))["spec"]["nodeName"], "node");
        } else {
            let answer = self.request("POST", "").json(&sample).send().expect(201);
            assert!(answer["kind"] == sample["kind"] && answer["status"].is_object(), "{answer}");
            self.request("GET", "").send().expect(405);
        }
        None
    }

    fn check_watch(&self, start: &str) {
        let events =
            self.request("GET", &format!("?watch=1&timeoutSeconds=1&labelSelector=sample&resourceVersion={start}"));
        let events: Vec<Value> = events.send().text().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert!(events.iter().all(|event| event["object"]["apiVersion"] == self.api_version), "{events:?}");
        let mut types: Vec<_> = events.iter().map(|event| event["type"].text()).collect();
        types.dedup();
        let expected = ["ADDED", "MODIFIED", "DELETED"];
        assert!(
            types.starts_with(&expected[..if self.allows("deletecollection") { 3 } else { 2 }]),
            "{}: {types:?}",
            self.collection
        );
    }
}

#[test]
fn every_verb_works_on_every_resource() {
    let cluster = Cluster::api_only();
    let samples = yaml::decode(include_bytes!("kinds/samples.yaml")).unwrap();
    cluster.kubectl(&format!("create namespace {NAMESPACE}"));
    cluster.kubectl(&format!("create serviceaccount default --namespace {NAMESPACE}"));
    let lists = ["/api", "/apis"]
        .map(|root| (root, cluster.request("GET", root).header("accept", AGGREGATED).send().expect(200)));
    let mut rows = Vec::new();
    for (root, group) in
        lists.iter().flat_map(|(root, list)| list["items"].items().iter().map(move |group| (root, group)))
    {
        for version in group["versions"].items() {
            let api_version = [&group["metadata"]["name"], &version["version"]]
                .iter()
                .filter_map(|part| part.as_str())
                .collect::<Vec<_>>()
                .join("/");
            for entry in version["resources"].items() {
                let scope =
                    if entry["scope"] == "Namespaced" { format!("namespaces/{NAMESPACE}/") } else { String::new() };
                let (plural, api_version) = (entry["resource"].text(), api_version.clone());
                let collection = format!("{root}/{api_version}/{scope}{plural}");
                let sample =
                    samples.get(format!("{plural}.{}", group["metadata"]["name"].text())).or(samples.get(plural));
                rows.push((Row { cluster: &cluster, api_version, entry, collection }, sample));
            }
        }
    }
    assert_eq!(rows.len(), coracle_api::Resource::builtin().len());
    let turn = Mutex::new(());
    // A thread for each row, so that one failure hides no other, and a watch can last its second beside the rest.
    std::thread::scope(|threads| {
        let turn = &turn;
        for (row, sample) in &rows {
            let thread = std::thread::Builder::new().name(row.collection.clone());
            let check = move || {
                // The versions of a resource share its objects, so rows take turns.
                let alone = turn.lock().unwrap_or_else(PoisonError::into_inner);
                let start = row.check(*sample);
                drop(alone);
                start.inspect(|start| row.check_watch(start));
            };
            thread.spawn_scoped(threads, check).unwrap();
        }
    });
}

#[test]
fn a_signing_request_names_its_requester_and_is_approved() {
    let cluster = Cluster::api_only();
    let mut request = yaml::decode(include_bytes!("kinds/samples.yaml")).unwrap()["certificatesigningrequests"].take();
    request["metadata"] = json!({"name": "mine"});
    request["spec"]["username"] = "somebody-else".into();
    let created = cluster.request("POST", "/apis/certificates.k8s.io/v1/certificatesigningrequests").json(&request);
    let spec = created.send().expect(201)["spec"].take();
    assert!(
        spec["username"].text().ends_with("admin") && spec["groups"].texts().any(|it| it == "system:masters"),
        "{spec}"
    );
    cluster.kubectl("certificate approve mine");
    assert!(cluster.kubectl("get csr mine").ends_with("Approved"));
}

#[test]
fn admin_access_to_devices_needs_a_labelled_namespace() {
    let cluster = Cluster::api_only();
    let claim = "{apiVersion: resource.k8s.io/v1, kind: ResourceClaim, metadata: {name: all},
        spec: {devices: {requests: [{name: one, exactly: {deviceClassName: any, adminAccess: true}}]}}}";
    let claim = yaml::decode(claim.as_bytes()).unwrap().to_string();
    cluster.try_kubectl("create -f -", &claim).fails_with(&["resource.kubernetes.io/admin-access"]);
    cluster.kubectl("label namespace default resource.kubernetes.io/admin-access=true");
    cluster.try_kubectl("create -f -", &claim).ok();
}

#[test]
fn system_priority_classes_cannot_be_deleted() {
    Cluster::api_only().try_kubectl("delete priorityclass system-node-critical", "").fails_with(&["cannot be deleted"]);
}
