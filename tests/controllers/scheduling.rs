use super::*;

fn sized(cpu: &str, class: Option<&str>) -> Value {
    json!({"priorityClassName": class, "containers": [{"name": "c", "image": "busybox:test", "resources": {"requests": {"cpu": cpu}}}]})
}

#[test]
fn a_waiting_pod_says_why_and_is_placed_when_that_changes() {
    let cluster = without_kubelet();
    node(&cluster, "a");
    let apart = json!({"labelSelector": {"matchLabels": {"app": "first"}}, "topologyKey": "kubernetes.io/hostname"});
    pod(&cluster, "first", json!({}));
    pod(&cluster, "foreign", json!({"schedulerName": "mine"}));
    pod(&cluster, "gated", json!({"schedulingGates": [{"name": "example.com/wait"}]}));
    pod(&cluster, "picky", json!({"nodeSelector": {"disk": "fast"}}));
    pod(
        &cluster,
        "shy",
        json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}}),
    );
    expect_described(&cluster, "pod shy", "0/1 nodes are available: 1 node(s) didn't match pod anti-affinity rules.");
    expect_described(&cluster, "pod picky", "1 node(s) didn't match Pod's node affinity/selector.");
    let places = |expected| expect(&cluster, "pods", "{range .items[*]}{.spec.nodeName},{end}", expected);
    places("a,,,,,");
    node(&cluster, "b");
    places("a,,,,b,");
    cluster.kubectl("label node b disk=fast");
    places("a,,,b,b,");
    cluster.kubectl(r#"patch pod gated --type=merge -p {"spec":{"schedulingGates":null}}"#);
    places("a,,a,b,b,");
}

#[test]
fn an_urgent_pod_evicts_another_and_keeps_the_room() {
    let cluster = without_kubelet();
    node(&cluster, "a");
    cluster.kubectl("create priorityclass urgent --value=1000");
    pod(&cluster, "low", sized("1", None));
    expect(&cluster, "pod low", "{.spec.nodeName}", "a");
    pod(&cluster, "urgent", sized("2", Some("urgent")));
    expect(&cluster, "pod urgent", "{.status.nominatedNodeName}", "a");
    expect(
        &cluster,
        "pod low",
        "{.status.conditions[*].reason} {.metadata.deletionGracePeriodSeconds}",
        "PreemptionByScheduler 30",
    );
    pod(&cluster, "small", sized("1", None));
    expect_described(&cluster, "pod small", "1 Insufficient cpu");
    cluster.kubectl("delete pod low --force");
    expect(&cluster, "pods", "{range .items[*]}{.metadata.name}={.spec.nodeName} {end}", "small= urgent=a");
}
