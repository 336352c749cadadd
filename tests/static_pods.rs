//! Pods from the manifest folder and from a URL.

use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::{Background, Cluster, eventually, images};

fn manifest(name: &str, word: &str) -> Value {
    let container = json!({"name": "main", "image": images::BUSYBOX, "env": [{"name": "WORD", "value": word}]});
    json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container]}})
}

/// Waits until the pod runs with that word, and returns its container's id.
#[track_caller]
fn runs(cluster: &Cluster, pod: &str, word: &str) -> Value {
    eventually(word, || {
        (cluster.shell(pod, "echo -n $WORD").stdout == word).then_some(())?;
        cluster.get(&format!("pod {pod}")).pointer("/status/containerStatuses/0/containerID").cloned()
    })
}

#[test]
fn the_folder_decides_and_the_mirror_only_shows() {
    let cluster = Cluster::with_busybox();
    let file = cluster.folder().join("data/agent/pod-manifests/web.yaml");
    std::fs::create_dir_all(file.parent().unwrap()).unwrap();
    std::fs::write(file.with_file_name(".hidden.yaml"), manifest("hidden", "no").to_string()).unwrap();
    std::fs::write(&file, manifest("web", "one").to_string()).unwrap();
    let id = runs(&cluster, "web-test", "one");
    assert_eq!(cluster.kubectl("get pods -o name"), "pod/web-test");

    cluster.kubectl("delete pod web-test");
    assert_eq!(runs(&cluster, "web-test", "one"), id);
    cluster.dev(&["restart", Cluster::NAME, "--kill"]).ok();
    assert_eq!(runs(&cluster, "web-test", "one"), id);

    std::fs::write(&file, "kind: Pod\nmetadata: {name: web}\nspec: {containers: [{name: main}]}").unwrap();
    eventually("the mistake is named", || {
        cluster.kubectl("events --for node/test").contains("image: Required value").then_some(())
    });
    assert_eq!(runs(&cluster, "web-test", "one"), id);
    std::fs::write(&file, manifest("web", "two").to_string()).unwrap();
    assert_ne!(runs(&cluster, "web-test", "two"), id);
    std::fs::remove_file(&file).unwrap();
    eventually("it is gone", || cluster.kubectl("get pods -o name").is_empty().then_some(()));
}

#[test]
fn a_urls_pods_outlast_its_server() {
    let cluster = Cluster::with_kubelet(&["manifest-url=http://127.0.0.1:8099/pods", "http-check-frequency=1s"]);
    std::fs::create_dir(cluster.scratch("site")).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "PodList", "items": [manifest("a", "one"), manifest("b", "two")]});
    std::fs::write(cluster.scratch("site").join("pods"), list.to_string()).unwrap();
    let mut command = cluster.command("busybox");
    command.args(["httpd", "-f", "-p", "127.0.0.1:8099", "-h"]).arg(cluster.scratch("site"));
    let _server = Background(command.stdout(Stdio::null()).spawn().unwrap());
    let ids = [runs(&cluster, "a-test", "one"), runs(&cluster, "b-test", "two")];
    std::fs::remove_file(cluster.scratch("site").join("pods")).unwrap();
    cluster.dev(&["restart", Cluster::NAME]).ok();
    eventually("the failure is reported", || cluster.kubectl("events --for node/test").contains("404").then_some(()));
    assert_eq!([runs(&cluster, "a-test", "one"), runs(&cluster, "b-test", "two")], ids);
}
