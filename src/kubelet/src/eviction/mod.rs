//! Ends pods when the node runs short, or when they write more than they may. No kernel event tells of a disk that
//! fills, so it looks at each heartbeat.

mod policy;
mod storage;

use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::{Quantity, pod};
use coracle_runtime::cgroups;
use policy::{Candidate, Shortfall};
pub use policy::{Condition, Level, Pressure, Signal, Threshold};
use tokio::time::Instant;

use crate::pod::Ending;
use crate::{Config, Kubelet, machine, node, qos};

/// A hard threshold or a limit does not wait for a pod's grace period.
const GRACE_SECONDS: Option<i64> = Some(0);

pub async fn run(kubelet: Arc<Kubelet>) -> anyhow::Result<()> {
    let (mut beats, mut freed) = (node::heartbeat(), kubelet.freed.subscribe());
    let (mut is_short, mut crossed) = (false, vec![None; kubelet.config.settings.eviction_thresholds.len()]);
    loop {
        tokio::select! {
            _ = beats.tick() => enforce_storage_limits(&kubelet).await?,
            _ = freed.changed(), if is_short => {}
        }
        let mut short = shortfalls(&kubelet.config, &mut crossed)?;
        if short.iter().any(|it| it.signal.condition() == Condition::Disk) {
            if let Err(error) = crate::images::reclaim(&kubelet).await {
                kubelet.warn_of_node("ImageGCFailed", format!("cannot remove unused images: {error:#}"));
            }
            short = shortfalls(&kubelet.config, &mut crossed)?;
        }
        is_short = !short.is_empty();
        let signals: Vec<_> = short.iter().map(|it| it.signal).collect();
        let has_changed =
            kubelet.pressure.lock().observe(&signals, Instant::now(), kubelet.config.settings.pressure_transition);
        if has_changed {
            // If this fails, the next heartbeat reports it.
            node::report(&kubelet, None).await.ok();
        }
        // What the last one frees may be enough.
        let is_evicting = || kubelet.workers.lock().values().any(|worker| worker.is_being_ended());
        if let Some(worst) = short.iter().find(|it| it.is_due)
            && !is_evicting()
        {
            evict_one(&kubelet, worst).await?;
        }
    }
}

/// Memory comes first, and hard before soft. `crossed` has, for each threshold, since when it is so.
fn shortfalls(config: &Config, crossed: &mut [Option<Instant>]) -> anyhow::Result<Vec<Shortfall>> {
    let (usage, disk, settings) = (cgroups::machine_usage()?, machine::space(&config.root), &config.settings);
    // What is reserved is not free for pods, even while it is unused.
    let (memory, processes) = (machine::memory(), machine::max_processes());
    let taken = match settings.reserved.get("memory") {
        Some(reserved) => reserved.units() + cgroups::usage(&qos::all_pods(settings))?.working_set_bytes as i64,
        None => 0,
    };
    let judge = |(threshold, since): (&Threshold, &mut Option<Instant>)| {
        let amounts = match threshold.signal {
            Signal::Memory => [memory, memory - taken.max(usage.working_set_bytes as i64)],
            Signal::Disk => [disk.bytes, disk.available_bytes],
            Signal::Inodes => [disk.inodes, disk.free_inodes],
            Signal::Processes => [processes, processes - usage.processes as i64],
        };
        threshold.judge(amounts, since, Instant::now())
    };
    let mut short: Vec<_> = settings.eviction_thresholds.iter().zip(crossed).filter_map(judge).collect();
    short.sort_by_key(|it| (it.signal as usize, it.is_soft));
    Ok(short)
}

async fn evict_one(kubelet: &Arc<Kubelet>, short: &Shortfall) -> anyhow::Result<()> {
    let (resource, settings) = (short.signal.resource(), &kubelet.config.settings);
    let (pods, mut candidates) = (kubelet.staying_pods(), Vec::new());
    for pod in pods.iter().filter(|pod| !qos::is_critical(pod)) {
        let usage = cgroups::usage(&qos::cgroup(pod, settings)).unwrap_or_default();
        let used = match short.signal {
            Signal::Memory => usage.working_set_bytes,
            Signal::Processes => usage.processes,
            Signal::Disk => storage::measure(kubelet, pod).await?.total().bytes,
            Signal::Inodes => storage::measure(kubelet, pod).await?.total().inodes,
        };
        let requested = pod::requests(pod.spec.or_empty()).get(resource).map_or(0, |amount| amount.units());
        candidates.push(Candidate {
            uid: pod.meta().uid.clone(),
            priority: qos::priority(pod),
            requested,
            used: used as i64,
        });
    }
    if let Some(victim) = policy::first_to_go(candidates) {
        kubelet.warn_of_node("EvictionThresholdMet", format!("Attempting to reclaim {resource}"));
        let [needed, available, used, requested] =
            [short.needed, short.available, victim.used, victim.requested].map(Quantity::from_bytes);
        let message = format!(
            "The node was low on resource: {resource}. Threshold quantity: {needed}, available: {available}. \
             The pod was using {used}, request is {requested}. "
        );
        let own = pods.iter().find(|pod| pod.meta().uid == victim.uid).filter(|_| short.is_soft);
        let asked = own.and_then(|pod| pod.spec.or_empty().termination_grace_period_seconds);
        let grace = asked.map(|seconds| seconds.min(settings.soft_eviction_grace_seconds)).or(GRACE_SECONDS);
        kubelet.end_pod(&victim.uid, Ending::disruption("Evicted", message, grace));
    }
    Ok(())
}

async fn enforce_storage_limits(kubelet: &Arc<Kubelet>) -> anyhow::Result<()> {
    for pod in kubelet.staying_pods().iter().filter(|pod| storage::has_limits(pod) && !qos::is_critical(pod)) {
        if let Some(message) = storage::measure(kubelet, pod).await?.excess(pod) {
            let ending = Ending { is_disruption: false, ..Ending::disruption("Evicted", message, GRACE_SECONDS) };
            kubelet.end_pod(&pod.meta().uid, ending);
        }
    }
    Ok(())
}
