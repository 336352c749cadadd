//! A container's OCI runtime configuration.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};
use coracle_image::ids::{self, GROUPS, USERS};
use serde_json::{Value, json};

use super::devices::Devices;
use super::user::Account;
use crate::{ContainerConfig, Propagation, SandboxConfig, cgroups};

const DEFAULT_PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
pub const MASKED_PATHS: [&str; 12] = [
    "/proc/acpi",
    "/proc/asound",
    "/proc/interrupts",
    "/proc/kcore",
    "/proc/keys",
    "/proc/latency_stats",
    "/proc/sched_debug",
    "/proc/scsi",
    "/proc/timer_list",
    "/proc/timer_stats",
    "/sys/devices/virtual/powercap",
    "/sys/firmware",
];
pub const READ_ONLY_PATHS: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// Where the container runs, and as what.
pub struct Place<'a> {
    pub sandbox: &'a SandboxConfig,
    pub supervisor: u32,
    /// The processes whose namespaces the container joins, if not the host's or a new one.
    pub processes_of: Option<i32>,
    pub users_of: Option<i32>,
    pub bundle: &'a Path,
    pub shared_memory: &'a Path,
    /// It must exist.
    pub cgroup: &'a str,
    pub account: &'a Account,
    pub capabilities: &'a [String],
    pub apparmor_profile: Option<&'a str>,
    pub devices: &'a Devices,
    /// Whether libcontainer and our executor start it, and not another program.
    pub is_own: bool,
}

pub fn build(config: &ContainerConfig, place: &Place) -> anyhow::Result<Value> {
    let is_masked = !config.security.privileged && !config.security.unmasked_proc;
    let is_asked_for = |propagation| config.mounts.iter().any(|mount| mount.propagation == propagation);
    let propagation = [(Propagation::Bidirectional, "shared"), (Propagation::HostToContainer, "slave")]
        .into_iter()
        .find(|(own, _)| is_asked_for(*own));
    Ok(json!({
        "ociVersion": "1.1.0",
        "root": {"path": place.bundle.join("rootfs"), "readonly": config.security.read_only_root},
        "process": process(config, place)?,
        "annotations": config.annotations,
        "mounts": mounts(config, place)?,
        "linux": {
            "namespaces": namespaces(config, place),
            "cgroupsPath": format!("/{}", place.cgroup),
            "resources": (!ids::in_user_namespace()).then(|| json!({"devices": place.devices.oci_rules()})),
            "devices": place.devices.nodes,
            "rootfsPropagation": propagation.map_or("private", |(_, name)| name),
            "maskedPaths": is_masked.then_some(MASKED_PATHS),
            "readonlyPaths": is_masked.then_some(READ_ONLY_PATHS),
        },
    }))
}

fn process(config: &ContainerConfig, place: &Place) -> anyhow::Result<Value> {
    let (run, Account { user, home }) = (&config.image.run, place.account);
    let from_image = |part: &Option<Vec<String>>| part.clone().unwrap_or_default();
    let args = match (&config.command[..], &config.args[..]) {
        ([], []) => [from_image(&run.entrypoint), from_image(&run.cmd)].concat(),
        ([], args) => [&from_image(&run.entrypoint), args].concat(),
        (command, args) => [command, args].concat(),
    };
    ensure!(!args.is_empty(), "no command specified: the image has none, so set `command`");

    let defaults = [DEFAULT_PATH.to_owned(), format!("HOSTNAME={}", place.sandbox.hostname), format!("HOME={home}")];
    let defaults = defaults.into_iter().chain(config.tty.then(|| "TERM=xterm".to_owned()));
    let own = config.env.iter().map(|(name, value)| format!("{name}={value}"));
    let mut env: Vec<_> = defaults.chain(from_image(&run.env)).chain(own).collect();
    ensure!(
        !env.iter().chain(&args).any(|text| text.contains('\0')),
        "an argument or environment variable holds a NUL byte"
    );
    let mut seen = BTreeSet::new();
    env.reverse();
    env.retain(|variable| seen.insert(variable.split('=').next().map(str::to_owned)));
    env.reverse();

    // The executor's last steps take this. Being outside the bounding set, it is gone once the program starts.
    let to_load_filter = !config.security.no_new_privileges && super::seccomp::applies(&config.security);
    let mut held = BTreeSet::from_iter(place.capabilities.iter().map(String::as_str));
    let to_cover_dev = config.mounts.iter().any(|mount| mount.container == Path::new(crate::executor::DEV_VOLUME));
    held.extend((place.is_own && (to_load_filter || to_cover_dev)).then_some("CAP_SYS_ADMIN"));
    held.extend((!USERS.has(user.uid)).then_some("CAP_SETFCAP"));
    // A namespace with one group may not set the list of them.
    let groups: Vec<_> = user.groups.iter().filter(|group| GROUPS.has(**group) && GROUPS.highest() > 0).collect();
    Ok(json!({
        "terminal": config.tty,
        "user": {"uid": USERS.fit(user.uid), "gid": GROUPS.fit(user.gid), "additionalGids": groups},
        "args": args, "env": env, "cwd": working_dir(config),
        "capabilities": {"bounding": place.capabilities, "effective": held, "permitted": held, "inheritable": [], "ambient": []},
        "noNewPrivileges": config.security.no_new_privileges,
        "apparmorProfile": place.apparmor_profile,
    }))
}

