//! Runs pods on containerd, CRI-O or any other runtime that speaks CRI v1.

mod containers;
mod following;
mod images;
mod requests;
mod usage;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use anyhow::Context;
use coracle_grpc::{Channel, Code};
use coracle_host::session::{Session, Socket, Streams};
use coracle_host::tasks::{Tasks, back_off};
use coracle_protocols::cri;
use coracle_runtime::{
    ContainerConfig, Features, Limits, MAX_OUTPUT, Runtime, SandboxConfig, SandboxState, SandboxUsage,
};
use following::Pod;
use parking_lot::Mutex;
use tokio::sync::watch;

const CALL_LIMIT: Duration = Duration::from_secs(120);
/// For what ends when its caller stops waiting: pulls and commands.
const NO_LIMIT: Duration = Duration::from_secs(86_400);

pub struct Cri {
    own: Weak<Self>,
    runtime: Channel,
    images: Channel,
    version: cri::Version,
    features: Features,
    /// Whether it manages cgroups through systemd, if it says.
    pub uses_systemd: Option<bool>,
    image_folder: PathBuf,
    /// It must stay, and containerd before 1.7 does not say so.
    sandbox_image: String,
    /// By the image's id.
    last_used: Mutex<HashMap<String, Instant>>,
    /// By UID.
    pods: Mutex<HashMap<String, Arc<Pod>>>,
}

fn id(id: &str) -> cri::Id {
    cri::Id { id: id.into(), verbose: false }
}

fn unless_gone(outcome: Result<(), coracle_grpc::Error>) -> anyhow::Result<()> {
    Ok(outcome.or_else(|error| if error.code == Code::NotFound { Ok(()) } else { Err(error) })?)
}

/// At boot the runtime may start later than the node.
async fn wait_for(runtime: &Channel, tasks: &Tasks) -> anyhow::Result<cri::Version> {
    for failures in 1.. {
        match runtime.call("Version", &(), Duration::from_secs(10)).await {
            Ok(version) => return Ok(version),
            Err(error) if error.code == Code::Unimplemented => break,
            Err(error) => {
                let problem = format!(
                    "waiting for the container runtime; start it, or check --container-runtime-endpoint: {error}"
                );
                (failures == 1).then(|| tracing::warn!("{problem}"));
                tasks.report("container-runtime", Some(problem));
            }
        }
        tokio::time::sleep(back_off(failures, Duration::from_millis(50), Duration::from_secs(2))).await;
    }
    anyhow::bail!(
        "the container runtime does not serve CRI v1; in containerd's configuration, take cri out of disabled_plugins"
    )
}

impl Cri {
    /// Adopts the pods that the runtime has. It is told `pod_ranges` for its CNI templates.
    pub async fn start(
        socket: &Path,
        image_socket: &Path,
        pod_ranges: &[String],
        tasks: &Tasks,
    ) -> anyhow::Result<Arc<Self>> {
        let (runtime, images) =
            (Channel::new(socket, "runtime.v1.RuntimeService"), Channel::new(image_socket, "runtime.v1.ImageService"));
        let version = wait_for(&runtime, tasks).await?;
        tasks.report("container-runtime", None);
        let network_config = Some(cri::NetworkConfig { pod_cidr: pod_ranges.join(",") });
        let update = cri::UpdateRuntimeConfigRequest { runtime_config: Some(cri::RuntimeConfig { network_config }) };
        runtime.call::<()>("UpdateRuntimeConfig", &update, CALL_LIMIT).await?;
        let status: cri::StatusResponse =
            runtime.call("Status", &cri::StatusRequest { verbose: true }, CALL_LIMIT).await?;
        let settings = runtime.call::<cri::RuntimeConfigResponse>("RuntimeConfig", &(), CALL_LIMIT).await.ok();
        let disks: cri::ImageFsInfo = images.call("ImageFsInfo", &(), CALL_LIMIT).await?;
        let disk = disks
            .image_filesystems
            .into_iter()
            .find_map(|it| it.fs_id)
            .context("the runtime names no disk for its images")?;
        let config: serde_json::Value =
            status.info.get("config").and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
        let handlers = &status.runtime_handlers;
        let features = Features {
            handlers: handlers.iter().map(|handler| handler.name.clone()).collect(),
            recursive_read_only: !handlers.is_empty()
                && handlers.iter().all(|it| it.features.is_some_and(|it| it.recursive_read_only_mounts)),
            own_users: false,
            only_given_groups: status.features.is_some_and(|it| it.supplemental_groups_policy),
            selinux: true,
        };
        let own = Arc::new_cyclic(|own| Self {
            own: own.clone(),
            uses_systemd: settings.and_then(|it| it.linux).map(|linux| linux.cgroup_driver == 0),
            image_folder: disk.mountpoint.into(),
            sandbox_image: config["sandboxImage"].as_str().unwrap_or_default().into(),
            last_used: Mutex::default(),
            pods: Mutex::default(),
            runtime,
            images,
            version,
            features,
        });
        own.relist(true).await?;
        let for_task = own.clone();
        tasks.spawn("container-runtime", move || for_task.clone().follow());
        Ok(own)
    }

