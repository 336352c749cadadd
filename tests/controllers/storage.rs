use super::*;

fn claim_spec(class: &str) -> Value {
    json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

fn volume(cluster: &Cluster, name: &str, class: &str, node: &str) {
    let term = json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}]});
    let spec = json!({
        "storageClassName": class, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "2Gi"},
        "local": {"path": "/srv/disk"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    apply(cluster, "v1", "PersistentVolume", name, json!({"spec": spec}));
}

#[test]
fn a_claim_binds_at_once_or_where_its_first_pod_goes() {
    let cluster = without_kubelet();
    ["a", "b"].into_iter().for_each(|name| node(&cluster, name));
    apply(&cluster, "v1", "PersistentVolumeClaim", "early", json!({"spec": claim_spec("")}));
    volume(&cluster, "early", "", "a");
    expect(&cluster, "pvc early", "{.status.phase} {.status.capacity.storage}", "Bound 2Gi");

    let class = json!({"provisioner": "kubernetes.io/no-provisioner", "volumeBindingMode": "WaitForFirstConsumer"});
    apply(&cluster, "storage.k8s.io/v1", "StorageClass", "late", class);
    ["a", "b"].into_iter().for_each(|node| volume(&cluster, &format!("on-{node}"), "late", node));
    let volumes = json!([{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec("late")}}}]);
    pod(&cluster, "user", json!({"volumes": volumes, "nodeSelector": {"kubernetes.io/hostname": "b"}}));
    expect(&cluster, "pod user", "{.spec.nodeName}", "b");
    expect(&cluster, "pv", "{.items[*].status.phase}", "Bound Available Bound");
    cluster.kubectl("delete pod user --force");
    expect(&cluster, "pv", "{.items[*].status.phase}", "Bound Available Released");
}

#[test]
fn a_stateful_set_keeps_or_deletes_claims_by_its_policy() {
    let cluster = without_kubelet();
    let claims = json!([{"metadata": {"name": "data"}, "spec": claim_spec("")}]);
    for (name, policy) in [("kept", "Retain"), ("spent", "Delete")] {
        let policy = json!({"whenScaled": policy, "whenDeleted": policy});
        let spec = json!({"replicas": 2, "podManagementPolicy": "Parallel", "volumeClaimTemplates": claims, "persistentVolumeClaimRetentionPolicy": policy});
        workload(&cluster, "StatefulSet", name, spec);
    }
    let left = |expected| expect(&cluster, "pvc", "{.items[*].metadata.name}", expected);
    expect(&cluster, "statefulsets", "{.items[*].status.replicas}", "2 2");
    cluster.kubectl("scale statefulsets --all --replicas=1");
    left("data-kept-0 data-kept-1 data-spent-0");
    cluster.kubectl("delete statefulsets --all");
    left("data-kept-0 data-kept-1");
}
