//! Starting and removing containers, and keeping their logs short.

use anyhow::ensure;
use coracle_host::files::{self, At};
use coracle_protocols::cri;
use coracle_runtime::{ContainerConfig, SandboxConfig, cdi};

use crate::following::Pod;
use crate::{CALL_LIMIT, Cri, id, requests, unless_gone};

impl Cri {
    /// containerd before 2.0 may pass over CDI devices without a word, so there they are spelled out.
    async fn with_devices(&self, config: ContainerConfig) -> anyhow::Result<ContainerConfig> {
        let version = self.version.runtime_version.trim_start_matches('v');
        if config.cdi_devices.is_empty() || self.version.runtime_name != "containerd" || !version.starts_with("1.") {
            return Ok(config);
        }
        let mut spelled = config.clone();
        let (hooks, spelled) =
            tokio::task::spawn_blocking(move || cdi::resolve(&mut spelled).map(|hooks| (hooks, spelled))).await??;
        ensure!(
            hooks.is_empty(),
            "the CDI devices {:?} have hooks, which need containerd 2.0 or the built-in runtime",
            config.cdi_devices
        );
        Ok(spelled)
    }

    pub(crate) async fn create_and_start(&self, pod: &SandboxConfig, config: ContainerConfig) -> anyhow::Result<()> {
        let (config, sandbox) = (self.with_devices(config).await?, self.live(&pod.id).await?);
        config.log.parent().map_or(Ok(()), |logs| files::create_folder(logs, 0o755))?;
        let request = cri::CreateContainerRequest {
            pod_sandbox_id: sandbox.id,
            config: Some(requests::container(pod, config)?),
            sandbox_config: Some(requests::sandbox(pod, sandbox.attempt)),
        };
        let start = async {
            let created: cri::Id = self.runtime.call("CreateContainer", &request, CALL_LIMIT).await?;
            // A failure shows in the container's status.
            if let Err(error) = self.runtime.call::<()>("StartContainer", &created, CALL_LIMIT).await {
                tracing::debug!("a container did not start: {error}");
            }
            Ok(())
        };
        self.changing(&self.pod(&pod.id), start).await
    }

    pub(crate) async fn remove(&self, pod: &std::sync::Arc<Pod>, container: &str) -> anyhow::Result<()> {
        let log = pod.state.borrow().containers.iter().find(|own| own.id == container).map(|own| own.log.clone());
        self.changing(pod, async {
            unless_gone(self.runtime.call("RemoveContainer", &id(container), CALL_LIMIT).await)
        })
        .await?;
        pod.forget(container).await;
        for file in log.iter().flat_map(|log| coracle_runtime::log_files(log)) {
            files::optional(std::fs::remove_file(&file)).at(&file)?;
        }
        Ok(())
    }

    /// A CRI runtime leaves that to the kubelet.
    pub(crate) async fn rotate_logs(&self, pod: &Pod) -> anyhow::Result<()> {
        let Ok(known) = pod.known.try_lock() else { return Ok(()) };
        let running = known.containers.iter().filter(|it| it.state.exit.is_none());
        for (state, rotation) in running.filter_map(|it| Some((&it.state, it.rotation?))) {
            match files::optional(state.log.metadata())?.map(|file| file.len()) {
                Some(size) if size < rotation.max_bytes => continue,
                Some(_) => coracle_runtime::shift_logs(&state.log, rotation)?,
                // An earlier try got no further.
                None => {}
            }
            unless_gone(self.runtime.call("ReopenContainerLog", &id(&state.id), CALL_LIMIT).await)?;
        }
        Ok(())
    }
}
