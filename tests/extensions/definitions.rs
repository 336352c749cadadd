use serde_json::json;

use super::{Server, WIDGETS, define, merge, widget};
use crate::support::{Background, Cluster, eventually};

#[test]
fn objects_are_pruned_defaulted_checked_and_shown() {
    let cluster = Cluster::api_only();
    define(&cluster, WIDGETS);
    cluster
        .try_kubectl("create -f -", &widget("a", &json!({"shape": 1})))
        .fails_with(&["unknown field \"spec.shape\""]);
    cluster.try_kubectl("create --validate=false -f -", &widget("a", &json!({"shape": 1}))).ok();
    assert_eq!(cluster.get("wd a")["spec"], json!({"size": 1, "colour": "grey"}));
    cluster.try_kubectl("create -f -", &widget("b", &json!({"colour": "Red", "size": 11}))).fails_with(&[
        "should match",
        "spec.size",
        "11 is too big",
    ]);
    cluster.apply(&widget("b", &json!({"colour": "red"})));
    merge(&cluster, "wd b", &json!({"spec": {"colour": "blue"}})).fails_with(&["paint is for ever"]);
    assert_eq!(cluster.kubectl("get widgets --field-selector=spec.colour=red"), "NAME   COLOUR\nb      red");
    for form in ["plaintext", "plaintext-openapiv2"] {
        assert!(cluster.kubectl(&format!("explain widget.spec.size -o {form}")).contains("How many there are."));
    }

    cluster.kubectl("scale widget a --replicas=3");
    merge(&cluster, "wd a --subresource=status", &json!({"spec": {"size": 9}, "status": {"size": 2}})).ok();
    cluster.dev(&["restart", Cluster::NAME]).ok();
    let scaled = cluster.get("wd a");
    assert_eq!([&scaled["spec"]["size"], &scaled["status"]["size"], &scaled["metadata"]["generation"]], [3, 2, 2]);
}

#[test]
fn a_new_schema_gives_old_objects_its_defaults_and_spares_what_they_leave_alone() {
    let cluster = Cluster::api_only();
    define(&cluster, WIDGETS);
    cluster.apply(&widget("old", &json!({"colour": "red"})));
    define(
        &cluster,
        &WIDGETS
            .replace("^[a-z]+$", "^grey$")
            .replace("  ports:", "  worn: {type: boolean, default: true}\n              ports:"),
    );
    assert_eq!(cluster.get("wd old")["spec"]["worn"], true);
    merge(&cluster, "wd old", &json!({"spec": {"size": 2}})).ok();
    cluster.try_kubectl("create -f -", &widget("new", &json!({"colour": "red"}))).fails_with(&["should match"]);
}

#[test]
fn two_appliers_share_a_list_by_its_keys() {
    let cluster = Cluster::api_only();
    define(&cluster, WIDGETS);
    let apply = |manager: &str, ports| {
        cluster.try_kubectl(
            &format!("apply --server-side --field-manager={manager} -f -"),
            &widget("a", &json!({"ports": ports})),
        )
    };
    apply("one", json!([{"name": "web", "port": 80}])).ok();
    apply("two", json!([{"name": "dns", "port": 53}])).ok();
    apply("two", json!([{"name": "web", "port": 81}])).fails_with(&["conflict with \"one\""]);
    apply("one", json!([])).ok();
    assert_eq!(cluster.get("wd a")["spec"]["ports"], json!([{"name": "dns", "port": 53}]));
}

#[test]
fn unsound_definitions_are_refused() {
    let cluster = Cluster::api_only();
    for (sound, unsound, complaint) in [
        ("self.size <= 10", "self.sise <= 10", "undefined field 'sise'"),
        ("self.size <= 10", "self.size", "must evaluate to bool"),
        ("^[a-z]+$", "((a{999}){999}){999}", "valid regular expression"),
        ("default: grey", "default: Grey", "should match"),
        ("port: {type: integer}", "port: {}", "properties[port].type: Required"),
        ("required: [name], ", "", "must have a default or be a required property"),
        ("example.com", "example.k8s.io", "protected groups"),
    ] {
        cluster.try_kubectl("create -f -", &WIDGETS.replace(sound, unsound)).fails_with(&[complaint]);
    }
}

