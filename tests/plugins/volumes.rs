use serde_json::{Value, json};

use super::driver::Driver;
use super::{becomes_ready, output, reboot};
use crate::support::pods::{create, event, start};
use crate::support::{Cluster, Disk, eventually, foreign};

const NAME: &str = "folders.example.com";

/// `description` is the inside of its CSIDriver's spec.
fn install<'a>(cluster: &'a Cluster, description: &str) -> Driver<'a> {
    cluster.apply(&format!(
        "{{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {{name: {NAME}}},
        spec: {{volumeLifecycleModes: [Persistent, Ephemeral], {description}}}}}"
    ));
    for secret in ["stage", "publish", "expand"] {
        cluster.kubectl(&format!("create secret generic {secret} --from-literal=key={secret}"));
    }
    let driver = Driver::start(cluster, "volumes");
    let listed = || cluster.get("csinodes").pointer("/items/0/spec/drivers/0").cloned();
    assert_eq!(
        eventually("it has registered", listed),
        json!({"name": NAME, "nodeID": "node-7", "topologyKeys": ["folders.example.com/rack"], "allocatable": {"count": 9}})
    );
    driver
}

/// A volume with its claim, and the spec of a pod that has it as `v`.
fn claim(cluster: &Cluster, name: &str, access: &str, mode: &str, attributes: &str) -> Value {
    let secret = |name| format!("{{namespace: default, name: {name}}}");
    let ([stage, publish, expand], both) = (
        ["stage", "publish", "expand"].map(secret),
        format!("accessModes: [{access}], volumeMode: {mode}, storageClassName: folders"),
    );
    cluster.apply(&format!(
        "{{apiVersion: v1, kind: PersistentVolume, metadata: {{name: {name}}}, spec: {{{both}, capacity: {{storage: 1Gi}},
          csi: {{driver: {NAME}, volumeHandle: {name}, fsType: ext4, volumeAttributes: {{{attributes}}},
          nodeStageSecretRef: {stage}, nodePublishSecretRef: {publish}, nodeExpandSecretRef: {expand}}}}}}}\n---
{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: {name}}},
          spec: {{{both}, volumeName: {name}, resources: {{requests: {{storage: 1Gi}}}}}}}}"
    ));
    json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": name}}]})
}

fn mounting() -> Value {
    json!({"volumeMounts": [{"name": "v", "mountPath": "/data"}]})
}

fn inline() -> Value {
    let source = json!({"driver": NAME, "volumeAttributes": {"greeting": "inline"}, "nodePublishSecretRef": {"name": "publish"}});
    json!({"volumes": [{"name": "v", "csi": source}]})
}

fn patch_status(cluster: &Cluster, object: &str, status: Value) {
    cluster.kubectl(&format!("patch {object} --subresource=status --type=merge -p {}", json!({"status": status})));
}

