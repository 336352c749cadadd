use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};

use coracle_api::{Change, Key, Object, Resource, Revision, Status, Typed, View};
use coracle_host::tasks::Tasks;
use futures::StreamExt;
use parking_lot::{Mutex, RwLock};
use tokio::sync::watch;

use crate::{Client, Snapshot};

type Listener = dyn Fn(&Change) + Send + Sync;

/// The listener is called until this is dropped.
pub struct Subscription(#[expect(dead_code, reason = "held to keep the listener alive")] Arc<Listener>);

/// A collection, kept current by a watch.
pub struct Cache {
    pub resource: Arc<Resource>,
    node_field: Option<usize>,
    contents: RwLock<Contents>,
    listeners: Mutex<Vec<Weak<Listener>>>,
    /// Absent until the first list.
    revision: watch::Sender<Option<Revision>>,
}

#[derive(Default)]
struct Contents {
    objects: BTreeMap<Key, Arc<Object>>,
    by_owner: Index,
    by_node: Index,
    /// Counts changes, to stamp the entries of the indexes.
    changes: u64,
}

#[derive(Default)]
struct Index(HashMap<String, Entry>);

#[derive(Default)]
struct Entry {
    keys: BTreeSet<Key>,
    stamp: u64,
}

impl Index {
    fn set(&mut self, value: &str, key: &Key, present: bool, stamp: u64) {
        let entry = self.0.entry(value.to_owned()).or_default();
        entry.stamp = stamp;
        if present {
            entry.keys.insert(key.clone());
        } else {
            entry.keys.remove(key);
        }
        if entry.keys.is_empty() {
            self.0.remove(value);
        }
    }
}

impl Cache {
    pub(crate) fn new(resource: &Arc<Resource>) -> Self {
        let revision = watch::Sender::new(None);
        let node_field = resource.selectable_fields().position(|(label, _)| label == "spec.nodeName");
        Self {
            resource: resource.clone(),
            node_field,
            contents: RwLock::default(),
            listeners: Mutex::default(),
            revision,
        }
    }

    pub fn get(&self, key: &Key) -> Option<Arc<Object>> {
        self.contents.read().objects.get(key).cloned()
    }

    /// The objects of `namespace`, or of all if that is empty.
    pub fn list(&self, namespace: &str) -> Vec<Arc<Object>> {
        let contents = self.contents.read();
        let from_there = contents.objects.range(Key::new(namespace, "")..);
        from_there
            .take_while(|(key, _)| namespace.is_empty() || *key.namespace == *namespace)
            .map(|(_, object)| object.clone())
            .collect()
    }

    pub fn count(&self) -> usize {
        self.contents.read().objects.len()
    }

    /// Differs after every change.
    pub fn stamp(&self) -> u64 {
        self.contents.read().changes
    }

    pub fn views<K: Typed>(&self) -> Vec<View<K>> {
        self.list("").iter().filter_map(View::of).collect()
    }

    /// The objects with an owner of this UID; for the empty UID, those with no controller.
    pub fn owned_by(&self, uid: &str) -> Vec<Arc<Object>> {
        self.indexed(|contents| contents.by_owner.0.get(uid))
    }

    /// For kinds with `spec.nodeName`. The empty name gives the objects on no node.
    pub fn on_node(&self, node: &str) -> Vec<Arc<Object>> {
        self.indexed(|contents| contents.by_node.0.get(node))
    }

    /// Differs whenever [`Self::on_node`] may; absent if that is empty.
    pub fn node_stamp(&self, node: &str) -> Option<u64> {
        self.contents.read().by_node.0.get(node).map(|entry| entry.stamp)
    }

    fn indexed(&self, entry: impl Fn(&Contents) -> Option<&Entry>) -> Vec<Arc<Object>> {
        let contents = self.contents.read();
        let keys = entry(&contents).into_iter().flat_map(|entry| &entry.keys);
        keys.filter_map(|key| contents.objects.get(key).cloned()).collect()
    }

    /// Calls `listener` after each change is in the cache. It must not block.
    pub fn subscribe(&self, listener: impl Fn(&Change) + Send + Sync + 'static) -> Subscription {
        let listener: Arc<Listener> = Arc::new(listener);
        self.listeners.lock().push(Arc::downgrade(&listener));
        Subscription(listener)
    }

    /// Waits for the first list.
    pub async fn synced(&self) {
        self.reached(0).await;
    }

    /// Waits until the object exists.
    pub async fn present(&self, key: &Key) {
        self.revision.subscribe().wait_for(|_| self.get(key).is_some()).await.ok();
    }

    pub async fn reached(&self, revision: Revision) {
        if *self.revision.borrow() < Some(revision) {
            self.revision.subscribe().wait_for(|own| *own >= Some(revision)).await.ok();
        }
    }

    pub(crate) fn apply(&self, object: Arc<Object>, deleted: bool) {
        let mut contents = self.contents.write();
        contents.changes += 1;
        let (key, stamp) = (&object.meta.key, contents.changes);
        let before =
            if deleted { contents.objects.remove(key) } else { contents.objects.insert(key.clone(), object.clone()) };
        for (version, present) in
            before.iter().map(|before| (before, false)).chain((!deleted).then_some((&object, true)))
        {
            let owners = version.meta.owners.iter().map(|owner| owner.uid.as_str());
            for uid in owners.chain(version.meta.controller().is_none().then_some("")) {
                contents.by_owner.set(uid, key, present, stamp);
            }
            if let Some(field) = self.node_field {
                contents.by_node.set(version.selectable(&self.resource, field), key, present, stamp);
            }
        }
        drop(contents);

        let mut listeners = Vec::new();
        self.listeners.lock().retain(|listener| listener.upgrade().map(|alive| listeners.push(alive)).is_some());
        let change = Change { before, object, deleted };
        listeners.iter().for_each(|listener| listener(&change));
    }

    /// Takes over a list, and tells the listeners how it differs from what was here.
    fn replace(&self, objects: Vec<Arc<Object>>) {
        let listed: HashMap<_, _> = objects.iter().map(|object| (&object.meta.key, &object.meta.uid)).collect();
        for old in self.list("") {
            if listed.get(&old.meta.key) != Some(&&old.meta.uid) {
                self.apply(old, true);
            }
        }
        for object in objects {
            if self.get(&object.meta.key).is_none_or(|old| old.meta.revision != object.meta.revision) {
                self.apply(object, false);
            }
        }
    }

    async fn follow(&self, client: &dyn Client, fields: &str) -> Result<(), Status> {
        loop {
            let (objects, revision) = client.list(&self.resource, fields).await?;
            self.replace(objects);
            self.revision.send_replace(Some(revision));
            let mut changes = client.watch(&self.resource, fields, revision).await?;
            while let Some(Ok(batch)) = changes.next().await {
                let revision = batch.last().map(Change::revision);
                batch.into_iter().for_each(|change| self.apply(change.object, change.deleted));
                self.revision.send_modify(|own| *own = revision.or(*own));
            }
        }
    }
}

/// The caches of a process: one for each collection and field selector, started on first use.
#[derive(Clone)]
pub struct Caches {
    client: Arc<dyn Client>,
    tasks: Tasks,
    running: Arc<Mutex<HashMap<String, Arc<Cache>>>>,
}

impl Caches {
    pub fn new(client: Arc<dyn Client>, tasks: &Tasks) -> Self {
        Self { client, tasks: tasks.clone(), running: Arc::default() }
    }

    pub fn of(&self, resource: &Arc<Resource>) -> Arc<Cache> {
        self.filtered(resource, "")
    }

    pub fn filtered(&self, resource: &Arc<Resource>, fields: &str) -> Arc<Cache> {
        let id = format!("{}/{}?{fields}", resource.api_version, resource.plural);
        let start = || {
            let cache = Arc::new(Cache::new(resource));
            let parts = (cache.clone(), self.clone(), fields.to_owned(), id.clone());
            self.tasks.spawn("caches", move || {
                let (cache, caches, fields, id) = parts.clone();
                async move {
                    match cache.follow(&*caches.client, &fields).await {
                        // The kind is no longer served. Nobody is left waiting for it.
                        Err(error) if error.is_not_found() => {
                            caches.running.lock().remove(&id);
                            cache.replace(Vec::new());
                            cache.revision.send_replace(Some(Revision::MAX));
                            Ok(())
                        }
                        outcome => Ok(outcome?),
                    }
                }
            });
            cache
        };
        self.running.lock().entry(id.clone()).or_insert_with(start).clone()
    }

    /// Waits until `caches` hold every change made so far, by anyone.
    pub async fn caught_up(&self, caches: &Arc<[Arc<Cache>]>) -> Result<Snapshot, Status> {
        let resources: Vec<_> = caches.iter().map(|cache| &cache.resource).collect();
        let (horizon, revisions) = self.client.last_changes(&resources).await?;
        for (cache, revision) in caches.iter().zip(revisions) {
            cache.reached(revision).await;
        }
        Ok(Snapshot { horizon, ..Snapshot::over(caches.clone(), self.client.collections().borrow().clone()) })
    }
}
