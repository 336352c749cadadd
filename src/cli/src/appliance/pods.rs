//! Stops the machine's pods, with or without a server, and finds their cgroups.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use coracle_host::files;
use coracle_runtime::{Builtin, cgroups};

use super::processes;

/// Under each cgroup driver. Another kubelet on the machine would have the same.
const TOPS: [&str; 2] = ["kubepods", "kubepods.slice"];
/// Kubernetes' default, for when no server can tell a pod's own.
const GRACE: Duration = Duration::from_secs(30);
/// The cgroups of our own processes in a pod.
const HELPERS: [&str; 2] = ["holder", "supervisor"];

/// The server, if one runs on `data_dir`, honours each pod's hooks and grace period. What it leaves is signalled,
/// and then killed.
pub fn stop(data_dir: Option<&Path>) -> anyhow::Result<()> {
    if let Some(folder) = data_dir.filter(|folder| super::is_in_use(folder)) {
        let asked = std::process::Command::new("/proc/self/exe").args(["stop-pods", "--data-dir"]).arg(folder).status();
        if !asked.is_ok_and(|status| status.success()) {
            eprintln!("coracle: the server did not stop the pods, so they are signalled and get {GRACE:?} to end");
        }
    }
    let sandboxes: Vec<_> = processes::supervisors().into_iter().map(|(_, folder)| folder).collect();
    for root in BTreeSet::from_iter(sandboxes.iter().filter_map(|folder| folder.parent())) {
        crate::block_on(async { Ok(Builtin::signal_containers(root, GRACE).await?) })?;
    }
    let uids: Vec<_> = sandboxes.iter().map(|folder| files::name_of(folder).to_owned()).collect();
    let is_container = |path: &String| is_of(path, &uids) && !HELPERS.contains(&files::name_of(path.as_ref()));
    let containers: Vec<_> = TOPS.into_iter().flat_map(with_descendants).filter(is_container).collect();
    processes::end(Duration::ZERO, || containers.iter().flat_map(|path| members(path)).collect())
}

/// Kills what is left of these pods. The cgroups above them go too, unless another kubelet has pods there.
pub fn remove_cgroups(uids: &[String]) -> anyhow::Result<()> {
    for top in TOPS {
        let (own, rest): (Vec<_>, Vec<_>) = with_descendants(top).into_iter().rev().partition(|path| is_of(path, uids));
        let is_shared = rest.iter().any(|path| !members(path).is_empty());
        own.iter().chain(rest.iter().filter(|_| !is_shared)).try_for_each(|path| cgroups::remove(path))?;
    }
    Ok(())
}

fn is_of(cgroup: &str, uids: &[String]) -> bool {
    uids.iter().any(|uid| cgroup.replace('_', "-").contains(&format!("pod{uid}")))
}

fn folders(cgroup: &str) -> Vec<PathBuf> {
    cgroups::folders(cgroup).unwrap_or_default()
}

fn members(cgroup: &str) -> BTreeSet<i32> {
    folders(cgroup).iter().flat_map(|folder| cgroups::processes(folder).unwrap_or_default()).collect()
}

/// Parents come before their children.
fn with_descendants(cgroup: &str) -> Vec<String> {
    let entries = folders(cgroup).into_iter().flat_map(|folder| files::list(&folder).unwrap_or_default());
    let children: BTreeSet<_> =
        entries.filter(|entry| entry.is_dir()).map(|child| format!("{cgroup}/{}", files::name_of(&child))).collect();
    [cgroup.to_owned()].into_iter().chain(children.iter().flat_map(|child| with_descendants(child))).collect()
}
