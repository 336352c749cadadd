use serde_json::json;

use super::{AGENT, AGENT_ADDRESS, add, admin, pair, serve_on};
use crate::support::network::answers;
use crate::support::{CORACLE, Cluster, eventually};

#[test]
fn a_dev_cluster_has_as_many_agents_as_are_asked_for_and_stops_and_starts_whole() {
    let cluster = Cluster::up(&["--agents", "2"]);
    let ready = || cluster.kubectl("get nodes -o jsonpath={.items[*].status.conditions[?(@.type==\"Ready\")].status}");
    assert_eq!(ready(), "True True True");
    assert_eq!(
        cluster.kubectl("get nodes -o jsonpath={.items[*].spec.podCIDR}"),
        "10.42.1.0/24 10.42.2.0/24 10.42.0.0/24"
    );
    let archive = crate::support::images::docker_archive("piped:1", &[crate::support::images::busybox_layer()]);
    crate::support::run(&mut cluster.dev_command(&["import", Cluster::NAME, "-"]), &archive).ok();
    let data = cluster.machine_folder("agent-2").join("data").display().to_string();
    assert!(cluster.exec(&[CORACLE, "image", "list", "-d", &data], b"").ok().contains("piped:1"));
    assert!(cluster.exec(&[CORACLE, "status", "-d", &data], b"").ok().contains("agent-2  Ready  192.0.2.102"));

    cluster.dev(&["stop", Cluster::NAME]).ok();
    assert_eq!(cluster.dev(&["list"]).ok().matches("stopped").count(), 3);
    cluster.dev(&["start", Cluster::NAME]).ok();
    assert!(cluster.dev(&["list"]).ok().contains("test/agent-2  running"));
    assert_eq!(cluster.kubectl("get --raw /api/v1/nodes/agent-2/proxy/healthz"), "ok");
}

#[test]
fn tokens_admit_until_they_end_and_a_wrong_one_is_named() {
    let cluster = Cluster::up(&["--no-node"]);
    let original = std::fs::read_to_string(cluster.folder().join("data/server/node-token")).unwrap();
    let (pin, secret) = original.trim().split_once("::").unwrap();
    let join = |name: &str, token: &str| add(&cluster, name, &["--token", token]);
    join("a", &format!("{pin}::wrong")).fails_with(&["the token is wrong", "coracle token create"]);
    let tries = || cluster.dev(&["logs", Cluster::NAME]).ok().matches("wrong token").count();
    join("a", &format!("K10{}::{secret}x", "0".repeat(64)))
        .fails_with(&["not the one that the token pins", "was not sent"]);
    assert_eq!(tries(), 1);
    add(&cluster, "a", &["--cluster-cidr=10.1.0.0/16"]).fails_with(&["an option of the server"]);
    add(&cluster, "a", &["--node-label=node-role.kubernetes.io/control-plane=true"])
        .fails_with(&["node-role.kubernetes.io"]);

    let temporary = admin(&cluster, "token create --ttl 1h --description kiosk").ok();
    let id = &temporary.split_once("::").unwrap().1[..6];
    let listed = admin(&cluster, "token list").ok();
    assert!(
        listed.contains(id) && listed.contains("kiosk") && !listed.contains(&temporary[temporary.len() - 16..]),
        "{listed}"
    );
    join("a", &temporary).ok();
    admin(&cluster, &format!("token delete {id}")).ok();
    join("b", &temporary).fails_with(&["the token is wrong"]);

    let rotated = admin(&cluster, "token rotate").ok();
    join("b", original.trim()).fails_with(&["the token is wrong"]);
    join("b", rotated.rsplit(':').next().unwrap()).ok();
    assert!(cluster.dev(&["logs", "test/b"]).ok().contains("pins no authority"));
    // A node that has joined needs its token no more, and a new authority does not shut it out.
    admin(&cluster, "certificate rotate-ca").ok();
    cluster.dev(&["restart", Cluster::NAME]).ok();
    cluster.dev(&["restart", "test/a"]).ok();
    join("c", &rotated).ok();
    answers("ok", || cluster.try_kubectl("get --raw /api/v1/nodes/a/proxy/healthz", "").stdout);
}

