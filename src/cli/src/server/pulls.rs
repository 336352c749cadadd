//! Where the node's images come from.

use std::path::PathBuf;
use std::sync::Arc;

use coracle_host::tasks::Tasks;
use coracle_image::{Downloader, Folder, PullSettings, Puller};

use super::{Options, image_store};
use crate::dev::{HostPuller, HostSide};

pub const DEFAULT_REGISTRIES: &str = "/etc/coracle/registries.yaml";

#[derive(clap::Args)]
pub struct PullOptions {
    /// Mirrors, logins and certificates for registries; each pull reads it anew
    #[arg(long, value_name = "FILE", default_value = DEFAULT_REGISTRIES)]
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
pub(super) fn start(options: &Options, report: Arc<dyn Fn(String) + Send + Sync>, tasks: &Tasks) -> Arc<dyn Puller> {
    let (store, settings) = (image_store(&options.data_dir), options.pulls.settings());
    // Pods whose images are here need no registry, so this is no reason to stay down.
    settings.check().unwrap_or_else(|error| tracing::error!("no image can be pulled: {error:#}"));
    let puller: Arc<dyn Puller> = match options.host_side.clone() {
        Some(folder) => Arc::new(HostPuller(HostSide(folder), settings)),
        None => Arc::new(Downloader { store: store.clone(), settings }),
    };
    let folder = Arc::new(Folder::new(store, puller));
    let followed = folder.clone();
    tasks.spawn_using_files("images-folder", move || {
        let (folder, report) = (followed.clone(), report.clone());
        async move { folder.follow(move |problem| report(problem)).await }
    });
    folder
}
