//! The Node object and its lease.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::Context;
use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_api::pod::Amounts;
use coracle_api::types::coordination::v1::Lease;
use coracle_api::types::core::v1::{Node, NodeCondition};
use coracle_api::{Key, Object, Quantity, Status, Typed, View, time};
use coracle_client::{Event, Request, Verb};
use coracle_host::tasks::back_off;
use serde_json::{Value, json};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};

use crate::eviction::Condition;
use crate::machine::{self, read};
use crate::{Kubelet, qos};

const LEASE_SECONDS: u64 = 40;
/// Listing the images reads a file for each.
const BEATS_BETWEEN_IMAGE_LISTS: u64 = 6;

/// Ticks at the pace of the lease. All such timers tick together, so that an idle node wakes once.
pub fn heartbeat() -> Interval {
    // Each node is up to 4% slower, so that those which started together do not renew together for ever.
    static PACE: LazyLock<(Instant, Duration)> = LazyLock::new(|| {
        (Instant::now(), Duration::from_secs(LEASE_SECONDS / 4).mul_f64(rand::random_range(1.0..1.04)))
    });
    let (first, period) = *PACE;
    let mut beats = interval_at(first + period, period);
    beats.set_missed_tick_behavior(MissedTickBehavior::Skip);
    beats
}

impl Kubelet {
    pub(crate) fn node(&self) -> anyhow::Result<View<Node>> {
        self.node.lock().clone().context("the node is not registered")
    }

    pub(crate) async fn fetch_node(&self) -> Result<Arc<Object>, Status> {
        let key = Key::cluster(&self.config.node_name);
        let found = self.client.call(Request::new(Node::resource(), &key, Verb::Get)).await;
        found.inspect(|node| *self.node.lock() = View::of(node))
    }

    /// As last seen. A node that the API has not heard of counts as ready.
    fn is_ready(&self) -> bool {
        let is_down = |it: &NodeCondition| it.type_ == "Ready" && it.status == "False";
        !self.node().is_ok_and(|node| node.status.or_empty().conditions.or_empty().iter().any(is_down))
    }

    pub(crate) fn warn_of_node(&self, reason: &'static str, message: String) {
        tracing::warn!("{message}");
        if let Ok(node) = self.node() {
            self.recorder.record(Event::warning(Node::resource(), node.meta(), reason, message));
        }
    }
}

pub async fn register(kubelet: &Kubelet) -> anyhow::Result<()> {
    qos::create_tree(&kubelet.config)?;
    // A known node starts even if its writes are refused, since the webhook that refuses them may be one of its pods.
    // `keep_alive` tries them again, and reports the refusal.
    let node = match report(kubelet, None).await {
        Ok(node) => node,
        Err(refusal) => match kubelet.fetch_node().await {
            Err(_) if !kubelet.config.has_api => return Ok(()),
            known => known.or(Err(refusal))?,
        },
    };
    let (stored, given) = (node.value()["spec"]["podCIDRs"].take(), json!(kubelet.config.pod_ranges));
    anyhow::ensure!(
        stored == given,
        "this node's pod ranges are {stored}, not {given}; start with the --cluster-cidr that the cluster was made with"
    );
    renew_lease(kubelet, &node).await.ok();
    Ok(())
}

