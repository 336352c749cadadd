//! The runtime in this binary: a supervisor for each pod, libcontainer for each container.

mod connection;
mod images;
mod sandbox;
mod spec;
mod streams;
mod user;

use std::collections::HashMap;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use coracle_host::files::{self, At};
use coracle_host::helper::SealedBinary;
use coracle_host::pod_network::PodNetwork;
use coracle_host::session::{Session, Streams};
use coracle_image::{Image, Puller, Store};
use nix::mount::{MsFlags, mount};
use nix::sys::signal::{Signal, kill};
use parking_lot::Mutex;
use sandbox::{Record, Sandbox};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::supervisor::folder::SandboxFolder;
use crate::supervisor::protocol::{Request, SOCKET, Start};
use crate::{ContainerConfig, ContainerState, Runtime, SandboxConfig, SandboxState, cgroups, supervisor};

/// Outside the daemon's cgroup, so that a service manager that stops the daemon leaves them running.
const SUPERVISORS_CGROUP: &str = "coracle-pods";
/// How long a killed process may take to end.
const KILL_WAIT: Duration = Duration::from_secs(30);

pub struct Builtin {
    root: PathBuf,
    images: Store,
    puller: Arc<dyn Puller>,
    network: Arc<dyn PodNetwork>,
    binary: SealedBinary,
    sandboxes: Mutex<HashMap<String, Arc<Sandbox>>>,
}

impl Builtin {
    /// Adopts the sandboxes that an earlier run left in `root`.
    pub async fn start(
        root: &Path,
        images: Store,
        puller: Arc<dyn Puller>,
        network: Arc<dyn PodNetwork>,
    ) -> anyhow::Result<Self> {
        files::create_folder(root, 0o700)?;
        images.sweep()?;
        cgroups::host::delegate(Path::new(cgroups::ROOT))?;
        cgroups::create(SUPERVISORS_CGROUP)?;
        let runtime = Self {
            root: root.to_owned(),
            images,
            puller,
            network,
            binary: SealedBinary::open(root)?,
            sandboxes: Mutex::default(),
        };
        for folder in files::list(root)?.iter().filter(|folder| folder.is_dir()) {
            let sandbox = runtime.sandbox(files::name_of(folder));
            let record = sandbox.record();
            record.address.inspect(|address| runtime.network.adopt(*address));
            if sandbox.follow().await.is_err() {
                sandbox.mark_stopped();
            } else if !record.complete {
                runtime.stop_sandbox(files::name_of(folder)).await?;
            }
        }
        Ok(runtime)
    }

    fn sandbox(&self, id: &str) -> Arc<Sandbox> {
        let load = || Arc::new(Sandbox::load(SandboxFolder(self.root.join(id))));
        self.sandboxes.lock().entry(id.to_owned()).or_insert_with(load).clone()
    }

    /// The sandbox, if that container of it runs.
    fn running(&self, sandbox: &str, container: &str) -> anyhow::Result<Arc<Sandbox>> {
        let sandbox = self.sandboxes.lock().get(sandbox).cloned();
        sandbox.filter(|sandbox| is_running(&sandbox.state.borrow(), container)).context("the container is not running")
    }

    fn spawn_supervisor(&self, folder: &Path, config: &SandboxConfig) -> anyhow::Result<u32> {
        let (_open, socket) = files::socket_path(folder, SOCKET)?;
        files::optional(fs::remove_file(&socket))?;
        // The socket listens before the supervisor runs, so a request needs no retry.
        let listener = OwnedFd::from(UnixListener::bind(&socket).at(folder)?);
        let mut command = tokio::process::Command::from(self.binary.command(supervisor::NAME));
        command.arg(folder).arg(serde_json::to_string(config)?).env_clear().current_dir("/");
        let mut child = command.stdin(listener).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let pid = child.id().context("the supervisor ended at once")?;
        tokio::spawn(async move { child.wait().await });
        Ok(pid)
    }

