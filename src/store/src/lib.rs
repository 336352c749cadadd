//! Objects by collection and key, with one revision counter and a bounded history.
//!
//! Reads and watches are served from the [`Mirror`] in memory. A [`Backend`] orders and keeps the writes.

mod embedded;
mod etcd;
mod history;
mod keyring;
mod mirror;
pub mod snapshot;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

use coracle_api::{Draft, Object, Revision};
pub use embedded::{last_revision, restore};
pub use etcd::{Endpoints, Etcd};
pub use history::HISTORY_AGE;
pub use keyring::Keyring;
pub use mirror::{Mirror, Page, Range, Watcher};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the object changed since it was read")]
    Conflict,
    #[error("too old resource version: {asked} ({oldest})")]
    Expired { asked: Revision, oldest: Revision },
    #[error("Too large resource version: {asked}, current: {current}")]
    Future { asked: Revision, current: Revision },
    #[error("the store is shutting down")]
    Closed,
    #[error("etcd is unavailable: {0}")]
    Unavailable(String),
    /// The disk is full or failing. The store recovers by itself once that is over.
    #[error("{0}")]
    NoRoom(String),
    #[error("{0}")]
    Storage(String),
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        Self::Storage(error.to_string())
    }
}

/// When a write must be on stable storage. A backend may keep it sooner.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Durability {
    /// Before it is acknowledged.
    Now,
    /// Within ten seconds.
    Soon,
    /// At a clean stop.
    AtStop,
}

/// A compare-and-swap of one object.
pub struct Write {
    pub collection: Arc<str>,
    /// The revision that the object must have; `None` if it must not exist.
    pub expected: Option<Revision>,
    /// For a deletion, the content that watchers see last.
    pub draft: Draft,
    pub delete: bool,
    pub durability: Durability,
}

/// Orders writes, keeps them, and publishes them to the [`Mirror`] in the order of their revisions.
#[async_trait::async_trait]
pub trait Backend: Send + Sync {
    /// The write is in the mirror when this returns, unless this server lags behind a shared store.
    async fn commit(&self, write: Write) -> Result<Arc<Object>, Error>;

    /// Returns once the mirror holds every write that any server has acknowledged.
    async fn catch_up(&self) -> Result<(), Error>;

    /// Whether other servers write too.
    fn is_shared(&self) -> bool;

    /// Whether writes of a lesser [`Durability`] may have been lost when the last run ended.
    fn recovered_from_crash(&self) -> bool;

    /// Why some writes are refused for now, if they are.
    fn trouble(&self) -> Option<String> {
        None
    }

    /// The id of the key that encrypts the Secrets, if they are encrypted.
    fn encryption_key(&self) -> Option<u32>;

    /// Encrypts every Secret with a new key, and then destroys the old one. Revisions do not change.
    async fn rotate_key(&self) -> Result<(), Error>;

    /// Keeps what is still only in memory, and refuses later writes.
    async fn close(&self) -> Result<(), Error>;
}

pub struct Store {
    pub mirror: Arc<Mirror>,
    pub backend: Arc<dyn Backend>,
}

impl Store {
    /// Opens or creates the embedded store in `folder`.
    pub fn embedded(folder: &Path, keyring: Keyring) -> Result<Self, Error> {
        let (backend, mirror) = embedded::Embedded::open(folder, keyring)?;
        Ok(Self { mirror, backend: Arc::new(backend) })
    }
}
