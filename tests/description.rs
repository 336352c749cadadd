//! How the API describes itself, and the clients that depend on that.

use serde_json::Value;

use crate::support::{Cluster, Outcome, Response};

const CHART: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/description/chart");

fn header<'a>(response: &'a Response, name: &str) -> &'a str {
    response.headers.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')).unwrap().trim()
}

#[test]
fn discovery_comes_in_one_answer_that_can_be_cached() {
    let cluster = Cluster::api_only();
    let accept = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";
    let ask = || cluster.request("GET", "/apis").header("accept", accept);
    let answer = ask().send();
    assert_eq!(answer.expect(200)["kind"], "APIGroupDiscoveryList");
    assert_eq!(ask().header("if-none-match", header(&answer, "etag")).send().code, 304);
    assert_eq!(cluster.request("GET", "/apis").send().expect(200)["kind"], "APIGroupList");

    let listed = cluster.try_kubectl("api-resources -v=6", "");
    assert!(
        !listed.stderr.contains("/apis/apps/v1"),
        "kubectl fell back on a request for each group: {}",
        listed.stderr
    );
    let rows: Vec<_> = listed.ok().lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    assert!(rows.contains(&"deployments deploy apps/v1 true Deployment".into()), "{rows:?}");
    for path in cluster.request("GET", "/").send().expect(200)["paths"].as_array().unwrap() {
        assert_eq!(cluster.request("GET", path.as_str().unwrap()).send().code, 200, "{path}");
    }
}

fn assert_references_resolve(value: &Value, document: &Value) {
    if let Some(target) = value["$ref"].as_str() {
        assert!(document.pointer(&target[1..]).is_some(), "{target}");
    }
    let children =
        value.as_object().into_iter().flat_map(|fields| fields.values()).chain(value.as_array().into_iter().flatten());
    children.for_each(|child| assert_references_resolve(child, document));
}

#[test]
fn openapi_documents_are_whole_and_cached_by_their_hash() {
    let cluster = Cluster::api_only();
    let index = cluster.request("GET", "/openapi/v3").send().expect(200);
    let url = index["paths"]["apis/apps/v1"]["serverRelativeURL"].as_str().unwrap();
    let answer = cluster.request("GET", url).send();
    assert!(header(&answer, "cache-control").contains("immutable"));
    assert_eq!(cluster.request("GET", url).header("if-none-match", header(&answer, "etag")).send().code, 304);
    assert_eq!(header(&cluster.request("GET", "/openapi/v3/apis/apps/v1?hash=OLD").send(), "location"), url);

    let apps = answer.expect(200);
    assert_references_resolve(&apps, &apps);
    let patch = &apps["paths"]["/apis/apps/v1/namespaces/{namespace}/deployments/{name}/scale"]["patch"];
    assert_eq!(patch["operationId"], "patchAppsV1NamespacedDeploymentScale");
    assert!(patch["requestBody"]["content"]["application/apply-patch+yaml"].is_object());
    let property =
        |of: &str, name: &str| &apps["components"]["schemas"][format!("io.k8s.api.core.v1.{of}")]["properties"][name];
    assert_eq!(property("PodSpec", "containers")["x-kubernetes-list-map-keys"][0], "name");
    assert_eq!(property("ContainerPort", "protocol")["default"], "TCP");

    let whole = cluster.request("GET", "/openapi/v2").send().expect(200);
    assert_references_resolve(&whole, &whole);
    let definitions = whole["definitions"].as_object().unwrap().iter();
    let kinds =
        definitions.filter(|(name, it)| !name.ends_with("List") && it["x-kubernetes-group-version-kind"].is_array());
    let silent: Vec<_> = kinds.filter(|(_, it)| it["description"].is_null()).map(|(name, _)| name).collect();
    assert_eq!(silent, ["io.k8s.apimachinery.pkg.apis.meta.v1.WatchEvent"]);
    cluster.request("GET", "/openapi/v2").header("accept", "text/html").send().expect(406);
}

#[test]
fn explain_describes_fields_from_either_version_of_openapi() {
    let cluster = Cluster::api_only();
    for output in ["plaintext", "plaintext-openapiv2"] {
        let text = cluster.kubectl(&format!("explain deployment.spec.template.spec.containers --output {output}"));
        for part in ["imagePullPolicy\t<string>", "Image pull policy.", "name\t<string> -required-"] {
            assert!(text.contains(part), "{output} lacks {part:?}: {text}");
        }
    }
    assert!(cluster.kubectl("explain pod.spec.restartPolicy").contains("ENUM:\n    Always"));
}

#[test]
fn kubectl_applies_a_list_shows_a_difference_and_edits() {
    let cluster = Cluster::api_only();
    let list = |field: &str, colour: &str| {
        format!(
            "apiVersion: v1\nkind: List\nitems:\n- {{apiVersion: v1, kind: ConfigMap, metadata: {{name: paint}}, {field}: {{colour: {colour}}}}}"
        )
    };
    cluster.apply(&list("data", "red"));
    cluster.try_kubectl("apply -f -", &list("date", "red")).fails_with(&["unknown field \"date\""]);
    assert_eq!(cluster.try_kubectl("diff -f -", &list("data", "red")).ok(), "");
    let difference = cluster.try_kubectl("diff -f -", &list("data", "blue"));
    assert!(difference.code == 1 && difference.stdout.contains("+  colour: blue"), "{difference:?}");
    cluster.exec(&["env", "KUBE_EDITOR=sed -i s/red/green/", "kubectl", "edit", "configmap", "paint"], b"").ok();
    assert_eq!(cluster.get("configmap paint")["data"]["colour"], "green");
}

fn helm(cluster: &Cluster, arguments: &[&str]) -> Outcome {
    let homes =
        ["CACHE", "CONFIG", "DATA"].map(|kind| format!("HELM_{kind}_HOME={}", cluster.scratch("helm").display()));
    cluster.exec(&[&["env", &homes[0], &homes[1], &homes[2], "helm"], arguments].concat(), b"")
}

#[test]
fn helm_installs_upgrades_rolls_back_and_uninstalls() {
    let cluster = Cluster::api_only();
    let state = || {
        let greeting = cluster.kubectl("get deployments -o jsonpath={..env[0].value}");
        (greeting, cluster.kubectl("get service demo --ignore-not-found -o name"))
    };
    helm(&cluster, &["install", "demo", CHART]).ok();
    assert_eq!(state(), ("hello".into(), "service/demo".into()));
    helm(&cluster, &["upgrade", "demo", CHART, "--set", "greeting=ahoy,service=false"]).ok();
    assert_eq!(state(), ("ahoy".into(), String::new()));
    helm(&cluster, &["rollback", "demo", "1"]).ok();
    assert_eq!(state(), ("hello".into(), "service/demo".into()));
    let misspelt = helm(&cluster, &["upgrade", "demo", CHART, "--set", "pullField=pullPolicy"]);
    assert!(misspelt.stderr.contains("pullPolicy"), "{misspelt:?}");
    helm(&cluster, &["uninstall", "demo"]).ok();
    assert_eq!(state(), (String::new(), String::new()));
}
