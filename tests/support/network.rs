//! Servers in pods, Services, and a machine beside the node.

use serde_json::{Value, json};

use super::{Cluster, eventually, images, pods};

pub const DUAL_STACK: [&str; 2] = ["--cluster-cidr=10.42.0.0/16,fd42::/56", "--service-cidr=10.43.0.0/16,fd43::/112"];
pub const OUTSIDE_ADDRESS: &str = "192.0.2.20";

/// A cluster with busybox, and these flags of the server.
pub fn cluster_with(flags: &[&str]) -> Cluster {
    let cluster = Cluster::up(&[&["--"], flags].concat());
    cluster.import(&images::docker_archive(images::BUSYBOX, &[images::busybox_layer()])).ok();
    cluster
}

/// A container that answers HTTP on the ports 80, named `web`, and 81. `/` is the pod's name, `/cgi-bin/client` the
/// client's address, and `/cgi-bin/headers` the request's headers.
pub fn server() -> Value {
    let mut container = pods::script(
        r#"mkdir /tmp/cgi-bin; cd /tmp; hostname > index.html
        printf '#!/bin/sh\necho; echo $REMOTE_ADDR | sed "s/::ffff://; s/[][]//g"' > cgi-bin/client
        printf '#!/bin/sh\necho; env | grep ^HTTP_' > cgi-bin/headers
        chmod +x cgi-bin/*; httpd -p 80; httpd -p 81; trap 'exit 0' TERM; sleep 9999 & wait"#,
    );
    container["ports"] = json!([{"name": "web", "containerPort": 80}]);
    container["readinessProbe"] = json!({"tcpSocket": {"port": 81}, "periodSeconds": 1});
    container
}

/// Starts such pods. Each has its name as the label `app`, and `role=server`.
pub fn servers(cluster: &Cluster, names: &[&str]) {
    names.iter().for_each(|name| pods::create(cluster, name, server(), json!({})));
    cluster.kubectl(&format!("label pods {} role=server", names.join(" ")));
    cluster.kubectl(&format!("wait --for=condition=Ready pods {} --timeout=100s", names.join(" ")));
}

/// Unless `spec` says otherwise, it leads from port 80 to that of the servers. Returns the spec as stored.
pub fn service(cluster: &Cluster, name: &str, spec: Value) -> Value {
    let mut whole = json!({"selector": {"role": "server"}, "ports": [{"port": 80}]});
    whole.as_object_mut().unwrap().extend(spec.as_object().unwrap().clone());
    cluster
        .apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": whole}).to_string());
    cluster.get(&format!("service {name}"))["spec"].take()
}

/// What an HTTP server answers to a pod, or nothing.
pub fn from_pod(cluster: &Cluster, pod: &str, url: &str) -> String {
    cluster.shell(pod, &format!("timeout 3 wget -qO- 'http://{url}'")).stdout.trim().to_owned()
}

/// Waits until `ask` gives `expected`.
#[track_caller]
pub fn answers(expected: &str, ask: impl Fn() -> String) {
    let mut last = String::new();
    eventually(&format!("the answer is {expected:?}"), || {
        let answer = ask();
        if std::mem::replace(&mut last, answer) != last {
            eprintln!("waiting for {expected:?}, got {last:?}");
        }
        (last == expected).then_some(())
    });
}

/// A machine on the node's link. It goes with the cluster.
pub struct Outside<'a> {
    cluster: &'a Cluster,
    pid: String,
}

impl<'a> Outside<'a> {
    pub fn attach(cluster: &'a Cluster) -> Self {
        let pid = cluster.on_node(
            "unshare --net sleep 9999 >/dev/null 2>&1 </dev/null &
            until [ $(readlink /proc/$!/ns/net) != $(readlink /proc/self/ns/net) ]; do sleep 0.01; done
            ip link set eth0-end netns $!; echo $!",
        );
        let outside = Self { cluster, pid };
        outside.run(&format!(
            "ip link set lo up; ip link set eth0-end up; ip address add {OUTSIDE_ADDRESS}/24 dev eth0-end
            ip address add 2001:db8::20/64 dev eth0-end nodad; ip route add default via {}",
            Cluster::NODE_ADDRESS
        ));
        outside
    }

    /// `script` has no single quotes.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.cluster.on_node(&format!("nsenter --net --target {} sh -ec '{script}'", self.pid))
    }

    /// The body; or `refused`, or `dropped`.
    pub fn fetch(&self, url: &str) -> String {
        self.run(&curl(url))
    }
}

/// A command that prints the body; or `refused`, or `dropped`.
pub fn curl(arguments: &str) -> String {
    format!(
        "curl -sg --noproxy \"*\" --connect-timeout 2 -m 20 {arguments} || case $? in 7) echo refused;; 28) echo dropped;; esac"
    )
}
