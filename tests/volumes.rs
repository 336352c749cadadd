//! Volumes, seen from inside.

use std::os::unix::fs::symlink;

use serde_json::{Value, json};

use crate::support::pods::{create, event, start, status};
use crate::support::{Cluster, Disk, eventually, run};

/// A container that mounts the volume `v` as each of `mounts` says.
fn mounting(mut mounts: Value) -> Value {
    mounts.as_array_mut().unwrap().iter_mut().for_each(|mount| mount["name"] = "v".into());
    json!({"volumeMounts": mounts})
}

fn with_volume(mut volume: Value) -> Value {
    volume["name"] = "v".into();
    json!({"volumes": [volume]})
}

#[test]
fn a_sub_path_stays_within_its_volume() {
    let cluster = Cluster::with_busybox();
    let folder = cluster.scratch("volume");
    std::fs::create_dir_all(folder.join("real")).unwrap();
    std::fs::write(folder.join("real/file"), "content").unwrap();
    symlink("real", folder.join("near")).unwrap();
    symlink("..", folder.join("out")).unwrap();
    let volume = with_volume(json!({"hostPath": {"path": folder}}));
    let mut container = mounting(
        json!([{"mountPath": "/file", "subPath": "near/file", "readOnly": true}, {"mountPath": "/own", "subPathExpr": "by-pod/$(POD)"}]),
    );
    container["env"] = json!([{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}]);
    start(&cluster, "inside", container, volume.clone());
    assert_eq!(cluster.shell("inside", "echo mine > /own/note; cat /file").ok(), "content");
    cluster.shell("inside", "echo more > /file").fails_with(&["Read-only"]);

    create(&cluster, "escape", mounting(json!([{"mountPath": "/x", "subPath": "out/new"}])), volume.clone());
    event(&cluster, "escape", "leads out of its volume");
    assert_eq!(status(&cluster, "escape", "/state/waiting/reason"), "CreateContainerConfigError");
    create(&cluster, "unset", mounting(json!([{"mountPath": "/x", "subPathExpr": "$(NONE)"}])), volume);
    event(&cluster, "unset", "missing value for NONE");
    cluster.kubectl("delete pods --all");
    assert_eq!(std::fs::read_to_string(folder.join("by-pod/inside/note")).unwrap(), "mine\n");
    assert!(!folder.with_file_name("new").exists());
}

#[test]
fn mounts_pass_between_node_and_container_as_asked() {
    let cluster = Cluster::with_busybox();
    let folder = cluster.scratch("shared").display().to_string();
    cluster
        .on_node(&format!("mkdir -p {folder}/early {folder}/late {folder}/own; mount -t tmpfs early {folder}/early"));
    let volume = with_volume(json!({"hostPath": {"path": folder}}));
    let mounts = json!([
        {"mountPath": "/none"}, {"mountPath": "/follows", "mountPropagation": "HostToContainer"},
        {"mountPath": "/shallow", "readOnly": true},
    ]);
    start(&cluster, "reader", mounting(mounts), volume.clone());
    let mut driver =
        mounting(json!([{"mountPath": "/both", "mountPropagation": "Bidirectional"}, {"mountPath": "/none"}]));
    driver["securityContext"] = json!({"privileged": true});
    start(&cluster, "driver", driver, volume);

    cluster.on_node(&format!("mount -t tmpfs late {folder}/late"));
    cluster
        .shell("driver", "mount -t tmpfs own /both/own; mount -t tmpfs private /none/late; mount -t tmpfs private /tmp")
        .ok();
    let seen = "grep -E '^(late|own|private) ' /proc/mounts | cut -d' ' -f2 | sort | xargs";
    assert_eq!(cluster.shell("reader", seen).ok(), "/follows/late /follows/own");
    assert_eq!(cluster.on_node(seen), format!("{folder}/late {folder}/own"));
    cluster.shell("reader", "touch /shallow/early/file").ok();
    cluster.kubectl("delete pods --all");
    assert_eq!(cluster.on_node(&format!("ls {folder}/early")), "file");
}

