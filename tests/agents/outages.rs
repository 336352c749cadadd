use serde_json::json;

use super::{AGENT, pair, serve_on};
use crate::support::network::{answers, curl, server, service};
use crate::support::{Cluster, images, pods};

fn cut_off(cluster: &Cluster) {
    cluster.on_node("nft 'table inet cut { chain in { type filter hook input priority 0; iif eth0 tcp dport 6443 reject with tcp reset; }; }'");
}

fn reboot_agent(cluster: &Cluster) {
    cluster.dev(&["stop", "test/agent-1", "--grace-period=1"]).ok();
    cluster.dev(&["start", "test/agent-1"]).ok();
}

fn served_by_agent(cluster: &Cluster) -> String {
    cluster.on_machine(
        AGENT,
        "for last in 2 3 4 5; do curl -s --noproxy '*' -m 1 10.42.1.$last || true; done | sort | xargs",
    )
}

#[test]
fn an_agent_without_its_server_keeps_its_pods_and_after_a_reboot_starts_the_static_ones() {
    let cluster = pair(&[], &[]);
    let mut container = server();
    (container["name"], container["image"]) = ("main".into(), images::BUSYBOX.into());
    let manifest =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "static"}, "spec": {"containers": [container]}});
    let manifests = cluster.machine_folder(AGENT).join("data/agent/pod-manifests");
    std::fs::create_dir_all(&manifests).unwrap();
    std::fs::write(manifests.join("static.json"), manifest.to_string()).unwrap();
    serve_on(&cluster, AGENT, "web");
    answers("static-agent-1 web", || served_by_agent(&cluster));
    let memory = cluster.machine_folder(AGENT).join("data/agent/memory");
    answers("2", || std::fs::read_dir(&memory).unwrap().count().min(2).to_string());

    cut_off(&cluster);
    let sleepers = || cluster.on_machine(AGENT, "pgrep -x sleep | xargs");
    let before = sleepers();
    cluster.on_machine(AGENT, "pkill -KILL -f 'sh -c mkdi[r]'");
    answers("true", || {
        (sleepers().split(' ').filter(|pid| !pid.is_empty() && !before.split(' ').any(|old| old == *pid)).count() == 2)
            .to_string()
    });
    let before = sleepers();
    cluster.dev(&["restart", "test/agent-1", "--kill"]).ok();
    assert_eq!((served_by_agent(&cluster), sleepers()), ("static-agent-1 web".into(), before));

    reboot_agent(&cluster);
    answers("static-agent-1", || served_by_agent(&cluster));
    assert_eq!(cluster.on_machine(AGENT, &format!("grep -rl httpd {} || true", memory.display())), "");
    cluster.on_node("nft delete table inet cut");
    answers("static-agent-1 web", || served_by_agent(&cluster));
    answers("back", || cluster.shell("web", "echo back").stdout.trim().into());
}

#[test]
fn an_agent_that_is_told_to_starts_its_last_pods_alone_and_forgets_those_that_go() {
    let cluster = pair(&[], &["--start-last-pods"]);
    cluster.kubectl("create secret generic login --from-literal=index.html=sesame");
    let mut container = pods::script("httpd -f -p 80 -h /secret");
    container["volumeMounts"] = json!([{"name": "secret", "mountPath": "/secret"}]);
    let spec = json!({"nodeName": AGENT, "terminationGracePeriodSeconds": 1, "volumes": [{"name": "secret", "secret": {"secretName": "login"}}]});
    pods::start(&cluster, "web", container, spec);
    let address =
        service(&cluster, "web", json!({"selector": {"app": "web"}}))["clusterIP"].as_str().unwrap().to_owned();
    let on_disk = |text: &str| {
        let memory = cluster.machine_folder(AGENT).join("data/agent/memory");
        cluster.on_machine(AGENT, &format!("grep -rqF '{text}' {} && echo yes || echo no", memory.display()))
    };
    for text in ["c2VzYW1l", &address, "\"ready\":true,\"serving\""] {
        answers("yes", || on_disk(text));
    }

    cut_off(&cluster);
    reboot_agent(&cluster);
    answers("sesame", || cluster.on_machine(AGENT, &curl(&address)));
    assert_eq!(cluster.on_machine(AGENT, "dig +short @10.43.0.10 web.default.svc.cluster.local"), address);
    cluster.on_node("nft delete table inet cut");
    cluster.kubectl("delete pod web");
    answers("no", || on_disk("c2VzYW1l"));
}

#[test]
fn a_dead_agents_pods_move() {
    let quick = [
        "--kube-controller-manager-arg=node-monitor-grace-period=25s",
        "--kube-apiserver-arg=default-unreachable-toleration-seconds=1",
    ];
    let cluster = pair(&quick, &[]);
    cluster.kubectl("cordon test");
    cluster.kubectl(&format!("create deployment app --image={}", images::BUSYBOX));
    let running =
        || cluster.kubectl("get pods -o jsonpath={.items[?(@.status.containerStatuses[0].ready==true)].spec.nodeName}");
    answers(AGENT, running);
    cluster.kubectl("uncordon test");
    cluster.cut_power(AGENT);
    answers("true", || running().contains("test").to_string());
}
