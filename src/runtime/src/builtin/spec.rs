//! A container's OCI runtime configuration.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context, ensure};
use serde_json::{Value, json};

use super::user;
use crate::cgroups::{self, devices};
use crate::{ContainerConfig, SandboxConfig, Security};

const DEFAULT_PATH: &str = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const DEFAULT_CAPABILITIES: &str = "CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID SETPCAP NET_BIND_SERVICE NET_RAW SYS_CHROOT MKNOD AUDIT_WRITE SETFCAP";
/// In the order of their numbers.
const ALL_CAPABILITIES: &str = "CHOWN DAC_OVERRIDE DAC_READ_SEARCH FOWNER FSETID KILL SETGID SETUID SETPCAP LINUX_IMMUTABLE \
    NET_BIND_SERVICE NET_BROADCAST NET_ADMIN NET_RAW IPC_LOCK IPC_OWNER SYS_MODULE SYS_RAWIO SYS_CHROOT SYS_PTRACE SYS_PACCT \
    SYS_ADMIN SYS_BOOT SYS_NICE SYS_RESOURCE SYS_TIME SYS_TTY_CONFIG MKNOD LEASE AUDIT_WRITE AUDIT_CONTROL SETFCAP \
    MAC_OVERRIDE MAC_ADMIN SYSLOG WAKE_ALARM BLOCK_SUSPEND AUDIT_READ PERFMON BPF CHECKPOINT_RESTORE";
const MASKED_PATHS: [&str; 12] = [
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
const READ_ONLY_PATHS: [&str; 5] = ["/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger"];

/// Where the container runs.
pub struct Place<'a> {
    pub sandbox: &'a SandboxConfig,
    pub supervisor: u32,
    pub bundle: &'a Path,
    pub shared_memory: &'a Path,
    /// It must exist.
    pub cgroup: &'a str,
}

pub fn build(config: &ContainerConfig, place: &Place) -> anyhow::Result<Value> {
    let (quota, period) = config.limits.cpu_quota().unzip();
    let mut resources = json!({"cpu": {"shares": config.limits.cpu_shares(), "quota": quota, "period": period}, "devices": device_rules()});
    if let Some(bytes) = config.limits.memory_bytes {
        resources["memory"] = json!({"limit": bytes});
    }
    Ok(json!({
        "ociVersion": "1.1.0",
        "root": {"path": place.bundle.join("rootfs"), "readonly": config.security.read_only_root},
        "process": process(config, place.sandbox)?,
        "mounts": mounts(config, place)?,
        "linux": {
            "namespaces": namespaces(place),
            "cgroupsPath": format!("/{}", place.cgroup),
            "resources": resources,
            "maskedPaths": MASKED_PATHS,
            "readonlyPaths": READ_ONLY_PATHS,
        },
    }))
}

fn process(config: &ContainerConfig, sandbox: &SandboxConfig) -> anyhow::Result<Value> {
    let (run, layers) = (&config.image.run, &config.image.layers);
    let (passwd, groups) = (user::read_etc(layers, "passwd"), user::read_etc(layers, "group"));
    let user = user::resolve(run.user.as_deref().unwrap_or_default(), &config.security, &passwd, &groups)?;

    let from_image = |part: &Option<Vec<String>>| part.clone().unwrap_or_default();
    let args = match (&config.command[..], &config.args[..]) {
        ([], []) => [from_image(&run.entrypoint), from_image(&run.cmd)].concat(),
        ([], args) => [&from_image(&run.entrypoint), args].concat(),
        (command, args) => [command, args].concat(),
    };
    ensure!(!args.is_empty(), "no command specified: the image has none, so set `command`");

    let defaults = [DEFAULT_PATH.to_owned(), format!("HOSTNAME={}", sandbox.hostname), format!("HOME={}", user.home)];
    let own = config.env.iter().map(|(name, value)| format!("{name}={value}"));
    let mut env: Vec<_> = defaults.into_iter().chain(from_image(&run.env)).chain(own).collect();
    ensure!(
        !env.iter().chain(&args).any(|text| text.contains('\0')),
        "an argument or environment variable holds a NUL byte"
    );
    let mut seen = BTreeSet::new();
    env.reverse();
    env.retain(|variable| seen.insert(variable.split('=').next().map(str::to_owned)));
    env.reverse();

    let granted = capabilities(&config.security)?;
    Ok(json!({
        "terminal": config.tty,
        "user": {"uid": user.uid, "gid": user.gid, "additionalGids": user.groups},
        "args": args, "env": env, "cwd": working_dir(config),
        "capabilities": {"bounding": granted, "effective": granted, "permitted": granted, "inheritable": [], "ambient": []},
        "noNewPrivileges": config.security.no_new_privileges,
    }))
}

