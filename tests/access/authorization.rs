use serde_json::{Value, json};

use super::{api_with, bearing, code, start};
use crate::support::{Cluster, eventually};

const DEFAULT: &str = "/api/v1/namespaces/default";

/// Gives `user` one more rule in the namespace `default`. `rule` is flags of `kubectl create role`.
fn grant(cluster: &Cluster, user: &str, name: &str, rule: &str) {
    cluster.kubectl(&format!("create role {name} {rule}"));
    cluster.kubectl(&format!("create rolebinding {name} --role {name} --user {user}"));
}

#[test]
fn a_binding_counts_from_the_next_request_and_in_its_namespace_alone() {
    let cluster = api_with(&[]);
    let pods = format!("{DEFAULT}/pods");
    let refusal = bearing(&cluster, "ada", "GET", &format!("{pods}/web/log")).send().expect(403);
    let wording = r#"pods "web" is forbidden: User "ada" cannot get resource "pods/log" in API group "" in the namespace "default""#;
    assert_eq!((&refusal["message"], &refusal["details"]), (&json!(wording), &json!({"name": "web", "kind": "pods"})));

    cluster.kubectl("create rolebinding readers --clusterrole reader --group ops");
    cluster
        .try_kubectl("get pods --as ada --as-group ops", "")
        .fails_with(&["RBAC: clusterrole", "\"reader\" not found"]);
    cluster.kubectl("create clusterrole reader --verb get,list --resource pods,namespaces");
    assert_eq!([code(&cluster, "ada", "GET", &pods), code(&cluster, "ada", "GET", DEFAULT)], [200, 200]);
    assert_eq!([code(&cluster, "bob", "GET", &pods), code(&cluster, "ada", "DELETE", &pods)], [403, 403]);
    for elsewhere in ["/api/v1/pods", "/api/v1/namespaces/kube-system/pods", "/api/v1/namespaces"] {
        assert_eq!(code(&cluster, "ada", "GET", elsewhere), 403, "{elsewhere}");
    }
    for smuggled in ["namespaces", "namespaces/kube-system"] {
        assert_eq!(code(&cluster, "ada", "GET", &format!("{DEFAULT}/{smuggled}")), 404, "{smuggled}");
    }
    cluster.kubectl("delete rolebinding readers");
    assert_eq!(code(&cluster, "ada", "GET", &pods), 403);
}

#[test]
fn selectors_sessions_and_creating_writes_are_authorised_as_what_they_do() {
    let cluster = api_with(&[]);
    grant(&cluster, "ada", "one", "--verb list,watch,deletecollection --resource configmaps --resource-name one");
    let selecting =
        |method, query| code(&cluster, "ada", method, &format!("{DEFAULT}/configmaps?fieldSelector=metadata.{query}"));
    assert_eq!(["name=one", "name=one&watch=1&timeoutSeconds=1"].map(|query| selecting("GET", query)), [200, 200]);
    assert_eq!(
        [selecting("GET", "name=two"), selecting("GET", "name!=one"), selecting("DELETE", "name=one")],
        [403; 3]
    );

    grant(&cluster, "ada", "get", "--verb get --resource pods/exec,pods/attach");
    grant(&cluster, "bob", "create", "--verb create --resource pods/exec,pods/attach");
    for session in ["exec", "attach"] {
        let open = |user| code(&cluster, user, "GET", &format!("{DEFAULT}/pods/absent/{session}?command=sh&stdout=1"));
        assert_eq!([open("ada"), open("bob")], [403, 404]);
    }

    grant(&cluster, "ada", "edit", "--verb update,patch --resource leases");
    let write = |method, media_type, name: &str| {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/default/leases/{name}?fieldManager=test");
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": name}});
        bearing(&cluster, "ada", method, &path).body(media_type, lease.to_string()).send().code
    };
    let create =
        || [write("PUT", "application/json", "put"), write("PATCH", "application/apply-patch+yaml", "applied")];
    assert_eq!(create(), [403, 403]);
    grant(&cluster, "ada", "make", "--verb create --resource leases");
    assert_eq!(create(), [201, 201]);
}