/// The status is written only when it has changed, so an idle node writes nothing but renewals.
pub async fn keep_alive(kubelet: Arc<Kubelet>) -> anyhow::Result<()> {
    let (mut beats, mut addresses, mut failures) =
        (heartbeat(), kubelet.config.node_addresses.clone(), u32::from(!kubelet.config.has_api));
    let (mut plugins, mut is_ready) = (kubelet.plugins.status_changed.subscribe(), kubelet.is_ready());
    plugins.mark_changed();
    for beat in 0.. {
        let retry = back_off(failures, Duration::from_millis(200), Duration::from_secs(7));
        tokio::select! {
            _ = beats.tick() => {}
            () = tokio::time::sleep(retry), if failures > 0 => {}
            Ok(()) = addresses.changed() => kubelet.wake_workers(),
            _ = plugins.changed() => {}
            () = tokio::time::sleep(Duration::from_secs(1)), if !is_ready => {}
        }
        let lists_images = beat % BEATS_BETWEEN_IMAGE_LISTS == 0;
        let images = if lists_images { Some(crate::images::node_status(&kubelet).await) } else { None };
        // A status that is refused must not make the node look dead.
        let reported = report(&kubelet, images).await.map(drop);
        let renewed = match kubelet.node() {
            Ok(node) if !reported.as_ref().is_err_and(Status::is_not_found) => {
                renew_lease(&kubelet, &node.object).await
            }
            _ => Ok(()),
        };
        is_ready = kubelet.is_ready();
        let problem = renewed.and(reported).err().map(|it| it.to_string());
        failures = if problem.is_some() { failures + 1 } else { 0 };
        if let (Some(problem), 1) = (&problem, failures) {
            tracing::error!("cannot report on the node: {problem}");
        }
        kubelet.tasks.report("node-status", problem);
    }
    Ok(())
}

/// With no `images`, those that are listed stay.
pub async fn report(kubelet: &Kubelet, images: Option<Value>) -> Result<Arc<Object>, Status> {
    const RETRIES: usize = 20;
    for _ in 0..RETRIES {
        match try_report(kubelet, images.as_ref()).await {
            Err(error) if error.is_conflict() => {}
            outcome => return outcome,
        }
    }
    try_report(kubelet, images.as_ref()).await
}

async fn try_report(kubelet: &Kubelet, images: Option<&Value>) -> Result<Arc<Object>, Status> {
    let problem = kubelet.runtime.problem().await;
    let request = match kubelet.fetch_node().await {
        Err(error) if error.is_not_found() && kubelet.config.creates_node => {
            Request::create(Node::resource(), new_node(kubelet, problem))
        }
        Err(error) if error.is_not_found() => {
            return Err(Status { message: format!("{error}; restart the agent to join again"), ..error });
        }
        found => {
            let (node, before) = found.map(|node| (node.clone(), node.value()))?;
            let mut after = before.clone();
            update_status(kubelet, problem, &mut after["status"]);
            images
                .into_iter()
                .for_each(|all| after["status"].put("images", json!((!all.items().is_empty()).then_some(all))));
            if after == before {
                return Ok(node);
            }
            Request::update(Node::resource(), after).at("status")
        }
    };
    kubelet.client.call(request).await.inspect(|node| *kubelet.node.lock() = View::of(node))
}

fn new_node(kubelet: &Kubelet, problem: Option<String>) -> Value {
    let (config, mut status) = (&kubelet.config, json!({}));
    let labels = config.settings.labels_of(&config.node_name);
    update_status(kubelet, problem, &mut status);
    let spec = json!({"podCIDR": config.pod_ranges.first(), "podCIDRs": config.pod_ranges, "taints": config.settings.node_taints});
    json!({"metadata": {"name": config.node_name, "labels": labels}, "spec": spec, "status": status})
}

