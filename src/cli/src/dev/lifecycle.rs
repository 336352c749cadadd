//! Starting, stopping and removing a cluster whose folder exists.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use coracle_host::files;
use coracle_image::ids;
use coracle_runtime::Builtin;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SIGHUP, SIGINT, SIGKILL, SIGSTOP, SIGTERM, SigSet, Signal, kill};
use nix::unistd::Pid;
use tokio::time::timeout;

use super::cluster::{Cluster, Settings};
use super::{cache, cgroup, egress, holder, kubeconfig, ports, users, volumes};
use crate::{admin, ipc};

/// What the host must have, each time that the cluster starts.
pub fn check(cluster: &Cluster, settings: &Settings) -> anyhow::Result<()> {
    match (settings.runs_pods(), ids::in_user_namespace()) {
        (true, false) => crate::server::check_node_support()?,
        (true, true) => drop(coracle_network::nft::find_program()?),
        (false, _) => {}
    }
    settings.egress.then(egress::find_program).transpose()?;
    settings.volumes.iter().try_for_each(|volume| volumes::check(volume, cluster))
}

/// Returns once the cluster takes pods. What a failure leaves is in the saved settings.
pub fn launch(cluster: &Cluster, settings: &mut Settings) -> anyhow::Result<()> {
    settings.ports.iter().try_for_each(ports::Port::check_free)?;
    let listen = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let api = listen(settings.host_port).or_else(|_| listen(0));
    let api = api.context("cannot listen on the loopback address; is the link lo up?")?;
    (settings.host_port, settings.holder) = (api.local_addr()?.port(), 0);
    settings.cgroups = if settings.runs_pods() { cgroup::choose(cluster)? } else { Vec::new() };
    cluster.save(settings)?;
    match settings.cgroups.iter().try_for_each(|folder| cgroup::create(folder)) {
        // Being writable does not prove that a cgroup was delegated.
        Err(error) if ids::in_user_namespace() => {
            eprintln!("coracle: warning: going on without cgroups: {error:#}");
            std::mem::take(&mut settings.cgroups).iter().for_each(|folder| _ = cgroup::remove(folder));
            cluster.save(settings)?;
        }
        other => other?,
    }
    cache::attach(cluster, settings)?;

    let (_open, socket) = files::socket_path(&cluster.0, holder::SOCKET)?;
    files::optional(fs::remove_file(&socket))?;
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.arg0(holder::NAME).arg(&cluster.0).stderr(File::options().create(true).append(true).open(cluster.log())?);
    settings.working_dir.iter().filter(|folder| folder.is_dir()).for_each(|folder| _ = command.current_dir(folder));
    // It gets both sockets ready made, so the first request needs no retry.
    command.stdin(OwnedFd::from(UnixListener::bind(socket)?)).stdout(OwnedFd::from(api));
    let logged_before = cluster.log_size();
    let spawned = coracle_host::helper::on_own_thread(move || {
        nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWPID)?;
        command.spawn()
    });
    settings.holder = spawned.context("cannot create namespaces; in a container, this needs --privileged")?.id() as i32;
    cluster.save(settings)?;
    holder::start_daemon(cluster, false, logged_before)?;
    settings.ports = settings.ports.iter().map(|port| ports::open(cluster, *port)).collect::<Result<_, _>>()?;
    cluster.save(settings)
}

/// What a user without root should know of the node that has just started.
pub fn warn_of_limits(settings: &Settings, why_single: Option<&str>) {
    if !settings.runs_pods() || !ids::in_user_namespace() {
        return;
    }
    let mut notes = vec![
        "Privileged pods have no power over the host. hostUsers: false, NFS, disks and huge pages do not work.".into(),
    ];
    let missing = cgroup::missing_controllers(&settings.cgroups);
    notes.extend((!missing.is_empty()).then(|| {
        format!(
            "It cannot enforce limits on {}: no cgroup v2 with those controllers is delegated to you here. \
             With systemd, put `systemd-run --user --scope -p Delegate=yes` before this command.",
            missing.join(", ")
        )
    }));
    notes.extend(settings.ids.as_ref().is_some_and(users::Subordinates::is_empty).then(|| {
        let why = why_single.unwrap_or("the cluster was made without subordinate ids");
        format!("It has a single id, so it cannot keep a pod's users apart, and chown fails there: {why}.")
    }));
    eprintln!("This cluster runs without root. A pod that asks for one of these things gets an event:");
    notes.iter().for_each(|note| eprintln!("- {note}"));
}

