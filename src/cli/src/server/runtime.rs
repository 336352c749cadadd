//! Starts the built-in runtime, or connects to the user's.

use std::path::Path;
use std::sync::Arc;

use anyhow::ensure;
use coracle_cri::Cri;
use coracle_host::files;
use coracle_host::pod_network::PodNetwork;
use coracle_host::tasks::Tasks;
use coracle_kubelet::{CgroupDriver, Settings};
use coracle_network::RoutedPods;
use coracle_network::cni::Cni;
use coracle_runtime::{Builtin, Runtime, cgroups};

use super::node::Warner;
use super::{Options, image_store, pulls};

/// With no `pods`, the user's CNI plug-ins make the network. A runtime may have its say in `settings`.
pub async fn start(
    options: &Options,
    settings: &mut Settings,
    pods: Option<&Arc<RoutedPods>>,
    warner: &Warner,
    tasks: &Tasks,
) -> anyhow::Result<Arc<dyn Runtime>> {
    let (folder, own, ranges) =
        (options.data_dir.join("agent"), options.node.runtime_settings()?, options.network.pod_ranges());
    let Some(socket) = &options.node.container_runtime_endpoint else {
        let network: Arc<dyn PodNetwork> = match pods {
            Some(pods) => pods.clone(),
            None => Arc::new(Cni {
                config_folder: own.cni_config,
                program_folders: own.cni_programs,
                state: folder.join("cni"),
                prefers_v6: ranges.cluster[0].addr().is_ipv6(),
            }),
        };
        let (images, puller) =
            (image_store(&options.data_dir), pulls::start(options, warner.about("ImageImportFailed"), tasks));
        return Ok(Arc::new(Builtin::start(&folder.join("sandboxes"), images, puller, network, own.handlers).await?));
    };
    ensure!(
        own.handlers.0.is_empty(),
        "runtime-handlers is for the built-in runtime; name them in your runtime's configuration"
    );
    ensure!(
        files::list(&folder.join("sandboxes"))?.iter().all(|entry| !entry.is_dir()),
        "the built-in runtime still has pods; drain the node before it changes to --container-runtime-endpoint"
    );
    if options.pulls.settings().registries.exists() {
        tracing::warn!("registries.yaml is for the built-in runtime; give yours its mirrors in its own configuration");
    }
    cgroups::host::delegate(Path::new(cgroups::ROOT))?;
    match pods {
        Some(pods) => crate::cni_plugin::serve(&folder, pods.clone(), &own, tasks)?,
        None => crate::cni_plugin::remove(&own)?,
    }
    let (for_images, ranges) =
        (options.node.image_service_endpoint.as_ref(), ranges.node.iter().map(ToString::to_string));
    let runtime = Cri::start(socket, for_images.unwrap_or(socket), &Vec::from_iter(ranges), tasks).await?;
    if let Some(uses_systemd) = runtime.uses_systemd {
        settings.cgroup_driver = if uses_systemd { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs };
    }
    Ok(runtime)
}
