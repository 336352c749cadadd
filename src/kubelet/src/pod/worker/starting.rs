//! Starting a pod's sandbox and containers, and backing off when that fails.

use std::time::Duration;

use anyhow::Context;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Container, ContainerPort};
use coracle_api::{placement, time};
use coracle_host::pod_network::HostPort;
use coracle_host::tasks::back_off;
use coracle_image::Image;
use coracle_runtime::{ContainerConfig, ContainerLabels, ContainerState, SandboxConfig};

use super::Worker;
use crate::pod::environment::Sources;
use crate::pod::{Setback, container, containers, etc, files, sysctls, unenforced};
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

    /// The node's, while the pod has none of its own.
    pub(super) fn addresses(&self) -> Vec<std::net::IpAddr> {
        let own = Some(self.sandbox.borrow().addresses.clone()).filter(|own| !own.is_empty());
        own.unwrap_or_else(|| self.kubelet.config.addresses())
    }

    pub(super) async fn sync_volumes(&mut self) -> anyhow::Result<()> {
        let sources =
            Sources { kubelet: &self.kubelet, pod: &self.pod, granted: &self.granted, addresses: self.addresses() };
        let is_running = self.sandbox.borrow().running;
        self.volumes.sync(&sources, &self.ephemeral, is_running).await
    }

    pub(super) async fn run_sandbox(&mut self) -> anyhow::Result<()> {
        self.limit_pod(qos::pod_limits(&self.granted, &self.kubelet.config.settings)).await?;
        self.weigh_classes().await?;
        let (spec, node) = (self.pod.spec.or_empty(), &self.kubelet.config);
        let forwarded = |port: &ContainerPort| {
            Some(HostPort {
                address: placement::host_address(port),
                protocol: port.protocol.or_empty().to_lowercase(),
                port: port.host_port?.try_into().ok()?,
                container_port: port.container_port.try_into().ok()?,
            })
        };
        let config = SandboxConfig {
            id: self.uid().to_owned(),
            hostname: etc::hostname(&self.pod, node)?,
            host_network: spec.host_network == Some(true),
            host_pid: spec.host_pid == Some(true),
            host_ipc: spec.host_ipc == Some(true),
            shared_pid: spec.share_process_namespace == Some(true),
            own_users: spec.host_users == Some(false),
            host_ports: placement::host_ports(spec)
                .filter(|_| spec.host_network != Some(true))
                .filter_map(forwarded)
                .collect(),
            sysctls: sysctls::of(&self.pod, &node.settings.allowed_unsafe_sysctls)?,
            cgroup: qos::cgroup(&self.pod, &self.kubelet.config.settings),
        };
        self.kubelet.runtime.run_sandbox(config).await
    }

    pub(super) fn newest(&self, container: &str) -> Option<ContainerState> {
        self.sandbox.borrow().containers.iter().rfind(|state| state.labels.name == container).cloned()
    }

    async fn configure(
        &self,
        container: &Container,
        labels: ContainerLabels,
        image: Image,
    ) -> anyhow::Result<ContainerConfig> {
        let sources =
            Sources { kubelet: &self.kubelet, pod: &self.pod, granted: &self.granted, addresses: self.addresses() };
        let id_of = |name: &String| {
            self.newest(name)
                .map(|state| state.id)
                .with_context(|| format!("the target container {name:?} has not started"))
        };
        let target = containers::target_of(&self.pod, &container.name).map(id_of).transpose()?;
        Ok(ContainerConfig { target, ..container::configure(&sources, &self.volumes, container, labels, image).await? })
    }

    pub(super) async fn start(&mut self, labels: ContainerLabels) -> Result<(), Failure> {
        let Some(container) = self.container(&labels.name).map(|(_, container)| container.clone()) else {
            return Ok(());
        };
        let Some(image) = self.image(&container).await? else { return Ok(()) };
        let config =
            self.configure(&container, labels, image).await.map_err(|error| ("CreateContainerConfigError", error))?;
        self.kubelet
            .runtime
            .start_container(self.uid(), config)
            .await
            .map_err(|error| ("CreateContainerError", error))?;
        let name = &container.name;
        self.note(name, "Created", format!("Created container: {name}"));
        let Some(state) = self.newest(name) else { return Ok(()) };
        self.sizing.applied.insert(state.id.clone(), containers::resources(&self.granted, name).clone());
        if let Some(message) = unenforced::of_user(&state.user) {
            self.warn(name, unenforced::REASON, message);
        }
        if let Err(error) = files::link_log(&self.kubelet.config, self.pod.meta(), &state) {
            self.warn(name, "FailedLogLink", format!("log shippers will not find the container's log: {error}"));
        }
        match state.exit.filter(|exit| exit.reason == "StartError") {
            Some(exit) => self.warn(name, "Failed", format!("Error: {}", exit.message)),
            None => {
                self.note(name, "Started", format!("Started container {name}"));
                self.run_post_start(&container).await;
            }
        }
        Ok(())
    }
}
