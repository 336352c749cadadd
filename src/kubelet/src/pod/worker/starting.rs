//! Starting a pod's sandbox and containers, and backing off when that fails.

use std::time::Duration;

use anyhow::Context;
use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::types::core::v1::Container;
use coracle_api::{Key, Resource, time};
use coracle_client::{Request, Verb};
use coracle_host::tasks::back_off;
use coracle_image::Image;
use coracle_runtime::{ContainerConfig, ContainerLabels, ContainerState};

use super::Worker;
use crate::pod::sources::Sources;
use crate::pod::{Setback, container, containers, files, sandbox, unenforced};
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

    async fn handler(&self) -> anyhow::Result<String> {
        let Some(name) = &self.pod.spec.or_empty().runtime_class_name else { return Ok(String::new()) };
        let request = Request::new(Resource::named("node.k8s.io/v1", "runtimeclasses"), &Key::cluster(name), Verb::Get);
        let class =
            self.kubelet.client.call(request).await.with_context(|| format!("cannot get the RuntimeClass {name:?}"))?;
        Ok(class.value()["handler"].text().into())
    }

    pub(super) async fn run_sandbox(&mut self) -> Result<(), Failure> {
        let plugins = self.kubelet.plugins.clone();
        plugins.prepare_claims(&self.pod).await.map_err(|error| ("FailedPrepareDynamicResources", error))?;
        plugins.allocate_devices(&self.pod).await.map_err(|error| ("FailedDeviceAllocation", error))?;
        self.sync_volumes().await.map_err(|error| ("FailedMount", error))?;
        let run = async {
            self.limit_pod(qos::pod_limits(&self.granted, &self.kubelet.config.settings)).await?;
            self.weigh_classes().await?;
            let config = sandbox::configure(&self.pod, self.handler().await?, &self.kubelet.config)?;
            self.kubelet.runtime.run_sandbox(config).await
        };
        run.await.map_err(|error| ("FailedCreatePodSandBox", error))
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
        let limits = self.limits(&container.name, containers::resources(&self.granted, &container.name));
        let usual = container::configure(&sources, &self.volumes, container, labels, image).await?;
        let mut config = ContainerConfig { target, limits, ..usual };
        self.kubelet.plugins.equip(self.uid(), container, &mut config);
        Ok(config)
    }

    pub(super) async fn start(&mut self, labels: ContainerLabels) -> Result<(), Failure> {
        let Some(container) = self.container(&labels.name).map(|(_, container)| container.clone()) else {
            return Ok(());
        };
        let Some(image) = self.image(&container).await? else { return Ok(()) };
        let config =
            self.configure(&container, labels, image).await.map_err(|error| ("CreateContainerConfigError", error))?;
        let (kubelet, handler) = (&self.kubelet, self.sandbox.borrow().handler.clone());
        kubelet
            .plugins
            .ready_devices(self.uid(), &container.name)
            .await
            .map_err(|error| ("PreStartHookError", error))?;
        let start = async {
            kubelet.runtime.start_container(&sandbox::configure(&self.pod, handler, &kubelet.config)?, config).await
        };
        start.await.map_err(|error| ("CreateContainerError", error))?;
        let name = &container.name;
        self.note(name, "Created", format!("Created container: {name}"));
        let Some(state) = self.newest(name) else { return Ok(()) };
        self.sizing.applied.insert(state.id.clone(), containers::resources(&self.granted, name).clone());
        if let Some(message) = state.user.as_ref().and_then(unenforced::of_user) {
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
