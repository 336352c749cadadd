//! Local volumes, metrics, the manifests folder, and turning the built-in services off.

use serde_json::json;

use crate::support::network::answers;
use crate::support::pods::{create, script, start};
use crate::support::{Cluster, eventually, images};

fn claim(cluster: &Cluster, name: &str, mode: &str) {
    let spec = json!({"accessModes": [mode], "resources": {"requests": {"storage": "1Gi"}}});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
            .to_string(),
    );
}

#[test]
fn a_claim_gets_a_folder_whose_deletion_never_crosses_a_mount() {
    let cluster = Cluster::with_busybox();
    let container =
        json!({"volumeMounts": [{"name": "v", "mountPath": "/data"}], "securityContext": {"runAsUser": 1000}});
    let using = |name: &str| json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]});
    claim(&cluster, "data", "ReadWriteOnce");
    for (pod, lines) in [("first", "1"), ("second", "2")] {
        start(&cluster, pod, container.clone(), using("data"));
        assert_eq!(cluster.shell(pod, "echo >> /data/count; wc -l < /data/count").ok(), lines);
        cluster.kubectl(&format!("delete pod {pod}"));
    }
    let folder = cluster.get("pv")["items"][0]["spec"]["local"]["path"].as_str().unwrap().to_owned();
    cluster.on_node(&format!("mkdir {folder}/disk; mount -t tmpfs disk {folder}/disk; touch {folder}/disk/precious"));
    cluster.kubectl("delete pvc data");
    eventually("it is held up", || cluster.kubectl("events").contains("something is mounted at").then_some(()));
    cluster.on_node(&format!("test -e {folder}/disk/precious; umount {folder}/disk"));
    answers("", || cluster.kubectl("get pv -o name"));
    assert!(!std::path::Path::new(&folder).exists());

    claim(&cluster, "shared", "ReadWriteMany");
    create(&cluster, "third", container, using("shared"));
    eventually("it is refused", || {
        cluster.kubectl("events --for pvc/shared").contains("ask for ReadWriteOnce").then_some(())
    });
}

#[test]
fn top_and_autoscalers_see_what_pods_use() {
    let cluster = Cluster::with_busybox();
    let mut container = script("head -c 22000000 /dev/zero > /dev/shm/held; trap exit TERM; while :; do :; done");
    container["resources"] = json!({"requests": {"cpu": "10m"}, "limits": {"cpu": "100m"}});
    (container["name"], container["image"]) = ("main".into(), images::BUSYBOX.into());
    let template = json!({"metadata": {"labels": {"app": "busy"}}, "spec": {"containers": [container]}});
    let spec = json!({"selector": {"matchLabels": {"app": "busy"}}, "template": template});
    cluster.apply(
        &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "busy"}, "spec": spec}).to_string(),
    );
    start(&cluster, "idle", json!({}), json!({}));
    let usage = |app: &str| {
        let row = cluster.try_kubectl(&format!("top pods -l app={app} --no-headers"), "").stdout;
        Vec::from_iter(
            row.split_whitespace().skip(1).map(|cell| cell.trim_end_matches(['m', 'M', 'i']).parse::<u32>().unwrap()),
        )
    };
    eventually("the busy pod shows", || matches!(usage("busy")[..], [20..=130, 20..=30]).then_some(()));
    eventually("the idle pod shows", || matches!(usage("idle")[..], [0, 0..=5]).then_some(()));
    assert!(cluster.kubectl("top node test --no-headers").starts_with("test "));
    cluster.kubectl("autoscale deployment busy --max=2 --cpu=50%");
    answers("2", || cluster.kubectl("get deployment busy -o jsonpath={.spec.replicas}"));
}

#[test]
fn the_manifests_folder_is_applied_by_k3s_rules() {
    let cluster = Cluster::up(&["--no-node"]);
    let folder = cluster.folder().join("data/server/manifests");
    let write = |name: &str, maps: &[&str]| {
        let documents = maps.iter().map(|map| {
            format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {map}, labels: {{own: 'yes'}}}}\n")
        });
        std::fs::create_dir_all(folder.join(name).parent().unwrap()).unwrap();
        std::fs::write(folder.join(name), String::from_iter(documents)).unwrap();
    };
    let has =
        |names: &str| answers(names, || cluster.kubectl("get configmaps -l own -o jsonpath={.items[*].metadata.name}"));
    write("deep/er/app.yml", &["a", "b", "c"]);
    write(".hidden.yaml", &["hidden"]);
    std::fs::write(folder.join("broken.yaml"), "kind: ConfigMap\n---\nkind: Secret\ndata: a: b\n").unwrap();
    std::fs::write(folder.join("later.yaml.skip"), "").unwrap();
    write("later.yaml", &["later"]);
    has("a b c");
    eventually("the mistake is named", || {
        Some(cluster.kubectl("events -n kube-system"))
            .filter(|events| events.contains("broken.yaml") && events.contains("line 4"))
    });

    let uid = cluster.get("configmap c")["metadata"]["uid"].take();
    write("moved.yaml", &["c"]);
    write("deep/er/app.yml", &["a"]);
    has("a c");
    assert_eq!(cluster.get("configmap c")["metadata"]["uid"], uid);
    std::fs::remove_file(folder.join("moved.yaml")).unwrap();
    std::fs::remove_file(folder.join("later.yaml.skip")).unwrap();
    has("a c later");
    cluster.kubectl("delete configmap a");
    cluster.dev(&["restart", Cluster::NAME]).ok();
    has("a c later");
}

#[test]
fn each_service_can_be_turned_off() {
    let cluster = Cluster::up(&[
        "--",
        "--disable=coredns,traefik,servicelb,local-storage,metrics-server",
        "--disable-network-policy",
    ]);
    assert_eq!(cluster.kubectl("get services,ingressclasses,storageclasses -A -o name"), "service/kubernetes");
    cluster.try_kubectl("top nodes", "").fails_with(&["Metrics API not available"]);
    cluster.kubectl("create service clusterip own-dns --clusterip=10.43.0.10 --tcp=53");
}