#[test]
fn a_definition_goes_after_its_objects_and_frees_its_names() {
    let cluster = Cluster::up(&["--no-node"]);
    define(&cluster, WIDGETS);
    cluster.apply(&WIDGETS.replace("widgets", "gadgets").replace("Widget", "Gadget"));
    cluster.kubectl("wait --for=condition=NamesAccepted=false crd/gadgets.example.com --timeout=100s");
    cluster.apply(&(widget("held", &json!({})) + "\n---\n" + &widget("free", &json!({}))));
    merge(&cluster, "wd held", &json!({"metadata": {"finalizers": ["example.com/hold"]}})).ok();
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": "free", "uid": cluster.get("wd free")["metadata"]["uid"]});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "owned", "ownerReferences": [owner]}})
            .to_string(),
    );

    cluster.kubectl("delete crd widgets.example.com --wait=false");
    cluster.try_kubectl("create -f -", &widget("late", &json!({}))).fails_with(&["terminating"]);
    eventually("only the held one is left", || {
        (cluster.kubectl("get widgets,secrets -o name") == "widget.example.com/held").then_some(())
    });
    merge(&cluster, "widget held", &json!({"metadata": {"finalizers": null}})).ok();
    cluster.kubectl("wait --for=condition=Established crd/gadgets.example.com --timeout=100s");
    cluster.request("GET", "/apis/example.com/v1/widgets").send().expect(404);
}

#[test]
fn a_webhook_converts_between_versions() {
    let cluster = Cluster::api_only();
    let server = Server::start(&cluster);
    let version = |name: &str, field: &str| {
        json!({
            "name": name, "served": true, "storage": name == "v1", "selectableFields": [{"jsonPath": format!(".spec.{field}")}],
            "schema": {"openAPIV3Schema": {"type": "object", "properties": {"spec": {"type": "object", "properties": {field: {"type": "integer"}}}}}},
        })
    };
    define(&cluster, WIDGETS);
    let webhook = json!({"clientConfig": server.client_config("/convert"), "conversionReviewVersions": ["v1"]});
    let spec = json!({"versions": [version("v1", "size"), version("v2", "length")], "conversion": {"strategy": "Webhook", "webhook": webhook}});
    merge(&cluster, "crd widgets.example.com", &json!({"spec": spec})).ok();
    cluster.apply(
        &(widget("a", &json!({"size": 4})) + "\n---\n" + &widget("b", &json!({"length": 5})).replace("/v1", "/v2")),
    );
    assert_eq!(cluster.get("widgets.v1.example.com b")["spec"], json!({"size": 5}));
    let selected = cluster.get("widgets.v2.example.com --field-selector=spec.length=4");
    assert_eq!((&selected["items"][0]["spec"], selected["items"].get(1)), (&json!({"length": 4}), None));

    cluster.kubectl("delete endpointslice far");
    cluster.try_kubectl("get widgets.v2.example.com a", "").fails_with(&["conversion webhook", "no endpoints"]);
    cluster.kubectl("get widgets.v1.example.com a");
}

#[test]
fn a_kopf_operator_reconciles_and_finalizes() {
    let cluster = Cluster::up(&["--no-node"]);
    define(&cluster, WIDGETS);
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/extensions/widget_operator.py");
    let _operator = Background(
        cluster
            .command("python3")
            .args(["-B", "-m", "kopf", "run", "--standalone", "--quiet", "-A", program])
            .spawn()
            .unwrap(),
    );
    for size in [2, 3] {
        cluster.apply(&widget("a", &json!({"size": size})));
        cluster.kubectl(&format!("wait --for=jsonpath={{.status.size}}={size} widget/a --timeout=100s"));
        assert_eq!(cluster.get("configmap a")["data"]["size"], size.to_string());
    }
    cluster.kubectl("delete widget a");
    cluster.kubectl("get configmap a-was-here");
    cluster.kubectl("wait --for=delete configmap/a --timeout=100s");
}

#[test]
fn a_json_patch_can_test_that_there_are_no_finalizers_yet() {
    let cluster = Cluster::api_only();
    define(&cluster, WIDGETS);
    cluster.apply(&widget("a", &json!({})));
    let path = "/metadata/finalizers";
    let patch =
        json!([{"op": "test", "path": path, "value": null}, {"op": "add", "path": path, "value": ["example.com/a"]}]);
    let send = || cluster.try_kubectl("patch widget a --type=json --patch-file=/dev/stdin", &patch.to_string());
    send().ok();
    send().fails_with(&["invalid"]);
}
