//! The cluster's own cgroups, beneath the caller's.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use coracle_host::files::{self, At};
use coracle_image::ids;
use coracle_runtime::cgroups;
use nix::unistd::{AccessFlags, access};

use super::cluster::Cluster;

/// Where they will be. A user namespace gets one of v2 if the caller's was delegated, and otherwise none.
pub fn choose(cluster: &Cluster) -> anyhow::Result<Vec<PathBuf>> {
    // Clusters of one name may exist under several homes.
    let hash = coracle_api::names::short_hash(cluster.0.as_os_str().as_encoded_bytes());
    let is_delegated = |own: &cgroups::host::Membership| {
        let is_writable = |file| access(&own.folder.join(file), AccessFlags::W_OK).is_ok();
        own.controllers.is_empty() && ["", "cgroup.procs", "cgroup.subtree_control"].into_iter().all(is_writable)
    };
    let usable = cgroups::host::memberships()?.into_iter().filter(|own| !ids::in_user_namespace() || is_delegated(own));
    Ok(usable.map(|own| own.folder.join(format!("coracle-dev-{}-{hash}", cluster.name()))).collect())
}

pub fn create(folder: &Path) -> anyhow::Result<()> {
    let parent = folder.parent().context("a cgroup has no parent")?;
    files::create_folder(folder, 0o755)?;
    cgroups::host::delegate(parent)?;
    // A v1 cpuset takes no process until it has CPUs and memory nodes.
    for file in
        ["cpuset.cpus", "cpuset.mems"].into_iter().filter(|file| !cgroups::is_v2() && folder.join(file).exists())
    {
        fs::write(folder.join(file), fs::read(parent.join(file))?).at(folder)?;
    }
    Ok(())
}

pub fn remove(folder: &Path) -> anyhow::Result<()> {
    cgroups::remove_folder(folder)?;
    // This fails while another cluster is starting beside it, which then needs things as they are.
    folder.parent().map(cgroups::host::restore);
    Ok(())
}

/// The controllers for pods' limits that a cluster in a user namespace lacks.
pub fn missing_controllers(own: &[PathBuf]) -> Vec<&'static str> {
    let is_missing = |name: &&str| !own.iter().any(|folder| cgroups::offers(folder, name));
    ["cpu", "memory", "pids"].into_iter().filter(is_missing).collect()
}
