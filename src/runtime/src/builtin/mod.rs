//! The runtime in this binary: a supervisor for each pod, libcontainer for each container.

pub mod apparmor;
mod bundle;
mod capabilities;
mod connection;
mod devices;
mod halt;
mod images;
mod inside;
mod sandbox;
mod seccomp;
pub mod spec;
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
use coracle_host::pod_network::{Guest, PodNetwork};
use coracle_host::session::{Session, Socket, Streams};
use coracle_host::tasks::may_block;
use coracle_image::{Puller, Store};
pub use inside::interfaces;
use nix::mount::{MsFlags, mount};
use nix::sys::signal::{Signal, kill};
use parking_lot::Mutex;
use sandbox::{Record, Sandbox};
use tokio::sync::watch;
use tokio::task::spawn_blocking;

use crate::supervisor::folder::SandboxFolder;
use crate::supervisor::protocol::{Request, SOCKET, Setup};
use crate::{
    ContainerConfig, ContainerUsage, Features, Handlers, Limits, Runtime, SandboxConfig, SandboxDetails, SandboxState,
    SandboxUsage, cgroups, processes, supervisor,
};

/// Outside the daemon's cgroup, so that a service manager that stops the daemon leaves them running.
const SUPERVISORS_CGROUP: &str = "coracle-pods";
/// How long a killed process may take to end.
const KILL_WAIT: Duration = Duration::from_secs(30);
/// The first of the host's ids that pods with their own users get: above what distributions give to people.
const FIRST_MAPPED_ID: u32 = 0x4000_0000;

