use serde_json::{Value, json};

use crate::support::pods::{script, start, status};
use crate::support::{CORACLE, Cluster, Outcome, eventually};

fn coracle(cluster: &Cluster, words: &[&str]) -> Outcome {
    let data = cluster.folder().join("data");
    cluster.exec(&[&[CORACLE], words, &["--data-dir", data.to_str().unwrap()]].concat(), b"")
}

#[test]
fn the_status_fits_one_screen_and_is_also_json() {
    let cluster = Cluster::up(&[]);
    let snapshot = coracle(&cluster, &["snapshot", "save"]).ok();
    let screen = coracle(&cluster, &["status"]).ok();
    let parts = ["test  Ready  192.0.2.10", "kubelet", "expires in 36", " objects, revision ", &snapshot];
    assert!(screen.lines().count() <= 24 && parts.iter().all(|part| screen.contains(part)), "{screen}");
    let report: Value = serde_json::from_str(&coracle(&cluster, &["status", "--json"]).ok()).unwrap();
    assert_eq!((&report["healthy"], &report["nodes"][0]["ready"]), (&json!(true), &json!(true)));
    assert!(report["components"].get("proxy").is_some() && report["store"]["bytes"].as_u64() > Some(0));
    assert_eq!(report["lastSnapshot"]["path"], snapshot);
}

#[test]
fn pods_stop_gracefully_before_a_power_off_and_come_back_after_it() {
    let cluster = Cluster::with_busybox();
    let notes = cluster.scratch("notes");
    let pod = |name: &str, mut spec: Value| {
        let mut container = script(&format!(
            "trap 'sleep 3; echo {name} >> /notes/order; exit' TERM; touch /tmp/up; sleep 9999 & wait"
        ));
        container["volumeMounts"] = json!([{"name": "notes", "mountPath": "/notes"}]);
        container["readinessProbe"] = json!({"exec": {"command": ["cat", "/tmp/up"]}, "periodSeconds": 1});
        spec["volumes"] = json!([{"name": "notes", "hostPath": {"path": notes, "type": "DirectoryOrCreate"}}]);
        start(&cluster, name, container, spec);
    };
    pod("vital", json!({"priorityClassName": "system-node-critical"}));
    pod("service", json!({}));
    pod("task", json!({"restartPolicy": "OnFailure"}));

    coracle(&cluster, &["stop-pods"]).ok();
    let order = std::fs::read_to_string(notes.join("order")).unwrap();
    assert!(order.lines().count() == 3 && order.ends_with("vital\n"), "{order}");
    assert_eq!(cluster.on_node("pgrep -c -x 'sleep|coracle-pod' || true"), "0");

    cluster.dev(&["restart", Cluster::NAME]).ok();
    for name in ["vital", "service"] {
        eventually(name, || {
            (status(&cluster, name, "/restartCount") == 1 && status(&cluster, name, "/ready") == true).then_some(())
        });
    }
    let task = cluster.get("pod task")["status"].take();
    assert_eq!((&task["phase"], &task["reason"]), (&json!("Failed"), &json!("Terminated")));
}
