//! Moves the holder into the cluster's own cgroups and namespaces.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;

use anyhow::Context;
use coracle_host::files::{self, At};
use coracle_image::ids;
use coracle_network::links::Links;
use coracle_runtime::cgroups;
use ipnet::IpNet;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, unshare};

use super::cluster::{Cluster, Settings};
use super::volumes;

/// From ranges that are reserved for documentation, so that they are nobody's.
pub const NODE_ADDRESSES: [IpNet; 2] = [
    IpNet::new_assert(IpAddr::V4(Ipv4Addr::new(192, 0, 2, 10)), 24),
    IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, 0x10)), 64),
];
const NONE: Option<&str> = None;

fn mount_new(kind: &str, at: impl AsRef<Path>, options: &str) -> std::io::Result<()> {
    let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
    mount(Some(kind), at.as_ref(), Some(kind), flags, Some(options).filter(|options| !options.is_empty())).at(at)
}

/// All but the network. The process must still have one thread.
pub fn process(cluster: &Cluster, settings: &Settings) -> anyhow::Result<()> {
    settings.cgroups.iter().try_for_each(|folder| cgroups::join(folder, 0))?;
    unshare(CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC)?;
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SLAVE, NONE)?;
    let own = settings.runs_pods().then(|| volumes::for_plugins(cluster)).transpose()?;
    volumes::mount_all(&Vec::from_iter(own.into_iter().chain(settings.volumes.clone())), cluster)?;
    // Now in peer groups of their own, mounts can pass between the node and its pods but never to the host.
    mount(NONE, "/", NONE, MsFlags::MS_REC | MsFlags::MS_SHARED, NONE)?;
    let logs = cluster.0.join("var-log");
    files::create_folder(&logs, 0o755)?;
    mount(Some(&logs), "/var/log", NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE).at("/var/log")?;
    nix::unistd::sethostname(cluster.name())?;
    mount_new("proc", "/proc", "").context("parts of /proc may be masked; a container needs --privileged")?;
    match (settings.runs_pods(), ids::in_user_namespace()) {
        (false, _) => Ok(()),
        (true, false) => mount_own_cgroups(),
        (true, true) => cover_cgroups(!settings.cgroups.is_empty()),
    }
}

/// A user namespace may not unmount the host's hierarchies. Read-only, v2 tells the node that it has none.
fn cover_cgroups(is_delegated: bool) -> anyhow::Result<()> {
    unshare(CloneFlags::CLONE_NEWCGROUP)?;
    // No file system can be mounted straight over itself.
    mount_new("tmpfs", cgroups::ROOT, "mode=755")?;
    mount_new("cgroup2", cgroups::ROOT, "")?;
    if !is_delegated {
        let flags = MsFlags::MS_BIND | MsFlags::MS_REMOUNT | MsFlags::MS_RDONLY;
        mount(NONE, cgroups::ROOT, NONE, flags, NONE).at(cgroups::ROOT)?;
    }
    Ok(())
}

fn mount_own_cgroups() -> anyhow::Result<()> {
    // Mounted anew in a cgroup namespace, each hierarchy has the cluster's cgroup as its root.
    let (hierarchies, is_v2) = (cgroups::host::memberships()?, cgroups::is_v2());
    unshare(CloneFlags::CLONE_NEWCGROUP)?;
    umount2(cgroups::ROOT, MntFlags::MNT_DETACH).at(cgroups::ROOT)?;
    if !is_v2 {
        mount_new("tmpfs", cgroups::ROOT, "mode=755")?;
    }
    for hierarchy in hierarchies {
        files::create_folder(&hierarchy.mount_point, 0o755)?;
        match hierarchy.controllers.as_str() {
            "" => mount_new("cgroup2", &hierarchy.mount_point, "")?,
            named if named.starts_with("name=") => {
                mount_new("cgroup", &hierarchy.mount_point, &format!("none,{named}"))?
            }
            controllers => mount_new("cgroup", &hierarchy.mount_point, controllers)?,
        }
        // Hierarchies with several controllers are also found under each one's name.
        for alias in hierarchy.controllers.split(',').filter(|_| hierarchy.controllers.contains(',')) {
            std::os::unix::fs::symlink(&hierarchy.mount_point, Path::new(cgroups::ROOT).join(alias))?;
        }
    }
    Ok(())
}

/// Gives this thread a network with an address in each family and no route out.
pub async fn network() -> anyhow::Result<()> {
    unshare(CloneFlags::CLONE_NEWNET)?;
    let links = Links::connect()?;
    links.set_up("lo").await?;
    let link = links.add_dead_end("eth0", &NODE_ADDRESSES[..1]).await?;
    // A kernel may have no IPv6.
    links.add_address(link, NODE_ADDRESSES[1]).await.ok();
    Ok(())
}
