use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use super::{AGENT, pair, serve_on};
use crate::support::network::answers;
use crate::support::{Background, eventually, pods};

#[test]
fn streams_metrics_and_volumes_work_on_an_agent_that_nobody_can_dial() {
    let cluster = pair(&[], &[]);
    cluster.on_machine(
        AGENT,
        "nft 'table inet nat { chain in { type filter hook input priority 0; iif eth0 ct state new drop; }; }'",
    );
    serve_on(&cluster, AGENT, "web");

    let big = std::fs::read("/bin/busybox").unwrap();
    let sum = cluster.exec(
        &[
            "kubectl",
            "exec",
            "-i",
            "web",
            "--",
            "sh",
            "-c",
            "cat > /tmp/big; cmp /tmp/big /bin/busybox && echo same >&2; exit 7",
        ],
        &big,
    );
    assert!(sum.code == 7 && sum.stderr.starts_with("same"), "{sum:?}");
    assert_eq!(cluster.kubectl("get --raw /api/v1/namespaces/default/pods/web/proxy/"), "web");
    let mut forward = Background(
        cluster.command("kubectl").args(["port-forward", "web", ":80"]).stdout(Stdio::piped()).spawn().unwrap(),
    );
    let mut lines = BufReader::new(forward.0.stdout.take().unwrap()).lines();
    let local = lines.next().unwrap().unwrap().split(' ').nth(2).unwrap().to_owned();
    cluster.on_node(&format!("curl -fsS --noproxy '*' {local}/big | cmp - /bin/busybox"));

    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    cluster.apply(
        &json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim})
            .to_string(),
    );
    let mut container = pods::script("echo kept > /data/file; echo first; sleep 3; echo last");
    container["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    pods::create(
        &cluster,
        "writer",
        container,
        json!({"nodeSelector": {"kubernetes.io/hostname": AGENT}, "volumes": volumes, "restartPolicy": "Never"}),
    );
    answers("first\nlast\n", || cluster.try_kubectl("logs -f writer", "").stdout);
    let stored = || {
        cluster
            .on_machine(AGENT, &format!("cat {}/data/storage/*/file || true", cluster.machine_folder(AGENT).display()))
    };
    assert_eq!(stored(), "kept");
    cluster.kubectl("delete pod/writer pvc/data");
    answers("", stored);

    eventually("all are measured", || {
        (cluster.kubectl("top nodes --no-headers").lines().count() == 2
            && !cluster.kubectl("top nodes").contains("unknown"))
        .then_some(())
    });
    assert!(cluster.kubectl("top pod web --no-headers").starts_with("web"));
}
