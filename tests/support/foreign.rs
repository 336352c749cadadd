//! Debian's containerd and upstream's kubelet, in the namespaces of a dev cluster.

use super::{CORACLE, Cluster, eventually, images};

const DEBIANS_CNI: &str = "/usr/lib/cni";
pub const UPSTREAM_NODE: &str = "upstream";

/// Each cluster has a `/run` of its own for it.
pub const CONTAINERD_SOCKET: &str = "/run/containerd/containerd.sock";

/// `ctr`, with `words` split as by a shell.
#[track_caller]
pub fn ctr(cluster: &Cluster, words: &str) -> String {
    cluster.on_node(&format!("ctr --namespace k8s.io {words}"))
}

/// Keeps sockets and other passing state off the host.
pub fn make_run_private(cluster: &Cluster) {
    cluster.on_node(
        "for folder in /run /var/lib/cni; do
            grep -q ^apart.$folder /proc/mounts || { mkdir -p $folder; mount -t tmpfs apart $folder; }
        done",
    );
}

/// Whether the name of the running test, with its modules, has `part`.
fn test_is(part: &str) -> bool {
    std::thread::current().name().unwrap().contains(part)
}

fn is_on_containerd() -> bool {
    test_is("on_containerd")
}

/// Gives the node the foreign parts that the test's name asks for. `flags` are those that it was started with.
pub fn fit(cluster: &Cluster, flags: &[&str]) {
    let mut more = Vec::new();
    if test_is("with_cni") {
        let ranges = flags.iter().find_map(|flag| flag.strip_prefix("--cluster-cidr=")).unwrap_or("10.42.0.0/16");
        let of_node = ranges.replace("/16", "/24").replace("/56", "/64");
        let folder = bridge_network(cluster, &Vec::from_iter(of_node.split(',')));
        more.extend(["--flannel-backend=none".into(), format!("--kubelet-arg=cni-conf-dir={folder}")]);
        more.push(format!("--kubelet-arg=cni-bin-dir={DEBIANS_CNI}"));
        if is_on_containerd() {
            start_containerd(cluster, DEBIANS_CNI, &folder, "");
            more.push(endpoint_flag());
        }
    } else if is_on_containerd() {
        more.extend(containerd_flags(cluster, ""));
    }
    if !more.is_empty() {
        cluster.set_flags(&Vec::from_iter(more.iter().map(String::as_str)));
    }
}

fn endpoint_flag() -> String {
    format!("--container-runtime-endpoint=unix://{CONTAINERD_SOCKET}")
}

/// Starts containerd for the built-in network, and returns the flags of a node that uses it.
pub fn containerd_flags(cluster: &Cluster, more: &str) -> [String; 3] {
    let [programs, folder] = ["cni-programs", "cni"].map(|name| cluster.scratch(name).display().to_string());
    start_containerd(cluster, &programs, &folder, more);
    [endpoint_flag(), format!("--kubelet-arg=cni-bin-dir={programs}"), format!("--kubelet-arg=cni-conf-dir={folder}")]
}

/// It has busybox, and takes its network from `cni_folder`. `more` is added to its configuration.
fn start_containerd(cluster: &Cluster, programs: &str, cni_folder: &str, more: &str) {
    make_run_private(cluster);
    let root = cluster.scratch("containerd").display().to_string();
    let config = format!(
        r#"version = 2
        root = "{root}"
        [plugins."io.containerd.internal.v1.opt"]
        path = "{root}/opt"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{}"
        restrict_oom_score_adj = true
        disable_hugetlb_controller = true
        disable_apparmor = true
        cni = {{bin_dir = "{programs}", conf_dir = "{cni_folder}"}}
        {more}"#,
        images::BUSYBOX
    );
    std::fs::write(cluster.scratch("containerd.toml"), config).unwrap();
    std::fs::write(cluster.scratch("busybox.tar"), images::docker_archive(images::BUSYBOX, &[images::busybox_layer()]))
        .unwrap();
    cluster.on_node(&format!(
        "        containerd --config {root}.toml >>{root}.log 2>&1 </dev/null & echo $! >{root}.pid
        until test -S {CONTAINERD_SOCKET}; do sleep 0.05; done"
    ));
    ctr(cluster, &format!("images import {}", cluster.scratch("busybox.tar").display()));
}

/// A folder with the configuration of a bridge for `subnets`, by Debian's CNI plug-ins.
pub fn bridge_network(cluster: &Cluster, subnets: &[&str]) -> String {
    let (folder, leases) = (cluster.scratch("cni"), cluster.scratch("cni-leases"));
    let ranges = Vec::from_iter(subnets.iter().map(|subnet| serde_json::json!([{"subnet": subnet}])));
    let ipam = serde_json::json!({"type": "host-local", "ranges": ranges, "dataDir": leases});
    let plugins = serde_json::json!([
        {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "hairpinMode": true, "ipam": ipam},
        {"type": "portmap", "capabilities": {"portMappings": true}},
    ]);
    std::fs::create_dir_all(&folder).unwrap();
    let list = serde_json::json!({"cniVersion": "1.0.0", "name": "pods", "plugins": plugins});
    std::fs::write(folder.join("10-pods.conflist"), list.to_string()).unwrap();
    folder.display().to_string()
}

/// A cluster whose only node is upstream's kubelet, which has joined with a bootstrap token.
pub fn with_upstream_kubelet() -> Cluster {
    let cluster = Cluster::up(&[]);
    // The namespaces of a node are wanted, but not its kubelet.
    cluster.set_flags(&["--disable-agent"]);
    cluster.kubectl("delete node test");
    for role in ["system:node-bootstrapper", "system:certificates.k8s.io:certificatesigningrequests:nodeclient"] {
        cluster.kubectl(&format!(
            "create clusterrolebinding join:{role} --clusterrole={role} --group=system:bootstrappers"
        ));
    }
    let data = cluster.folder().join("data").display().to_string();
    let token = cluster.exec(&[CORACLE, "token", "create", "-d", &data], b"").ok();
    start_containerd(&cluster, DEBIANS_CNI, &bridge_network(&cluster, &["10.42.9.0/24"]), "");
    std::fs::write(cluster.scratch("kubelet.sh"), include_str!("kubelet.sh")).unwrap();
    cluster.on_node(&format!(
        "sh -e {} {} {data}/server/tls/server-ca.crt {}",
        cluster.scratch("kubelet.sh").display(),
        cluster.scratch("kubelet").display(),
        token.rsplit("::").next().unwrap()
    ));
    let is_ready = || cluster.try_kubectl("wait --for=condition=Ready node/upstream --timeout=30s", "").code == 0;
    eventually("the node is Ready", || is_ready().then_some(()));
    cluster
}
