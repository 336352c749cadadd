//! Container images: pulled, imported or made from this binary, and kept as unpacked layers.
//!
//! The store is a folder and has no state in memory, so several processes may use it at once.

mod archive;
mod builtin;
mod cache;
mod digest;
mod entries;
mod folder;
pub mod ids;
mod manifest;
mod name;
mod pull;
mod removal;
mod store;
mod unpack;

pub use builtin::REGISTRY as BUILTIN_REGISTRY;
pub use folder::Folder;
pub use manifest::RunConfig;
pub use name::ImageName;
pub use pull::{Credential, Downloader, Keyring, PullSettings};
pub use store::{Image, Record, Store};

/// Gets an image into the store, by itself or through another process.
#[async_trait::async_trait]
pub trait Puller: Send + Sync {
    /// `logins` are tried in order, before those that the node has.
    async fn pull(&self, name: &ImageName, logins: &[Credential]) -> anyhow::Result<()>;
}
