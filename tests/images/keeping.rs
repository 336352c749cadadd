//! What stays on the node, and what goes.

use std::io::Write;

use super::registry::{self, OPEN};
use super::{assert_runs, assert_store_is_empty, events_with, image_command, layered_image, oci_archive};
use crate::support::images::{BUSYBOX, gzip};
use crate::support::{Cluster, eventually};

fn wait_until_stored(cluster: &Cluster, name: &str, is_stored: bool) {
    eventually(name, || (image_command(cluster, &["list"]).ok().contains(name) == is_stored).then_some(()));
}

#[test]
fn the_folder_is_imported_once_and_only_pulled_images_are_collected() {
    let thresholds = ["--kubelet-arg=image-gc-high-threshold=1", "--kubelet-arg=image-gc-low-threshold=0"];
    let (cluster, image) = (Cluster::up(&[&["--"], &thresholds[..]].concat()), layered_image());
    let _server = registry::open(&cluster, &image);
    let (folder, archive) = (cluster.folder().join("data/agent/images"), oci_archive(&image, "example.test/app:1"));
    let listed = format!("{OPEN}/app:1");
    let mut slow_copy = std::fs::File::create(folder.join("slow.tar")).unwrap();
    slow_copy.write_all(&archive[..9000]).unwrap();
    for (name, content) in
        [("broken.tar", &archive[..9000]), ("whole.tar.gz", &gzip(&archive)), ("list.txt", listed.as_bytes())]
    {
        std::fs::write(folder.join(name), content).unwrap();
    }
    wait_until_stored(&cluster, &listed, true);
    assert!(events_with(&cluster, "Node/test", "broken.tar").contains("truncated"));

    assert!(!cluster.dev(&["logs", Cluster::NAME]).ok().contains("slow.tar"));
    slow_copy.write_all(&archive[9000..]).unwrap();
    drop(slow_copy);
    eventually("it is taken in", || {
        cluster.dev(&["logs", Cluster::NAME]).ok().contains("slow.tar: example").then_some(())
    });

    let (used, unused) = ("localhost:5002/app:1", "127.0.0.1:05002/app:1");
    assert_runs(&cluster, "user", used);
    image_command(&cluster, &["pull", unused]).ok();
    for _ in 0..2 {
        cluster.dev(&["restart", Cluster::NAME]).ok();
    }
    wait_until_stored(&cluster, unused, false);
    let kept = image_command(&cluster, &["list"]).ok();
    assert!([used, &listed, "example.test/app:1"].iter().all(|name| kept.contains(name)), "{kept}");
    assert_runs(&cluster, "imported", "example.test/app:1");
    assert_eq!(cluster.dev(&["logs", Cluster::NAME]).ok().matches("whole.tar.gz").count(), 1);
    let reported = || cluster.get("node test")["status"]["images"].to_string();
    eventually("the node reports its images", || reported().contains("example.test/app:1").then_some(()));
}

#[test]
fn an_image_is_removed_unless_it_runs() {
    let cluster = Cluster::with_busybox();
    cluster.kubectl(&format!("run user --image={BUSYBOX}"));
    cluster.kubectl("wait --for=condition=Ready pod/user --timeout=100s");
    image_command(&cluster, &["remove", BUSYBOX]).fails_with(&["\"user\"", "delete its pod first"]);
    cluster.kubectl("delete pod user");
    image_command(&cluster, &["remove", BUSYBOX, "other"]).fails_with(&["no image other"]);
    image_command(&cluster, &["remove", BUSYBOX]).ok();
    assert_store_is_empty(&cluster);
}

#[test]
fn disk_pressure_removes_pulled_images_and_spares_imported_ones() {
    let cluster = Cluster::with_kubelet(&["image-gc-high-threshold=100"]);
    let (_server, pulled) = (registry::open(&cluster, &layered_image()), format!("{OPEN}/app:1"));
    assert_runs(&cluster, "user", &pulled);
    cluster.kubectl("delete pod user");
    wait_until_stored(&cluster, &pulled, true);
    let disk = cluster.folder().join("data/agent/kubelet").display().to_string();
    cluster.on_node(&format!("mount -t tmpfs -o size=32m small {disk}; head -c 31M /dev/zero > {disk}/filler"));
    wait_until_stored(&cluster, &pulled, false);
    wait_until_stored(&cluster, BUSYBOX, true);
}
