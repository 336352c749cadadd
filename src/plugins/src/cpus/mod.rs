//! The `static` CPU policy: a container of a Guaranteed pod that asks for whole CPUs has them to itself, and all other
//! containers share the rest.

mod accumulator;
#[cfg(test)]
mod tests;
mod topology;

use std::collections::BTreeMap;
use std::path::Path;

pub use accumulator::Options;
use anyhow::ensure;
use coracle_api::access::OrEmpty;
use coracle_api::pod;
use coracle_api::types::core::v1::{Container, Pod};
use coracle_host::files;
use tokio::sync::watch;
use topology::Cpu;
pub use topology::{CpuSet, format_set, parse_set};

use crate::Plugins;
use crate::checkpoint::Checkpoint;

const STATE_FILE: &str = "cpu_manager_state";
const NO_ROOM: &str = "UnexpectedAdmissionError";

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Those that are never given away. If none is named, `reserved_count` are chosen.
    pub reserved: CpuSet,
    pub reserved_count: usize,
    pub options: Options,
}

/// By the container's name.
type Assignment = BTreeMap<String, CpuSet>;

/// A reason and a message.
pub type Refusal = (&'static str, String);

pub struct Manager {
    machine: Vec<Cpu>,
    reserved: CpuSet,
    options: Options,
    /// By the pod's UID.
    assigned: Checkpoint<BTreeMap<String, Assignment>>,
    /// Changes with the CPUs that are shared.
    pub changed: watch::Sender<()>,
}

/// How many CPUs the container is to have to itself.
pub fn exclusive(pod: &Pod, container: &Container) -> usize {
    let millis = pod::amounts(&container.resources.or_empty().requests).get("cpu").map_or(0, |amount| amount.millis());
    let is_eligible =
        pod.status.or_empty().qos_class.or_empty() == "Guaranteed" && pod.spec.or_empty().resources.is_none();
    if is_eligible && millis % 1000 == 0 { (millis / 1000).max(0) as usize } else { 0 }
}

impl Manager {
    pub(crate) fn load(settings: Option<&Settings>, state: &Path) -> anyhow::Result<Option<Self>> {
        let Some(settings) = settings else {
            return Ok(files::optional(std::fs::remove_file(state.join(STATE_FILE))).map(|_| None)?);
        };
        Self::new(topology::read("/sys/devices/system/cpu".as_ref())?, settings, state).map(Some)
    }

    fn new(machine: Vec<Cpu>, settings: &Settings, state: &Path) -> anyhow::Result<Self> {
        let all = CpuSet::from_iter(machine.iter().map(|cpu| cpu.id));
        ensure!(settings.reserved.is_subset(&all), "reserved-cpus must be among the machine's, {}", format_set(&all));
        let reserved = match settings.reserved.is_empty() {
            true => accumulator::take(&machine, &all, settings.reserved_count, Options::default())
                .map_err(anyhow::Error::msg)?,
            false => settings.reserved.clone(),
        };
        let assigned = Checkpoint::load(state.join(STATE_FILE))?;
        let manager =
            Self { machine, reserved, options: settings.options, assigned, changed: watch::Sender::default() };
        // After a change of hardware or settings, a pod whose CPUs are no longer on offer gets others.
        let on_offer = manager.assignable();
        manager.assigned.update(|all| all.retain(|_, own| own.values().all(|set| set.is_subset(&on_offer))))?;
        Ok(manager)
    }

    pub(crate) fn assignable(&self) -> CpuSet {
        self.machine.iter().map(|cpu| cpu.id).filter(|id| !self.reserved.contains(id)).collect()
    }

    fn free(&self, all: &BTreeMap<String, Assignment>) -> CpuSet {
        &self.assignable() - &all.values().flat_map(Assignment::values).flatten().copied().collect()
    }

    pub(crate) fn holders(&self) -> Vec<String> {
        self.assigned.read(|all| all.keys().cloned().collect())
    }

    pub(crate) fn pinned(&self, uid: &str, container: &str) -> Option<CpuSet> {
        self.assigned.read(|all| all.get(uid)?.get(container).cloned())
    }

    /// Where the container may run just now.
    pub fn of_container(&self, uid: &str, container: &str) -> String {
        let free = self.assigned.read(|all| self.free(all));
        let shared = if self.options.strict_reservation && !free.is_empty() { free } else { &free | &self.reserved };
        format_set(&self.pinned(uid, container).unwrap_or(shared))
    }

    fn plan(&self, pod: &Pod, mut free: CpuSet) -> Result<Assignment, Refusal> {
        let (spec, threads, mut assignment) =
            (pod.spec.or_empty(), accumulator::threads_per_core(&self.machine), Assignment::new());
        // An init container's CPUs pass on to the containers after it.
        let mut reusable = CpuSet::new();
        let inits = spec.init_containers.or_empty().iter().map(|it| (it, pod::is_sidecar(it)));
        for (container, stays) in inits.chain(spec.containers.iter().map(|it| (it, true))) {
            let needed = exclusive(pod, container);
            if needed == 0 {
                continue;
            }
            if self.options.whole_cores_only {
                free = accumulator::on_free_cores(&self.machine, &free);
                if !needed.is_multiple_of(threads) || needed > free.len() + reusable.len() {
                    let why = format!(
                        "SMT Alignment Error: requested {needed} cpus; cores have {threads} each, and {} are on free cores",
                        free.len()
                    );
                    return Err(("SMTAlignmentError", why));
                }
            }
            let take = |from: &CpuSet, count| {
                accumulator::take(&self.machine, from, count, self.options).map_err(|why| (NO_ROOM, why))
            };
            let reused = take(&reusable, needed.min(reusable.len()))?;
            let own = &reused | &take(&free, needed - reused.len())?;
            (free, reusable) = (&free - &own, if stays { &reusable - &own } else { &reusable | &own });
            assignment.insert(container.name.clone(), own);
        }
        Ok(assignment)
    }

    /// Returns whether the pod has been given CPUs by this call.
    fn assign(&self, pod: &Pod) -> Result<bool, Refusal> {
        let uid = pod.metadata.uid.or_empty();
        let edit = |all: &mut BTreeMap<String, Assignment>| {
            let new = if all.contains_key(uid) { Assignment::new() } else { self.plan(pod, self.free(all))? };
            Ok(!new.is_empty() && all.insert(uid.into(), new).is_none())
        };
        let is_new = self.assigned.update(edit).map_err(|error| (NO_ROOM, error.to_string()))??;
        self.changed.send_if_modified(|()| is_new);
        Ok(is_new)
    }

    pub(crate) fn release(&self, uid: &str) -> std::io::Result<()> {
        let had_some = self.assigned.update(|all| all.remove(uid).is_some())?;
        self.changed.send_if_modified(|()| had_some);
        Ok(())
    }
}

impl Plugins {
    /// It may be repeated.
    pub fn pin_cpus(&self, pod: &Pod) -> Result<(), Refusal> {
        let outcome = self.cpus.as_ref().map_or(Ok(false), |cpus| cpus.assign(pod));
        if outcome != Ok(false) {
            self.count("kubelet_cpu_manager_pinning_requests_total", Vec::new());
        }
        outcome.map(drop).inspect_err(|_| self.count("kubelet_cpu_manager_pinning_errors_total", Vec::new()))
    }
}
