//! An app's life, as kubectl drives it.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::support::{Cluster, eventually};

const DEMO: &str = include_str!("../images/demo.yaml");

fn with_demo() -> Cluster {
    let cluster = Cluster::with_busybox();
    cluster.apply(DEMO);
    cluster.kubectl("run client --image=busybox:test");
    cluster.kubectl("rollout status deployment/demo");
    cluster.kubectl("wait --for=condition=Ready pod/client");
    cluster
}

fn names(cluster: &Cluster, what: &str) -> BTreeSet<String> {
    cluster
        .kubectl(&format!("get {what} -o jsonpath={{.items[*].metadata.name}}"))
        .split_whitespace()
        .map(Into::into)
        .collect()
}

/// Waits until the answers to many requests from the pod `client` are exactly `expected`.
#[track_caller]
fn expect_answers(cluster: &Cluster, host: &str, expected: impl Fn() -> BTreeSet<String>) {
    eventually(&format!("{host} gives every answer"), || {
        let answers =
            cluster.shell("client", &format!("for i in $(seq 40); do timeout 5 wget -qO- {host} || exit; done"));
        (answers.code == 0 && answers.stdout.lines().map(String::from).collect::<BTreeSet<_>>() == expected())
            .then_some(())
    });
}

fn greetings(cluster: &Cluster, greeting: &str) -> BTreeSet<String> {
    names(cluster, "pods -l app=demo").iter().map(|pod| format!("{greeting} from {pod}")).collect()
}

#[test]
fn a_service_answers_by_name_and_by_node_port() {
    let cluster = with_demo();
    assert_eq!(greetings(&cluster, "Hello").len(), 3);
    for host in ["demo", "demo.default.svc.cluster.local"] {
        expect_answers(&cluster, host, || greetings(&cluster, "Hello"));
    }
    let port = &cluster.get("service demo")["spec"]["ports"][0]["nodePort"];
    let url = format!("http://{}:{port}/from-the-host", Cluster::NODE_ADDRESS);
    assert!(greetings(&cluster, "Hello").contains(&cluster.exec(&["curl", "-fsS", "--noproxy", "*", &url], b"").ok()));
    assert!(cluster.kubectl("logs -l app=demo --tail=1").contains("GET /from-the-host"));

    assert!(cluster.shell("client", "nslookup nothing.default.svc.cluster.local").stdout.contains("NXDOMAIN"));
    cluster.kubectl("scale deployment demo --replicas=0");
    eventually("connections are refused", || {
        cluster.shell("client", "timeout 5 wget -qO- demo").stderr.contains("refused").then_some(())
    });
}

#[test]
fn a_pod_reaches_itself_through_a_sticky_service() {
    let cluster = Cluster::with_busybox();
    for pod in ["client", "other"] {
        let script = "hostname > /tmp/index.html; httpd -f -h /tmp";
        cluster
            .exec(&["kubectl", "run", pod, "--image=busybox:test", "--labels=app=web", "--", "sh", "-c", script], b"")
            .ok();
    }
    cluster.kubectl("wait --for=condition=Ready pod --all");
    cluster.kubectl("expose pod client --name=web --port=80");
    expect_answers(&cluster, "web", || names(&cluster, "pods"));
    cluster.kubectl("patch service web -p {\"spec\":{\"sessionAffinity\":\"ClientIP\"}}");
    eventually("one pod gets every request", || {
        let distinct = cluster.shell("client", "for i in $(seq 40); do wget -qO- web; done | sort -u | wc -l").ok();
        (distinct == "1").then_some(())
    });
}