#[test]
fn neither_a_clone_nor_a_reflashed_machine_takes_a_name_until_the_node_is_deleted() {
    let cluster = pair(&[], &[]);
    let named = format!("--node-name={AGENT}");
    add(&cluster, "twin", &[&named]).fails_with(&["another machine is the node \"agent-1\" and is running"]);
    // A copy of the disk, password included.
    add(&cluster, "clone", &["--node-name=other"]).ok();
    cluster.dev(&["stop", "test/clone"]).ok();
    let [from, to] = [AGENT, "clone"].map(|name| cluster.machine_folder(name));
    std::fs::copy(from.join("data/agent/password"), to.join("data/agent/password")).unwrap();
    let settings = std::fs::read_to_string(to.join("cluster.json")).unwrap().replace("--node-name=other", &named);
    std::fs::write(to.join("cluster.json"), settings).unwrap();
    cluster.dev(&["start", "test/clone"]).fails_with(&["is running", "its clone"]);
    assert_eq!(cluster.get("node agent-1")["status"]["addresses"][0]["address"], AGENT_ADDRESS);

    cluster.dev(&["down", "test/agent-1"]).ok();
    add(&cluster, AGENT, &[]).fails_with(&["`kubectl delete node agent-1`"]);
    cluster.kubectl("delete node agent-1");
    add(&cluster, AGENT, &[]).ok();
    assert_eq!(cluster.kubectl("get --raw /api/v1/nodes/agent-1/proxy/healthz"), "ok");
}

#[test]
fn an_agent_renews_its_certificates_and_cannot_pass_for_the_server() {
    let cluster = pair(&["--certificate-lifetime=15s"], &["--node-external-ip=192.0.2.10,10.43.0.1"]);
    let served = |aspect: &str| {
        cluster.on_node(&format!(
            "openssl s_client -connect {AGENT_ADDRESS}:10250 </dev/null 2>/dev/null | openssl x509 -noout {aspect}"
        ))
    };
    assert!(
        served("-ext subjectAltName")
            .ends_with(&format!("DNS:agent-1, IP Address:{AGENT_ADDRESS}, IP Address:2001:DB8:0:0:0:0:0:101"))
    );
    for _ in 0..2 {
        let before = served("-serial");
        eventually("it is renewed", || (served("-serial") != before).then_some(()));
    }
    let renewed =
        || cluster.try_kubectl("get lease -n kube-node-lease agent-1 -o jsonpath={.spec.renewTime}", "").stdout;
    let before = eventually("it is read", || Some(renewed()).filter(|time| !time.is_empty()));
    eventually("the node still reports", || (renewed() > before).then_some(()));
}

#[test]
fn a_node_sees_of_other_pods_only_what_the_network_needs() {
    let cluster = pair(&[], &[]);
    serve_on(&cluster, Cluster::NAME, "private");
    let tls = cluster.folder().join("data/server/tls").display().to_string();
    let (key, certificate) =
        (cluster.scratch("key").display().to_string(), cluster.scratch("crt").display().to_string());
    cluster.on_node(&format!(
        "openssl req -x509 -newkey rsa:2048 -nodes -subj /O=system:nodes/CN=system:node:agent-1 -addext basicConstraints=CA:FALSE \
         -CA {tls}/client-ca.crt -CAkey {tls}/client-ca.key -keyout {key} -out {certificate} 2>/dev/null"
    ));
    let as_node =
        |path: &str| cluster.request("GET", path).anonymously().with(&["--cert", &certificate, "--key", &key]).send();
    let view = as_node("/v1-coracle/view/pods").expect(200);
    assert_eq!(
        view["items"][0]["spec"]["containers"],
        json!([{"name": "main", "ports": [{"name": "web", "containerPort": 80, "protocol": "TCP"}]}])
    );
    for (path, code) in [
        ("/api/v1/pods", 403),
        ("/api/v1/secrets", 403),
        ("/v1-coracle/view/secrets", 404),
        ("/v1-coracle/tunnel", 400),
    ] {
        assert_eq!(as_node(path).code, code, "{path}");
    }
    assert_eq!(cluster.request("GET", "/v1-coracle/view/pods").anonymously().send().code, 401);
    assert_eq!(cluster.request("GET", "/v1-coracle/view/pods").send().code, 403);
}

#[test]
fn upstreams_kubelet_joins_with_a_token_and_runs_a_pod() {
    let cluster = crate::support::foreign::with_upstream_kubelet();
    crate::support::pods::start(&cluster, "web", crate::support::network::server(), serde_json::json!({}));
    let pod = cluster.get("pod web");
    assert_eq!(pod["spec"]["nodeName"], crate::support::foreign::UPSTREAM_NODE);
    assert_eq!(cluster.on_node(&crate::support::network::curl(pod["status"]["podIP"].as_str().unwrap())), "web");
    cluster.kubectl("delete pod web");
}
