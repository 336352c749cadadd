//! What surrounds a container: names, ports, logs, probes from outside, and ephemeral containers.

use std::process::Stdio;

use serde_json::json;

use crate::support::pods::{create, event, failure, script, start, status};
use crate::support::{Background, Cluster, eventually};

#[test]
fn names_and_resolvers_follow_the_spec() {
    let cluster = Cluster::with_busybox();
    let spec = json!({
        "hostname": "one", "subdomain": "flock", "setHostnameAsFQDN": true,
        "hostAliases": [{"ip": "192.0.2.77", "hostnames": ["printer"]}],
        "dnsPolicy": "None", "dnsConfig": {"nameservers": ["192.0.2.53"], "searches": ["a.test"], "options": [{"name": "ndots", "value": "2"}]},
    });
    start(&cluster, "named", json!({}), spec);
    assert_eq!(
        cluster.shell("named", "hostname; tail -1 /etc/hosts").ok(),
        "one.flock.default.svc.cluster.local\n192.0.2.77\tprinter"
    );
    assert_eq!(
        cluster.shell("named", "cat /etc/resolv.conf").ok(),
        "search a.test\nnameserver 192.0.2.53\noptions ndots:2"
    );
    create(&cluster, "long", json!({}), json!({"subdomain": "a".repeat(60), "setHostnameAsFQDN": true}));
    event(&cluster, "long", "is too long");
}

#[test]
fn a_host_port_leads_to_its_pod_and_is_given_to_one_only() {
    let cluster = Cluster::with_busybox();
    let mut server = script("hostname > /tmp/index.html; exec httpd -f -p 80 -h /tmp");
    server["ports"] = json!([{"containerPort": 80, "hostPort": 8088}]);
    let (bound, url) = (
        json!({"nodeName": Cluster::NAME, "terminationGracePeriodSeconds": 1}),
        format!("http://{}:8088/", Cluster::NODE_ADDRESS),
    );
    let answers = |name: &str| {
        eventually(name, || {
            (cluster.exec(&["curl", "-sm5", "--noproxy", "*", &url], b"").stdout.trim() == name).then_some(())
        })
    };
    start(&cluster, "first", server.clone(), bound.clone());
    answers("first");
    assert_eq!(cluster.shell("first", &format!("wget -qO- {url}")).ok(), "first");
    create(&cluster, "second", server.clone(), bound.clone());
    assert_eq!(failure(&cluster, "second")["reason"], "NodePorts");
    cluster.dev(&["restart", Cluster::NAME, "--kill"]).ok();
    answers("first");
    cluster.kubectl("delete pod first --wait=false");
    start(&cluster, "third", server, bound);
    answers("third");
}

#[test]
fn logs_lie_where_shippers_look_and_are_rotated() {
    let cluster = Cluster::with_kubelet(&["container-log-max-size=4Ki", "container-log-max-files=3"]);
    let chatty = script(
        "until [ -e /tmp/enough ]; do seq 50; usleep 20000; done; while :; do echo last; sleep 1; done & trap 'exit 0' TERM; sleep 9999 & wait",
    );
    start(&cluster, "chatty", chatty, json!({}));
    eventually("there are three files", || {
        cluster.on_node("ls /var/log/pods/*/main").contains("0.log.2").then_some(())
    });
    cluster.shell("chatty", "sleep 3; touch /tmp/enough").ok();
    let newest = || cluster.on_node("tail -1 /var/log/containers/chatty_default_main-*.log || true");
    eventually("the last line is there", || newest().ends_with(" stdout F last").then_some(()));
    assert_eq!(cluster.on_node("ls /var/log/pods/default_chatty_*/main"), "0.log\n0.log.1\n0.log.2");
    cluster.kubectl("delete pod chatty");
    assert_eq!(cluster.on_node("find /var/log/pods /var/log/containers -mindepth 1"), "");
}

#[test]
fn an_ephemeral_container_sees_its_target_and_runs_once() {
    let cluster = Cluster::with_busybox();
    start(&cluster, "app", script("echo secret > /tmp/state; exec sleep 8888"), json!({}));
    let command =
        ["kubectl", "debug", "app", "--image=busybox:test", "--target=main", "-c", "look", "--profile=general", "--"];
    cluster.exec(&[&command[..], &["sh", "-c", "cat /proc/1/root/tmp/state; exit 3"]].concat(), b"").ok();
    let ended =
        || cluster.get("pod app").pointer("/status/ephemeralContainerStatuses/0/state/terminated/exitCode").cloned();
    assert_eq!(eventually("it has ended", ended), 3);
    assert_eq!(cluster.kubectl("logs app -c look"), "secret");
    assert_eq!(status(&cluster, "app", "/ready"), true);
}

#[test]
fn a_grpc_probe_asks_for_its_service() {
    const SERVER: &str = "
import concurrent.futures, grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
server, states = grpc.server(concurrent.futures.ThreadPoolExecutor()), health.HealthServicer()
states.set('up', health_pb2.HealthCheckResponse.SERVING)
states.set('down', health_pb2.HealthCheckResponse.NOT_SERVING)
health_pb2_grpc.add_HealthServicer_to_server(states, server)
server.add_insecure_port('0.0.0.0:5051')
server.start()
server.wait_for_termination()";
    let cluster = Cluster::with_busybox();
    let _server = Background(cluster.command("python3").args(["-c", SERVER]).stdout(Stdio::null()).spawn().unwrap());
    for service in ["up", "down", "other"] {
        let probe = json!({"grpc": {"port": 5051, "service": service}, "periodSeconds": 1, "timeoutSeconds": 10});
        create(&cluster, service, json!({"readinessProbe": probe}), json!({"hostNetwork": true}));
    }
    cluster.kubectl("wait --for=condition=Ready pod/up --timeout=100s");
    event(&cluster, "down", "NOT_SERVING");
    event(&cluster, "other", "gRPC status 5");
    assert_eq!(status(&cluster, "down", "/ready"), false);
}