    async fn set_up(&self, sandbox: &Arc<Sandbox>, config: SandboxConfig) -> anyhow::Result<()> {
        let (folder, host_network) = (&sandbox.folder.0, config.host_network);
        let shared_memory = folder.join("shm");
        files::create_folder(&shared_memory, 0o700)?;
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount(Some("shm"), &shared_memory, Some("tmpfs"), flags, Some("mode=1777,size=65536k")).at(&shared_memory)?;

        let supervisor = self.spawn_supervisor(folder, &config)?;
        sandbox.update(|record| {
            *record = Record { config, supervisor, generation: record.generation + 1, ..Record::default() }
        })?;
        let moved = spawn_blocking(move || {
            cgroups::folders(SUPERVISORS_CGROUP)?.iter().try_for_each(|folder| cgroups::join(folder, supervisor))
        });
        sandbox.follow().await?;
        if !host_network {
            let address = self.network.attach(Path::new(&format!("/proc/{supervisor}/ns/net"))).await?;
            sandbox.update(|record| record.address = Some(address))?;
        }
        moved.await??;
        sandbox.update(|record| record.complete = true)
    }
}

fn is_running(state: &SandboxState, container: &str) -> bool {
    state.containers.iter().any(|own| own.id == container && own.exit.is_none())
}

fn container_cgroup(record: &Record, container: &str) -> String {
    format!("{}/{container}", record.config.cgroup)
}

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

/// Makes the container's cgroup and bundle.
fn prepare(folder: &SandboxFolder, record: &Record, id: &str, config: ContainerConfig) -> anyhow::Result<Start> {
    let (bundle, cgroup) = (folder.container(id), container_cgroup(record, id));
    cgroups::create(&cgroup)?;
    if cgroups::is_v2() {
        cgroups::devices::restrict(&Path::new(cgroups::ROOT).join(&cgroup))?;
    }
    let shared_memory = if record.config.host_ipc { "/dev/shm".into() } else { folder.0.join("shm") };
    let place = spec::Place {
        sandbox: &record.config,
        supervisor: record.supervisor,
        bundle: &bundle,
        shared_memory: &shared_memory,
        cgroup: &cgroup,
    };
    files::create_folder(&bundle, 0o700)?;
    fs::write(bundle.join("config.json"), spec::build(&config, &place)?.to_string()).at(&bundle)?;
    config.log.parent().map_or(Ok(()), |logs| files::create_folder(logs, 0o750))?;
    Ok(Start {
        stop_signal: stop_signal(&config.image)?,
        working_dir: spec::working_dir(&config),
        state: ContainerState {
            id: id.to_owned(),
            labels: config.labels,
            sandbox_generation: record.generation,
            log: config.log,
            ..ContainerState::default()
        },
        layers: config.image.layers,
        oom_file: cgroups::oom_file(&cgroup),
        oom_score_adjust: config.oom_score_adjust,
        stdin: config.stdin,
        stdin_once: config.stdin_once,
        tty: config.tty,
    })
}

async fn discard(sandbox: &Sandbox, container: &str) -> anyhow::Result<()> {
    let (bundle, cgroup) = (sandbox.folder.container(container), container_cgroup(&sandbox.record(), container));
    Ok(spawn_blocking(move || {
        cgroups::remove(cgroup.trim_start_matches('/')).and_then(|()| files::remove_tree(&bundle))
    })
    .await??)
}

#[async_trait::async_trait]
impl Runtime for Builtin {
    fn version(&self) -> String {
        concat!("coracle://", env!("CARGO_PKG_VERSION")).into()
    }

    fn sandboxes(&self) -> Vec<String> {
        self.sandboxes.lock().keys().cloned().collect()
    }

    fn watch(&self, sandbox: &str) -> watch::Receiver<SandboxState> {
        self.sandbox(sandbox).state.subscribe()
    }

    async fn run_sandbox(&self, config: SandboxConfig) -> anyhow::Result<()> {
        let (sandbox, id) = (self.sandbox(&config.id), config.id.clone());
        self.stop_sandbox(&id).await?;
        let outcome = self.set_up(&sandbox, config).await;
        if outcome.is_err() {
            self.stop_sandbox(&id).await?;
        }
        outcome
    }

