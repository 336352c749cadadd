//! Cgroups that systemd owns. Slices are changed only through it; beneath a pod's slice one scope is delegated to us.

use std::io::{Read, Write};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, ensure};
use coracle_host::files;

use super::limits::{cpu_quota_micros, cpu_weight};
use super::{ROOT, host, is_v2, join};
use crate::Limits;

/// Where `systemctl set-property --runtime` keeps a unit's settings, also after the unit has gone.
const PROPERTIES: &str = "/run/systemd/system.control";

pub fn check() -> anyhow::Result<()> {
    ensure!(
        is_v2() && Path::new("/run/systemd/system").exists() && Path::new(ROOT).join("init.scope").exists(),
        "the systemd cgroup driver needs cgroup v2 that systemd manages, which a dev cluster's are not; use cgroup-driver=cgroupfs"
    );
    Ok(())
}

/// `kubepods/burstable` is `kubepods.slice/kubepods-burstable.slice`.
pub fn slice_path(path: &str) -> String {
    let names: Vec<_> = path.split('/').map(|name| name.replace('-', "_")).collect();
    Vec::from_iter((1..=names.len()).map(|depth| format!("{}.slice", names[..depth].join("-")))).join("/")
}

/// The unit, if `path` is a slice.
pub(super) fn slice(path: &str) -> Option<&str> {
    path.rsplit('/').next().filter(|name| name.ends_with(".slice"))
}

pub(super) fn scope_of(slice: &str) -> String {
    format!("coracle-{}.scope", slice.trim_end_matches(".slice").rsplit('-').next().unwrap_or_default())
}

fn systemctl(arguments: &[&str]) -> anyhow::Result<()> {
    let output = Command::new("systemctl").args(arguments).output().context("cannot run systemctl")?;
    let complaint = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "systemctl {}: {}", arguments.join(" "), complaint.trim());
    Ok(())
}

fn properties(limits: &Limits) -> Vec<String> {
    let quota = limits.cpu_limit_millis.map(|millis| format!("CPUQuota={:.1}%", cpu_quota_micros(millis) as f64 / 1e3));
    let memory =
        limits.memory_bytes.into_iter().flat_map(|most| [format!("MemoryMax={most}"), "MemorySwapMax=0".into()]);
    let tasks = limits.pids.map(|most| format!("TasksMax={most}"));
    [format!("CPUWeight={}", cpu_weight(limits))].into_iter().chain(quota).chain(memory).chain(tasks).collect()
}

pub(super) fn apply(slice: &str, is_new: bool, limits: &Limits) -> anyhow::Result<()> {
    if is_new {
        systemctl(&["start", slice])?;
    }
    let properties = properties(limits);
    systemctl(&Vec::from_iter(
        ["set-property", "--runtime", slice].into_iter().chain(properties.iter().map(|it| &**it)),
    ))
}

pub(super) fn remove(slice: &str) -> anyhow::Result<()> {
    systemctl(&["stop", slice])?;
    Ok(files::remove_tree(&Path::new(PROPERTIES).join(format!("{slice}.d")))?)
}

/// A scope is born with a process, and ends with its last. This one stands in until it is dropped.
pub(super) struct Founder(Child);

impl Drop for Founder {
    fn drop(&mut self) {
        self.0.wait().ok();
    }
}

/// Makes the scope beneath a pod's slice, with the child `leaf` for the processes that are in no container.
pub(super) fn start_scope(slice: &str, leaf: &Path) -> anyhow::Result<Founder> {
    let (scope, folder) = (scope_of(slice), leaf.parent().context("a cgroup has no parent")?);
    // The scope of an earlier sandbox is empty, but systemd may not have noticed yet.
    if folder.exists() {
        systemctl(&["stop", &scope]).ok();
    }
    let spawned = Command::new("systemd-run")
        .args(["--quiet", "--scope", "--collect", "--slice", slice, "--unit", &scope, "--property=Delegate=yes"])
        .args(["--property=TasksMax=infinity", "cat"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn();
    let mut founder = Founder(spawned.context("cannot run systemd-run")?);
    // Its echo shows that it runs in the scope.
    founder.0.stdin.as_mut().context("no input")?.write_all(b"\n").ok();
    let echo = founder.0.stdout.as_mut().context("no output")?.read_exact(&mut [0]);
    echo.with_context(|| format!("cannot start {scope}; the server's log has systemd's reason"))?;
    files::create_folder(leaf, 0o755)?;
    join(leaf, founder.0.id())?;
    host::delegate(folder).map(|()| founder)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slices_have_the_names_that_upstreams_kubelet_gives() {
        let path = slice_path("kubepods/burstable/pod12-ab");
        assert_eq!(path, "kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod12_ab.slice");
        assert_eq!(super::super::within_pod(&path, "c"), format!("{path}/coracle-pod12_ab.scope/c"));
    }

    #[test]
    fn limits_become_properties() {
        let limits =
            Limits { cpu_request_millis: 1000, cpu_limit_millis: Some(1255), pids: Some(9), ..Limits::default() };
        assert_eq!(properties(&limits), ["CPUWeight=39", "CPUQuota=125.5%", "TasksMax=9"]);
    }
}
