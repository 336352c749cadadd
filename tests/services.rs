//! Packets to Services, from pods, from the node and from a machine beside it.

use std::collections::BTreeSet;
use std::process::Stdio;

use serde_json::json;

use crate::support::network::{
    DUAL_STACK, OUTSIDE_ADDRESS, Outside, answers, cluster_with, curl, from_pod, servers, service,
};
use crate::support::{Background, CORACLE, Cluster, eventually};

const NODE: &str = Cluster::NODE_ADDRESS;

fn slice(cluster: &Cluster, service: &str, protocol: &str, port: u16, endpoints: serde_json::Value) {
    let metadata = json!({"name": service, "labels": {"kubernetes.io/service-name": service}});
    let ports = json!([{"name": "", "port": port, "protocol": protocol}]);
    cluster.apply(&json!({"apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "metadata": metadata, "addressType": "IPv4", "ports": ports, "endpoints": endpoints}).to_string());
}

#[test]
fn outside_clients_are_masqueraded_kept_refused_or_dropped_as_the_service_says() {
    let cluster = cluster_with(&[]);
    let outside = Outside::attach(&cluster);
    servers(&cluster, &["one"]);
    let node_port = |name, spec| format!("{NODE}:{}", service(&cluster, name, spec)["ports"][0]["nodePort"]);
    let spread = node_port("spread", json!({"type": "NodePort", "externalIPs": ["198.51.100.7"]}));
    answers("10.42.0.1", || outside.fetch(&format!("{spread}/cgi-bin/client")));
    assert_eq!(outside.fetch("198.51.100.7"), "one");
    let local = node_port("local", json!({"type": "NodePort", "externalTrafficPolicy": "Local"}));
    answers(OUTSIDE_ADDRESS, || outside.fetch(&format!("{local}/cgi-bin/client")));
    assert_eq!(from_pod(&cluster, "one", "local"), "one");

    let empty =
        node_port("empty", json!({"type": "NodePort", "selector": {"app": "none"}, "externalIPs": ["198.51.100.8"]}));
    answers("refused", || cluster.on_node(&curl(cluster.get("service empty")["spec"]["clusterIP"].as_str().unwrap())));
    assert_eq!(outside.fetch(&empty), "refused");
    assert_eq!(cluster.on_node(&curl("10.43.0.1:81")), "refused");
    assert_eq!(cluster.on_node(&curl("10.43.0.2")), "dropped");

    let policies = json!({"type": "NodePort", "selector": null, "externalTrafficPolicy": "Local", "internalTrafficPolicy": "Local"});
    let (far, address) = (node_port("far", policies), cluster.get("pod one")["status"]["podIP"].take());
    slice(&cluster, "far", "TCP", 80, json!([{"addresses": [address], "nodeName": "elsewhere"}]));
    answers("dropped", || outside.fetch(&far));
    assert_eq!([from_pod(&cluster, "one", "far"), from_pod(&cluster, "one", &far)], ["", "one"]);
}

#[test]
fn a_client_sticks_to_its_endpoint_until_the_timeout() {
    let cluster = cluster_with(&[]);
    servers(&cluster, &["one", "two", "three"]);
    let seen = |address: &serde_json::Value, pause: &str| {
        let all = cluster
            .on_node(&format!("for i in $(seq 12); do {}; sleep {pause}; done", curl(address.as_str().unwrap())));
        all.lines().map(str::to_owned).collect::<BTreeSet<_>>().len()
    };
    let sticky = |seconds| json!({"sessionAffinity": "ClientIP", "sessionAffinityConfig": {"clientIP": {"timeoutSeconds": seconds}}});
    let address = service(&cluster, "web", json!({}))["clusterIP"].take();
    eventually("all answer", || (seen(&address, "0") == 3).then_some(()));
    service(&cluster, "web", sticky(600));
    eventually("one answers", || (seen(&address, "0") == 1 && seen(&address, "0") == 1).then_some(()));
    service(&cluster, "web", sticky(1));
    eventually("it moves on", || (seen(&address, "1.2") > 1).then_some(()));
}

#[test]
fn a_udp_flow_follows_its_endpoint() {
    let cluster = cluster_with(&[]);
    let outside = Outside::attach(&cluster);
    for (port, word) in [(7001, "old"), (7002, "new")] {
        outside.run(&format!(
            "socat UDP-RECVFROM:{port},fork SYSTEM:\"read line; echo {word}\" >/dev/null 2>&1 </dev/null &"
        ));
    }
    let address =
        service(&cluster, "echo", json!({"selector": null, "ports": [{"port": 7, "protocol": "UDP"}]}))["clusterIP"]
            .take();
    let ask = || {
        cluster.on_node(&format!(
            "echo | socat -t1 - UDP:{}:7,sourceport=5555 2>/dev/null || true",
            address.as_str().unwrap()
        ))
    };
    assert_eq!(ask(), "");
    for (port, word) in [(7001, "old"), (7002, "new")] {
        slice(&cluster, "echo", "UDP", port, json!([{"addresses": [OUTSIDE_ADDRESS]}]));
        answers(word, ask);
    }
}

#[test]
fn a_load_balancer_takes_its_port_on_the_node_for_the_sources_that_it_names() {
    let cluster = cluster_with(&[]);
    let outside = Outside::attach(&cluster);
    let balancer = |name, port: u16, range: &str| {
        let ports = json!([{"port": port, "targetPort": 80}]);
        service(
            &cluster,
            name,
            json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "ports": ports, "loadBalancerSourceRanges": [range]}),
        )
    };
    let health = format!("-i {NODE}:{}", balancer("front", 8000, "192.0.2.16/28")["healthCheckNodePort"]);
    eventually("it is unhealthy", || outside.fetch(&health).contains(" 503 ").then_some(()));
    servers(&cluster, &["one"]);
    answers("one", || outside.fetch(&format!("{NODE}:8000")));
    eventually("it is healthy", || {
        Some(outside.fetch(&health)).filter(|it| it.contains(" 200 ") && it.contains("\"localEndpoints\":1"))
    });
    assert!(outside.fetch(&format!("{NODE}:10256/healthz")).contains("\"healthy\":true"));
    let metrics = cluster.on_node("curl -s --noproxy '*' 127.0.0.1:10249/metrics");
    assert!(metrics.contains("kubeproxy_proxy_healthz_total{code=\"200\"} 1"), "{metrics}");
    assert!(
        !metrics.contains("duration_seconds_count 0") && !outside.fetch(&format!("{NODE}:10249/metrics")).contains("#")
    );
    balancer("front", 8000, "198.51.100.0/24");
    answers("dropped", || outside.fetch(&format!("{NODE}:8000")));

    for (name, port, taker) in [("second", 8000, "the Service default/front"), ("third", 6443, "a program on the node")]
    {
        balancer(name, port, "0.0.0.0/0");
        eventually(taker, || cluster.kubectl(&format!("events --for service/{name}")).contains(taker).then_some(()));
    }
    cluster.kubectl("delete service front");
    answers("one", || outside.fetch(&format!("{NODE}:8000")));
}

#[test]
fn both_families_work_throughout() {
    let cluster = cluster_with(&DUAL_STACK);
    let outside = Outside::attach(&cluster);
    servers(&cluster, &["one", "client"]);
    assert_eq!(cluster.get("pod one")["status"]["podIPs"], json!([{"ip": "10.42.0.2"}, {"ip": "fd42::2"}]));
    assert_eq!(from_pod(&cluster, "client", "[fd42::2]/cgi-bin/client"), "fd42::3");
    let spec = |policy| json!({"type": "NodePort", "selector": {"app": "one"}, "ipFamilyPolicy": policy});
    assert_eq!(service(&cluster, "web", spec("SingleStack"))["ipFamilies"], json!(["IPv4"]));
    let both = service(&cluster, "web", spec("RequireDualStack"));
    let (second, port) = (both["clusterIPs"][1].as_str().unwrap(), &both["ports"][0]["nodePort"]);
    for pod in ["client", "one"] {
        answers("one", || from_pod(&cluster, pod, &format!("[{second}]")));
    }
    assert_eq!(cluster.on_node("dig +short @10.43.0.10 AAAA web.default.svc.cluster.local"), second);
    answers("one", || outside.fetch(&format!("[2001:db8::10]:{port}")));
    assert_eq!(outside.fetch(&format!("{NODE}:{port}")), "one");
    assert_eq!(service(&cluster, "web", spec("SingleStack"))["clusterIPs"], json!([both["clusterIP"]]));
    cluster.try_kubectl(&format!("get ipaddress {second}"), "").fails_with(&["NotFound"]);
}

#[test]
fn a_cluster_may_have_ipv6_alone() {
    let cluster = cluster_with(&["--cluster-cidr=fd42::/56", "--service-cidr=fd43::/112"]);
    servers(&cluster, &["one"]);
    service(&cluster, "web", json!({}));
    answers("one", || from_pod(&cluster, "one", "web"));
    assert_eq!(cluster.on_node(&curl("-k https://[fd43::1]/readyz")), "ok");
}

#[test]
fn a_range_can_be_added_and_stays_while_it_is_used() {
    let cluster = cluster_with(&[]);
    servers(&cluster, &["one"]);
    cluster.apply(
        "{apiVersion: networking.k8s.io/v1, kind: ServiceCIDR, metadata: {name: more}, spec: {cidrs: [10.99.0.0/24]}}",
    );
    cluster.kubectl("wait --for=condition=Ready servicecidr/more");
    service(&cluster, "web", json!({"clusterIP": "10.99.0.9"}));
    answers("one", || cluster.on_node(&curl("10.99.0.9")));
    cluster.kubectl("delete ipaddress 10.99.0.9 --wait=false");
    eventually("it is repaired", || {
        cluster.kubectl("events --for service/web").contains("ClusterIPNotAllocated").then_some(())
    });
    cluster.kubectl("delete servicecidr more --wait=false");
    cluster.kubectl("wait --for=condition=Ready=False servicecidr/more");
    cluster.kubectl("delete service web");
    cluster.kubectl("wait --for=delete servicecidr/more --timeout=100s");
}

#[test]
fn the_proxy_can_run_apart_with_one_capability() {
    let cluster = cluster_with(&["--disable-kube-proxy"]);
    servers(&cluster, &["one"]);
    cluster.exec(&[CORACLE, "proxy", "--init-only"], b"").ok();
    assert!(!cluster.on_node("nft list tables").lines().any(|table| table == "table ip coracle"));
    let mut command = cluster.command("setpriv");
    command.args([
        "--bounding-set=-all,+net_admin",
        "--inh-caps=-all,+net_admin",
        CORACLE,
        "proxy",
        "--node-name",
        Cluster::NAME,
    ]);
    let _proxy = Background(command.stdout(Stdio::null()).spawn().unwrap());
    service(&cluster, "web", json!({}));
    answers("one", || from_pod(&cluster, "one", "web"));
    service(&cluster, "web", json!({"ports": [{"port": 90, "targetPort": 80}]}));
    answers("one", || from_pod(&cluster, "one", "web:90"));
}

#[test]
fn a_rolling_update_loses_no_request_through_a_service_or_the_ingress() {
    let cluster = Cluster::up(&[]);
    let container = json!({
        "name": "main", "image": "coracle.localhost/demo", "readinessProbe": {"httpGet": {"port": 8080}, "periodSeconds": 1},
        "lifecycle": {"preStop": {"sleep": {"seconds": 3}}},
    });
    let template = json!({"metadata": {"labels": {"role": "server"}}, "spec": {"containers": [container]}});
    let spec = json!({"replicas": 3, "selector": {"matchLabels": {"role": "server"}}, "template": template});
    cluster.apply(
        &json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec}).to_string(),
    );
    let address = service(&cluster, "web", json!({"ports": [{"port": 80, "targetPort": 8080}]}))["clusterIP"].take();
    cluster.kubectl("create ingress web --default-backend=web:80");
    cluster.kubectl("rollout status deployment/web");
    let (targets, stop) = ([address.as_str().unwrap(), NODE], cluster.scratch("stop"));
    targets
        .iter()
        .for_each(|target| eventually(target, || cluster.on_node(&curl(target)).starts_with("Hello").then_some(())));
    std::thread::scope(|scope| {
        let load = |target| {
            format!(
                "until [ -e {} ]; do {}; done",
                stop.display(),
                curl(&format!("\"{target}/[1-20]\" -H connection:close -S 2>&1"))
            )
        };
        let clients = targets.map(load).map(|script| scope.spawn(|| cluster.on_node(&{ script })));
        let rollout = ["set env deployment/web GREETING=Hi", "rollout status deployment/web"]
            .map(|it| cluster.try_kubectl(it, ""));
        std::fs::write(&stop, "").unwrap();
        rollout.into_iter().for_each(|outcome| _ = outcome.ok());
        for client in clients {
            let output = client.join().unwrap();
            let first_words = BTreeSet::from_iter(output.lines().filter_map(|line| line.split(" from ").next()));
            assert_eq!(first_words, BTreeSet::from(["Hello", "Hi"]));
        }
    });
}
