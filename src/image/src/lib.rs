//! Container images: pulled, imported or made from this binary, and kept as unpacked layers.
//!
//! The store is a folder and has no state in memory, so several processes may use it at once.

mod archive;
mod builtin;
mod digest;
mod manifest;
mod name;
mod pull;
mod store;
mod unpack;

pub use builtin::REGISTRY as BUILTIN_REGISTRY;
pub use manifest::RunConfig;
pub use name::ImageName;
pub use store::{Image, Record, Store};

/// Gets an image into the store, by itself or through another process.
#[async_trait::async_trait]
pub trait Puller: Send + Sync {
    async fn pull(&self, name: &ImageName) -> anyhow::Result<()>;
}

#[async_trait::async_trait]
impl Puller for Store {
    async fn pull(&self, name: &ImageName) -> anyhow::Result<()> {
        if name.registry() != BUILTIN_REGISTRY {
            return pull::pull(self, name).await;
        }
        let (store, name) = (self.clone(), name.clone());
        tokio::task::spawn_blocking(move || builtin::build(&store, &name)).await?
    }
}
