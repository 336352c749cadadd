use super::*;

#[test]
fn a_stateful_set_has_stable_names_in_dns_and_rolls_to_its_partition() {
    let cluster = Cluster::with_busybox();
    let service = json!({"clusterIP": "None", "selector": {"app": "db"}, "ports": [{"name": "sql", "port": 5432}]});
    apply(&cluster, "v1", "Service", "peers", json!({"spec": service}));
    workload(&cluster, "StatefulSet", "db", json!({"replicas": 2, "serviceName": "peers"}));
    cluster.kubectl("rollout status statefulset/db");
    let (address, name) = (read(&cluster, "pod db-1", "{.status.podIP}"), "db-1.peers.default.svc.cluster.local");
    let by_address = format!("{}.default.pod.cluster.local", address.replace('.', "-"));
    let services = "-type=srv _sql._tcp.peers.default.svc.cluster.local";
    for (query, answer) in
        [(name, &*address), (&address, name), (services, &format!("5432 {name}")), (&by_address, &address)]
    {
        eventually(&format!("{query} resolves"), || {
            cluster.shell("db-0", &format!("nslookup {query}")).stdout.contains(answer).then_some(())
        });
    }

    cluster.kubectl(r#"patch statefulset db -p {"spec":{"updateStrategy":{"rollingUpdate":{"partition":1}}}}"#);
    let versions = |expected| {
        expect(&cluster, "pods", "{range .items[*]}{.metadata.name}={.spec.containers[0].env[*].value} {end}", expected)
    };
    cluster.kubectl("set env statefulset/db VERSION=2");
    versions("db-0= db-1=2");
    cluster.kubectl("rollout undo statefulset/db");
    versions("db-0= db-1=");
}

#[test]
fn a_daemon_set_follows_labels_and_can_be_rolled_back() {
    let cluster = Cluster::with_busybox();
    workload(&cluster, "DaemonSet", "agent", json!({}));
    for (change, version) in [("set env -e VERSION=2", "2"), ("rollout undo", "")] {
        cluster.kubectl(&format!("{change} daemonset/agent"));
        cluster.kubectl("rollout status daemonset/agent");
        assert_eq!(read(&cluster, "pods", "{.items[*].spec.containers[0].env[*].value}"), version);
    }
    assert_eq!(cluster.get("controllerrevisions")["items"].as_array().unwrap().len(), 2);
    cluster.kubectl(r#"patch daemonset agent -p {"spec":{"template":{"spec":{"nodeSelector":{"role":"edge"}}}}}"#);
    expect(&cluster, "pods", "{.items[*].metadata.name}", "");
    cluster.kubectl("label node test role=edge");
    expect(&cluster, "daemonset agent", "{.status.numberReady}", "1");
}

#[test]
fn a_budget_holds_up_a_drain() {
    let cluster = Cluster::with_busybox();
    apply(
        &cluster,
        "v1",
        "ReplicationController",
        "web",
        json!({"spec": {"replicas": 2, "template": template("web", IDLE)}}),
    );
    cluster.kubectl("create poddisruptionbudget web --selector=app=web --max-unavailable=1");
    expect(&cluster, "pdb web", "{.status.disruptionsAllowed}", "1");
    cluster.try_kubectl("drain test --timeout=3s", "").fails_with(&["would violate the pod's disruption budget"]);
    expect(&cluster, "pdb web", "{.status.currentHealthy} {.status.disruptionsAllowed}", "1 0");
    expect_described(&cluster, "pods", "0/1 nodes are available: 1 node(s) were unschedulable.");
    cluster.kubectl("uncordon test");
    expect(&cluster, "rc web", "{.status.readyReplicas}", "2");
}

#[test]
fn an_autoscaler_keeps_its_bounds_and_says_that_metrics_are_missing() {
    let cluster =
        Cluster::up(&["--no-node", "--", "--kube-controller-manager-arg=horizontal-pod-autoscaler-sync-period=1s"]);
    workload(&cluster, "Deployment", "web", json!({}));
    let queue = json!({"metric": {"name": "queue"}, "target": {"type": "Value", "value": "10"}});
    let spec = json!({
        "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        "minReplicas": 3, "maxReplicas": 5, "metrics": [{"type": "External", "external": queue}],
    });
    apply(&cluster, "autoscaling/v2", "HorizontalPodAutoscaler", "web", json!({"spec": spec}));
    expect(&cluster, "deployment web", "{.status.replicas}", "3");
    expect(&cluster, "hpa web", "{.status.conditions[?(@.type=='ScalingActive')].reason}", "FailedGetExternalMetric");
    expect_described(&cluster, "hpa web", "unable to fetch metrics from external.metrics.k8s.io");
}

#[test]
fn a_set_that_cannot_create_pods_says_why_and_holds_up_no_other() {
    let cluster = without_kubelet();
    let mut broken = template("broken", IDLE);
    broken["spec"]["serviceAccountName"] = "missing".into();
    apply(&cluster, "v1", "ReplicationController", "broken", json!({"spec": {"template": broken}}));
    apply(&cluster, "v1", "ReplicationController", "fine", json!({"spec": {"template": template("fine", IDLE)}}));
    expect(&cluster, "rc", "{.items[*].status.replicas} {.items[*].status.conditions[*].reason}", "0 1 FailedCreate");
    expect_described(&cluster, "rc broken", "Error creating: ");
    cluster.kubectl("create serviceaccount missing");
    expect(&cluster, "rc", "{.items[*].status.replicas} {.items[*].status.conditions[*].reason}", "1 1");
}