/// The test plays the driver's controller.
fn a_volume_is_attached_staged_published_expanded_and_taken_back(cluster: &Cluster) {
    let driver = install(cluster, "podInfoOnMount: true, tokenRequests: [{audience: vault}]");
    let mut spec = claim(cluster, "data", "ReadWriteOnce", "Filesystem", "greeting: hello");
    spec["securityContext"] = json!({"fsGroup": 2000});
    create(cluster, "user", mounting(), spec.clone());
    let attachments = || cluster.kubectl("get volumeattachments -o name");
    let attachment = eventually("it is asked for", || Some(attachments()).filter(|name| !name.is_empty()));
    assert!(driver.calls("NodeStageVolume").is_empty());
    patch_status(cluster, &attachment, json!({"attached": true, "attachmentMetadata": {"lun": "3"}}));
    becomes_ready(cluster, "user");

    let (stage, publish) = (driver.call("NodeStageVolume", 0), driver.call("NodePublishVolume", 0));
    assert_eq!([&stage["secrets"]["key"], &publish["secrets"]["key"]], ["stage", "publish"]);
    assert_eq!([&stage["publish_context"]["lun"], &publish["publish_context"]["lun"]], ["3", "3"]);
    assert_eq!(publish["volume_capability"], json!({"mount": {"fs_type": "ext4"}, "access_mode": {"mode": 1}}));
    assert_eq!(publish["volume_context"]["csi.storage.k8s.io/pod.name"], "user");
    let tokens = publish["volume_context"]["csi.storage.k8s.io/serviceAccount.tokens"].as_str().unwrap();
    assert!(serde_json::from_str::<Value>(tokens).unwrap()["vault"]["token"].as_str().unwrap().starts_with("ey"));
    let script = "cd /data; echo -n kept > note; cat greeting; stat -c ' %g' greeting";
    assert_eq!(output(cluster, "second", script, mounting(), spec), "hello 2000\n");
    assert_eq!(std::fs::read_to_string(driver.folder.join("data/note")).unwrap(), "kept");
    driver.call("NodeUnpublishVolume", 0);
    assert!(driver.calls("NodeUnstageVolume").is_empty());

    cluster.kubectl(r#"patch pv data -p {"spec":{"capacity":{"storage":"2Gi"}}}"#);
    let pending = json!({"allocatedResources": {"storage": "2Gi"}, "allocatedResourceStatuses": {"storage": "NodeResizePending"}});
    patch_status(cluster, "pvc/data", pending);
    let expand = driver.call("NodeExpandVolume", 0);
    assert_eq!([&expand["secrets"]["key"], &expand["capacity_range"]["required_bytes"]], ["expand", "2147483648"]);
    cluster.kubectl("wait --for=jsonpath={.status.capacity.storage}=2Gi pvc/data --timeout=100s");

    cluster.kubectl("delete pod user");
    assert_eq!(driver.call("NodeUnstageVolume", 0)["path"], stage["staging_target_path"]);
    eventually("it is detached", || attachments().is_empty().then_some(()));
    assert_eq!(output(cluster, "passing", "cat /data/greeting", mounting(), inline()), "inline");
    let publish = driver.calls("NodePublishVolume").pop().unwrap();
    assert_eq!(
        [&publish["volume_context"]["csi.storage.k8s.io/ephemeral"], &publish["secrets"]["key"]],
        ["true", "publish"]
    );
}

#[test]
fn the_driver_serves_our_kubelet() {
    a_volume_is_attached_staged_published_expanded_and_taken_back(&Cluster::with_busybox());
}

#[test]
fn the_driver_serves_upstreams_kubelet() {
    a_volume_is_attached_staged_published_expanded_and_taken_back(&foreign::with_upstream_kubelet());
}

#[test]
fn a_block_volume_is_a_device() {
    let cluster = Cluster::with_busybox();
    let (_driver, disk) = (install(&cluster, "attachRequired: false"), Disk::new(&cluster, "disk"));
    let spec = claim(&cluster, "raw", "ReadWriteOnce", "Block", &format!("device: {}", disk.0));
    let container = json!({"volumeDevices": [{"name": "v", "devicePath": "/dev/data"}]});
    output(&cluster, "raw", "echo -n mark | dd of=/dev/data conv=fsync", container, spec);
    assert_eq!(cluster.on_node(&format!("head -c4 {}", disk.0)), "mark");
}

#[test]
fn volumes_are_recovered_after_a_restart_and_a_reboot() {
    let cluster = Cluster::with_busybox();
    let mut driver = install(&cluster, "attachRequired: false");
    start(&cluster, "user", mounting(), claim(&cluster, "data", "ReadWriteOnce", "Filesystem", "greeting: hello"));
    reboot(&cluster);
    driver.start_again();
    driver.call("NodeStageVolume", 1);
    eventually("it has its volume", || (cluster.shell("user", "cat /data/greeting").stdout == "hello").then_some(()));

    driver.kill();
    cluster.kubectl("delete pod user --force");
    cluster.dev(&["restart", Cluster::NAME, "--kill"]).ok();
    driver.start_again();
    driver.call("NodeUnstageVolume", 0);
    let is_mounted = || cluster.on_node("cat /proc/mounts").contains("kubernetes.io~csi");
    eventually("it is unmounted", || (!is_mounted()).then_some(()));
    assert!(driver.folder.join("data/greeting").exists());
}

#[test]
fn a_bad_driver_holds_up_only_its_own_pods() {
    let cluster = Cluster::with_busybox();
    let mut driver = install(&cluster, "attachRequired: false");
    driver.set_mood("hang");
    create(&cluster, "user", mounting(), inline());
    driver.call("NodePublishVolume", 0);
    start(&cluster, "other", json!({}), json!({}));
    driver.set_mood("nonsense");
    event(&cluster, "user", "FailedMount");
    driver.kill();
    driver.start_again();
    becomes_ready(&cluster, "user");
}

/// A node that looks to its kubelet as if it enforced SELinux. The kernel and the runtime know better.
fn seeming_to_enforce_selinux() -> Cluster {
    let cluster = Cluster::with_busybox();
    foreign::make_run_private(&cluster);
    cluster.on_node(
        "mkdir -p /run/fs/cgroup /run/fs/selinux; printf 1 > /run/fs/selinux/enforce
        mount --rbind /sys/fs/cgroup /run/fs/cgroup; mount --rbind /run/fs /sys/fs",
    );
    cluster
}

#[test]
fn the_builtin_runtime_points_to_cri_for_selinux() {
    let cluster = seeming_to_enforce_selinux();
    create(&cluster, "labelled", json!({}), json!({"securityContext": {"seLinuxOptions": {"level": "s0:c1"}}}));
    event(&cluster, "labelled", "--container-runtime-endpoint");
}

#[test]
fn on_containerd_selinux_labels_conflict_only_where_they_are_mount_options() {
    let cluster = seeming_to_enforce_selinux();
    let driver = install(&cluster, "attachRequired: false, seLinuxMount: true");
    let at_level = |mut spec: Value, level: &str| {
        (spec["securityContext"], spec["nodeName"]) =
            (json!({"seLinuxOptions": {"level": level}}), Cluster::NAME.into());
        spec
    };
    let [alone, shared] = [("alone", "ReadWriteOncePod"), ("shared", "ReadWriteMany")]
        .map(|(name, access)| claim(&cluster, name, access, "Filesystem", ""));
    start(&cluster, "first", mounting(), at_level(alone.clone(), "s0:c1"));
    assert_eq!(
        driver.call("NodePublishVolume", 0)["volume_capability"]["mount"]["mount_flags"][0],
        "context=\"system_u:object_r:container_file_t:s0:c1\""
    );
    create(&cluster, "second", mounting(), at_level(alone, "s0:c2"));
    event(&cluster, "second", "conflicting SELinux labels of volume alone");

    start(&cluster, "third", mounting(), at_level(shared.clone(), "s0:c3"));
    start(&cluster, "fourth", mounting(), at_level(shared, "s0:c4"));
    cluster.kubectl("label pod fourth synced=again");
    let metrics = cluster.kubectl("get --raw /api/v1/nodes/test/proxy/metrics");
    let is_warning = |line: &&str| line.starts_with("volume_manager_selinux_volume_context_mismatch_warnings_total{");
    assert!(metrics.lines().find(is_warning).is_some_and(|line| line.ends_with(" 1")), "{metrics}");
}