#[test]
fn nobody_grants_more_than_they_hold_without_leave_to() {
    let cluster = api_with(&[]);
    grant(&cluster, "ada", "delegate", "--verb create --resource roles,rolebindings");
    grant(&cluster, "ada", "reader", "--verb get --resource pods");
    let as_ada = |command: &str| cluster.try_kubectl(&format!("create {command} --as ada"), "");
    as_ada("role narrow --verb get --resource pods --resource-name web").ok();
    as_ada("rolebinding narrow --role narrow --user bob").ok();
    let (wide, admin) =
        ("role wide --verb get,list,watch --resource pods", "rolebinding admin --clusterrole cluster-admin --user bob");
    as_ada(wide).fails_with(&["not currently held", r#"{APIGroups:[""], Resources:["pods"], Verbs:["list" "watch"]}"#]);
    as_ada(admin).fails_with(&["not currently held"]);
    as_ada("rolebinding early --role future --user ada").fails_with(&["\"future\" not found"]);
    grant(&cluster, "ada", "escalate", "--verb escalate --resource roles");
    as_ada(wide).ok();
    grant(&cluster, "ada", "bind", "--verb bind --resource clusterroles --resource-name cluster-admin");
    as_ada(admin).ok();

    cluster.kubectl("create clusterrole maker --verb create --resource clusterroles");
    cluster.kubectl("create clusterrolebinding maker --clusterrole maker --user ada");
    as_ada("clusterrole all --aggregation-rule kubernetes.io/bootstrapping=rbac-defaults")
        .fails_with(&["aggregationRule"]);
}

#[test]
fn admin_edit_and_view_gather_their_rules() {
    let cluster = start(Cluster::unstarted(), "--no-node", &[]);
    let may = |user, what| cluster.try_kubectl(&format!("auth can-i {what} --as {user}"), "").code == 0;
    // The controller runs in the server's process, so it needs no role to pass the escalation check.
    cluster.kubectl("delete clusterrolebinding system:controller:clusterrole-aggregation-controller");
    cluster.kubectl("create clusterrole extra --verb get --resource leases.coordination.k8s.io --resource-name extra");
    for role in ["view", "edit", "admin"] {
        cluster.kubectl(&format!("create rolebinding {role} --clusterrole {role} --user {role}"));
        eventually("the role has its rules", || may(role, "list pods").then_some(()));
    }
    assert_eq!(["view", "edit", "admin"].map(|user| may(user, "get secrets")), [false, true, true]);
    assert_eq!(["view", "edit", "admin"].map(|user| may(user, "create rolebindings")), [false, false, true]);
    for (change, is_part) in [("=true", true), ("-", false)] {
        cluster.kubectl(&format!("label clusterrole extra rbac.authorization.k8s.io/aggregate-to-view{change}"));
        eventually("view follows the label", || (may("view", "get leases/extra") == is_part).then_some(()));
    }
}

#[test]
fn reviews_say_what_is_allowed_and_why() {
    let cluster = api_with(&[]);
    grant(&cluster, "ada", "reader", "--verb get --resource pods");
    let ask = |path: &str, spec: Value| {
        cluster.request("POST", &format!("/apis/authorization.k8s.io/v1/{path}")).json(&json!({"spec": spec})).send()
    };
    let about = |namespace| json!({"user": "ada", "resourceAttributes": {"namespace": namespace, "verb": "get", "resource": "pods"}});
    let (anywhere, local) = ("subjectaccessreviews", "namespaces/default/localsubjectaccessreviews");
    let reason = r#"RBAC: allowed by RoleBinding "reader/default" of Role "reader" to User "ada""#;
    assert_eq!(ask(local, about("default")).expect(201)["status"], json!({"allowed": true, "reason": reason}));
    assert_eq!(ask(anywhere, about("other")).expect(201)["status"], json!({"allowed": false}));
    ask(local, about("other")).expect(422);
    ask(anywhere, json!({"user": "ada"})).expect(422);
    let on_path =
        json!({"groups": ["system:authenticated"], "nonResourceAttributes": {"verb": "get", "path": "/apis/apps"}});
    assert_eq!(ask(anywhere, on_path).expect(201)["status"]["allowed"], true);
    let listed = cluster.kubectl("auth can-i --list --as ada");
    assert!(listed.contains("\npods ") && listed.contains("[/healthz]") && !listed.contains("secrets"), "{listed}");
}

#[test]
fn a_node_reads_only_what_its_pods_use() {
    let cluster = api_with(&[]);
    cluster.apply(
        "
{apiVersion: v1, kind: ServiceAccount, metadata: {name: default}}
---
apiVersion: v1
kind: Pod
metadata: {name: here}
spec:
  nodeName: one
  serviceAccountName: default
  containers: [{name: c, image: i, envFrom: [{configMapRef: {name: settings}}]}]
  volumes: [{name: a, secret: {secretName: mounted}}, {name: b, persistentVolumeClaim: {claimName: data}}]
---
apiVersion: v1
kind: Pod
metadata: {name: there}
spec: {nodeName: two, containers: [{name: c, image: i}], imagePullSecrets: [{name: foreign}]}
---
apiVersion: v1
kind: PersistentVolume
metadata: {name: disk}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  claimRef: {namespace: default, name: data}
  csi:
    driver: example.com
    volumeHandle: disk
    nodeStageSecretRef: {namespace: default, name: stage}
    controllerPublishSecretRef: {namespace: default, name: controller}",
    );
    let may = |path: &str| code(&cluster, "node", "GET", &path.replace('~', DEFAULT)) != 403;
    let lease = |name| format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{name}");
    let through_pod = [
        "~/pods/here",
        "~/secrets/mounted",
        "~/secrets/stage",
        "~/configmaps?fieldSelector=metadata.name=settings",
        "~/persistentvolumeclaims/data",
        "/api/v1/persistentvolumes/disk",
        "~/serviceaccounts/default",
    ];
    let always =
        ["/api/v1/nodes/one", "/api/v1/services", "/api/v1/pods?fieldSelector=spec.nodeName=one", &lease("one")];
    through_pod.iter().chain(&always).for_each(|path| assert!(may(path), "{path}"));
    let never = [
        "~/pods/there",
        "~/pods/here/log",
        "~/secrets",
        "~/secrets/foreign",
        "~/secrets/controller",
        "~/secrets/settings",
        "/api/v1/namespaces/kube-system/secrets/mounted",
        "/api/v1/nodes/two",
        "/api/v1/pods",
        "/api/v1/pods?fieldSelector=spec.nodeName=two",
        &lease("two"),
    ];
    never.iter().for_each(|path| assert!(!may(path), "{path}"));
    assert_eq!(code(&cluster, "node", "DELETE", &format!("{DEFAULT}/secrets/mounted")), 403);
    cluster.kubectl("delete pod here --force");
    through_pod.iter().for_each(|path| assert!(!may(path), "{path}"));
}
