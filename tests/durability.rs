//! A power cut, as a copy of a disk image whose file system has not been flushed.

use std::process::Command;

use serde_json::json;

use crate::support::{CORACLE, Cluster, run};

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

#[test]
fn secrets_are_encrypted_on_disk_and_survive_a_rotation() {
    let cluster = Cluster::api_only();
    let (data, text) = (cluster.folder().join("data"), "bWFya2VyLW9mLXRoZS10ZXN0");
    let is_on_disk = || run(Command::new("grep").args(["-rqaF", "-D", "skip", text]).arg(&data), b"").code == 0;
    let admin = |verb: &str| run(Command::new(CORACLE).args(["secrets-encrypt", verb, "--data-dir"]).arg(&data), b"");
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "data": {"a": text}}).to_string(),
    );
    let (secret, keys) = (cluster.get("secret s"), data.join("server/secrets.keys"));
    let first_key = std::fs::read_to_string(&keys).unwrap();
    assert!(admin("status").ok().contains("Encryption Status: Enabled"));
    assert!(admin("rotate-keys").ok().contains("Active Key: 2"));
    let second_key = std::fs::read_to_string(&keys).unwrap();
    assert!(!is_on_disk() && !second_key.contains(&first_key));

    std::fs::write(&keys, first_key).unwrap();
    cluster.dev(&["restart", Cluster::NAME, "--kill"]).fails_with(&["encrypted with key 2", "Restore that file"]);
    admin("status").fails_with(&["no server answers"]);
    std::fs::write(&keys, second_key).unwrap();
    cluster.dev(&["restart", Cluster::NAME]).ok();
    assert_eq!(cluster.get("secret s"), secret);
    cluster.kubectl(&format!("create configmap plain --from-literal=a={text}"));
    assert!(is_on_disk(), "the search would have found it");
}
