//! The cache that dev clusters share.

use std::process::Command;

use super::registry::{self, OPEN};
use super::{EXPECTED, INSPECT, layered_image, oci_archive};
use crate::support::images::digest;
use crate::support::{Cluster, pods, run};

fn start_anew(cluster: &Cluster) {
    cluster.dev(&["down", Cluster::NAME]).ok();
    cluster.dev(&["up", Cluster::NAME, "--offline"]).ok();
}

fn run_pod(cluster: &Cluster, name: &str, image: &str) {
    cluster.kubectl(&format!("run {name} --image={image}"));
    cluster.kubectl(&format!("wait --for=condition=Ready pod/{name} --timeout=100s"));
    assert_eq!(cluster.shell(name, INSPECT).ok(), EXPECTED);
}

#[test]
fn what_one_cluster_pulled_the_next_needs_not_download() {
    let (cluster, image, name) = (Cluster::up(&[]), layered_image(), format!("{OPEN}/app:1"));
    let server = registry::open(&cluster, &image);
    run_pod(&cluster, "first", &name);
    drop(server);

    // The registry still answers for the tag, and has lost the layers.
    start_anew(&cluster);
    for layer in &image.blobs[..3] {
        let lose = ["-type", "f", "-path", &format!("*/blobs/*/{}/data", &digest(layer)[7..]), "-print", "-delete"];
        assert_ne!(run(Command::new("find").arg(cluster.scratch("registry")).args(lose), b"").ok(), "");
    }
    let server = registry::start(&cluster, OPEN, serde_json::json!({}));
    run_pod(&cluster, "second", &name);
    assert!(!cluster.dev(&["logs", Cluster::NAME]).ok().contains("image cache"));
    drop(server);

    start_anew(&cluster);
    run_pod(&cluster, "third", &name);
    assert!(cluster.dev(&["logs", Cluster::NAME]).ok().contains("came from the image cache"));
    assert_eq!(cluster.shell("third", "stat -c %h /data/kept; echo changed > /data/kept").ok(), "2");

    assert!(cluster.dev(&["cache", "list"]).ok().contains(&name));
    cluster.dev(&["cache", "clear"]).ok();
    assert_eq!(cluster.dev(&["cache", "list"]).ok().lines().count(), 1);
    run_pod(&cluster, "fourth", &name);
}

#[test]
fn an_import_lends_its_layers_and_not_its_name() {
    let (cluster, name) = (Cluster::up(&[]), format!("{OPEN}/app:1"));
    let archive = oci_archive(&layered_image(), &name);
    cluster.import(&archive).ok();
    let files = || {
        run(
            Command::new("sh").args(["-c", "ls -i data/agent/images/layers/*/data/kept"]).current_dir(cluster.folder()),
            b"",
        )
        .ok()
    };
    let before = files();
    start_anew(&cluster);
    cluster.kubectl(&format!("run missing --image={name}"));
    pods::event(&cluster, "missing", "Connection refused");
    cluster.import(&archive).ok();
    assert_eq!(files(), before);
    run_pod(&cluster, "again", &name);
}
