//! The Node object and its lease.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_api::types::coordination::v1::Lease;
use coracle_api::types::core::v1::Node;
use coracle_api::{Key, Object, Quantity, Status, Typed, time};
use coracle_client::{Request, Verb};
use serde_json::{Value, json};

use crate::{Config, Kubelet, qos};

const LEASE_SECONDS: u64 = 40;
const MAX_PODS: i64 = 110;
/// Each condition of a healthy node: type, status, reason and message.
const CONDITIONS: [[&str; 4]; 1] = [["Ready", "True", "KubeletReady", "kubelet is posting ready status"]];

pub fn cpus() -> i64 {
    nix::unistd::sysconf(nix::unistd::SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1)
}

pub fn memory() -> i64 {
    nix::sys::sysinfo::sysinfo().map_or(0, |machine| machine.ram_total() as i64)
}

pub fn disk(config: &Config) -> i64 {
    nix::sys::statvfs::statvfs(&config.root).map_or(0, |disk| (disk.blocks() * disk.fragment_size()) as i64)
}

fn read(path: &str) -> String {
    std::fs::read_to_string(path).unwrap_or_default().trim().to_owned()
}

pub async fn register(kubelet: &Kubelet) -> anyhow::Result<()> {
    coracle_host::files::create_folder(&kubelet.config.root, 0o700)?;
    qos::create_tree(cpus())?;
    let node = report(kubelet).await?;
    let (stored, given) = (node.value()["spec"]["podCIDR"].take(), &kubelet.config.pod_range);
    anyhow::ensure!(
        stored == **given,
        "this node's pod range is {stored}, not {given}; start with the --cluster-cidr that the cluster was made with"
    );
    Ok(renew_lease(kubelet, &node).await?)
}

/// The status changes only when someone else has changed it, so an idle node writes nothing but renewals.
pub async fn keep_alive(kubelet: Arc<Kubelet>) -> anyhow::Result<()> {
    loop {
        tokio::time::sleep(Duration::from_secs(LEASE_SECONDS / 4)).await;
        renew_lease(&kubelet, &*report(&kubelet).await?).await?;
    }
}

async fn patch_or_create(
    kubelet: &Kubelet,
    patch: Request,
    whole: impl FnOnce() -> Value,
) -> Result<Arc<Object>, Status> {
    let resource = patch.resource.clone();
    match kubelet.client.call(patch).await {
        Err(error) if error.is_not_found() => kubelet.client.call(Request::create(&resource, whole())).await,
        other => other,
    }
}

async fn report(kubelet: &Kubelet) -> Result<Arc<Object>, Status> {
    let (config, key) = (&kubelet.config, Key::cluster(&kubelet.config.node_name));
    let before = match kubelet.client.call(Request::new(Node::resource(), &key, Verb::Get)).await {
        Err(error) if error.is_not_found() => Value::Null,
        found => found?.value(),
    };
    let status = status(kubelet, &before["status"]);
    let patch =
        Request::new(Node::resource(), &key, Verb::Patch(PatchKind::Strategic, json!({"status": status}))).at("status");
    patch_or_create(kubelet, patch, || {
        let labels = json!({"kubernetes.io/hostname": config.node_name, "kubernetes.io/os": "linux", "kubernetes.io/arch": coracle_api::architecture()});
        let mut status = status.clone();
        status["addresses"].as_array_mut().map(Vec::pop);
        json!({"metadata": {"name": config.node_name, "labels": labels}, "spec": {"podCIDR": config.pod_range, "podCIDRs": [config.pod_range]}, "status": status})
    })
    .await
}

/// As a strategic merge patch, which leaves others' conditions and resources alone.
fn status(kubelet: &Kubelet, before: &Value) -> Value {
    let config = &kubelet.config;
    let bytes = |count: i64| Quantity::from_bytes(count).to_string();
    let capacity = json!({"cpu": cpus().to_string(), "memory": bytes(memory()), "ephemeral-storage": bytes(disk(config)), "pods": MAX_PODS.to_string()});
    let now = time::format(time::now());
    let condition = |[kind, status, reason, message]: [&str; 4]| {
        let standing = before["conditions"].items().iter().find(|old| old["type"] == kind && old["status"] == status);
        let changed = || json!({"type": kind, "status": status, "reason": reason, "message": message, "lastHeartbeatTime": now, "lastTransitionTime": now});
        standing.cloned().unwrap_or_else(changed)
    };
    let os_release = read("/etc/os-release");
    json!({
        "capacity": capacity, "allocatable": capacity,
        "conditions": CONDITIONS.map(condition),
        "addresses": [{"type": "InternalIP", "address": config.node_address}, {"type": "Hostname", "address": config.node_name}, {"$patch": "replace"}],
        "nodeInfo": {
            "machineID": read("/etc/machine-id"), "bootID": read("/proc/sys/kernel/random/boot_id"),
            "kernelVersion": read("/proc/sys/kernel/osrelease"),
            "osImage": os_release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or("Linux").trim_matches('"'),
            "operatingSystem": "linux", "architecture": coracle_api::architecture(),
            "containerRuntimeVersion": kubelet.runtime.version(), "kubeletVersion": coracle_api::full_version(),
        },
    })
}

async fn renew_lease(kubelet: &Kubelet, node: &Object) -> Result<(), Status> {
    let key = Key::new("kube-node-lease", &node.meta.key.name);
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": *key.name, "uid": node.meta.uid});
    let lease = json!({
        "metadata": {"name": *key.name, "namespace": *key.namespace, "ownerReferences": [owner]},
        "spec": {"holderIdentity": *key.name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": time::format_micro(time::now())},
    });
    patch_or_create(
        kubelet,
        Request::new(Lease::resource(), &key, Verb::Patch(PatchKind::Merge, lease.clone())),
        || lease,
    )
    .await
    .map(drop)
}