    async fn stop_sandbox(&self, id: &str) -> anyhow::Result<()> {
        let sandbox = self.sandbox(id);
        if !sandbox.folder.0.exists() {
            return Ok(());
        }
        let (record, containers) = (sandbox.record(), sandbox.state.borrow().containers.clone());
        if sandbox.is_running() {
            for container in containers.iter().filter(|container| container.exit.is_none()) {
                self.stop_container(id, &container.id, Duration::ZERO).await?;
            }
            kill(nix::unistd::Pid::from_raw(record.supervisor as i32), Signal::SIGKILL).ok();
            tokio::time::timeout(KILL_WAIT, sandbox.state.subscribe().wait_for(|state| !state.running))
                .await
                .context("the supervisor does not end")??;
        }
        // Containers whose supervisor died are still there.
        let (bundles, shared_memory) =
            (files::list(&sandbox.folder.0.join("containers"))?, sandbox.folder.0.join("shm"));
        let leftovers: Vec<_> =
            bundles.iter().map(|bundle| container_cgroup(&record, files::name_of(bundle))).collect();
        let clean = move || {
            leftovers
                .iter()
                .try_for_each(|cgroup| cgroups::remove(cgroup.trim_start_matches('/')))
                .and_then(|()| files::remove_tree(&shared_memory))
        };
        spawn_blocking(clean).await??;
        // Forgotten first: after a crash in between, the address must not be taken from its next holder.
        sandbox.update(|record| (record.address, record.complete) = (None, false))?;
        if let Some(address) = record.address {
            self.network.detach(address).await?;
        }
        Ok(())
    }

    async fn remove_sandbox(&self, id: &str) -> anyhow::Result<()> {
        self.stop_sandbox(id).await?;
        let folder = self.sandbox(id).folder.0.clone();
        spawn_blocking(move || files::remove_tree(&folder)).await??;
        self.sandboxes.lock().remove(id);
        Ok(())
    }

    async fn start_container(&self, sandbox: &str, config: ContainerConfig) -> anyhow::Result<()> {
        let sandbox = self.sandbox(sandbox);
        ensure!(sandbox.is_running(), "the pod's sandbox is not running");
        let id = format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>());
        let (folder, record, own_id) = (sandbox.folder.clone(), sandbox.record(), id.clone());
        match spawn_blocking(move || prepare(&folder, &record, &own_id, config)).await? {
            Ok(start) => sandbox.request(&Request::Start(start.into())).await,
            Err(error) => discard(&sandbox, &id).await.and(Err(error)),
        }
    }

    async fn stop_container(&self, sandbox: &str, container: &str, grace: Duration) -> anyhow::Result<()> {
        let Ok(sandbox) = self.running(sandbox, container) else { return Ok(()) };
        let mut state = sandbox.state.subscribe();
        for (kill, wait) in [(false, grace), (true, KILL_WAIT)].into_iter().filter(|(_, wait)| !wait.is_zero()) {
            sandbox.request(&Request::Stop { container: container.to_owned(), kill }).await?;
            if tokio::time::timeout(wait, state.wait_for(|state| !is_running(state, container))).await.is_ok() {
                return Ok(());
            }
        }
        anyhow::bail!("the container still runs {KILL_WAIT:?} after it was killed")
    }

    async fn remove_container(&self, sandbox: &str, container: &str) -> anyhow::Result<()> {
        let sandbox = self.sandbox(sandbox);
        let log = sandbox
            .state
            .borrow()
            .containers
            .iter()
            .find(|own| own.id == container && own.exit.is_some())
            .map(|own| own.log.clone());
        let log = log.context("the container is unknown, or still runs")?;
        discard(&sandbox, container).await?;
        for file in [supervisor::log::rotated(&log), log] {
            files::optional(fs::remove_file(&file)).at(&file)?;
        }
        if sandbox.is_running() {
            return sandbox.request(&Request::Forget { container: container.to_owned() }).await;
        }
        sandbox.mark_stopped();
        Ok(())
    }

    async fn exec(
        &self,
        sandbox: &str,
        container: &str,
        command: Vec<String>,
        streams: Streams,
    ) -> anyhow::Result<Session> {
        streams::exec(&self.binary, &self.running(sandbox, container)?.folder.container(container), command, streams)
    }

    async fn attach(&self, sandbox: &str, container: &str) -> anyhow::Result<Session> {
        let (sandbox, container) = (self.running(sandbox, container)?, container.to_owned());
        let (socket, _) = connection::ask(&sandbox.folder, &Request::Attach { container: container.clone() }).await?;
        Ok(streams::attach(socket, container))
    }
}
