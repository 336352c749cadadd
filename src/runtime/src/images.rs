//! The part of a runtime that keeps images.

use std::path::Path;

use coracle_image::{Credential, Image, ImageName, Record};

/// A runtime may keep a form of an image for each `handler`.
#[async_trait::async_trait]
pub trait Images: Send + Sync {
    /// A folder on the disk that holds them.
    fn image_folder(&self) -> &Path;

    async fn image(&self, name: &ImageName, handler: &str) -> anyhow::Result<Option<Image>>;

    async fn images(&self) -> anyhow::Result<Vec<Record>>;

    /// Returns the bytes that were freed, or `None` if that must wait for a later call since a pull is under way.
    async fn remove_images(&self, images: Vec<Record>) -> anyhow::Result<Option<u64>>;

    async fn pull(&self, name: &ImageName, handler: &str, logins: &[Credential]) -> anyhow::Result<()>;
}
