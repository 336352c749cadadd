//! Checking the machine's cgroups, and making room in them.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use coracle_host::files::{self, At};
use nix::unistd::{AccessFlags, access};

use super::{ROOT, is_v2, join, processes};

/// Where the processes of a v2 cgroup go, so that it may hand its controllers to children.
const LEAF: &str = "coracle-leaf";

/// Says what is missing for running pods. It changes nothing.
pub fn check() -> anyhow::Result<()> {
    let root = Path::new(ROOT);
    let (needed, offered): (&[&str], _) = if is_v2() {
        (&["cpu", "memory", "pids"], fs::read_to_string(root.join("cgroup.controllers")).at(root)?)
    } else {
        let mounted = files::list(root)?.into_iter().filter(|folder| folder.join("cgroup.procs").exists());
        (&["cpu", "devices", "memory", "pids"], mounted.map(|folder| format!("{} ", files::name_of(&folder))).collect())
    };
    let missing: Vec<_> =
        needed.iter().filter(|name| !offered.split_whitespace().any(|own| own == **name)).copied().collect();
    ensure!(
        missing.is_empty(),
        "the cgroups at {ROOT} lack the controllers {}. Mount the cgroup file system there, have the controllers delegated \
         (systemd: Delegate=yes), or add cgroup_enable=memory to the kernel's command line",
        missing.join(", ")
    );
    let writable = access(&if is_v2() { root.to_owned() } else { root.join("memory") }, AccessFlags::W_OK);
    writable.with_context(|| {
        format!("the cgroups at {ROOT} are read-only. Remount them writable; a container needs --privileged")
    })
}

/// On v2, lets the children of `folder` use its controllers. Only the true root may do so while it has processes,
/// so those of any other move to a leaf.
pub fn delegate(folder: &Path) -> anyhow::Result<()> {
    if !is_v2() || (folder == Path::new(ROOT) && !super::are_usable()) {
        return Ok(());
    }
    if folder.join("cgroup.type").exists() && !processes(folder)?.is_empty() {
        files::create_folder(&folder.join(LEAF), 0o755)?;
        move_processes(folder, &folder.join(LEAF))?;
    }
    switch_controllers(folder, '+')
}

/// Undoes [`delegate`], once the leaf is the only child left.
pub fn restore(folder: &Path) -> anyhow::Result<()> {
    let leaf = folder.join(LEAF);
    if files::list(folder)?.into_iter().filter(|child| child.is_dir()).eq([leaf.clone()]) {
        switch_controllers(folder, '-')?;
        move_processes(&leaf, folder)?;
        fs::remove_dir(&leaf).at(&leaf)?;
    }
    Ok(())
}

fn move_processes(from: &Path, to: &Path) -> anyhow::Result<()> {
    // Processes fork and end meanwhile, so go round again, and judge by what the kernel allows afterwards.
    for _ in 0..5 {
        processes(from)?.into_iter().for_each(|pid| _ = join(to, pid));
    }
    Ok(())
}

fn switch_controllers(folder: &Path, sign: char) -> anyhow::Result<()> {
    let offered = fs::read_to_string(folder.join("cgroup.controllers")).at(folder)?;
    let wanted =
        offered.split_whitespace().filter(|name| ["cpu", "cpuset", "io", "memory", "pids", "hugetlb"].contains(name));
    let request: String = wanted.map(|name| format!("{sign}{name} ")).collect();
    fs::write(folder.join("cgroup.subtree_control"), request)
        .at(folder)
        .context("cannot pass the cgroup controllers on to children")
}

/// One hierarchy that this process is in.
pub struct Membership {
    /// Such as `cpu,cpuacct` or `name=systemd`; empty for v2.
    pub controllers: String,
    pub mount_point: PathBuf,
    /// This process's cgroup, not counting the leaf of [`delegate`].
    pub folder: PathBuf,
}

/// The hierarchies that are mounted and in use.
pub fn memberships() -> anyhow::Result<Vec<Membership>> {
    let mounts = files::mounts()?;
    let locate = |line: &str| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        let is_its_mount = |mount: &&files::Mount| match controllers {
            "" => mount.kind == "cgroup2",
            _ => {
                mount.kind == "cgroup"
                    && controllers.split(',').all(|name| mount.options.split(',').any(|option| option == name))
            }
        };
        let mount = mounts.iter().rev().filter(|mount| mount.point.starts_with(ROOT)).find(is_its_mount)?;
        let folder = mount.point.join(Path::new(path.trim_end_matches(LEAF)).strip_prefix(&mount.root).ok()?);
        Some(Membership { controllers: controllers.to_owned(), mount_point: mount.point.clone(), folder })
    };
    Ok(fs::read_to_string("/proc/self/cgroup").at("/proc/self/cgroup")?.lines().filter_map(locate).collect())
}
