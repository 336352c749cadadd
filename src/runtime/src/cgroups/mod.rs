//! Control groups, v1 and v2. Paths are relative to the root of the hierarchy.

pub(crate) mod devices;
pub mod host;
mod limits;
mod offer;
pub mod systemd;
mod timing;
mod usage;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;
use std::{fs, io};

use anyhow::Context;
use cgroups_rs::{Cgroup, Hierarchy, hierarchies};
use coracle_host::files::{self, At};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub use self::limits::{CPU_PERIOD_MICROS, apply, cpu_quota_micros, cpu_shares, huge_page_pools, page_size_name};
pub use self::offer::{are_usable, can_limit, offers};
pub use self::timing::timings;
pub use self::usage::{machine_usage, usage};

pub const ROOT: &str = "/sys/fs/cgroup";

pub fn is_v2() -> bool {
    hierarchies::is_cgroup2_unified_mode()
}

fn hierarchy() -> Box<dyn Hierarchy> {
    // Finding v1's mounts means reading the mount table, which grows with every pod.
    static V1: LazyLock<hierarchies::V1> = LazyLock::new(hierarchies::V1::new);
    if is_v2() { Box::new(hierarchies::V2::new()) } else { Box::new(V1.clone()) }
}

/// Creates the cgroup and its parents in every hierarchy, unless the node has no cgroups.
pub fn create(path: &str) -> anyhow::Result<Option<Cgroup>> {
    let created = are_usable().then(|| Cgroup::new(hierarchy(), path));
    created.transpose().with_context(|| format!("cannot create the cgroup {path}"))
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
    let folders = folders(path)?;
    if folders.is_empty() {
        return Ok(());
    }
    timing::timed("destroy", || {
        folders.iter().try_for_each(|folder| remove_folder(folder))?;
        systemd::slice(path).map_or(Ok(()), systemd::remove).map_err(io::Error::other)
    })
}

/// The cgroup of one container, or helper, of the pod that has the cgroup `pod`.
pub fn within_pod(pod: &str, name: &str) -> String {
    match systemd::slice(pod) {
        Some(slice) => format!("{pod}/{}/{name}", systemd::scope_of(slice)),
        None => format!("{pod}/{name}"),
    }
}

/// Where a pod's supervisor lives: in a cgroup that all share or, beneath a slice, in the pod's scope.
pub(crate) struct SupervisorPlace {
    path: String,
    _founder: Option<systemd::Founder>,
}

impl SupervisorPlace {
    /// This blocks.
    pub fn prepare(pod: &str, shared: &str) -> anyhow::Result<Self> {
        let Some(slice) = systemd::slice(pod) else { return Ok(Self { path: shared.into(), _founder: None }) };
        let path = within_pod(pod, "supervisor");
        Ok(Self { _founder: Some(systemd::start_scope(slice, &Path::new(ROOT).join(&path))?), path })
    }

    pub fn admit(self, pid: u32) -> io::Result<()> {
        folders(&self.path)?.iter().try_for_each(|folder| join(folder, pid))
    }
}

/// Those that are forking just now may have children left.
pub(crate) fn kill_processes(folder: &Path) -> io::Result<()> {
    processes(folder)?.into_iter().for_each(|pid| _ = kill(Pid::from_raw(pid), Signal::SIGKILL));
    Ok(())
}

pub fn remove_folder(folder: &Path) -> io::Result<()> {
    files::list(folder)?.iter().filter(|child| child.is_dir()).try_for_each(|child| remove_folder(child))?;
    let mut pause = Duration::from_millis(1);
    loop {
        kill_processes(folder)?;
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

/// The cgroup's folder in the hierarchy of `controller`.
pub(crate) fn folder(controller: &str, path: &str) -> PathBuf {
    Path::new(ROOT).join(if is_v2() { "" } else { controller }).join(path)
}

/// The file whose `oom_kill` line counts the processes that the kernel killed for memory.
pub(crate) fn oom_file(path: &str) -> PathBuf {
    folder("memory", path).join(if is_v2() { "memory.events" } else { "memory.oom_control" })
}
