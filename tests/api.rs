//! The API's machinery, which is the same for every kind.

use serde_json::{Value, json};

use crate::support::{Cluster, Response};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";
const PROTOBUF: &str = "application/vnd.kubernetes.protobuf";

fn create_map(cluster: &Cluster, name: &str, labels: Value) -> Value {
    cluster.request("POST", MAPS).json(&json!({"metadata": {"name": name, "labels": labels}})).send().expect(201)
}

fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(|item| item["metadata"]["name"].as_str().unwrap()).collect()
}

fn events(watch: &Response) -> Vec<String> {
    let describe = |event: Value| {
        format!("{} {}", event["type"].as_str().unwrap(), event["object"]["metadata"]["name"].as_str().unwrap_or("-"))
    };
    watch.text().lines().map(|line| describe(serde_json::from_str(line).unwrap())).collect()
}

#[test]
fn strangers_get_only_health_and_version() {
    let cluster = Cluster::api_only();
    for protocol in ["--http1.1", "--http2"] {
        let code = |path: &str| cluster.request("GET", path).anonymously().with(&[protocol]).send().code;
        assert_eq!(
            ["/healthz", "/livez", "/readyz", "/version", "/api", MAPS].map(code),
            [200, 200, 200, 200, 401, 401]
        );
    }
    assert_ne!(cluster.exec(&["curl", "-s", "--noproxy", "*", "http://127.0.0.1:6443/version"], b"").code, 0);
}