    async fn live(&self, uid: &str) -> anyhow::Result<following::Sandbox> {
        let pod = self.pods.lock().get(uid).cloned().context("the pod has no sandbox")?;
        let newest = pod.known.lock().await.sandboxes.last().cloned();
        newest.filter(|sandbox| sandbox.is_ready).context("the pod's sandbox is not running")
    }

    async fn stream_url(&self, method: &str, request: &impl coracle_grpc::Message) -> anyhow::Result<String> {
        Ok(self.runtime.call::<cri::StreamUrl>(method, request, CALL_LIMIT).await?.url)
    }
}

#[async_trait::async_trait]
impl Runtime for Cri {
    fn version(&self) -> String {
        format!("{}://{}", self.version.runtime_name, self.version.runtime_version.trim_start_matches('v'))
    }

    fn features(&self) -> Features {
        self.features.clone()
    }

    async fn problem(&self) -> Option<String> {
        match self.runtime.call::<cri::StatusResponse>("Status", &(), Duration::from_secs(5)).await {
            Err(error) => Some(format!("container runtime is down: {error}")),
            Ok(answer) => {
                let is_unmet =
                    |it: &cri::Condition| !it.status && ["RuntimeReady", "NetworkReady"].contains(&&*it.r#type);
                answer.status?.conditions.into_iter().find(is_unmet).map(|it| format!("{}: {}", it.reason, it.message))
            }
        }
    }

    fn sandboxes(&self) -> Vec<String> {
        self.pods.lock().keys().cloned().collect()
    }

    fn watch(&self, sandbox: &str) -> watch::Receiver<SandboxState> {
        self.pod(sandbox).state.subscribe()
    }

    async fn run_sandbox(&self, config: SandboxConfig) -> anyhow::Result<()> {
        self.stop_sandbox(&config.id).await?;
        let (pod, folder) = (self.pod(&config.id), &config.details.log_folder);
        coracle_host::files::create_folder(folder, 0o755)?;
        let attempt = pod.state.borrow().generation;
        let request = cri::RunSandboxRequest {
            config: Some(requests::sandbox(&config, attempt)),
            runtime_handler: config.handler,
        };
        self.changing(&pod, async { Ok(self.runtime.call("RunPodSandbox", &request, 2 * CALL_LIMIT).await?) }).await
    }

    async fn stop_sandbox(&self, uid: &str) -> anyhow::Result<()> {
        let pod = self.pod(uid);
        let mut known = pod.known.lock().await;
        self.refresh(&pod, &mut known).await?;
        for sandbox in known.sandboxes.iter_mut().filter(|sandbox| !sandbox.is_stopped) {
            unless_gone(self.runtime.call("StopPodSandbox", &id(&sandbox.id), CALL_LIMIT).await)?;
            sandbox.is_stopped = true;
        }
        // The newest holds the count of attempts.
        for old in known.sandboxes.iter().rev().skip(1).filter(|old| !old.has_containers) {
            unless_gone(self.runtime.call("RemovePodSandbox", &id(&old.id), CALL_LIMIT).await)?;
        }
        self.refresh(&pod, &mut known).await
    }

    async fn remove_sandbox(&self, uid: &str) -> anyhow::Result<()> {
        self.stop_sandbox(uid).await?;
        for sandbox in &self.pod(uid).known.lock().await.sandboxes {
            unless_gone(self.runtime.call("RemovePodSandbox", &id(&sandbox.id), CALL_LIMIT).await)?;
        }
        self.pods.lock().remove(uid);
        Ok(())
    }

    async fn start_container(&self, sandbox: &SandboxConfig, config: ContainerConfig) -> anyhow::Result<()> {
        self.create_and_start(sandbox, config).await
    }

    async fn update_container(&self, sandbox: &str, container: &str, limits: Limits) -> anyhow::Result<()> {
        let request = cri::UpdateResourcesRequest {
            container_id: container.into(),
            linux: Some(requests::resources(&limits, 0)),
        };
        // Nothing is left of one that has exited.
        if self.pod(sandbox).state.borrow().runs(container) {
            unless_gone(self.runtime.call("UpdateContainerResources", &request, CALL_LIMIT).await)?;
        }
        Ok(())
    }

    async fn stop_container(&self, sandbox: &str, container: &str, grace: Duration) -> anyhow::Result<()> {
        let request =
            cri::StopContainerRequest { container_id: container.into(), timeout: grace.as_secs_f64().round() as i64 };
        unless_gone(self.runtime.call("StopContainer", &request, CALL_LIMIT + grace).await)?;
        self.changing(&self.pod(sandbox), async { Ok(()) }).await
    }

    async fn remove_container(&self, sandbox: &str, container: &str) -> anyhow::Result<()> {
        self.remove(&self.pod(sandbox), container).await
    }

    async fn exec(&self, _: &str, container: &str, cmd: Vec<String>, streams: Streams) -> anyhow::Result<Session> {
        let Streams { stdin, stdout, stderr, tty } = streams;
        let request = cri::ExecRequest { container_id: container.into(), cmd, tty, stdin, stdout, stderr };
        Ok(coracle_streams::client::command(&self.stream_url("Exec", &request).await?, streams).await?)
    }

    async fn run(&self, _: &str, container: &str, cmd: Vec<String>) -> anyhow::Result<(i32, Vec<u8>)> {
        let request = cri::ExecSyncRequest { container_id: container.into(), cmd };
        let answer: cri::ExecSyncResponse = self.runtime.call("ExecSync", &request, NO_LIMIT).await?;
        Ok((answer.exit_code, answer.stdout.into_iter().chain(answer.stderr).take(MAX_OUTPUT).collect()))
    }

    async fn attach(&self, _: &str, container: &str, streams: Streams) -> anyhow::Result<Session> {
        let Streams { stdin, stdout, stderr, tty } = streams;
        let request = cri::AttachRequest { container_id: container.into(), tty, stdin, stdout, stderr };
        Ok(coracle_streams::client::command(&self.stream_url("Attach", &request).await?, streams).await?)
    }

    async fn dial(&self, sandbox: &str, port: u16) -> anyhow::Result<Socket> {
        let request = cri::PortForwardRequest { pod_sandbox_id: self.live(sandbox).await?.id, port: vec![port.into()] };
        Ok(coracle_streams::client::forward(&self.stream_url("PortForward", &request).await?, port).await?)
    }

    async fn usage(&self, sandbox: &str, _: bool) -> anyhow::Result<SandboxUsage> {
        self.measure(sandbox).await
    }
}