#[test]
fn trust_bundles_are_merged_and_followed() {
    let cluster = Cluster::with_busybox();
    let certificates = ["a", "b", "c"].map(|name| {
        let arguments = format!("req -x509 -newkey ed25519 -nodes -keyout /dev/null -subj /CN={name} -addext basicConstraints=critical,CA:TRUE");
        run(std::process::Command::new("openssl").args(arguments.split(' ')), b"").ok() + "\n"
    });
    let publish = |name: &str, live: &str, held: &[usize]| {
        let spec = json!({"signerName": "example.com/own", "trustBundle": String::from_iter(held.iter().map(|it| &*certificates[*it]))});
        let metadata = json!({"name": format!("example.com:own:{name}"), "labels": {"live": live}});
        cluster.apply(&json!({"apiVersion": "certificates.k8s.io/v1beta1", "kind": "ClusterTrustBundle", "metadata": metadata, "spec": spec}).to_string());
    };
    let holds = |held: &[usize]| {
        eventually("the file is current", || {
            let text = cluster.shell("client", "cat /trust/roots.pem /trust/none.pem").stdout;
            (text.matches("BEGIN").count() == held.len() && held.iter().all(|it| text.contains(&certificates[*it])))
                .then_some(())
        })
    };
    let sources = json!([
        {"clusterTrustBundle": {"signerName": "example.com/own", "labelSelector": {"matchLabels": {"live": "yes"}}, "path": "roots.pem"}},
        {"clusterTrustBundle": {"name": "absent", "optional": true, "path": "none.pem"}},
    ]);
    create(
        &cluster,
        "client",
        mounting(json!([{"mountPath": "/trust"}])),
        with_volume(json!({"projected": {"sources": sources}})),
    );
    event(&cluster, "client", "matched zero ClusterTrustBundles");
    publish("one", "yes", &[0, 1]);
    publish("two", "no", &[1, 2]);
    holds(&[0, 1]);
    publish("two", "yes", &[1, 2]);
    holds(&[0, 1, 2]);
}

/// A local volume of the class `name`, and the spec of a claim that fits it.
fn local_volume(cluster: &Cluster, name: &str, path: &str, mode: &str) -> Value {
    let term =
        json!({"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [Cluster::NAME]}]});
    let spec = json!({
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": name, "volumeMode": mode,
        "local": {"path": path}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
    });
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec}).to_string(),
    );
    json!({"accessModes": ["ReadWriteOnce"], "storageClassName": name, "volumeMode": mode, "resources": {"requests": {"storage": "1Gi"}}})
}

fn claim(cluster: &Cluster, name: &str, spec: Value) -> Value {
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
            .to_string(),
    );
    with_volume(json!({"persistentVolumeClaim": {"claimName": name}}))
}

#[test]
fn a_local_volume_is_given_to_the_group_and_outlives_its_pod() {
    let cluster = Cluster::with_busybox();
    let folder = cluster.scratch("disk").display().to_string();
    cluster.on_node(&format!("mkdir -p {folder}/old {folder}.2; cd {folder}; touch old/file ../outside; chmod 600 old/file; ln -s ../../outside old/link"));
    let mut spec = claim(&cluster, "data", local_volume(&cluster, "kept", &folder, "Filesystem"));
    spec["securityContext"] = json!({"runAsUser": 1000, "fsGroup": 2000});
    start(&cluster, "first", mounting(json!([{"mountPath": "/data"}])), spec.clone());
    assert_eq!(
        cluster.shell("first", "cd /data/old; echo kept > new; stat -c '%g %a' . file new").ok(),
        "2000 2775\n2000 660\n2000 644"
    );
    assert_eq!(cluster.on_node(&format!("stat -c %g {folder}/../outside")), "0");
    cluster.kubectl("delete pod first");
    spec["volumes"][0]["persistentVolumeClaim"]["readOnly"] = true.into();
    start(&cluster, "second", mounting(json!([{"mountPath": "/data"}])), spec);
    assert_eq!(cluster.shell("second", "cat /data/old/new").ok(), "kept");
    cluster.shell("second", "touch /data/more").fails_with(&["Read-only"]);

    let template = local_volume(&cluster, "passing", &format!("{folder}.2"), "Filesystem");
    let spec = with_volume(json!({"ephemeral": {"volumeClaimTemplate": {"spec": template}}}));
    start(&cluster, "third", mounting(json!([{"mountPath": "/data"}])), spec);
    cluster.shell("third", "touch /data/mark").ok();
    assert_eq!(cluster.on_node(&format!("ls {folder}.2")), "mark");
}

#[test]
fn a_local_disk_is_handed_over_raw_or_formatted_once() {
    let cluster = Cluster::with_busybox();
    let [raw, blank] = ["raw", "blank"].map(|name| Disk::new(&cluster, name));
    let spec = claim(&cluster, "raw", local_volume(&cluster, "raw", &raw.0, "Block"));
    start(&cluster, "raw", json!({"volumeDevices": [{"name": "v", "devicePath": "/dev/data"}]}), spec);
    cluster.shell("raw", "echo -n mark | dd of=/dev/data conv=fsync").ok();
    assert_eq!(cluster.on_node(&format!("head -c4 {}", raw.0)), "mark");

    let spec = claim(&cluster, "files", local_volume(&cluster, "files", &blank.0, "Filesystem"));
    for (pod, lines) in [("first", "1"), ("second", "2")] {
        start(&cluster, pod, mounting(json!([{"mountPath": "/data"}])), spec.clone());
        assert_eq!(
            cluster.shell(pod, "grep -q '/data ext4' /proc/mounts && echo >> /data/count && wc -l < /data/count").ok(),
            lines
        );
        cluster.kubectl(&format!("delete pod {pod}"));
    }
}
