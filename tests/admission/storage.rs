use serde_json::json;

use super::{assert_forbidden, create_pod, merge};
use crate::support::{Cluster, eventually};

const CLAIM: &str = "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data},\n\
                      spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";

#[test]
fn a_claim_gets_the_default_class_and_grows_only_if_that_allows_it() {
    let cluster = Cluster::api_only();
    cluster.apply(
        "{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: example.com/disk,\n\
          metadata: {name: disk, annotations: {storageclass.kubernetes.io/is-default-class: 'true'}}}",
    );
    cluster.apply(CLAIM);
    assert_eq!(cluster.get("pvc data")["spec"]["storageClassName"], "disk");

    let path = "/api/v1/namespaces/default/persistentvolumeclaims/data";
    merge(&cluster, &format!("{path}/status"), json!({"status": {"phase": "Bound"}})).expect(200);
    let grow = || merge(&cluster, path, json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}}));
    assert_forbidden(grow(), "must support resize");
    merge(&cluster, "/apis/storage.k8s.io/v1/storageclasses/disk", json!({"allowVolumeExpansion": true})).expect(200);
    grow().expect(200);
}

#[test]
fn an_ingress_gets_the_default_class() {
    let cluster = Cluster::api_only();
    cluster.apply(
        "{apiVersion: networking.k8s.io/v1, kind: IngressClass, spec: {controller: example.com/web},\n\
          metadata: {name: web, annotations: {ingressclass.kubernetes.io/is-default-class: 'true'}}}",
    );
    cluster.kubectl("create ingress a --default-backend a:80");
    assert_eq!(cluster.get("ingress a")["spec"]["ingressClassName"], "web");
}

#[test]
fn a_deleted_claim_stays_until_its_pod_has_gone() {
    let cluster = Cluster::up(&["--no-node"]);
    cluster.apply(CLAIM);
    let volumes = json!([{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]);
    create_pod(&cluster, "user", json!({"nodeName": "n", "volumes": volumes})).expect(201);
    cluster.kubectl("delete pvc data --wait=false");
    assert!(cluster.kubectl("get pvc data").contains("Terminating"));
    cluster.kubectl("delete pod user --force");
    eventually("the claim goes", || cluster.kubectl("get pvc -o name").is_empty().then_some(()));
}