pub fn working_dir(config: &ContainerConfig) -> std::path::PathBuf {
    let own = Some(config.working_dir.as_str()).filter(|own| !own.is_empty());
    Path::new("/").join(own.or(config.image.run.working_dir.as_deref()).unwrap_or_default())
}

fn capabilities(security: &Security) -> anyhow::Result<Vec<String>> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let own =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("CapBnd:")?.trim(), 16).ok()).unwrap_or(0);
    let available = ALL_CAPABILITIES.split(' ').enumerate().filter(|(number, _)| own >> number & 1 == 1);
    let available: BTreeSet<_> = available.map(|(_, name)| name).collect();

    let plain =
        |names: &[String]| names.iter().map(|name| name.to_uppercase().trim_start_matches("CAP_").to_owned()).collect();
    let (add, drop): (BTreeSet<String>, BTreeSet<String>) =
        (plain(&security.add_capabilities), plain(&security.drop_capabilities));
    if let Some(name) = add.iter().find(|name| *name != "ALL" && !available.contains(name.as_str())) {
        anyhow::bail!("the capability {name} is unknown, or the node itself lacks it");
    }
    let by_default = |name: &str| {
        !drop.contains("ALL") && (add.contains("ALL") || DEFAULT_CAPABILITIES.split(' ').any(|own| own == name))
    };
    let granted =
        available.into_iter().filter(|name| (by_default(name) || add.contains(*name)) && !drop.contains(*name));
    Ok(granted.map(|name| format!("CAP_{name}")).collect())
}

fn device_rules() -> Vec<Value> {
    let allowed = devices::ALLOWED
        .map(|(major, minor)| json!({"allow": true, "type": "c", "major": major, "minor": minor, "access": "rwm"}));
    [json!({"allow": false, "access": "rwm"})].into_iter().chain(allowed).collect()
}

fn namespaces(place: &Place) -> Vec<Value> {
    let new = |kind: &str| json!({"type": kind});
    let shared =
        |kind: &str, file: &str| json!({"type": kind, "path": format!("/proc/{}/ns/{file}", place.supervisor)});
    let mut namespaces = vec![new("mount"), shared("network", "net"), shared("uts", "uts"), shared("ipc", "ipc")];
    namespaces.extend((!place.sandbox.host_pid).then(|| new("pid")));
    namespaces.extend(cgroups::is_v2().then(|| new("cgroup")));
    namespaces
}

fn mounts(config: &ContainerConfig, place: &Place) -> anyhow::Result<Vec<Value>> {
    let new = |at: &str, kind: &str, options: &str| json!({"destination": at, "type": kind, "source": kind, "options": options.split(',').collect::<Vec<_>>()});
    let bind = |from: &Path, at: &Path, read_only: bool| json!({"destination": at, "type": "bind", "source": from, "options": ["rbind", "rprivate", if read_only { "ro" } else { "rw" }]});
    let mut mounts = vec![
        new("/proc", "proc", "nosuid,noexec,nodev"),
        new("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
        new("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
        new("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
        new("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
        bind(place.shared_memory, Path::new("/dev/shm"), false),
    ];
    // The container sees its own cgroup where the root of each hierarchy would be.
    if !cgroups::is_v2() {
        mounts.push(new(cgroups::ROOT, "tmpfs", "nosuid,noexec,nodev,mode=755,size=64k"));
    }
    for folder in cgroups::folders(place.cgroup)? {
        let root = folder.ancestors().nth(place.cgroup.split('/').count()).context("a cgroup outside its hierarchy")?;
        mounts.push(bind(&folder, root, true));
    }
    let mut own: Vec<_> = config.mounts.iter().collect();
    own.sort_by_key(|mount| mount.container.components().count());
    mounts.extend(
        own.into_iter().map(|mount| bind(&mount.host, &Path::new("/").join(&mount.container), mount.read_only)),
    );
    Ok(mounts)
}
