//! Where the node's images come from.

use std::path::PathBuf;
use std::sync::Arc;

use coracle_api::types::core::v1::Node;
use coracle_api::{Key, Typed, User};
use coracle_apiserver::Api;
use coracle_client::{Event, Recorder};
use coracle_host::tasks::Tasks;
use coracle_image::{Downloader, Folder, PullSettings, Puller};

use super::{Identity, Options, image_store};
use crate::dev::{HostPuller, HostSide};

#[derive(clap::Args)]
pub struct PullOptions {
    /// Mirrors, logins and certificates for registries; each pull reads it anew
    #[arg(long, value_name = "FILE", default_value = "/etc/coracle/registries.yaml")]
    private_registry: PathBuf,
    /// Never fall back on a registry that has mirrors
    #[arg(long)]
    disable_default_registry_endpoint: bool,
}

impl PullOptions {
    pub fn settings(&self) -> PullSettings {
        PullSettings { registries: self.private_registry.clone(), only_mirrors: self.disable_default_registry_endpoint }
    }
}

/// Also follows the images folder.
pub(super) fn start(options: &Options, identity: &Identity, api: &Arc<Api>, tasks: &Tasks) -> Arc<dyn Puller> {
    let (store, settings) = (image_store(&options.data_dir), options.pulls.settings());
    // Pods whose images are here need no registry, so this is no reason to stay down.
    settings.check().unwrap_or_else(|error| tracing::error!("no image can be pulled: {error:#}"));
    let puller: Arc<dyn Puller> = match options.host_side.clone() {
        Some(folder) => Arc::new(HostPuller(HostSide(folder), settings)),
        None => Arc::new(Downloader { store: store.clone(), settings }),
    };
    let client = api.client(User::new(format!("system:node:{}", identity.name), &["system:nodes"]), "kubelet");
    let (recorder, node) = (Recorder::start(client, "kubelet", &identity.name, tasks), identity.name.clone());
    let report = move |problem: String| {
        tracing::warn!("{problem}");
        recorder.record(Event::warning(Node::resource(), &node_reference(&node), "ImageImportFailed", problem));
    };
    let folder = Arc::new(Folder::new(store, puller));
    let followed = folder.clone();
    tasks.spawn("images-folder", move || {
        let (folder, report) = (followed.clone(), report.clone());
        async move { folder.follow(report).await }
    });
    folder
}

/// As in the kubelet's own events, the name stands for the UID.
fn node_reference(name: &str) -> coracle_api::Meta {
    coracle_api::Meta { key: Key::cluster(name), uid: name.into(), ..Default::default() }
}
