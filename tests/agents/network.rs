use serde_json::json;

use super::{AGENT, AGENT_ADDRESS, node_event, pair, serve_on};
use crate::support::Cluster;
use crate::support::network::{DUAL_STACK, answers, curl, from_pod, service};

/// `near` is on the server and `far` on the agent. Returns the latter's address.
fn two_pods(cluster: &Cluster) -> String {
    serve_on(cluster, Cluster::NAME, "near");
    let far = serve_on(cluster, AGENT, "far");
    answers("far", || from_pod(cluster, "near", &far));
    far
}

fn moves_ten_megabytes(cluster: &Cluster, from: &str, to: &str, host: &str) {
    cluster.shell(from, "head -c 10m /dev/zero > /tmp/big").ok();
    answers("10485760", || cluster.shell(to, &format!("timeout 20 wget -qO- http://{host}/big | wc -c")).ok());
}

#[test]
fn pods_services_and_balancers_work_across_nodes_with_each_backend_and_in_both_families() {
    let v6_first = ["--cluster-cidr=fd42::/56,10.42.0.0/16", "--service-cidr=fd43::/112,10.43.0.0/16"];
    for (backend, ranges) in [("vxlan", DUAL_STACK), ("host-gw", DUAL_STACK), ("vxlan", v6_first)] {
        let cluster = pair(&[ranges[0], ranges[1], "--flannel-backend", backend], &[]);
        serve_on(&cluster, Cluster::NAME, "near");
        serve_on(&cluster, AGENT, "far");
        for (host, client) in [("10.42.1.2", "10.42.0.2"), ("[fd42:0:0:1::2]", "fd42::2")] {
            answers(client, || from_pod(&cluster, "near", &format!("{host}/cgi-bin/client")));
            moves_ten_megabytes(&cluster, "far", "near", host);
        }
        assert_eq!(cluster.on_node("ip -o link").contains("coracle-vx"), backend == "vxlan");
        let spec = json!({"selector": {"app": "near"}, "type": "LoadBalancer", "ipFamilyPolicy": "RequireDualStack", "ports": [{"port": 8000, "targetPort": 80}]});
        let node_port = service(&cluster, "near", spec)["ports"][0]["nodePort"].take();
        answers("near", || from_pod(&cluster, "far", "near:8000"));
        for url in [format!("{AGENT_ADDRESS}:{node_port}"), format!("[2001:db8::101]:{node_port}")] {
            answers("near", || cluster.on_node(&curl(&url)));
        }
        answers("near", || cluster.on_machine(AGENT, &curl(&format!("{AGENT_ADDRESS}:8000"))));

        cluster.dev(&["down", "test/agent-1"]).ok();
        cluster.kubectl("delete node agent-1");
        answers("", || {
            cluster.on_node("ip route show proto 77; ip -6 route show proto 77; (ip -o link; nft list tables) | grep -E 'coracle-(vx|nodes)' || true")
        });
    }
}

#[test]
fn policies_know_pods_and_the_ingress_of_other_nodes() {
    let cluster = pair(&[], &[]);
    let far = two_pods(&cluster);
    service(&cluster, "far", json!({"selector": {"app": "far"}}));
    cluster.kubectl("create ingress web --rule=/*=far:80");
    let admit = |peer| {
        let spec = json!({"podSelector": {"matchLabels": {"app": "far"}}, "ingress": [{"from": [peer]}]});
        cluster.apply(&json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "p"}, "spec": spec}).to_string());
    };
    let reached = || {
        let by_ingress = cluster.on_node(&curl("-m 3 192.0.2.10").replace("-m 20 ", ""));
        format!(
            "{:?}",
            [from_pod(&cluster, "near", &far), by_ingress, cluster.on_node(&curl(&far))].map(|body| body == "far")
        )
    };
    answers("[true, true, true]", reached);
    admit(json!({"podSelector": {"matchLabels": {"app": "near"}}}));
    answers("[true, false, false]", reached);
    admit(json!({"namespaceSelector": {}, "podSelector": {"matchLabels": {"app.kubernetes.io/name": "traefik"}}}));
    answers("[false, true, false]", reached);
}

#[test]
fn a_path_that_silently_drops_large_packets_is_found_and_worked_around() {
    let cluster = Cluster::with_busybox();
    // The server's firewall stands in for a link of 1280 bytes somewhere on the way, for the tunnel alone.
    cluster.on_node("nft 'table inet narrow { chain in { type filter hook prerouting priority -500; udp dport 8472 meta length > 1280 drop; };
        chain out { type filter hook postrouting priority 0; udp dport 8472 meta length > 1280 drop; }; }'");
    super::add(&cluster, AGENT, &[]).ok();
    cluster
        .import(&crate::support::images::docker_archive(
            crate::support::images::BUSYBOX,
            &[crate::support::images::busybox_layer()],
        ))
        .ok();
    node_event(&cluster, "held to 1230 bytes instead of 1450");
    two_pods(&cluster);
    service(&cluster, "far", json!({"selector": {"app": "far"}}));
    answers("1230", || cluster.on_machine(AGENT, "ip route show proto 77 | grep -o 'mtu.*' | tr -dc 0-9"));
    answers("1230", || cluster.on_node("ip route show proto 77 | grep -o 'mtu.*' | tr -dc 0-9"));
    // With offloading, a veth passes whole trains of segments as one packet, which no real link would see.
    cluster.on_node("ip link set coracle-vx gso_max_segs 1");
    cluster.on_machine(AGENT, "ip link set coracle-vx gso_max_segs 1");
    moves_ten_megabytes(&cluster, "far", "near", "far");
}

#[test]
fn a_blocked_tunnel_port_is_named() {
    let cluster = Cluster::up(&[]);
    cluster.on_node("nft 'table inet wall { chain in { type filter hook input priority 0; udp dport 8472 drop; }; }'");
    super::add(&cluster, AGENT, &["--node-mtu=1300"]).ok();
    node_event(&cluster, "pass UDP port 8472");
    assert!(cluster.on_machine(AGENT, "ip route show proto 77").ends_with("mtu 1250"));
}

#[test]
fn routes_and_certificates_follow_a_new_address_of_either_node() {
    let cluster = pair(&[], &[]);
    let far = two_pods(&cluster);
    cluster.on_machine(AGENT, "ip address flush dev eth0; ip address add 192.0.2.77/24 dev eth0");
    answers("192.0.2.77", || cluster.kubectl("get node agent-1 -o jsonpath={.status.addresses[0].address}"));
    answers("far", || from_pod(&cluster, "near", &far));
    answers("ok", || cluster.try_kubectl("--server=https://192.0.2.77:10250 get --raw /healthz", "").stdout);

    // The agent hears of the server's new address while the old one still works.
    cluster.on_node("ip address add 192.0.2.11/24 dev eth0; ip route add default via 192.0.2.1 src 192.0.2.11");
    answers("true", || {
        std::fs::read_to_string(cluster.machine_folder(AGENT).join("data/agent/joined.json"))
            .unwrap()
            .contains("192.0.2.11")
            .to_string()
    });
    cluster.on_node("ip address flush dev eth0; ip address add 192.0.2.11/24 dev eth0");
    answers("near", || from_pod(&cluster, "far", "10.42.0.2"));
    assert_eq!(cluster.kubectl("get pods -o jsonpath={.items[*].status.containerStatuses[0].restartCount}"), "0 0");
}
