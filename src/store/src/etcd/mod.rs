//! The backend for several servers. etcd orders the writes, and one watch brings all of them to the mirror.

mod client;
mod follower;
mod layout;
mod messages;
mod restore;
mod shared;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub use client::Endpoints;
use client::{Client, PATIENCE};
use coracle_api::{Object, Revision};
use coracle_host::tasks::Tasks;
use follower::Follower;
use messages::Transaction;

use crate::keyring::PLAIN;
use crate::{Backend, Error, Keyring, Store, Write};

/// A connection to the etcd that holds a cluster.
#[derive(Clone)]
pub struct Etcd(Arc<Client>);

impl Etcd {
    pub async fn connect(endpoints: Endpoints) -> Result<Self, Error> {
        Client::connect(endpoints).await.map(Self)
    }

    /// Reads every object, and follows their changes in `tasks`.
    pub async fn open(&self, keyring: Keyring, tasks: &Tasks) -> Result<Store, Error> {
        self.0
            .transact(Transaction::default().require(layout::FORMAT, 0).put(layout::FORMAT, layout::format(0)))
            .await
            .ok();
        let follower = Arc::new(Follower::load(self.0.clone(), keyring).await?);
        let (for_watch, for_compaction) = (follower.clone(), follower.clone());
        tasks.spawn("etcd", move || for_watch.clone().follow());
        tasks.spawn("etcd-compaction", move || for_compaction.clone().compact());
        Ok(Store { mirror: follower.mirror.clone(), backend: Arc::new(Shared { follower, is_closed: false.into() }) })
    }
}

struct Shared {
    follower: Arc<Follower>,
    is_closed: AtomicBool,
}

impl Shared {
    /// `revision` is etcd's own.
    async fn reach(&self, revision: Revision) -> Result<(), Error> {
        let mut seen = self.follower.seen.subscribe();
        let reached = tokio::time::timeout(PATIENCE, seen.wait_for(|seen| *seen >= revision)).await.is_ok();
        reached.then_some(()).ok_or_else(|| Error::Unavailable("this server lags behind it".into()))
    }
}

#[async_trait::async_trait]
impl Backend for Shared {
    async fn commit(&self, write: Write) -> Result<Arc<Object>, Error> {
        let Follower { client, keyring, mirror, offset, format_revision, .. } = &*self.follower;
        if self.is_closed.load(Ordering::Relaxed) {
            return Err(Error::Closed);
        }
        let (collection, object) = (&*write.collection, write.draft.clone().stamp(0));
        let is_expected = || mirror.get(collection, &object.meta.key).map(|now| now.meta.revision) == write.expected;
        // A mirror that lags may still hold what another server has deleted.
        if !is_expected() {
            self.catch_up().await?;
        }
        let (key, before) = (layout::key(collection, &object.meta.key), mirror.get(collection, &object.meta.key));
        if before.as_ref().map(|before| before.meta.revision) != write.expected {
            return Err(Error::Conflict);
        }
        let held = before.map_or(Vec::new(), |before| layout::port_keys(collection, &before));
        let wanted = if write.delete { Vec::new() } else { layout::port_keys(collection, &object) };

        let mut transaction = Transaction::default();
        transaction.require(layout::FORMAT, *format_revision).put(layout::LAST, "");
        transaction.require(&key, write.expected.map_or(0, |revision| revision.saturating_sub(*offset).max(1)));
        match write.delete {
            true => transaction.delete(&key),
            false => transaction.put(&key, layout::seal(keyring, collection, &object)?),
        };
        held.iter().filter(|port| !wanted.contains(port)).for_each(|port| _ = transaction.delete(port));
        wanted
            .iter()
            .filter(|port| !held.contains(port))
            .for_each(|port| _ = transaction.require(port, 0).put(port, &key));
        if let Some(revision) = client.transact(&mut transaction).await? {
            // It has been made, whether or not this server gets to see it in time.
            self.reach(revision).await.ok();
            return Ok(write.draft.stamp(revision + offset).into());
        }
        // Losers hear of it only now, so that their next read sees the winner.
        self.catch_up().await?;
        if is_expected() && !wanted.is_empty() {
            return Err(Error::Storage("another server has just handed out that node port; try again".into()));
        }
        Err(Error::Conflict)
    }

    async fn catch_up(&self) -> Result<(), Error> {
        let (last, present) = self.follower.client.range(messages::get(layout::LAST)).await?;
        self.follower.check_intact(present)?;
        self.reach(last.first().map_or(0, |last| last.modified)).await
    }

    fn is_shared(&self) -> bool {
        true
    }

    fn recovered_from_crash(&self) -> bool {
        false
    }

    fn encryption_key(&self) -> Option<u32> {
        Some(self.follower.keyring.current()).filter(|id| *id != PLAIN)
    }

    async fn rotate_key(&self) -> Result<(), Error> {
        Err(Error::Storage(
            "on etcd the key cannot change while servers run; a restore of a new snapshot makes a new one".into(),
        ))
    }

    async fn close(&self) -> Result<(), Error> {
        self.is_closed.store(true, Ordering::Relaxed);
        Ok(())
    }
}
