//! A power cut, as a copy of a disk image whose file system has not been flushed.

use std::process::Command;

use serde_json::json;

use crate::support::{Cluster, run};

#[test]
fn acknowledged_writes_survive_a_power_cut() {
    // The loop mounts are this thread's alone, and go with it.
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
    let (cluster, later) = (Cluster::unstarted(), Cluster::api_only());
    let shell = |script: &str| {
        let mut command = Command::new("sh");
        command
            .args(["-ec", script])
            .env("DISK", later.scratch("disk"))
            .env("HOME", cluster.folder().parent().unwrap());
        run(command.env("DATA", later.folder().join("data")), b"").ok()
    };
    shell("mount --make-rslave /; truncate -s 96M $DISK; mkfs.ext4 -q $DISK; mount -o loop,commit=600 $DISK $HOME");
    cluster.dev(&["up", Cluster::NAME, "--offline", "--api-only"]).ok();

    // sled keeps large values in files of their own.
    let sizes = [10, 300_000, 10, 900_000, 200_000, 10];
    for (index, size) in sizes.iter().enumerate() {
        let map = json!({"metadata": {"name": format!("map-{index}")}, "data": {"text": "x".repeat(*size)}});
        cluster.request("POST", "/api/v1/namespaces/default/configmaps").json(&map).send().expect(201);
    }
    shell("cp --sparse=always $DISK $DISK.cut");
    cluster.dev(&["down", Cluster::NAME]).ok();
    shell("umount $HOME; mount -o loop $DISK.cut $HOME; mv $DATA $DATA.old; cp -a $HOME/test/data $DATA; umount $HOME");

    later.dev(&["restart", Cluster::NAME, "--kill"]).ok();
    let maps = later.get("configmaps")["items"].as_array().unwrap().clone();
    assert_eq!(maps.iter().map(|map| map["data"]["text"].as_str().unwrap().len()).collect::<Vec<_>>(), sizes);
}
