use serde_json::{Value, json};

use super::Server;
use crate::support::pods::start;
use crate::support::{CORACLE, Cluster, images, run};

const FROM_K3S: &str = r#"# As a k3s user has it.
write-kubeconfig-mode: MODE
write-kubeconfig-group: daemon
tls-san: one.example
cluster-init: true
protect-kernel-defaults: yes
flannel-backend: vxlan
etcd-snapshot-retention: 3
disable:
  - traefik
tls-sans: typo.example
kube-apiserver-arg:
  - "enable-admission-plugins=NodeRestriction,PodSecurity"
  - service-node-port-range=100-200
  - default-unreachable-toleration-seconds=20
  - anonymous-auth=false
  - request-timeout=300s
"#;

#[test]
fn a_k3s_users_file_works_however_it_was_saved() {
    let mut server = Server::new("");
    let windows = |mode| format!("\u{feff}{}", FROM_K3S.replace("MODE", mode).replace('\n', "\r\n"));
    let utf16 = windows("\"0644\"").encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [FROM_K3S.replace("MODE", "644").into_bytes(), windows("0644").into_bytes(), utf16] {
        server.write("config.yaml", content);
        server.start(&[]);
        assert_eq!(server.shell("stat -c '%a %G' kubeconfig"), "644 daemon");
        assert!(server.served("-ext subjectAltName").contains("one.example"));
        let log = server.read("log");
        assert!(
            log.contains(
                r#"config.yaml:11: the key "tls-sans" is unknown and has no effect; the nearest is "tls-san""#
            ),
            "{log}"
        );
        assert!(log.contains("--datastore-endpoint") && log.contains("request-timeout is not applied"), "{log}");
        assert_eq!(log.matches("WARN").count(), 3, "{log}");
    }
    server.kubectl("create service nodeport low --tcp=80 --node-port=150");
    assert_eq!(server.kubectl("run p --image=i -o jsonpath={.spec.tolerations[*].tolerationSeconds}"), "300 20");
    assert_eq!(
        server.shell("curl -sk --noproxy '*' -o /dev/null -w '%{http_code}' https://127.0.0.1:7443/readyz"),
        "401"
    );
}

#[test]
fn drop_ins_replace_or_append_and_the_command_line_wins() {
    let mut server = Server::new("tls-san: [lost.example]\nlog-format: json\ndisable-controller-manager: true");
    server.write("config.yaml.d/10.yaml", "tls-san: [first.example]");
    server.write("config.yaml.d/20.yml", "tls-san+: second.example\nwrite-kubeconfig-mode: 666");
    server.write("config.yaml.d/30.yaml.bak", "tls-san: [ignored.example]");
    server.start(&["--tls-san=third.example", "--write-kubeconfig-mode=640", "--disable-controller-manager=false"]);
    let names = server.served("-ext subjectAltName");
    assert_eq!(
        ["lost", "first", "second", "ignored", "third"].map(|it| names.contains(it)),
        [false, true, true, false, true]
    );
    assert_eq!(server.shell("stat -c %a kubeconfig"), "640");
    server.kubectl("get serviceaccount default");
    assert!(server.read("log").lines().all(|line| serde_json::from_str::<Value>(line).unwrap()["level"] == "info"));
}

#[test]
fn what_is_wrong_or_unsafe_to_ignore_stops_the_start() {
    let server = Server::new("");
    for (settings, complaint) in [
        ("debug: true\ncluster-cidr: everything", "config.yaml:2: invalid value 'everything'"),
        ("node-name: [a, b]", "config.yaml:1: node-name takes one value"),
        ("tls-san:\n\t- tab", "config.yaml:2:"),
        ("selinux: true", "--selinux is not supported, and is not safe to ignore"),
        ("flannel-backend: wireguard-native", "does not encrypt"),
        (
            "kube-apiserver-arg: enable-admission-plugins=NodeRestriction,AlwaysPullImages",
            "a plugin that Coracle lacks",
        ),
        ("kube-apiserver-arg: encryption-provider-config=/x", "no setting \"encryption-provider-config\""),
        ("kubelet-arg: tls-cipher-suites=TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384", "not safe to ignore"),
        ("kubelet-arg: feature-gates=UserNamespacesSupport=false", "cannot be turned off"),
    ] {
        server.write("config.yaml", settings);
        server.coracle("server").fails_with(&[complaint]);
    }
    server.coracle("server --config /nowhere.yaml").fails_with(&["/nowhere.yaml is missing"]);
    assert_eq!(server.shell("ls | xargs"), "config.yaml config.yaml.d");
}

#[test]
fn the_shipped_file_holds_only_known_keys() {
    let text = include_str!("../../config/config.yaml").lines().skip(2).filter_map(|line| line.strip_prefix("# "));
    let server = Server::started(&Vec::from_iter(text).join("\n"));
    assert!(!server.read("log").contains("WARN"), "{}", server.read("log"));
}

#[test]
fn the_kubelet_takes_its_own_configuration_file() {
    let cluster = Cluster::unstarted();
    let file = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration", "maxPods": 7, "podPidsLimit": 99,
        "imageGCHighThresholdPercent": 91, "evictionHard": {"memory.available": "1Mi"}, "systemReserved": {"cpu": "250m"},
        "authentication": {"anonymous": {"enabled": false}}, "featureGates": {"SidecarContainers": true},
    });
    std::fs::write(cluster.scratch("kubelet"), file.to_string()).unwrap();
    let arguments = format!("[config={}, max-pods=9, node-labels=tier=edge]", cluster.scratch("kubelet").display());
    std::fs::write(cluster.scratch("config"), format!("node-external-ip: 203.0.113.9\nkubelet-arg: {arguments}"))
        .unwrap();
    cluster
        .dev(&["up", Cluster::NAME, "--offline", "--", "--config", cluster.scratch("config").to_str().unwrap()])
        .ok();

    let node = cluster.get("node test");
    assert_eq!(
        (&node["status"]["capacity"]["pods"], &node["metadata"]["labels"]["tier"]),
        (&json!("9"), &json!("edge"))
    );
    assert!(node["status"]["allocatable"]["cpu"].as_str().unwrap().ends_with("750m"));
    assert_eq!(node["status"]["addresses"][1], json!({"type": "ExternalIP", "address": "203.0.113.9"}));
    assert!(
        cluster.kubectl("get --raw /api/v1/nodes/test/proxy/configz").contains("\"imageGCHighThresholdPercent\":91")
    );
    cluster.import(&images::docker_archive(images::BUSYBOX, &[images::busybox_layer()])).ok();
    start(&cluster, "limited", json!({}), json!({}));
    assert!(
        cluster.on_node("cat $(find /sys/fs/cgroup/ -path '*/pod*' -name pids.max)").lines().any(|most| most == "99")
    );
}

#[test]
fn bash_completes_commands_and_flags() {
    let complete = |line: &str| {
        let script = format!(
            "source <({CORACLE} completion bash); COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _coracle coracle ${{COMP_WORDS[-1]}} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[@]}}"
        );
        run(std::process::Command::new("bash").args(["-c", &script]), b"").ok()
    };
    assert_eq!([complete("coracle snapshot re"), complete("coracle server --node-ta")], ["restore", "--node-taint"]);
}
