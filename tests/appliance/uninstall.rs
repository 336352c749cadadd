use serde_json::json;

use super::machine::Machine;
use crate::support::eventually;

const WRITER: &str = "trap 'echo terminated >/data/log; exit' TERM; touch /more/file; sleep 9999 & wait";
/// Binds a folder of the same file system into a pod's volume and into a local one, and keeps both busy.
const MOUNT_SHARE: &str = "mkdir /srv/share; echo marker >/srv/share/marker
    for volume in $(dirname $(find /srv/disk/agent/kubelet -name file | head -n 1)) $(ls -d /srv/disk/storage/pvc-* /srv/volumes/pvc-* 2>/dev/null); do
        mkdir $volume/share; mount --bind /srv/share $volume/share
        (cd $volume/share; exec sleep 9999 >/dev/null 2>&1) &
    done";

#[test]
fn all_goes_but_volumes_mounted_folders_and_what_is_not_ours() {
    let machine = Machine::with("good");
    machine.run("mkdir -p /srv/disk /var/log/pods/other_pod_1; touch /srv/disk/photo; nft add table ip mine");
    let before = machine.traces();
    machine.install("good", "", "--data-dir /srv/disk").ok();
    machine.start_pod(WRITER, json!({"emptyDir": {"medium": "Memory"}}));
    machine.run("kubectl create ingress web --rule='/*=none:80'; coracle status");
    eventually("it has written", || (machine.run("find /srv/disk -name file").contains("file")).then_some(()));
    machine.run(MOUNT_SHARE);

    machine.try_run("coracle uninstall --data-dir /srv/elsewhere").fails_with(&["Nothing was removed"]);
    assert!(machine.run("coracle uninstall").contains("Kept /srv/disk/storage: it holds your volumes"));
    assert_eq!(
        machine.run("cd /srv; cat share/marker disk/storage/pvc-*/log; ls disk"),
        "marker\nterminated\nphoto\nstorage"
    );
    assert_eq!(machine.run("nft list tables; ls /var/log/pods"), "table ip mine\nother_pod_1");
    assert_eq!(machine.traces(), before);
}

#[test]
fn a_purge_follows_the_configuration_and_never_crosses_a_mount() {
    let machine = Machine::with("good");
    machine.run(
        "mkdir /etc/coracle /srv/volumes; touch /srv/volumes/photo
        printf 'data-dir: /srv/disk\\ndefault-local-storage-path: /srv/volumes\\n' >/etc/coracle/config.yaml",
    );
    machine.install("good", "", "").ok();
    machine.start_pod(WRITER, json!({"emptyDir": {}}));
    eventually("it has written", || (machine.run("find /srv/disk -name file").contains("file")).then_some(()));
    machine.run(MOUNT_SHARE);
    machine.run("ln -s /srv/share $(echo /srv/volumes/pvc-*)/link; rc-service coracle stop");

    // The keeper has no server now, and still gives nothing to another user.
    let other_user = "setpriv --reuid 4321 socat -u ABSTRACT-CONNECT:coracle-sockets - | wc -c";
    assert_eq!(machine.run(&format!("pgrep -c coracle-sockets; {other_user}")), "1\n0");

    let output = machine.run("coracle uninstall --purge");
    assert!(output.contains("/share: something is mounted there"), "{output}");
    let left = "cd /srv; test ! -e disk; find share volumes -type f -o -type l | sed 's/pvc-[^/]*/pvc/' | sort | xargs";
    assert_eq!(machine.run(left), "share/marker volumes/photo volumes/pvc/share/marker");
    assert_eq!(machine.traces(), "");
}
