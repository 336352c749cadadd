//! `stop` and `start`.

use nix::sys::signal::{SIGKILL, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::support::{Background, Cluster, Person, eventually, network, pods};

/// The pod notes each start, hook and SIGTERM on a persistent volume, and serves the notes on the host's port 8080.
fn cluster_with_notes(person: Person) -> Cluster {
    let cluster = Cluster::of(person);
    cluster.start_with_busybox(&["--publish", "8080:9080"]);
    cluster.apply(
        "{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: notes},
          spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}",
    );
    let mut container = pods::script(
        "cd /notes; printf 'start ' >> index.html; httpd -p 80
        trap 'sleep 1; printf \"term \" >> index.html; exit 0' TERM; sleep 9999 & wait",
    );
    container["volumeMounts"] = json!([{"name": "notes", "mountPath": "/notes"}]);
    container["lifecycle"] = json!({"preStop": {"exec": pods::script("printf 'hook ' >> /notes/index.html")}});
    container["ports"] = json!([{"containerPort": 80, "hostPort": 9080}]);
    let volumes = json!([{"name": "notes", "persistentVolumeClaim": {"claimName": "notes"}}]);
    pods::start(&cluster, "writer", container, json!({"volumes": volumes}));
    expect_notes(&cluster, "start");
    cluster
}

#[track_caller]
fn expect_notes(cluster: &Cluster, notes: &str) {
    network::answers(notes, || cluster.host().shell("curl -sm 5 127.0.0.1:8080").stdout.trim().into());
}

fn save_settings(cluster: &Cluster, settings: &Value) {
    std::fs::write(cluster.folder().join("cluster.json"), settings.to_string()).unwrap();
}

fn check_stop_and_start(person: Person) {
    let cluster = cluster_with_notes(person);
    let (kubeconfig, cgroups) =
        (cluster.dev(&["kubeconfig", Cluster::NAME]).ok(), cluster.settings()["cgroups"].take());
    std::fs::write(cluster.scratch("kubeconfig"), kubeconfig).unwrap();
    cluster.dev(&["stop", Cluster::NAME]).ok();
    cluster.dev(&["stop", Cluster::NAME]).ok();
    assert!(cluster.dev(&["list"]).ok().contains("test  stopped"));
    assert_eq!(cluster.host().as_root("ss -Htln"), "");
    assert!(cgroups.as_array().unwrap().iter().all(|it| !std::path::Path::new(it.as_str().unwrap()).exists()));
    cluster.try_kubectl("get pods", "").fails_with(&["coracle dev start test"]);
    cluster.dev(&["up", Cluster::NAME]).fails_with(&["exists", "coracle dev start test"]);

    let squatter = cluster.host().serve("127.0.0.1:8080", "busybox httpd -f -p 127.0.0.1:8080");
    cluster.dev(&["start", Cluster::NAME]).fails_with(&["port 8080 is in use"]);
    drop(squatter);
    cluster.dev(&["start", Cluster::NAME]).ok();
    expect_notes(&cluster, "start hook term start");
    assert_eq!(cluster.host().shell("kubectl --kubeconfig scratch.kubeconfig get pods -o name").ok(), "pod/writer");
    assert!(cluster.dev(&["start", Cluster::NAME]).ok().contains("running already"));
}

#[test]
fn stop_ends_pods_gracefully_and_start_brings_all_back() {
    check_stop_and_start(Person::Root);
}

#[test]
fn stop_and_start_work_without_root() {
    check_stop_and_start(Person::WithSubordinateIds);
}

#[test]
fn containers_get_their_signal_even_if_the_daemon_cannot_stop_them() {
    let cluster = cluster_with_notes(Person::WithOneId);
    std::fs::remove_file(cluster.folder().join("data/server/admin.sock")).unwrap();
    cluster.host().shell("coracle dev stop test; coracle dev start test").ok();
    expect_notes(&cluster, "start term start");
}

#[test]
fn a_cluster_starts_after_a_reboot_that_gave_its_process_id_and_port_to_others() {
    let cluster = cluster_with_notes(Person::Root);
    cluster.dev(&["kubeconfig", Cluster::NAME, "--merge"]).ok();
    let mut settings = cluster.settings();
    kill(Pid::from_raw(settings["holder"].as_i64().unwrap() as i32), SIGKILL).unwrap();
    let cgroups: Vec<_> = settings["cgroups"].as_array().unwrap().iter().map(Value::to_string).collect();
    let remove = format!("find {} -type d -delete 2>/dev/null; ls -d {0} 2>/dev/null || true", cgroups.join(" "));
    eventually("the cgroups are gone", || {
        cluster.host().as_root(&format!("set +e; {remove}")).is_empty().then_some(())
    });
    let address = format!("127.0.0.1:{}", settings["host_port"]);
    let mut bystander: Background = cluster.host().serve(&address, &format!("busybox httpd -f -p {address}"));
    settings["holder"] = bystander.0.id().into();
    save_settings(&cluster, &settings);

    assert!(cluster.dev(&["list"]).ok().contains("test  stopped"));
    cluster.dev(&["stop", Cluster::NAME]).ok();
    assert!(cluster.dev(&["start", Cluster::NAME]).stderr.contains("the API is now at"));
    expect_notes(&cluster, "start start");
    assert_eq!(cluster.host().shell("kubectl get pods -o name").ok(), "pod/writer");
    assert!(bystander.0.try_wait().unwrap().is_none());
}

#[test]
fn the_settings_of_the_first_release_start_and_damaged_ones_do_not() {
    let cluster = Cluster::up(&["--no-node"]);
    cluster.kubectl("create configmap kept");
    cluster.dev(&["stop", Cluster::NAME]).ok();
    let (settings, released) = (cluster.settings(), ["server_arguments", "offline", "host_port", "cgroups", "holder"]);
    std::fs::write(cluster.folder().join("cluster.json"), "").unwrap();
    cluster.dev(&["start", Cluster::NAME]).fails_with(&["damaged", "coracle dev down test"]);
    save_settings(&cluster, &released.into_iter().map(|key| (key, settings[key].clone())).collect());
    cluster.dev(&["start", Cluster::NAME]).ok();
    cluster.kubectl("get configmap kept");
}