pub struct Builtin {
    root: PathBuf,
    images: Store,
    puller: Arc<dyn Puller>,
    network: Arc<dyn PodNetwork>,
    handlers: Handlers,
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
        handlers: Handlers,
    ) -> anyhow::Result<Self> {
        files::create_folder(root, 0o700)?;
        images.sweep()?;
        cgroups::host::delegate(Path::new(cgroups::ROOT))?;
        cgroups::create(SUPERVISORS_CGROUP)?;
        for controller in ["cpu", "memory", "pids"].into_iter().filter(|name| !cgroups::can_limit(name)) {
            tracing::warn!(
                "no {controller} limit is enforced: that controller was not delegated to this user namespace"
            );
        }
        let runtime = Self {
            root: root.to_owned(),
            images,
            puller,
            network,
            handlers,
            binary: SealedBinary::open(root)?,
            sandboxes: Mutex::default(),
        };
        let folders: Vec<_> = files::list(root)?.into_iter().filter(|folder| folder.is_dir()).collect();
        // The network must know of every pod before it changes for one.
        for Record { config, addresses, .. } in folders.iter().map(|it| runtime.sandbox(files::name_of(it)).record()) {
            runtime.network.adopt(&config.id, &addresses, &config.host_ports);
        }
        for folder in &folders {
            let sandbox = runtime.sandbox(files::name_of(folder));
            let record = sandbox.record();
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

    fn live(&self, id: &str) -> anyhow::Result<Arc<Sandbox>> {
        let sandbox = self.sandboxes.lock().get(id).cloned();
        sandbox.filter(|sandbox| sandbox.is_running()).context("the pod's sandbox is not running")
    }

    /// The sandbox, if that container of it runs.
    fn running(&self, sandbox: &str, container: &str) -> anyhow::Result<Arc<Sandbox>> {
        let sandbox = self.sandboxes.lock().get(sandbox).cloned();
        sandbox.filter(|sandbox| sandbox.state.borrow().runs(container)).context("the container is not running")
    }

    fn spawn_supervisor(&self, folder: &Path, setup: &Setup) -> anyhow::Result<tokio::process::Child> {
        let (_open, socket) = files::socket_path(folder, SOCKET)?;
        files::optional(fs::remove_file(&socket))?;
        // The socket listens before the supervisor runs, so a request needs no retry.
        let listener = OwnedFd::from(UnixListener::bind(&socket).at(folder)?);
        let mut command = tokio::process::Command::from(self.binary.command(supervisor::NAME));
        // The supervisor changes folder itself: with `current_dir` a static binary would fork this large process.
        command.arg(folder).arg(serde_json::to_string(setup)?).env_clear();
        Ok(command.stdin(listener).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?)
    }

    /// A pod keeps its range of ids for as long as it exists, since its files have them.
    fn begin_record(&self, sandbox: &Sandbox, config: SandboxConfig) -> anyhow::Result<()> {
        let all = self.sandboxes.lock();
        let is_free = |first: &u32| all.values().all(|other| other.record().first_id != Some(*first));
        let free = || (FIRST_MAPPED_ID..i32::MAX as u32).step_by(supervisor::holder::MAPPED_IDS as usize).find(is_free);
        let first_id = sandbox.record().first_id.or_else(|| config.own_users.then(free).flatten());
        ensure!(first_id.is_some() || !config.own_users, "every range of user ids is taken");
        sandbox.update(|record| {
            *record = Record { config, first_id, generation: record.generation + 1, ..Record::default() }
        })
    }

    async fn set_up(&self, sandbox: &Arc<Sandbox>, mut config: SandboxConfig) -> anyhow::Result<()> {
        self.handlers.program(&config.handler)?;
        let SandboxDetails { namespace, name, annotations, former_addresses, .. } = std::mem::take(&mut config.details);
        let guest = Guest {
            uid: config.id.clone(),
            ports: config.host_ports.clone(),
            namespace,
            name,
            annotations,
            former_addresses,
        };
        let (folder, host_network) = (&sandbox.folder.0, config.host_network);
        let shared_memory = folder.join("shm");
        files::create_folder(&shared_memory, 0o700)?;
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount(Some("shm"), &shared_memory, Some("tmpfs"), flags, Some("mode=1777,size=65536k")).at(&shared_memory)?;

        self.begin_record(sandbox, config.clone())?;
        let (holder_cgroup, pod_cgroup) = (cgroups::within_pod(&config.cgroup, "holder"), config.cgroup.clone());
        let place =
            spawn_blocking(move || cgroups::SupervisorPlace::prepare(&pod_cgroup, SUPERVISORS_CGROUP)).await??;
        let setup = Setup { first_id: sandbox.record().first_id, holder_cgroup, config: config.clone() };
        let mut child = self.spawn_supervisor(folder, &setup)?;
        let supervisor = child.id().context("the supervisor ended at once")?;
        let moved = spawn_blocking(move || place.admit(supervisor));
        // Until it has answered no record names it, so nothing else would end it.
        let followed = sandbox.follow().await.inspect_err(|_| _ = child.start_kill());
        tokio::spawn(async move { child.wait().await });
        followed?;
        if !host_network {
            let namespace = format!("/proc/{supervisor}/ns/net");
            let addresses = self.network.attach(&guest, Path::new(&namespace)).await?;
            sandbox.update(|record| record.addresses = addresses)?;
        }
        spawn_blocking(move || inside::set_sysctls(supervisor, &config)).await??;
        moved.await??;
        sandbox.update(|record| record.complete = true)
    }
}

fn kernel_is_at_least(version: [u32; 2]) -> bool {
    let release = nix::sys::utsname::uname().map(|names| names.release().to_string_lossy().into_owned());
    release.unwrap_or_default().split(['.', '-']).map_while(|part| part.parse::<u32>().ok()).ge(version)
}

async fn discard(sandbox: &Sandbox, container: &str) -> anyhow::Result<()> {
    let (bundle, cgroup) = (sandbox.folder.container(container), sandbox.record().container_cgroup(container));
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

    fn features(&self) -> Features {
        Features {
            handlers: self.handlers.names(),
            recursive_read_only: kernel_is_at_least([5, 12]),
            own_users: kernel_is_at_least([6, 3]),
            only_given_groups: true,
            selinux: false,
        }
    }

    async fn problem(&self) -> Option<String> {
        self.network.problem()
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
        let leftovers: Vec<_> = bundles.iter().map(|bundle| record.container_cgroup(files::name_of(bundle))).collect();
        let clean = move || {
            bundles.iter().for_each(|bundle| processes::kill_strays(files::name_of(bundle)));
            leftovers
                .iter()
                .try_for_each(|cgroup| cgroups::remove(cgroup.trim_start_matches('/')))
                .and_then(|()| files::remove_tree(&shared_memory))
        };
        spawn_blocking(clean).await??;
        // Forgotten first: after a crash in between, the address must not be taken from its next holder.
        sandbox.update(|record| (record.addresses, record.complete) = (Vec::new(), false))?;
        self.network.detach(id).await
    }

    async fn remove_sandbox(&self, id: &str) -> anyhow::Result<()> {
        self.stop_sandbox(id).await?;
        let folder = self.sandbox(id).folder.0.clone();
        spawn_blocking(move || files::remove_tree(&folder)).await??;
        self.sandboxes.lock().remove(id);
        Ok(())
    }

    async fn start_container(&self, sandbox: &SandboxConfig, config: ContainerConfig) -> anyhow::Result<()> {
        let (program, sandbox) = (self.handlers.program(&sandbox.handler)?, self.live(&sandbox.id)?);
        let id = format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>());
        let (folder, record, own_id) = (sandbox.folder.clone(), sandbox.record(), id.clone());
        let pid_of = |target: &String| {
            sandbox
                .state
                .borrow()
                .running_container(target)
                .map(|own| own.pid)
                .context("the target container is not running")
        };
        let target = config.target.as_ref().map(pid_of).transpose()?;
        match spawn_blocking(move || bundle::prepare(&folder, &record, &own_id, config, target, program)).await? {
            Ok(start) => sandbox.request(&Request::Start(start.into())).await,
            Err(error) => discard(&sandbox, &id).await.and(Err(error)),
        }
    }

    async fn update_container(&self, sandbox: &str, container: &str, limits: Limits) -> anyhow::Result<()> {
        let cgroup = self.live(sandbox)?.record().container_cgroup(container);
        spawn_blocking(move || cgroups::apply(&cgroup, &limits)).await?
    }

    async fn stop_container(&self, sandbox: &str, container: &str, grace: Duration) -> anyhow::Result<()> {
        let Ok(sandbox) = self.running(sandbox, container) else { return Ok(()) };
        let mut state = sandbox.state.subscribe();
        for (kill, wait) in [(false, grace), (true, KILL_WAIT)].into_iter().filter(|(_, wait)| !wait.is_zero()) {
            sandbox.request(&Request::Stop { container: container.to_owned(), kill }).await?;
            if tokio::time::timeout(wait, state.wait_for(|state| !state.runs(container))).await.is_ok() {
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
        for file in supervisor::log::all_files(&log) {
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
        let bundle = self.running(sandbox, container)?.folder.container(container);
        may_block(async { streams::exec(&self.binary, &bundle, command, streams) }).await
    }

    async fn attach(&self, sandbox: &str, container: &str, _: Streams) -> anyhow::Result<Session> {
        let (sandbox, container) = (self.running(sandbox, container)?, container.to_owned());
        let (socket, _) = connection::ask(&sandbox.folder, &Request::Attach { container: container.clone() }).await?;
        Ok(streams::attach(socket, container))
    }

    async fn dial(&self, sandbox: &str, port: u16) -> anyhow::Result<Socket> {
        let stream = inside::dial(self.live(sandbox)?.record().supervisor, port).await?;
        stream.set_nodelay(true)?;
        Ok(Box::new(stream))
    }

    async fn usage(&self, sandbox: &str, with_layers: bool) -> anyhow::Result<SandboxUsage> {
        let sandbox = self.live(sandbox)?;
        let (record, states) = (sandbox.record(), sandbox.state.borrow().containers.clone());
        let measure = move || {
            let is_metered = cgroups::can_limit("memory");
            // One that has just ended has nothing to read.
            let containers = states.into_iter().filter(|state| state.exit.is_none()).filter_map(|state| {
                let layer = with_layers.then(|| files::disk_usage(&sandbox.folder.container(&state.id).join("upper")));
                let cgroup = record.container_cgroup(&state.id);
                let usage = if is_metered { cgroups::usage(&cgroup).ok()? } else { processes::usage(&state.id) };
                Some(ContainerUsage { usage, layer: layer.unwrap_or_default(), state })
            });
            let containers: Vec<_> = containers.collect();
            let sum = || processes::total(containers.iter().map(|container| container.usage));
            let pod = if is_metered { cgroups::usage(&record.config.cgroup)? } else { sum() };
            Ok(SandboxUsage { pod, interfaces: inside::interfaces(record.supervisor)?, containers })
        };
        spawn_blocking(measure).await?
    }
}
