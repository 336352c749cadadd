//! Keeps the mirror in step with etcd, and etcd's history short.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use coracle_api::Revision;
use tokio::sync::watch;

use super::client::{Client, garbled};
use super::layout;
use super::messages::{self, Pair, Watched};
use crate::mirror::Filed;
use crate::{Error, HISTORY_AGE, Keyring, Mirror};

const PAGE: i64 = 500;

pub struct Follower {
    pub client: Arc<Client>,
    pub keyring: Keyring,
    pub mirror: Arc<Mirror>,
    /// What a restore has added to etcd's revisions, so that the cluster's never go back.
    pub offset: Revision,
    /// Differs after a restore.
    pub format_revision: Revision,
    /// The mirror has every change up to this revision of etcd's.
    pub seen: watch::Sender<Revision>,
    is_replaced: AtomicBool,
}

impl Follower {
    pub async fn load(client: Arc<Client>, keyring: Keyring) -> Result<Self, Error> {
        let format = client.get(layout::FORMAT).await?;
        let format = format.ok_or_else(|| Error::Unavailable("it took no write; try again".into()))?;
        let own = Self {
            offset: layout::offset_in(&format)?,
            format_revision: format.modified,
            mirror: Mirror::new(0, Vec::new()).into(),
            seen: watch::Sender::default(),
            is_replaced: false.into(),
            client,
            keyring,
        };
        own.reload().await.map(|()| own)
    }

    /// Every watcher then has to list again.
    async fn reload(&self) -> Result<(), Error> {
        let (format, revision) = self.client.range(messages::get(layout::FORMAT)).await?;
        self.is_replaced
            .fetch_or(format.first().is_none_or(|it| it.modified != self.format_revision), Ordering::Relaxed);
        self.check_intact(revision)?;
        let (mut objects, mut first) = (Vec::<Filed>::new(), layout::OBJECTS.to_owned());
        loop {
            let (page, _) = self.client.range(messages::range(&first, layout::OBJECTS, PAGE, revision)).await?;
            let Some(last) = page.last() else { break };
            first = format!("{}\0", last.key);
            for pair in &page {
                objects.push(layout::open(&self.keyring, pair, pair.modified + self.offset)?);
            }
        }
        self.mirror.replace(revision + self.offset, objects);
        self.seen.send_replace(revision);
        Ok(())
    }

    /// `present` is etcd's revision, by a read that has just ended.
    pub fn check_intact(&self, present: Revision) -> Result<(), Error> {
        if self.is_replaced.load(Ordering::Relaxed) || present < self.format_revision {
            return Err(Error::Storage("etcd's content has been replaced under this server; restart it".into()));
        }
        Ok(())
    }

    pub async fn follow(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            // A quick failover is no failure of the task, whose restarts come ever later.
            match self.watch().await {
                Err(Error::Unavailable(why)) => tracing::debug!("the watch of etcd has ended: {why}"),
                other => other?,
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    async fn watch(&self) -> Result<(), Error> {
        let seen = *self.seen.borrow();
        let (_, present) = self.client.range(messages::get(layout::LAST)).await?;
        self.is_replaced.fetch_or(present < seen, Ordering::Relaxed);
        self.check_intact(present)?;
        let mut answers = self.client.watch(layout::ROOT, seen + 1).await?;
        loop {
            let answer = answers.next().await?;
            let revision = match messages::watched(&answer).map_err(garbled)? {
                Watched::Begun => continue,
                Watched::Cancelled => return Ok(()),
                Watched::Compacted => return self.reload().await,
                Watched::Events(events) => match events.last() {
                    Some(last) => self.publish(&events).map(|()| last.modified)?,
                    None => messages::revision(&answer).map_err(garbled)?,
                },
            };
            self.seen.send_modify(|seen| *seen = revision.max(*seen));
        }
    }

    fn publish(&self, events: &[Pair]) -> Result<(), Error> {
        self.is_replaced.fetch_or(events.iter().any(|event| event.key == layout::FORMAT), Ordering::Relaxed);
        self.check_intact(Revision::MAX)?;
        // After a failure, those that were published come again.
        let known = self.mirror.revision();
        for event in events.iter().filter(|event| event.modified + self.offset > known) {
            let (Some((collection, key)), revision) = (layout::split(&event.key), event.modified + self.offset) else {
                continue;
            };
            let object = match event.value {
                Some(_) => Some(layout::open(&self.keyring, event, revision)?.1),
                None => self.mirror.get(&collection, &key).map(|last| last.restamped(revision)),
            };
            self.mirror.publish(object.map(|object| (collection, object, event.value.is_none())));
        }
        Ok(())
    }

    /// Every server does, and all but the first are told that it is done.
    pub async fn compact(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            let revision = *self.seen.borrow();
            tokio::time::sleep(HISTORY_AGE).await;
            if let Err(why) = self.client.read("/etcdserverpb.KV/Compact", messages::compact(revision)).await {
                tracing::debug!("etcd was not compacted: {why}");
            }
        }
    }
}