pub fn start(cluster: &Cluster) -> anyhow::Result<()> {
    let ((_turn, mut settings), name) = (cluster.take_turn()?, cluster.full_name());
    if cluster.holder().is_ok() {
        return crate::print(format!("The dev cluster {name} is running already\n"));
    }
    // With no arguments, the server would take this machine's own data folder.
    ensure!(
        !settings.server_arguments.is_empty(),
        "the settings of the dev cluster {name} are damaged; remove it with `coracle dev down {name}`"
    );
    match cluster.first() {
        Some(first) => users::join(first.holder()?)?,
        None => users::enter_as_before(settings.ids.as_ref())?,
    }
    check(cluster, &settings)?;
    end(cluster)?;
    let former_port = settings.host_port;
    let launched = launch(cluster, &mut settings).inspect_err(|_| _ = end(cluster));
    if settings.host_port != former_port {
        eprintln!("coracle: port {former_port} is taken, so the API is now at {}", settings.host_url());
        kubeconfig::refresh(cluster, &settings);
    }
    launched?;
    for member in cluster.members()? {
        end(&member).and_then(|()| launch(&member, &mut member.settings()?))?;
    }
    warn_of_limits(&settings, None);
    crate::print(format!("The dev cluster {name} is up again\n"))
}

pub fn stop(cluster: &Cluster, grace: Duration) -> anyhow::Result<()> {
    let _turn = cluster.take_turn()?;
    cluster.members()?.iter().try_for_each(|member| stop(member, grace))?;
    if let Ok(holder) = cluster.holder() {
        // Broken off halfway, this would leave a cluster that looks alive.
        SigSet::from_iter([SIGHUP, SIGINT, SIGTERM]).thread_block()?;
        let (began, data) = (Instant::now(), cluster.data_dir());
        let stop_pods = async {
            let socket = admin::connect(&data).await?;
            ipc::ask::<serde_json::Value>(socket, &admin::Request::StopPods).await
        };
        crate::block_on(async { timeout(grace, stop_pods).await? }).ok();
        let left = grace.saturating_sub(began.elapsed());
        // Otherwise it would start another daemon.
        kill(Pid::from_raw(holder), SIGSTOP)?;
        daemon_of(holder).map(|daemon| signal_and_wait(daemon, SIGTERM, holder::STOP_LIMIT));
        // For a daemon that was down, or of a release that cannot stop its pods.
        crate::block_on(async { Ok(Builtin::signal_containers(&data.join("agent/sandboxes"), left).await?) }).ok();
    }
    end(cluster)
}

pub fn down(cluster: &Cluster) -> anyhow::Result<()> {
    let settings = cluster.settings()?;
    // The files may have other owners. A cluster whose ids are no longer granted must still be stopped.
    if !nix::unistd::geteuid().is_root()
        && let Err(error) = users::enter_as_before(Some(&settings.ids.clone().unwrap_or_default()))
    {
        eprintln!("coracle: warning: {error:#}");
    }
    remove(cluster)
}

pub fn remove(cluster: &Cluster) -> anyhow::Result<()> {
    cluster.members()?.iter().try_for_each(remove)?;
    end(cluster)?;
    kubeconfig::withdraw(cluster, &cluster.settings()?);
    // The settings go last, so that a removal that fails can be tried again.
    files::remove_tree(&cluster.data_dir())?;
    Ok(files::remove_tree(&cluster.0)?)
}

/// The holder is the first process of the cluster's PID namespace, so every other ends with it, and every mount.
fn end(cluster: &Cluster) -> anyhow::Result<()> {
    if let Ok(holder) = cluster.holder() {
        signal_and_wait(holder, SIGKILL, Duration::from_secs(60))?;
    }
    cluster.settings()?.cgroups.iter().try_for_each(|folder| cgroup::remove(folder))
}

fn daemon_of(holder: i32) -> Option<i32> {
    let is_it = |process: &&std::path::PathBuf| {
        let read = |file| fs::read(process.join(file)).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        read("status").is_ok_and(|status| status.contains(&format!("\nPPid:\t{holder}\n")))
            && read("cmdline")
                .is_ok_and(|words| words.split('\0').nth(1).is_some_and(|role| ["server", "agent"].contains(&role)))
    };
    files::name_of(files::list(Path::new("/proc")).ok()?.iter().find(is_it)?).parse().ok()
}

fn signal_and_wait(pid: i32, signal: Signal, limit: Duration) -> anyhow::Result<()> {
    // SAFETY: the call takes no pointers.
    let descriptor = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    if descriptor < 0 {
        return Ok(());
    }
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    let process = unsafe { OwnedFd::from_raw_fd(descriptor as i32) };
    kill(Pid::from_raw(pid), signal).ok();
    ensure!(
        poll(&mut [PollFd::new(process.as_fd(), PollFlags::POLLIN)], u16::try_from(limit.as_millis())?)? > 0,
        "process {pid} does not end; try again"
    );
    Ok(())
}
