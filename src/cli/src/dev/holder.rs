//! The first process of a dev cluster. It owns the namespaces, starts the daemon and reaps orphans.

use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use coracle_host::files;
use nix::sys::signal::{SIGKILL, SIGTERM, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixDatagram, UnixListener};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::{sleep, timeout};

use super::cluster::Cluster;
use super::{egress, host_side, isolate, members};

pub const NAME: &str = "coracle-dev";
/// A request is one byte, which says how to stop the running daemon. The answer is one byte too, if the new one is ready.
pub const SOCKET: &str = "holder.sock";
const NOTIFY_NAME: &str = "coracle-dev-notify";
const START_LIMIT: Duration = Duration::from_secs(180);
pub const STOP_LIMIT: Duration = Duration::from_secs(30);

/// Has the holder start the daemon, after stopping the one that runs. Returns once it is ready.
/// The cause of a failure is looked for in the log, after its first `logged_before` bytes.
pub fn start_daemon(cluster: &Cluster, kill: bool, logged_before: usize) -> anyhow::Result<()> {
    cluster.settings()?;
    let (_open, path) = files::socket_path(&cluster.0, SOCKET)?;
    let mut answer = Vec::new();
    let exchange = UnixStream::connect(path).and_then(|mut socket| {
        socket.write_all(&[kill.into()])?;
        socket.shutdown(Shutdown::Write)?;
        socket.read_to_end(&mut answer)
    });
    if exchange.is_ok() && !answer.is_empty() {
        return Ok(());
    }
    let log = std::fs::read(cluster.log()).unwrap_or_default();
    let log = String::from_utf8_lossy(log.get(logged_before..).unwrap_or_default());
    match log.trim_end().rsplit_once("coracle: ") {
        // nft writes its own complaint first, on lines with no time stamp.
        Some((before, cause)) => bail!(
            before
                .lines()
                .filter(|line| !line.starts_with(char::is_numeric))
                .fold(cause.to_owned(), |all, line| all + "\n" + line)
        ),
        None => cluster.holder().and_then(|_| bail!("the server did not become ready. Its log:\n{log}")),
    }
}

/// The argument is the cluster's folder. Standard input is the control socket, standard output the API's on the host.
pub fn main() -> anyhow::Result<i32> {
    let cluster = Cluster(std::env::args_os().nth(1).context("no folder")?.into());
    let settings = cluster.settings()?;
    let lock = std::fs::File::create(cluster.lock_file())?;
    lock.lock()?;
    nix::unistd::setsid()?;
    let program = std::env::current_exe()?;
    let lan = members::open_lan(&cluster)?.zip(settings.number);
    isolate::process(&cluster, &settings).context("cannot isolate the cluster")?;
    // Each connection to a published port takes two descriptors.
    crate::raise_descriptor_limit()?;
    crate::block_on(async {
        host_side::serve(&cluster, settings.offline)?;
        let egress = settings.egress.then(egress::prepare).transpose()?;
        let plugged = match lan {
            Some((lan, number)) => members::plug_in(&lan, number).await,
            None => isolate::network().await,
        };
        plugged.context("cannot make the cluster's network")?;
        if let Some(egress) = egress {
            egress.await?;
        }
        let control = std::os::unix::net::UnixListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let notify = std::os::unix::net::UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(NOTIFY_NAME)?)?;
        control.set_nonblocking(true)?;
        notify.set_nonblocking(true)?;
        let (api, exits) = (std::io::stdout().as_fd().try_clone_to_owned()?, signal(SignalKind::child())?);
        let mut holder = Holder {
            program,
            cluster: cluster.clone(),
            host_side: (!settings.offline).then(|| cluster.0.clone()),
            api,
            notify: UnixDatagram::from_std(notify)?,
            daemon: Daemon { pid: None, exits },
        };
        holder.run(UnixListener::from_std(control)?).await
    })
}

struct Holder {
    program: PathBuf,
    cluster: Cluster,
    /// The folder of the sockets that lead to the host, unless the cluster is offline.
    host_side: Option<PathBuf>,
    /// It stays open here, so the port is the same after a restart.
    api: OwnedFd,
    notify: UnixDatagram,
    daemon: Daemon,
}

struct Daemon {
    pid: Option<Pid>,
    exits: Signal,
}

impl Daemon {
    /// Reaps every child until the daemon is among them. With no daemon, it goes on for ever.
    async fn ended(&mut self) {
        loop {
            while let Some(pid) = waitpid(None, Some(WaitPidFlag::WNOHANG)).ok().and_then(|status| status.pid()) {
                if self.pid.take_if(|own| *own == pid).is_some() {
                    return;
                }
            }
            self.exits.recv().await;
        }
    }

    async fn stop(&mut self, at_once: bool) {
        for signal in [if at_once { SIGKILL } else { SIGTERM }, SIGKILL] {
            if let Some(pid) = self.pid {
                kill(pid, signal).ok();
                timeout(STOP_LIMIT, self.ended()).await.ok();
            }
        }
    }
}

impl Holder {
    async fn run(&mut self, control: UnixListener) -> anyhow::Result<i32> {
        loop {
            tokio::select! {
                accepted = control.accept() => {
                    let (mut client, _) = accepted?;
                    let Ok(Ok(at_once)) = timeout(STOP_LIMIT, client.read_u8()).await else { continue };
                    self.daemon.stop(at_once == 1).await;
                    if self.start().await {
                        client.write_u8(1).await.ok();
                    }
                }
                // As a service manager would. One that then fails to start stays down.
                () = self.daemon.ended() => {
                    sleep(Duration::from_secs(1)).await;
                    self.start().await;
                }
            }
        }
    }

    /// Returns whether the daemon became ready.
    async fn start(&mut self) -> bool {
        let spawn = || {
            let mut command = std::process::Command::new(&self.program);
            let settings = self.cluster.settings()?;
            command.arg(if settings.is_agent { "agent" } else { "server" });
            command.args(settings.server_arguments).env("NOTIFY_SOCKET", format!("@{NOTIFY_NAME}"));
            command.envs(self.host_side.iter().map(|folder| (coracle_apiserver::host_loopback::VARIABLE, folder)));
            anyhow::Ok(command.stdin(self.api.try_clone()?).stdout(std::io::stderr()).spawn()?)
        };
        let spawned =
            spawn().inspect_err(|error| eprintln!("coracle: cannot start {}: {error}", self.program.display()));
        self.daemon.pid = spawned.ok().map(|child| Pid::from_raw(child.id() as i32));
        let mut message = [0; 64];
        tokio::select! {
            ready = timeout(START_LIMIT, self.notify.recv(&mut message)), if self.daemon.pid.is_some() => ready.is_ok(),
            () = self.daemon.ended(), if self.daemon.pid.is_some() => false,
            else => false,
        }
    }
}