#[test]
fn bad_requests_get_a_status() {
    let cluster = Cluster::api_only();
    let huge = json!({"metadata": {"name": "a"}, "data": {"a": "x".repeat(3 << 20)}}).to_string();
    let laughs =
        (1..30).fold("a0: &a0 [x, x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1));
    let cases = [
        ("application/json", "{\"metadata\":", 400, "BadRequest"),
        ("application/json", "[]", 400, "BadRequest"),
        ("application/json", "{\"kind\": \"Secret\"}", 400, "BadRequest"),
        ("application/json", "{\"data\": {\"a\": 1}}", 400, "BadRequest"),
        ("application/json", &"[".repeat(100_000), 400, "BadRequest"),
        ("application/json", "{\"metadata\": {\"name\": \"Not_A_Name\"}}", 422, "Invalid"),
        ("application/json", &huge, 413, "RequestEntityTooLarge"),
        ("application/yaml", "a: [", 400, "BadRequest"),
        ("application/yaml", &laughs, 400, "BadRequest"),
        (PROTOBUF, "k8s\0\x12\x7f", 400, "BadRequest"),
        ("text/csv", "a,b", 415, "UnsupportedMediaType"),
    ];
    for (media_type, body, code, reason) in cases {
        let status = cluster.request("POST", MAPS).body(media_type, body).send().expect(code);
        assert_eq!([&status["kind"], &status["reason"]], ["Status", reason]);
    }
    for path in
        ["/api/v1/minions", "/api/v1beta3/pods", "/apis/example.test/v1/widgets", "/apis/networking.k8s.io/v1alpha1"]
    {
        assert_eq!(cluster.request("GET", path).send().expect(404)["reason"], "NotFound");
    }
    assert!(names(&cluster.get("configmaps")).is_empty());
}

#[test]
fn yaml_and_protobuf_carry_the_same_object() {
    let cluster = Cluster::api_only();
    let yaml = "\u{feff}# a comment\r\nmetadata: {name: t, labels: &labels {a: b}}\r\ntemplate:\r\n  metadata: {labels: *labels}\r\n  spec:\r\n    hostPID: yes\r\n    \
                containers: [{name: c, image: i, resources: {limits: {cpu: 0.5}}}]\r\n    volumes: [{name: v, secret: {secretName: s, defaultMode: 0640}}]\r\n";
    let path = "/api/v1/namespaces/default/podtemplates";
    let created = cluster.request("POST", path).body("application/yaml", yaml).send().expect(201);
    let spec = &created["template"]["spec"];
    assert_eq!(
        json!([
            spec["hostPID"],
            spec["volumes"][0]["secret"]["defaultMode"],
            spec["containers"][0]["resources"]["limits"]["cpu"]
        ]),
        json!([true, 0o640, "500m"])
    );
    for media_type in [PROTOBUF, "application/yaml"] {
        let encoded = cluster.request("GET", &format!("{path}/t")).header("accept", media_type).send().body;
        assert_eq!(cluster.request("PUT", &format!("{path}/t")).body(media_type, encoded).send().expect(200), created);
    }
}

#[test]
fn pages_are_consistent_and_watches_follow_selectors() {
    let cluster = Cluster::api_only();
    for name in ["a", "b", "c"] {
        create_map(&cluster, name, json!({"colour": "red"}));
    }
    let first = cluster.request("GET", &format!("{MAPS}?limit=2")).send().expect(200);
    cluster.kubectl("label configmap b colour=blue --overwrite");
    cluster.kubectl("delete configmap c");
    create_map(&cluster, "d", json!({"colour": "red"}));
    cluster.kubectl("annotate configmap a seen=yes");
    let second = cluster
        .request("GET", &format!("{MAPS}?continue={}", first["metadata"]["continue"].as_str().unwrap()))
        .send()
        .expect(200);
    assert_eq!([names(&first), names(&second)].concat(), ["a", "b", "c"]);
    assert_eq!(names(&cluster.get("configmaps -l colour=red --field-selector metadata.name!=a")), ["d"]);

    let watch = |query: &str| {
        events(
            &cluster
                .request("GET", &format!("{MAPS}?watch=1&timeoutSeconds=1&labelSelector=colour%3Dred&{query}"))
                .send(),
        )
    };
    let since = format!("resourceVersion={}", first["metadata"]["resourceVersion"].as_str().unwrap());
    assert_eq!(watch(&since), ["DELETED b", "DELETED c", "ADDED d", "MODIFIED a"]);
    let streamed = watch("sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true");
    assert_eq!(streamed, ["ADDED a", "ADDED d", "BOOKMARK -", "BOOKMARK -"]);
    cluster.dev(&["restart", Cluster::NAME, "--kill"]).ok();
    assert_eq!(watch(&since), ["ERROR -"]);
}

#[test]
fn writes_respect_revisions_and_finalizers() {
    let cluster = Cluster::api_only();
    let (stale, path) = (create_map(&cluster, "a", json!({})), format!("{MAPS}/a"));
    let patch = |format: &str, patch: Value| {
        cluster.request("PATCH", &path).body(&format!("application/{format}+json"), patch.to_string()).send()
    };
    patch("merge-patch", json!({"metadata": {"finalizers": ["example.test/one"]}})).expect(200);
    let merged = patch("strategic-merge-patch", json!({"metadata": {"finalizers": ["example.test/two"]}})).expect(200);
    assert_eq!(merged["metadata"]["finalizers"].as_array().unwrap().len(), 2);
    assert_eq!(patch("merge-patch", json!({})).expect(200), merged, "a write that changes nothing takes no revision");
    cluster.request("PUT", &path).json(&stale).send().expect(409);
    patch("json-patch", json!([{"op": "test", "path": "/metadata/name", "value": "b"}])).expect(422);

    assert!(cluster.request("DELETE", &path).send().expect(200)["metadata"]["deletionTimestamp"].is_string());
    patch("json-patch", json!([{"op": "remove", "path": "/metadata/finalizers"}])).expect(200);
    cluster.request("GET", &path).send().expect(404);
}

#[test]
fn a_service_keeps_its_address_and_port_to_itself() {
    let cluster = Cluster::api_only();
    let create = |name: &str, address: &str, port: u16| {
        cluster.try_kubectl(
            "create -f -",
            &json!({
                "apiVersion": "v1", "kind": "Service", "metadata": {"name": name},
                "spec": {"type": "NodePort", "clusterIP": address, "ports": [{"port": 80, "nodePort": port}]},
            })
            .to_string(),
        )
    };
    create("first", "10.43.0.50", 30080).ok();
    cluster.dev(&["restart", Cluster::NAME, "--kill"]).ok();
    create("second", "10.43.0.50", 30081).fails_with(&["provided IP is already allocated"]);
    create("second", "10.43.0.51", 30080).fails_with(&["provided port is already allocated"]);
    assert_eq!(names(&cluster.get("ipaddresses")), ["10.43.0.1", "10.43.0.50"]);
    cluster.kubectl("delete service first kubernetes --wait=false");
    create("second", "10.43.0.50", 30080).ok();
    cluster.kubectl("wait --for=create service/kubernetes");
}

#[test]
fn a_stored_service_range_that_differs_from_the_flag_is_kept_and_reported() {
    let cluster = Cluster::api_only();
    let other = Cluster::up(&["--api-only", "--", "--service-cidr", "10.96.0.0/24"]);
    other.dev(&["stop", Cluster::NAME]).ok();
    std::fs::rename(cluster.folder().join("data"), cluster.scratch("unused-data")).unwrap();
    cluster
        .exec(&["cp", "-a", other.folder().join("data").to_str().unwrap(), cluster.folder().to_str().unwrap()], b"")
        .ok();
    cluster.dev(&["restart", Cluster::NAME, "--kill"]).ok();
    let is_reported = || cluster.kubectl("get events").contains("KubernetesDefaultServiceCIDRInconsistent");
    crate::support::eventually("it is reported", || is_reported().then_some(()));
    assert_eq!(cluster.get("servicecidr kubernetes")["spec"]["cidrs"], json!(["10.96.0.0/24"]));
}
