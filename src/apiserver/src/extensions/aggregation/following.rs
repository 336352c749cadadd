//! Follows the metadata of an aggregated collection for the caches of this process.
//!
//! Controllers wait for their caches, and must not wait for another server. So such a cache starts empty, and this one
//! stream brings all that is learnt, through any number of failures.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use axum::body::BodyDataStream;
use coracle_api::json::Json;
use coracle_api::{Change, Key, Object, Resource};
use coracle_client::Changes;
use coracle_host::tasks::back_off;
use futures::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::requests::escaped;
use super::{ApiService, TIMEOUT};
use crate::Api;
use crate::extensions::remote::Message;

const PAGE: usize = 500;
const MAX_OBJECTS: usize = 100_000;
const MAX_EVENT_BYTES: usize = 16 << 20;
/// The server is asked to end each watch after this long, so that a dead connection is noticed.
const WATCH_LIFE: Duration = Duration::from_secs(600);

/// Ends when the collection is no longer served.
pub fn follow(api: &Arc<Api>, resource: &Arc<Resource>) -> Changes {
    let (api, resource) = (api.clone(), resource.clone());
    let follower = Follower { api, resource, known: HashMap::new(), position: None, watch: None, failures: 0 };
    futures::stream::unfold(follower, async |mut follower| Some((Ok(follower.next().await?), follower))).boxed()
}

struct Follower {
    api: Arc<Api>,
    resource: Arc<Resource>,
    known: HashMap<Key, Arc<Object>>,
    /// The `resourceVersion` that `known` reflects. Absent if it has to be listed again.
    position: Option<String>,
    /// With the start of an event that is not whole yet.
    watch: Option<(BodyDataStream, Vec<u8>)>,
    failures: u32,
}

impl Follower {
    async fn next(&mut self) -> Option<Vec<Change>> {
        loop {
            let service = self.api.remote_of(&self.resource)?;
            let mut changes = Vec::new();
            let outcome = match self.position {
                None => self.list(&service, &mut changes).await,
                Some(_) => self.read(&service, &mut changes).await,
            };
            if let Err(why) = outcome {
                tracing::debug!("cannot follow {}: {why:#}", self.resource);
                (self.position, self.watch, self.failures) = (None, None, self.failures.saturating_add(1));
                tokio::time::sleep(back_off(self.failures, Duration::from_millis(500), Duration::from_secs(30))).await;
            }
            if !changes.is_empty() {
                return Some(changes);
            }
        }
    }

    fn path(&self, query: std::fmt::Arguments) -> String {
        format!("/apis/{}/{}?{query}", self.resource.api_version, escaped(&self.resource.plural))
    }

    fn note(&mut self, written: &Value, deleted: bool, changes: &mut Vec<Change>) -> anyhow::Result<Key> {
        ensure!(written["metadata"]["name"].is_string(), "an object has no name");
        ensure!(self.known.len() <= MAX_OBJECTS, "it has more than {MAX_OBJECTS} objects");
        let mut metadata = written["metadata"].clone();
        ["managedFields", "annotations"].into_iter().for_each(|bulky| _ = metadata.remove(bulky));
        let Resource { api_version, kind, .. } = &*self.resource;
        let object = Object::from_value(&json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}));
        let key = object.meta.key.clone();
        let before = if deleted { self.known.remove(&key) } else { self.known.insert(key.clone(), object.clone()) };
        // It was deleted and made again while nobody watched.
        let replaced = before.clone().filter(|before| before.meta.uid != object.meta.uid);
        changes.extend(replaced.map(|object| Change { before: None, object, deleted: true }));
        if deleted || before.is_none_or(|before| before.json() != object.json()) {
            changes.push(Change { before: None, object, deleted });
        }
        Ok(key)
    }

    async fn list(&mut self, service: &ApiService, changes: &mut Vec<Change>) -> anyhow::Result<()> {
        let (mut listed, mut token) = (HashSet::new(), String::new());
        for _ in 0..=MAX_OBJECTS / PAGE {
            let path = self.path(format_args!("limit={PAGE}&continue={token}"));
            let page = service.available()?.send(&self.api, &Message::get(&path), TIMEOUT).await?;
            for item in page["items"].items() {
                listed.insert(self.note(item, false, changes)?);
            }
            token = escaped(page["metadata"]["continue"].text());
            if token.is_empty() {
                let gone = self.known.extract_if(|key, _| !listed.contains(key));
                changes.extend(gone.map(|(_, object)| Change { before: None, object, deleted: true }));
                self.position = Some(page["metadata"]["resourceVersion"].text().into());
                return Ok(());
            }
        }
        anyhow::bail!("its list does not end")
    }

    /// Waits for the next events.
    async fn read(&mut self, service: &ApiService, changes: &mut Vec<Change>) -> anyhow::Result<()> {
        let (mut body, mut pending) = match self.watch.take() {
            Some(watch) => watch,
            None => {
                let (after, seconds) = (escaped(self.position.as_deref().unwrap_or_default()), WATCH_LIFE.as_secs());
                let path = self.path(format_args!(
                    "watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={after}"
                ));
                (timeout(TIMEOUT, service.available()?.stream(&self.api, &path)).await??.into_data_stream(), Vec::new())
            }
        };
        let Some(chunk) = timeout(WATCH_LIFE + TIMEOUT, body.next()).await?.transpose()? else {
            // A server that ends every watch at once must not be asked without pause.
            tokio::time::sleep(Duration::from_secs(1)).await;
            return Ok(());
        };
        for part in chunk.split_inclusive(|byte| *byte == b'\n') {
            pending.extend(part);
            ensure!(pending.len() <= MAX_EVENT_BYTES, "an event is larger than {MAX_EVENT_BYTES} bytes");
            if pending.ends_with(b"\n") && !pending.trim_ascii().is_empty() {
                self.take_event(&serde_json::from_slice(&std::mem::take(&mut pending))?, changes)?;
            }
        }
        self.watch = Some((body, pending));
        Ok(())
    }

    fn take_event(&mut self, event: &Value, changes: &mut Vec<Change>) -> anyhow::Result<()> {
        let (sort, object) = (event["type"].text(), &event["object"]);
        ensure!(sort != "ERROR", "{}", object["message"].text());
        if sort != "BOOKMARK" {
            self.note(object, sort == "DELETED", changes)?;
        }
        let position = object["metadata"]["resourceVersion"].as_str().context("an event has no resourceVersion")?;
        (self.position, self.failures) = (Some(position.into()), 0);
        Ok(())
    }
}
