//! Makes a container's cgroup and bundle, and the request that starts it.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use coracle_host::files::{self, At};
use coracle_image::{Image, ids};
use nix::sys::signal::Signal;
use serde_json::Value;

use super::devices::Devices;
use super::sandbox::Record;
use super::{apparmor, capabilities, seccomp, spec, user};
use crate::executor::{DEV_VOLUME, DISGUISE_FILE, FILTER_FILE};
use crate::oci_program::PROGRAM_FILE;
use crate::supervisor::folder::SandboxFolder;
use crate::supervisor::protocol::Start;
use crate::{ContainerConfig, ContainerState, Mount, Propagation, cdi, cgroups};

fn stop_signal(image: &Image) -> anyhow::Result<i32> {
    let name = image.run.stop_signal.as_deref().filter(|name| !name.is_empty()).unwrap_or("TERM").to_uppercase();
    let bare = name.trim_start_matches("SIG");
    let real_time =
        bare.strip_prefix("RTMIN+").and_then(|offset| offset.parse::<u8>().ok()).map(|offset| 34 + i32::from(offset));
    let named = || format!("SIG{bare}").parse::<Signal>().ok().map(|signal| signal as i32);
    bare.parse()
        .ok()
        .or(real_time)
        .or_else(named)
        .with_context(|| format!("the image's stop signal {name:?} is unknown"))
}

/// Mounts are passed on only where the host's own mount passes them on.
fn check_propagation(mounts: &[Mount]) -> anyhow::Result<()> {
    for mount in mounts.iter().filter(|mount| mount.propagation != Propagation::None) {
        let path = mount.host.canonicalize().at(&mount.host)?;
        let holders = files::mounts()?.into_iter().filter(|holder| path.starts_with(&holder.point));
        let holder = holders.max_by_key(|holder| holder.point.components().count()).context("nothing is mounted")?;
        ensure!(
            holder.is_shared || (holder.is_slave && mount.propagation == Propagation::HostToContainer),
            "path {path:?} is mounted on {0:?} but it is not a shared mount; run `mount --make-rshared {0:?}` on the node",
            holder.point
        );
    }
    Ok(())
}

/// libcontainer writes to `/dev` after mounting, which must not reach a volume: it may be the host's own `/dev`.
fn set_dev_volume_aside(mounts: &mut [Mount]) {
    let beneath_dev = |mount: &Mount| Path::new("/").join(&mount.container).strip_prefix("/dev").map(Path::to_owned);
    if mounts.iter().any(|mount| beneath_dev(mount).is_ok_and(|rest| rest.as_os_str().is_empty())) {
        for mount in mounts {
            if let Ok(rest) = beneath_dev(mount) {
                mount.container = Path::new(DEV_VOLUME).join(rest).components().collect();
            }
        }
    }
}

fn make_cgroup(cgroup: &str, config: &ContainerConfig, devices: &Devices) -> anyhow::Result<()> {
    cgroups::apply(cgroup, &config.limits)?;
    let folder = Path::new(cgroups::ROOT).join(cgroup);
    if cgroups::is_v2() && cgroups::can_limit("memory") {
        // A container that runs out of memory ends whole, rather than going on without one of its processes.
        fs::write(folder.join("memory.oom.group"), "1").at(&folder)?;
    }
    // A user namespace may load no filter, and needs none: it can make no device.
    if cgroups::is_v2() && !ids::in_user_namespace() {
        devices.rules.as_ref().map_or(Ok(()), |rules| cgroups::devices::restrict(&folder, rules))?;
    }
    Ok(())
}

/// crun takes none.
fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.into_iter().filter(|(_, it)| !it.is_null()).map(|(name, it)| (name, without_nulls(it))).collect()
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}

/// `target` is the process whose PID namespace the container joins, if it names one. `program` is another OCI runtime.
pub fn prepare(
    folder: &SandboxFolder,
    record: &Record,
    id: &str,
    mut config: ContainerConfig,
    target: Option<i32>,
    program: Option<PathBuf>,
) -> anyhow::Result<Start> {
    let (bundle, cgroup, sandbox) = (folder.container(id), record.container_cgroup(id), &record.config);
    let hooks = cdi::resolve(&mut config)?;
    let elsewhere = config.devices.iter().filter(|device| !Devices::gets_node(device));
    config.mounts.extend(elsewhere.map(|device| Mount {
        host: device.host.clone(),
        container: device.container.clone(),
        ..Mount::default()
    }));
    check_propagation(&config.mounts)?;
    if program.is_none() {
        set_dev_volume_aside(&mut config.mounts);
    }
    let (security, layers) = (&config.security, &config.image.layers);
    let (passwd, groups) = (user::read_etc(layers, "passwd"), user::read_etc(layers, "group"));
    let account = user::resolve(config.image.run.user.as_deref().unwrap_or_default(), security, &passwd, &groups)?;
    let (capabilities, devices) = (capabilities::granted(security)?, Devices::of(&config, sandbox.own_users)?);
    make_cgroup(&cgroup, &config, &devices)?;

    let shared_memory = if sandbox.host_ipc { "/dev/shm".into() } else { folder.0.join("shm") };
    let place = spec::Place {
        sandbox,
        supervisor: record.supervisor,
        processes_of: record.holder.filter(|_| sandbox.shared_pid).or(target),
        users_of: record.holder.filter(|_| sandbox.own_users),
        bundle: &bundle,
        shared_memory: &shared_memory,
        cgroup: &cgroup,
        account: &account,
        capabilities: &capabilities,
        apparmor_profile: apparmor::prepare(security)?,
        devices: &devices,
        is_own: program.is_none(),
    };
    files::create_folder(&bundle, 0o700)?;
    let mut spec = spec::build(&config, &place)?;
    spec["hooks"] = hooks.into();
    if let Some(program) = program {
        spec["linux"]["seccomp"] = seccomp::as_oci(security, &capabilities)?;
        fs::write(bundle.join(PROGRAM_FILE), program.as_os_str().as_encoded_bytes()).at(&bundle)?;
    } else if let Some(filter) = seccomp::filter(security, &capabilities)? {
        fs::write(bundle.join(FILTER_FILE), filter).at(&bundle)?;
    }
    fs::write(bundle.join("config.json"), without_nulls(spec).to_string()).at(&bundle)?;
    if !ids::USERS.has(account.user.uid) {
        fs::write(bundle.join(DISGUISE_FILE), serde_json::to_vec(&[account.user.uid, account.user.gid])?)
            .at(&bundle)?;
    }
    config.log.parent().map_or(Ok(()), |logs| files::create_folder(logs, 0o755))?;
    Ok(Start {
        stop_signal: stop_signal(&config.image)?,
        working_dir: spec::working_dir(&config),
        volumes: config.mounts.iter().map(|mount| (Path::new("/").join(&mount.container), mount.propagation)).collect(),
        state: ContainerState {
            id: id.to_owned(),
            labels: config.labels,
            sandbox_generation: record.generation,
            log: config.log,
            user: Some(account.user),
            ..ContainerState::default()
        },
        layers: config.image.layers,
        cgroup: cgroups::folder("pids", &cgroup),
        oom_file: cgroups::oom_file(&cgroup),
        oom_score_adjust: config.oom_score_adjust,
        rotation: config.rotation,
        stdin: config.stdin,
        stdin_once: config.stdin_once,
        tty: config.tty,
    })
}
