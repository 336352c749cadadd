//! The built-in ingress, with curl, Python's gRPC and a WebSocket client.

use std::process::Stdio;

use serde_json::json;

use crate::support::network::{OUTSIDE_ADDRESS, Outside, answers, cluster_with, servers, service};
use crate::support::{Background, Cluster, eventually};

const NODE: &str = Cluster::NODE_ADDRESS;

#[test]
fn requests_are_routed_by_host_and_path_and_say_who_sent_them() {
    let cluster = cluster_with(&[]);
    let outside = Outside::attach(&cluster);
    servers(&cluster, &["one", "two"]);
    ["one", "two", "none"].iter().for_each(|name| _ = service(&cluster, name, json!({"selector": {"app": name}})));
    assert_eq!(outside.fetch(NODE), "refused");
    cluster.kubectl("create ingress web --rule=a.test/*=one:80 --rule=*.b.test/=two:80 --rule=a.test/gone*=none:80");
    let fetch = |host: &str, rest: &str| outside.fetch(&format!("--path-as-is -H host:{host} {NODE}{rest}"));
    answers("one", || fetch("a.test", "/"));
    assert_eq!([fetch("x.b.test:80", "/"), fetch("a.test", "/ --http2-prior-knowledge")], ["two", "one"]);
    let refused = [fetch("x.b.test", "/index.html"), fetch("a.test", "/gone/1"), fetch("a.test", "/x/%2e%2e/gone")];
    assert_eq!(refused, ["404 Not Found", "503 Service Unavailable", "400 Bad Request"]);
    let headers = fetch("a.test", "/cgi-bin/headers -H x-forwarded-for:1.2.3.4");
    for line in [&format!("HTTP_X_FORWARDED_FOR={OUTSIDE_ADDRESS}"), "HTTP_X_FORWARDED_PROTO=http", "HTTP_HOST=a.test"]
    {
        assert!(headers.lines().any(|own| own == line), "{line} in {headers}");
    }
    assert_eq!(cluster.get("ingress web")["status"]["loadBalancer"]["ingress"], json!([{"ip": NODE}]));

    cluster.kubectl("annotate ingress web traefik.ingress.kubernetes.io/router.middlewares=login");
    answers("404 Not Found", || fetch("a.test", "/"));
    eventually("it is explained", || {
        cluster.kubectl("events --for ingress/web").contains("router.middlewares").then_some(())
    });
    cluster.kubectl("delete ingress web");
    answers("refused", || outside.fetch(NODE));
}

#[test]
fn certificates_are_chosen_by_name_and_follow_their_secret() {
    let cluster = cluster_with(&[]);
    let outside = Outside::attach(&cluster);
    servers(&cluster, &["one"]);
    service(&cluster, "one", json!({}));
    cluster.kubectl("create ingress web --rule=a.test/*=one:80,tls=site");
    let url = format!("--resolve a.test:443:{NODE} https://a.test/");
    answers("one", || outside.fetch(&format!("-k {url}")));
    for version in ["first", "second"] {
        let file = cluster.scratch(version).display().to_string();
        cluster.on_node(&format!("openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=a.test -addext subjectAltName=DNS:a.test -keyout {file}.key -out {file} 2>/dev/null"));
        cluster.apply(
            &cluster
                .kubectl(&format!("create secret tls site --cert={file} --key={file}.key --dry-run=client -o json")),
        );
        answers("one\n2", || outside.fetch(&format!("--cacert {file} -w %{{http_version}} {url}")));
    }
}

#[test]
fn grpc_and_websockets_pass_through() {
    const PROGRAM: &str = "
import concurrent.futures, threading, grpc, websockets.sync.client, websockets.sync.server
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
server = grpc.server(concurrent.futures.ThreadPoolExecutor())
health_pb2_grpc.add_HealthServicer_to_server(health.HealthServicer(), server)
server.add_insecure_port('0.0.0.0:5051')
server.start()
echo = websockets.sync.server.serve(lambda peer: peer.send(peer.recv().upper()), '0.0.0.0', 5052)
threading.Thread(target=echo.serve_forever, daemon=True).start()
channel = grpc.insecure_channel('192.0.2.10:80', [('grpc.enable_http_proxy', 0)])
print(health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(), timeout=20))
with websockets.sync.client.connect('ws://192.0.2.10/echo', proxy=None) as peer:
    peer.send('quiet')
    print(peer.recv())";
    let cluster = Cluster::up(&[]);
    let ports = json!([{"name": "calls", "port": 5051}, {"name": "echo", "port": 5052}]);
    service(&cluster, "own", json!({"selector": null, "ports": ports}));
    let endpoints = json!({"apiVersion": "v1", "kind": "Endpoints", "metadata": {"name": "own"}, "subsets": [{"addresses": [{"ip": NODE}], "ports": ports}]});
    cluster.apply(&endpoints.to_string());
    cluster.kubectl("create ingress own --rule=/echo=own:echo --default-backend=own:calls");
    answers("status: SERVING\n\nQUIET\n", || cluster.exec(&["python3", "-c", PROGRAM], b"").stdout);
}

#[test]
fn a_port_that_a_program_holds_is_reported_and_taken_once_free() {
    let cluster = Cluster::up(&[]);
    let holder = Background(
        cluster.command("busybox").args(["httpd", "-f", "-h", "/etc"]).stdout(Stdio::null()).spawn().unwrap(),
    );
    eventually("it listens", || cluster.on_node("ss -ltn").contains(":80 ").then_some(()));
    cluster.kubectl("create ingress web --rule=a.test/*=none:80");
    eventually("it is reported", || {
        cluster.kubectl("events --for ingress/web").contains("cannot listen on port 80").then_some(())
    });
    drop(holder);
    answers("404 Not Found", || cluster.on_node(&crate::support::network::curl(NODE)));
}
