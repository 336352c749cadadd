//! The `coracle dev` commands.

mod envtest;
mod kubeconfig;
mod reach;
mod rootless;
mod stopping;
mod volumes;

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use crate::support::{Cluster, run};

fn on_host(script: &str) -> String {
    run(Command::new("sh").args(["-c", script]), b"").stdout
}

#[test]
fn down_leaves_no_process_mount_or_cgroup() {
    let cluster = Cluster::with_busybox();
    cluster.kubectl("run idle --image=busybox:test");
    cluster.kubectl("wait --for=condition=Ready pod/idle");
    let (folder, uid) = (cluster.folder(), cluster.get("pod idle")["metadata"]["uid"].as_str().unwrap().to_owned());
    let cgroups = on_host(&format!("find /sys/fs/cgroup -name pod{uid} | sed 's|/kubepods.*||'"));
    let processes = on_host(&format!("find {} -name cgroup.procs | xargs cat | sort -u", cgroups.replace('\n', " ")));
    assert!(processes.lines().count() >= 4, "the holder, the daemon, a supervisor and a container: {processes}");
    assert!(!on_host("cat /proc/self/mountinfo").contains(folder.to_str().unwrap()));

    cluster.dev(&["down", Cluster::NAME]).ok();
    assert!(!folder.exists() && cgroups.lines().all(|cgroup| !std::path::Path::new(cgroup).exists()));
    // The holder may stay a zombie until the machine's first process reaps it.
    assert_eq!(on_host(&format!("ps -o stat= -p {} | grep -v Z", processes.trim().replace('\n', ","))), "");
    cluster.dev(&["down", Cluster::NAME]).fails_with(&["no dev cluster named test"]);
}

#[test]
fn the_api_is_on_the_hosts_loopback_across_restarts() {
    let cluster = Cluster::api_only();
    assert_eq!(cluster.folder().join("kubeconfig").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let (kubeconfig, listed) = (cluster.dev(&["kubeconfig", Cluster::NAME]).ok(), cluster.dev(&["list"]).ok());
    let ["test", "running", url] = listed.lines().nth(1).unwrap().split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{listed}")
    };
    assert!(kubeconfig.contains(&format!("server: {url}\n")));
    std::fs::write(cluster.scratch("kubeconfig"), kubeconfig).unwrap();
    cluster.dev(&["restart", Cluster::NAME]).ok();
    let mut kubectl = Command::new("kubectl");
    assert_eq!(
        run(kubectl.env("KUBECONFIG", cluster.scratch("kubeconfig")).args(["get", "--raw", "/readyz"]), b"").ok(),
        "ok"
    );
    assert_eq!(cluster.dev(&["logs", Cluster::NAME]).ok().matches("up and running").count(), 2);
}

#[test]
fn exec_keeps_folder_input_and_exit_code_and_has_no_route_out() {
    let cluster = Cluster::api_only();
    let outcome = run(cluster.command("sh").args(["-c", "pwd; cat; exit 9"]).current_dir("/usr"), b"typed");
    assert_eq!((outcome.code, outcome.stdout.as_str()), (9, "/usr\ntyped"));
    let routes = cluster.exec(&["busybox", "ip", "route"], b"").ok();
    assert!(routes.starts_with("192.0.2.0/24") && routes.lines().count() == 1, "{routes}");
}

#[test]
fn a_failed_up_leaves_nothing_and_a_second_up_harms_nothing() {
    let cluster = Cluster::unstarted();
    let up = |flags: &[&str]| cluster.dev(&[&["up", Cluster::NAME, "--offline", "--"], flags].concat());
    up(&["--no-such-flag"]).fails_with(&["--no-such-flag"]);
    up(&["--bind-address", "192.0.2.99"]).fails_with(&["cannot listen on 192.0.2.99:6443"]);
    assert!(!cluster.folder().exists());
    up(&["--service-cidr", "10.96.0.0/24"]).ok();
    up(&[]).fails_with(&["exists", "coracle dev down test"]);
    assert_eq!(cluster.get("service kubernetes")["spec"]["clusterIP"], "10.96.0.1");
}

/// With no controller the account never comes, which is as late as it can be.
#[test]
fn a_pod_is_never_refused_because_its_namespaces_account_is_late() {
    let cluster = Cluster::api_only();
    cluster.kubectl("create namespace new");
    cluster.kubectl("run first -n new --image=app:1");
    let spec = cluster.get("pod first -n new")["spec"].take();
    assert_eq!(spec["serviceAccountName"], "default");
    assert!(spec["volumes"][0]["name"].as_str().unwrap().starts_with("kube-api-access-"));
    let named = r#"run second -n new --image=app:1 --overrides={"spec":{"serviceAccountName":"own"}}"#;
    cluster.try_kubectl(named, "").fails_with(&["serviceaccount \"own\" not found"]);
}
