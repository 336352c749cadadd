//! The part of a runtime that keeps images.

use coracle_image::{Image, ImageName};

#[async_trait::async_trait]
pub trait Images: Send + Sync {
    async fn image(&self, name: &ImageName) -> anyhow::Result<Option<Image>>;

    async fn pull(&self, name: &ImageName) -> anyhow::Result<()>;
}
