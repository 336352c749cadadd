//! A server that cannot start says why and what to do, once, and leaves nothing behind.

use crate::support::{CORACLE, Cluster};

/// Runs `coracle server FLAGS` under `wrapper`, on the network of a cluster whose own server has port 6443.
#[track_caller]
fn assert_refused(wrapper: &[&str], flags: &[&str], message: &[&str]) {
    let (cluster, place) = (Cluster::api_only(), tempfile::tempdir().unwrap());
    let path = |name: &str| place.path().join(name).to_str().unwrap().to_owned();
    let server = [CORACLE, "server", "--data-dir", &path("data"), "--write-kubeconfig", &path("kubeconfig")];
    let outcome = cluster.exec(&[wrapper, &server, flags].concat(), b"");
    assert_eq!(outcome.stderr.lines().count(), 1, "{outcome:?}");
    outcome.fails_with(message);
    assert_eq!(std::fs::read_dir(place.path()).unwrap().count(), 0);
}

/// Runs the rest of the command after `script`, with mounts of its own.
fn after(script: &str) -> [String; 6] {
    ["unshare", "--mount", "sh", "-c", &format!("{script} && exec \"$@\""), "sh"].map(String::from)
}

#[track_caller]
fn assert_refused_after(script: &str, message: &[&str]) {
    assert_refused(&after(script).each_ref().map(String::as_str), &[], message);
}

#[test]
fn a_busy_port() {
    assert_refused(&[], &["--disable-agent"], &["port 6443 is in use", "--https-listen-port"]);
}

#[test]
fn a_data_folder_in_use() {
    let first = Cluster::api_only();
    let data = first.folder().join("data");
    assert_refused(
        &[],
        &["--disable-agent", "--data-dir", data.to_str().unwrap()],
        &["another server is using", "--data-dir"],
    );
    assert_eq!(first.kubectl("get --raw /readyz"), "ok");
}

#[test]
fn no_root() {
    assert_refused(&["unshare", "--user"], &[], &["needs root", "sudo"]);
}

#[test]
fn no_nft() {
    assert_refused_after("mount --bind /dev/null $(command -v nft)", &["nft is missing", "apt-get install nftables"]);
}

#[test]
fn unusable_cgroups() {
    assert_refused_after("mount -t tmpfs none /sys/fs/cgroup", &["lack the controllers cpu", "cgroup_enable=memory"]);
    let read_only = "for group in $(findmnt -lno TARGET -t cgroup,cgroup2); do mount -o remount,bind,ro $group; done";
    assert_refused_after(read_only, &["read-only", "--privileged"]);
}

#[test]
fn overlapping_ranges() {
    assert_refused(&[], &["--service-cidr", "10.42.8.0/24"], &["overlap", "change one"]);
}
