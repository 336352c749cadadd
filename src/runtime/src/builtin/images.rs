use coracle_image::{Image, ImageName};

use super::Builtin;
use crate::Images;

#[async_trait::async_trait]
impl Images for Builtin {
    async fn image(&self, name: &ImageName) -> anyhow::Result<Option<Image>> {
        self.images.find(name)
    }

    async fn pull(&self, name: &ImageName) -> anyhow::Result<()> {
        self.puller.pull(name).await
    }
}