pub fn working_dir(config: &ContainerConfig) -> std::path::PathBuf {
    let own = Some(config.working_dir.as_str()).filter(|own| !own.is_empty());
    Path::new("/").join(own.or(config.image.run.working_dir.as_deref()).unwrap_or_default())
}

fn namespaces(config: &ContainerConfig, place: &Place) -> Vec<Value> {
    let new = |kind: &str| json!({"type": kind});
    let of = |pid: i32, kind: &str, file: &str| json!({"type": kind, "path": format!("/proc/{pid}/ns/{file}")});
    let mut namespaces = vec![new("mount")];
    namespaces.extend(
        [("network", "net"), ("uts", "uts"), ("ipc", "ipc")]
            .map(|(kind, file)| of(place.supervisor as i32, kind, file)),
    );
    namespaces.extend(place.users_of.map(|pid| of(pid, "user", "user")));
    namespaces.extend(
        (!place.sandbox.host_pid).then(|| place.processes_of.map_or_else(|| new("pid"), |pid| of(pid, "pid", "pid"))),
    );
    namespaces.extend(sees_own_cgroup(config, place).then(|| cgroups::is_v2().then(|| new("cgroup"))).flatten());
    namespaces
}

/// A privileged container is there to manage the node, so it sees all of them.
fn sees_own_cgroup(config: &ContainerConfig, place: &Place) -> bool {
    !config.security.privileged || place.users_of.is_some() || !cgroups::is_v2()
}

fn mounts(config: &ContainerConfig, place: &Place) -> anyhow::Result<Vec<Value>> {
    let new = |at: &str, kind: &str, options: &str| json!({"destination": at, "type": kind, "source": kind, "options": options.split(',').collect::<Vec<_>>()});
    let bind = |from: &Path, at: &Path, access: &str| json!({"destination": at, "type": "bind", "source": from, "options": ["rbind", access]});
    let system_access = if config.security.privileged { "rw" } else { "ro" };
    let mut mounts = vec![
        new("/proc", "proc", "nosuid,noexec,nodev"),
        new("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
        new("/dev/pts", "devpts", &format!("nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid={}", GROUPS.fit(5))),
        new("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
        new("/sys", "sysfs", &format!("nosuid,noexec,nodev,{system_access}")),
        bind(place.shared_memory, Path::new("/dev/shm"), "rw"),
    ];
    // The container sees its own cgroup where the root of each hierarchy would be.
    if !cgroups::is_v2() {
        mounts.push(new(cgroups::ROOT, "tmpfs", "nosuid,noexec,nodev,mode=755,size=64k"));
    }
    for folder in cgroups::folders(place.cgroup)? {
        let root = folder.ancestors().nth(place.cgroup.split('/').count()).context("a cgroup outside its hierarchy")?;
        mounts.push(bind(if sees_own_cgroup(config, place) { &folder } else { root }, root, system_access));
    }
    let mut own: Vec<_> = config.mounts.iter().collect();
    own.sort_by_key(|mount| mount.container.components().count());
    for mount in own {
        let (at, access) = (Path::new("/").join(&mount.container), if mount.read_only { "ro" } else { "rw" });
        // A volume at /sys, say, stands in for what would be there, and for all beneath.
        mounts.retain(|usual| {
            at.parent().is_none() || !usual["destination"].as_str().is_some_and(|own| Path::new(own).starts_with(&at))
        });
        mounts.push(bind(&mount.host, &at, if mount.all_read_only { "rro" } else { access }));
    }
    Ok(mounts)
}
