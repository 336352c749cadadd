//! Writes a cgroup's limits.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::Context;
use cgroups_rs::cpu::CpuController;
use cgroups_rs::memory::MemController;
use cgroups_rs::pid::PidController;
use cgroups_rs::{Cgroup, MaxValue};
use coracle_host::files::{self, At};

use super::timing::timed;
use super::{can_limit, create, folder, systemd};
use crate::Limits;

pub const CPU_PERIOD_MICROS: i64 = 100_000;

/// Creates the cgroup if need be, and sets its limits. One that is absent stays as it is.
pub fn apply(path: &str, limits: &Limits) -> anyhow::Result<()> {
    let is_new = !folder("pids", path).exists();
    let outcome = timed(if is_new { "create" } else { "update" }, || {
        match systemd::slice(path) {
            Some(slice) => systemd::apply(slice, is_new, limits)?,
            None => create(path)?.map_or(Ok(()), |cgroup| set(&cgroup, limits))?,
        }
        // systemd does not manage these.
        set_huge_pages(path, limits).and_then(|()| set_cpus(path, limits))
    });
    outcome.with_context(|| format!("cannot set the limits of the cgroup {path}"))
}

pub fn cpu_shares(limits: &Limits) -> u64 {
    (limits.cpu_request_millis.saturating_mul(1024) / 1000).clamp(2, 262_144) as u64
}

pub(super) fn cpu_weight(limits: &Limits) -> u64 {
    1 + (cpu_shares(limits) - 2) * 9999 / 262_142
}

pub fn cpu_quota_micros(limit_millis: i64) -> i64 {
    (limit_millis.saturating_mul(CPU_PERIOD_MICROS) / 1000).max(1000)
}

/// The kubelet tells a pod of the limits that a user namespace has no controller for.
fn set(cgroup: &Cgroup, limits: &Limits) -> anyhow::Result<()> {
    if can_limit("cpu") {
        let cpu: &CpuController = cgroup.controller_of().context("it has no cpu controller")?;
        cpu.set_shares(if cgroup.v2() { cpu_weight(limits) } else { cpu_shares(limits) })?;
        if let Some(millis) = limits.cpu_limit_millis {
            cpu.set_cfs_quota_and_period(Some(cpu_quota_micros(millis)), Some(CPU_PERIOD_MICROS as u64))?;
        }
    }
    if let Some(bytes) = limits.memory_bytes.filter(|_| can_limit("memory")) {
        let memory: &MemController = cgroup.controller_of().context("it has no memory controller")?;
        // Swap must not stretch the limit, but a kernel may not count it. On v1 the sum may never be the lower.
        memory.set_memswap_limit(if cgroup.v2() { 0 } else { -1 }).ok();
        memory.set_limit(bytes)?;
        (!cgroup.v2()).then(|| memory.set_memswap_limit(bytes));
    }
    if let Some(most) = limits.pids.filter(|_| can_limit("pids")) {
        let pids: &PidController = cgroup.controller_of().context("it has no pids controller")?;
        pids.set_pid_max(MaxValue::Value(most))?;
    }
    Ok(())
}

fn set_cpus(path: &str, limits: &Limits) -> anyhow::Result<()> {
    let Some(cpus) = &limits.cpus else { return Ok(()) };
    let own = folder("cpuset", path);
    if !own.join("cpuset.cpus").exists() {
        let parents = Vec::from_iter(own.ancestors().skip(1).take_while(|parent| parent.starts_with(super::ROOT)));
        parents.iter().rev().for_each(|parent| _ = fs::write(parent.join("cgroup.subtree_control"), "+cpuset"));
    }
    fs::write(own.join("cpuset.cpus"), cpus).at(&own).context("pinning needs the cpuset controller")
}

fn set_huge_pages(path: &str, limits: &Limits) -> anyhow::Result<()> {
    if let Some(granted) = &limits.huge_pages {
        let suffix = if super::is_v2() { "max" } else { "limit_in_bytes" };
        for size in huge_page_pools().keys() {
            let file = folder("hugetlb", path).join(format!("hugetlb.{}.{suffix}", page_size_name(*size)));
            if file.exists() {
                fs::write(&file, granted.get(size).unwrap_or(&0).to_string()).at(&file)?;
            }
        }
    }
    Ok(())
}

pub fn page_size_name(bytes: i64) -> String {
    let (shift, unit) =
        [(30, "GB"), (20, "MB")].into_iter().find(|(shift, _)| bytes >> shift > 0).unwrap_or((10, "KB"));
    format!("{}{unit}", bytes >> shift)
}

/// The bytes that the machine has set aside, by the size of a page.
pub fn huge_page_pools() -> BTreeMap<i64, i64> {
    let pool = |folder: &Path| {
        let size = files::name_of(folder).strip_prefix("hugepages-")?.strip_suffix("kB")?.parse::<i64>().ok()? << 10;
        Some((size, size * fs::read_to_string(folder.join("nr_hugepages")).ok()?.trim().parse::<i64>().ok()?))
    };
    files::list(Path::new("/sys/kernel/mm/hugepages")).iter().flatten().filter_map(|folder| pool(folder)).collect()
}