#[test]
fn kubectl_creates_scales_rolls_and_deletes_a_deployment() {
    let cluster = Cluster::with_busybox();
    cluster.kubectl("run client --image=busybox:test");
    cluster.kubectl("create deployment demo --image=coracle.localhost/demo:1");
    cluster.kubectl("expose deployment demo --port=80 --target-port=8080");
    cluster.kubectl("scale deployment demo --replicas=2");
    cluster.kubectl("wait --for=condition=Ready pod/client");
    for (change, greeting) in
        [("rollout status", "Hello"), ("set env -e GREETING=Ahoy", "Ahoy"), ("rollout undo", "Hello")]
    {
        cluster.kubectl(&format!("{change} deployment/demo"));
        cluster.kubectl("rollout status deployment/demo");
        expect_answers(&cluster, "demo", || greetings(&cluster, greeting));
    }
    let table = |what: &str| cluster.kubectl(&format!("get {what}")).split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(table("deployment").starts_with("NAME READY UP-TO-DATE AVAILABLE AGE demo 2/2 2 2 "));
    assert!(table("pod client").starts_with("NAME READY STATUS RESTARTS AGE client 1/1 Running 0 "));
    assert!(table("service demo").starts_with("NAME TYPE CLUSTER-IP EXTERNAL-IP PORT(S) AGE demo ClusterIP 10.43."));
    assert!(table("nodes").starts_with("NAME STATUS ROLES AGE VERSION test Ready control-plane "));
    assert!(cluster.kubectl("describe deployment demo").contains("Scaled up replica set demo-"));
    let described = cluster.kubectl("describe pod client");
    assert!(
        ["Successfully assigned default/client to test", "Started container client"]
            .iter()
            .all(|event| described.contains(event)),
        "{described}"
    );

    cluster.kubectl("delete deployment,service demo");
    eventually("the dependents are collected", || {
        names(&cluster, "replicasets,pods,endpointslices").into_iter().eq(["client", "kubernetes"]).then_some(())
    });
}

#[test]
fn deletion_follows_its_policy_and_empties_namespaces() {
    let cluster = Cluster::up(&["--no-node"]);
    cluster.kubectl("create namespace shop");
    let deploy = || {
        cluster.try_kubectl("apply -n shop -f -", DEMO).ok();
        eventually("there are pods", || Some(names(&cluster, "-n shop pods")).filter(|pods| pods.len() == 3))
    };
    let pods = deploy();
    cluster.kubectl("-n shop delete deployment demo --cascade=orphan");
    assert_eq!(cluster.get("-n shop replicasets")["items"][0]["metadata"]["ownerReferences"], Value::Null);
    assert_eq!(deploy(), pods, "the ReplicaSet is adopted");
    cluster.kubectl("-n shop rollout status deployment/demo --watch=false");
    eventually("it is adopted", || {
        cluster.get("-n shop replicasets")["items"][0]["metadata"].get("ownerReferences").cloned()
    });
    cluster.kubectl("-n shop delete deployment demo --cascade=foreground");
    assert_eq!(names(&cluster, "-n shop replicasets,pods"), BTreeSet::new());

    deploy();
    assert!(names(&cluster, "-n shop serviceaccounts").contains("default"));
    cluster.kubectl("delete namespace shop");
    assert_eq!(names(&cluster, "-n shop deployments,pods,services,serviceaccounts"), BTreeSet::new());
}

#[test]
fn a_restart_keeps_every_object_and_container() {
    let cluster = with_demo();
    let identities = || {
        let objects = cluster.kubectl("get all,configmaps,serviceaccounts,endpointslices,nodes,namespaces -A -o jsonpath={.items[*].metadata.uid}");
        (objects, cluster.kubectl("get pods -o jsonpath={.items[*].status['podIP','containerStatuses']}"))
    };
    let before = identities();
    cluster.shell("client", "echo kept > /tmp/mark").ok();
    for flags in [&[][..], &["--kill"]] {
        cluster.dev(&[&["restart", Cluster::NAME], flags].concat()).ok();
        expect_answers(&cluster, "demo", || greetings(&cluster, "Hello"));
        assert_eq!(identities(), before);
        assert_eq!(cluster.shell("client", "cat /tmp/mark").ok(), "kept");
    }
    // The adopted pods keep their addresses to themselves, and can still be stopped.
    cluster.kubectl("scale deployment demo --replicas=4");
    cluster.kubectl("rollout status deployment/demo");
    expect_answers(&cluster, "demo", || greetings(&cluster, "Hello"));
    cluster.kubectl("delete deployment/demo pod/client --cascade=foreground");
    assert_eq!(std::fs::read_dir(cluster.folder().join("data/agent/sandboxes")).unwrap().count(), 0);
    assert!(!cluster.exec(&["cat", "/proc/net/dev"], b"").ok().contains("pod"));
}