/// Others' conditions stay, and so do the extended resources that they have given the node.
fn update_status(kubelet: &Kubelet, problem: Option<String>, status: &mut Value) {
    let config = &kubelet.config;
    let extended: Vec<_> = status["capacity"].entries().filter(|(name, _)| name.contains('/')).collect();
    let with_extended = |own: Amounts| -> Value {
        let own = own.into_iter().map(|(name, amount)| (name, json!(amount.to_string())));
        own.chain(extended.iter().map(|(name, amount)| ((*name).clone(), (*amount).clone()))).collect()
    };
    (status["capacity"], status["allocatable"]) =
        (with_extended(machine::capacity(config)), with_extended(machine::allocatable(config)));

    for (resource, [all, healthy]) in kubelet.plugins.device_counts() {
        status["capacity"][&resource] = Quantity::from_units(all as i64).to_string().into();
        status["allocatable"][&resource] = Quantity::from_units(healthy as i64).to_string().into();
    }
    status.put("volumesInUse", json!(Some(kubelet.plugins.volumes_in_use()).filter(|all| !all.is_empty())));
    let pressure = kubelet.pressure.lock().clone();
    for condition in Condition::ALL {
        let (holds, [reason, message]) = (pressure.holds(condition), condition.explain(pressure.holds(condition)));
        set_condition(status, [condition.name(), if holds { "True" } else { "False" }, reason, message]);
    }
    match problem {
        Some(problem) => set_condition(status, ["Ready", "False", "KubeletNotReady", &problem]),
        None => set_condition(status, ["Ready", "True", "KubeletReady", "kubelet is posting ready status"]),
    }

    let typed = [("InternalIP", config.addresses()), ("ExternalIP", config.external_addresses.clone())];
    let own = typed.iter().flat_map(|(kind, all)| all.iter().map(move |it| json!({"type": kind, "address": it})));
    status["addresses"] = own.chain([json!({"type": "Hostname", "address": config.node_name})]).collect();
    status["daemonEndpoints"] = json!({"kubeletEndpoint": {"Port": config.settings.port}});
    let own = &kubelet.features;
    status["features"] = json!({"supplementalGroupsPolicy": own.only_given_groups});
    let features = json!({"recursiveReadOnlyMounts": own.recursive_read_only, "userNamespaces": own.own_users});
    let handlers = Vec::from_iter(own.handlers.iter().map(|name| json!({"name": name, "features": features})));
    status.put("runtimeHandlers", json!((!handlers.is_empty()).then_some(handlers)));
    let os_release = read("/etc/os-release");
    status["nodeInfo"] = json!({
        "machineID": read("/etc/machine-id"), "systemUUID": read("/sys/class/dmi/id/product_uuid"),
        "bootID": read("/proc/sys/kernel/random/boot_id"), "kernelVersion": read("/proc/sys/kernel/osrelease"),
        "osImage": os_release.lines().find_map(|line| line.strip_prefix("PRETTY_NAME=")).unwrap_or("Linux").trim_matches('"'),
        "operatingSystem": "linux", "architecture": coracle_api::architecture(), "kubeProxyVersion": "",
        "containerRuntimeVersion": kubelet.runtime.version(), "kubeletVersion": coracle_api::full_version(),
    });
}

fn set_condition(status: &mut Value, [kind, state, reason, message]: [&str; 4]) {
    let now = time::format(time::now());
    let changed = json!({
        "type": kind, "status": state, "reason": reason, "message": message,
        "lastHeartbeatTime": now, "lastTransitionTime": now,
    });
    match status.items_mut("conditions").iter_mut().find(|old| old["type"] == kind) {
        Some(old) if old["status"] == state => (old["reason"], old["message"]) = (reason.into(), message.into()),
        Some(old) => *old = changed,
        None => status.push("conditions", changed),
    }
}

async fn renew_lease(kubelet: &Kubelet, node: &Object) -> Result<(), Status> {
    let key = Key::new("kube-node-lease", &node.meta.key.name);
    let owner = json!({"apiVersion": "v1", "kind": "Node", "name": *key.name, "uid": node.meta.uid});
    let lease = json!({
        "metadata": {"name": *key.name, "namespace": *key.namespace, "ownerReferences": [owner]},
        "spec": {"holderIdentity": *key.name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": time::format_micro(time::now())},
    });
    match kubelet.client.call(Request::new(Lease::resource(), &key, Verb::Patch(PatchKind::Merge, lease.clone()))).await
    {
        Err(error) if error.is_not_found() => kubelet.client.call(Request::create(Lease::resource(), lease)).await,
        other => other,
    }
    .map(drop)
}
