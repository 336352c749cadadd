use std::path::Path;

use coracle_host::files;
use coracle_image::{Credential, Image, ImageName, Record};
use tokio::task::spawn_blocking;

use super::Builtin;
use crate::Images;
use crate::supervisor::folder::SandboxFolder;

impl Builtin {
    /// The `image_id` and name of each container that runs, by the records in `root`. It needs no daemon.
    pub fn images_in_use(root: &Path) -> std::io::Result<Vec<(String, String)>> {
        let containers = files::list(root)?.into_iter().flat_map(|folder| SandboxFolder(folder).containers());
        Ok(containers.filter(|it| it.exit.is_none()).map(|it| (it.labels.image_id, it.labels.name)).collect())
    }
}

#[async_trait::async_trait]
impl Images for Builtin {
    fn image_folder(&self) -> &Path {
        self.images.root()
    }

    async fn image(&self, name: &ImageName, _: &str) -> anyhow::Result<Option<Image>> {
        Ok(self.images.find(name)?.inspect(|image| _ = self.images.mark_used(&image.record)))
    }

    async fn images(&self) -> anyhow::Result<Vec<Record>> {
        self.images.list()
    }

    async fn remove_images(&self, images: Vec<Record>) -> anyhow::Result<Option<u64>> {
        let (store, names) = (self.images.clone(), Vec::from_iter(images.into_iter().map(|image| image.name)));
        spawn_blocking(move || store.remove(&names)).await?
    }

    async fn pull(&self, name: &ImageName, _: &str, logins: &[Credential]) -> anyhow::Result<()> {
        self.puller.pull(name, logins).await
    }
}
