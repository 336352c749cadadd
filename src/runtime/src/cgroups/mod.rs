//! Control groups, v1 and v2. Paths are relative to the root of the hierarchy.

pub(crate) mod devices;
pub mod host;

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use cgroups_rs::cpu::CpuController;
use cgroups_rs::memory::MemController;
use cgroups_rs::{Cgroup, hierarchies};
use coracle_host::files::{self, At};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::Limits;

pub const ROOT: &str = "/sys/fs/cgroup";
const CPU_PERIOD_MICROS: u64 = 100_000;

pub fn is_v2() -> bool {
    hierarchies::is_cgroup2_unified_mode()
}

impl Limits {
    pub(crate) fn cpu_shares(&self) -> u64 {
        (self.cpu_request_millis.saturating_mul(1024) / 1000).clamp(2, 262_144) as u64
    }

    /// As (quota, period).
    pub(crate) fn cpu_quota(&self) -> Option<(i64, u64)> {
        let quota = |millis: i64| (millis.saturating_mul(CPU_PERIOD_MICROS as i64) / 1000).max(1000);
        self.cpu_limit_millis.map(|millis| (quota(millis), CPU_PERIOD_MICROS))
    }
}

/// Creates the cgroup and its parents in every hierarchy.
pub fn create(path: &str) -> anyhow::Result<Cgroup> {
    Cgroup::new(hierarchies::auto(), path).with_context(|| format!("cannot create the cgroup {path}"))
}

/// Creates the cgroup if need be, and sets its limits.
pub fn apply(path: &str, limits: &Limits) -> anyhow::Result<()> {
    let cgroup = create(path)?;
    let set = || {
        let cpu: &CpuController = cgroup.controller_of().context("it has no cpu controller")?;
        cpu.set_shares(if cgroup.v2() { 1 + (limits.cpu_shares() - 2) * 9999 / 262_142 } else { limits.cpu_shares() })?;
        if let Some((quota, period)) = limits.cpu_quota() {
            cpu.set_cfs_quota_and_period(Some(quota), Some(period))?;
        }
        if let Some(bytes) = limits.memory_bytes {
            cgroup.controller_of::<MemController>().context("it has no memory controller")?.set_limit(bytes)?;
        }
        anyhow::Ok(())
    };
    set().with_context(|| format!("cannot set the limits of the cgroup {path}"))
}

/// The cgroup's folder in each hierarchy that has it.
pub fn folders(path: &str) -> io::Result<Vec<PathBuf>> {
    let roots = if is_v2() { vec![ROOT.into()] } else { files::list(Path::new(ROOT))? };
    Ok(roots
        .into_iter()
        .filter(|root| !root.is_symlink())
        .map(|root| root.join(path))
        .filter(|folder| folder.is_dir())
        .collect())
}

pub fn join(folder: &Path, pid: impl ToString) -> io::Result<()> {
    fs::write(folder.join("cgroup.procs"), pid.to_string()).at(folder)
}

pub fn processes(folder: &Path) -> io::Result<Vec<i32>> {
    let listed = files::optional(fs::read_to_string(folder.join("cgroup.procs"))).at(folder)?;
    // A process of another PID namespace shows as 0.
    Ok(listed.unwrap_or_default().lines().filter_map(|pid| pid.parse().ok()).filter(|pid| *pid > 0).collect())
}

/// Kills everything in the cgroup and beneath it, and removes it. This blocks.
pub fn remove(path: &str) -> io::Result<()> {
    folders(path)?.iter().try_for_each(|folder| remove_folder(folder))
}

pub fn remove_folder(folder: &Path) -> io::Result<()> {
    files::list(folder)?.iter().filter(|child| child.is_dir()).try_for_each(|child| remove_folder(child))?;
    let mut pause = Duration::from_millis(1);
    loop {
        processes(folder)?.into_iter().for_each(|pid| _ = kill(Pid::from_raw(pid), Signal::SIGKILL));
        match files::optional(fs::remove_dir(folder)) {
            // v1 has no event for a cgroup that has become empty.
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && pause < Duration::from_secs(8) => {
                std::thread::sleep(pause)
            }
            other => return other.map(drop).at(folder),
        }
        pause *= 2;
    }
}

/// The file whose `oom_kill` line counts the processes that the kernel killed for memory.
pub(crate) fn oom_file(path: &str) -> PathBuf {
    if is_v2() { format!("{ROOT}/{path}/memory.events") } else { format!("{ROOT}/memory/{path}/memory.oom_control") }
        .into()
}
