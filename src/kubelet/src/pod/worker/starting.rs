//! Starting a pod's sandbox and containers, and backing off when that fails.

use std::time::Duration;

use coracle_api::access::OrEmpty;
use coracle_api::time;
use coracle_host::tasks::back_off;
use coracle_runtime::{ContainerLabels, SandboxConfig, cgroups};
use tokio::task::spawn_blocking;

use super::Worker;
use crate::pod::environment::Sources;
use crate::pod::{Setback, container, files};
use crate::qos;

/// A failed start: its reason, as a status or an event names it, and its cause.
pub type Failure = (&'static str, anyhow::Error);

impl Worker {
    pub(super) fn settle(&mut self, container: &str, outcome: Result<(), Failure>) {
        let failures = self.setbacks.remove(container).map_or(1, |before| before.failures + 1);
        let Err((reason, error)) = outcome else { return };
        let message = format!("{error:#}");
        let (event, reason) = if container.is_empty() { (reason, "ContainerCreating") } else { ("Failed", reason) };
        self.warn(container, event, message.clone());
        // A registry is spared; what is missing on this side may be there any moment.
        let (first, most) = if reason == "ErrImagePull" { (10, 300) } else { (1, 10) };
        let retry_at = time::after(
            time::now(),
            back_off(failures, Duration::from_secs(first), Duration::from_secs(most)).as_secs() as i64,
        );
        let reason = if reason == "ErrImagePull" && failures > 1 { "ImagePullBackOff" } else { reason };
        self.setbacks.insert(container.to_owned(), Setback { reason, message, failures, retry_at });
    }

    pub(super) fn address(&self) -> std::net::IpAddr {
        self.sandbox.borrow().address.unwrap_or(self.kubelet.config.node_address)
    }

    pub(super) async fn sync_volumes(&mut self) -> anyhow::Result<()> {
        self.volumes.sync(&Sources { kubelet: &self.kubelet, pod: &self.pod, address: self.address() }).await
    }

    pub(super) async fn run_sandbox(&self) -> anyhow::Result<()> {
        let (spec, cgroup, limits) = (self.pod.spec.or_empty(), qos::cgroup(&self.pod), qos::pod_limits(&self.pod));
        let config = SandboxConfig {
            id: self.uid().to_owned(),
            hostname: files::hostname(&self.pod, &self.kubelet.config),
            host_network: spec.host_network == Some(true),
            host_pid: spec.host_pid == Some(true),
            host_ipc: spec.host_ipc == Some(true),
            cgroup: cgroup.clone(),
            ..SandboxConfig::default()
        };
        spawn_blocking(move || cgroups::apply(&cgroup, &limits)).await??;
        self.kubelet.runtime.run_sandbox(config).await
    }

    pub(super) async fn start(&mut self, labels: ContainerLabels) -> Result<(), Failure> {
        let Some(container) = self.container(&labels.name).map(|(_, container)| container.clone()) else {
            return Ok(());
        };
        let Some(image) = self.image(&container).await? else { return Ok(()) };
        let sources = Sources { kubelet: &self.kubelet, pod: &self.pod, address: self.address() };
        let config = container::configure(&sources, &container, labels, image)
            .await
            .map_err(|error| ("CreateContainerConfigError", error))?;
        self.kubelet
            .runtime
            .start_container(self.uid(), config)
            .await
            .map_err(|error| ("CreateContainerError", error))?;
        let name = &container.name;
        self.note(name, "Created", format!("Created container: {name}"));
        let last = self
            .sandbox
            .borrow()
            .containers
            .iter()
            .rfind(|state| state.labels.name == *name)
            .and_then(|state| state.exit.clone());
        match last.filter(|exit| exit.reason == "StartError") {
            Some(exit) => self.warn(name, "Failed", format!("Error: {}", exit.message)),
            None => {
                self.note(name, "Started", format!("Started container {name}"));
                self.run_post_start(&container).await;
            }
        }
        Ok(())
    }
}
