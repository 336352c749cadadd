//! AppArmor profiles. The kernel takes them compiled, so the default one needs the host's `apparmor_parser`.

use std::io::Write;
use std::process::{Command, Stdio};

use anyhow::{Context, ensure};

use crate::{Profile, Security};

const DEFAULT_NAME: &str = "coracle-default";
const LOADED: &str = "/sys/kernel/security/apparmor/profiles";
/// Everything but mounting, reaching into others' processes, and changing the kernel through its file systems.
const DEFAULT_PROFILE: &str = "
profile coracle-default flags=(attach_disconnected, mediate_deleted) {
  capability, file, network, unix, umount,
  signal (receive) peer=unconfined,
  signal peer=coracle-default,
  ptrace (readby, tracedby) peer=unconfined,
  ptrace peer=coracle-default,
  deny mount,
  deny /proc/{kcore,kmem,mem,sysrq-trigger} rwklx,
  deny /proc/sys/{abi,debug,dev,fs,vm}/** w,
  deny /proc/sys/kernel/{core_pattern,hotplug,modprobe,poweroff_cmd,sysrq} w,
  deny /sys/{block,bus,class,dev,devices,kernel,module,power}/** wklx,
  deny /sys/{firmware,kernel/security,devices/virtual/powercap}/** rwklx,
}
";

pub fn is_enabled() -> bool {
    libcontainer::apparmor::is_enabled().unwrap_or(false)
}

/// Whether a container can be given the default profile.
pub fn has_default() -> bool {
    is_enabled() && coracle_host::helper::find_program("apparmor_parser").is_some()
}

/// `None` if the kernel does not say.
fn is_loaded(name: &str) -> Option<bool> {
    let loaded = std::fs::read_to_string(LOADED).ok()?;
    Some(loaded.lines().any(|line| line.rsplit_once(" (").is_some_and(|(own, _)| own == name)))
}

/// The name of the profile to run under, which is loaded when this returns.
pub(super) fn prepare(security: &Security) -> anyhow::Result<Option<&str>> {
    let name = match &security.apparmor {
        Profile::Local(name) => name,
        Profile::RuntimeDefault if !security.privileged => DEFAULT_NAME,
        _ => return Ok(None),
    };
    ensure!(is_enabled(), "Cannot enforce AppArmor: AppArmor is not enabled on the host");
    if name == DEFAULT_NAME && is_loaded(name) != Some(true) {
        load_default()?;
    }
    ensure!(is_loaded(name) != Some(false), "apparmor profile not found {name}; load it with apparmor_parser");
    Ok(Some(name))
}

fn load_default() -> anyhow::Result<()> {
    let parser = coracle_host::helper::find_program("apparmor_parser")
        .context("the default AppArmor profile needs apparmor_parser; install the apparmor package")?;
    let mut child = Command::new(parser)
        .args(["--replace", "--skip-cache"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    child.stdin.take().context("no input")?.write_all(DEFAULT_PROFILE.as_bytes())?;
    let output = child.wait_with_output()?;
    ensure!(
        output.status.success(),
        "cannot load the default AppArmor profile: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}
