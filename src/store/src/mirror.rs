use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::Arc;
use std::time::Instant;

use coracle_api::{Change, Filter, Key, Object, Revision};
use foldhash::HashMap;
use parking_lot::RwLock;
use tokio::sync::watch;

use crate::Error;
use crate::history::{History, SETTLED_AGE};

/// An object, with the name of its collection.
pub(crate) type Filed = (Arc<str>, Arc<Object>);

/// Every object, and the recent changes of each collection.
pub struct Mirror(RwLock<State>);

struct State {
    revision: Revision,
    /// Nothing is known of the time before this.
    first_revision: Revision,
    collections: HashMap<Arc<str>, Collection>,
    last_sweep: Instant,
}

struct Collection {
    objects: BTreeMap<Key, Arc<Object>>,
    history: History,
    /// The revision of the last change.
    changed: watch::Sender<Revision>,
}

/// The part of a collection that a list asks for.
#[derive(Default)]
pub struct Range {
    /// The present, if absent.
    pub revision: Option<Revision>,
    pub after: Option<Key>,
    pub limit: Option<usize>,
}

pub struct Page {
    pub objects: Vec<Arc<Object>>,
    pub revision: Revision,
    /// How many objects of the namespace follow, whether they match the selectors or not.
    pub remaining: usize,
}

impl State {
    fn collection(&mut self, name: &Arc<str>) -> &mut Collection {
        self.collections.entry(name.clone()).or_insert_with(|| Collection {
            objects: BTreeMap::new(),
            history: History::after(self.first_revision),
            changed: watch::Sender::new(0),
        })
    }

    fn check_known(&self, collection: &str, asked: Revision) -> Result<(), Error> {
        match self.collections.get(collection).map_or(self.first_revision, |collection| collection.history.floor()) {
            oldest if asked < oldest => Err(Error::Expired { asked, oldest }),
            _ if asked > self.revision => Err(Error::Future { asked, current: self.revision }),
            _ => Ok(()),
        }
    }
}

impl Mirror {
    pub(crate) fn new(revision: Revision, objects: Vec<Filed>) -> Self {
        let state =
            State { revision, first_revision: revision, collections: HashMap::default(), last_sweep: Instant::now() };
        let mirror = Self(RwLock::new(state));
        mirror.replace(revision, objects);
        mirror
    }

    /// Takes over the state at `revision` with no history, so that every watcher expires.
    pub(crate) fn replace(&self, revision: Revision, objects: Vec<Filed>) {
        let mut state = self.0.write();
        (state.revision, state.first_revision) = (revision, revision);
        for collection in state.collections.values_mut() {
            (collection.objects, collection.history) = (BTreeMap::new(), History::after(revision));
            collection.changed.send_replace(revision);
        }
        for (collection, object) in objects {
            state.collection(&collection).objects.insert(object.meta.key.clone(), object);
        }
    }

    /// Applies writes, as (collection, object, deleted), all at once and in the order of their revisions.
    pub(crate) fn publish(&self, writes: impl IntoIterator<Item = (Arc<str>, Arc<Object>, bool)>) {
        let (mut state, now) = (self.0.write(), Instant::now());
        for (name, object, deleted) in writes {
            state.revision = object.meta.revision;
            let collection = state.collection(&name);
            let key = object.meta.key.clone();
            let before =
                if deleted { collection.objects.remove(&key) } else { collection.objects.insert(key, object.clone()) };
            collection.changed.send_replace(object.meta.revision);
            collection.history.push(now, Change { before, object, deleted });
        }
        // Quiet collections age too; any write will do as their clock.
        if now - state.last_sweep > SETTLED_AGE {
            state.last_sweep = now;
            state.collections.values_mut().for_each(|collection| collection.history.sweep(now));
        }
    }

    pub fn revision(&self) -> Revision {
        self.0.read().revision
    }

    /// The revision of the collection's last change in this run, or 0.
    pub fn last_change(&self, collection: &str) -> Revision {
        self.0.read().collections.get(collection).map_or(0, |collection| *collection.changed.borrow())
    }

    pub fn count(&self, collection: &str) -> usize {
        self.0.read().collections.get(collection).map_or(0, |collection| collection.objects.len())
    }

    pub fn get(&self, collection: &str, key: &Key) -> Option<Arc<Object>> {
        self.0.read().collections.get(collection)?.objects.get(key).cloned()
    }

    /// Every present object in `namespace`, or in all if that is empty.
    pub fn all(&self, collection: &str, namespace: &str) -> Vec<Arc<Object>> {
        self.list(collection, &Filter::namespace(namespace), &Range::default()).map_or(Vec::new(), |page| page.objects)
    }

    /// The present revision, and every object with its collection, in order.
    pub(crate) fn everything(&self) -> (Revision, Vec<Filed>) {
        let state = self.0.read();
        let ordered = BTreeMap::from_iter(&state.collections).into_iter();
        let all = ordered.flat_map(|(name, own)| own.objects.values().map(|object| (name.clone(), object.clone())));
        (state.revision, all.collect())
    }

    pub fn total(&self) -> usize {
        self.0.read().collections.values().map(|collection| collection.objects.len()).sum()
    }

    /// Lists in the order of the keys.
    pub fn list(&self, name: &str, filter: &Filter, range: &Range) -> Result<Page, Error> {
        let state = self.0.read();
        let revision = range.revision.unwrap_or(state.revision);
        state.check_known(name, revision)?;
        let Some(collection) = state.collections.get(name) else {
            return Ok(Page { objects: Vec::new(), revision, remaining: 0 });
        };
        let first = Key::new(&filter.namespace, "");
        let start =
            range.after.as_ref().filter(|after| **after >= first).map_or(Bound::Included(&first), Bound::Excluded);
        let in_namespace = |key: &Key| filter.namespace.is_empty() || *key.namespace == *filter.namespace;

        // Walking the history backwards leaves, for each key that has changed since, what it held then.
        let mut undone = BTreeMap::new();
        undone.extend(collection.history.since(revision).rev().map(|change| (&change.object.meta.key, &change.before)));
        let present =
            collection.objects.range::<Key, _>((start, Bound::Unbounded)).take_while(|(key, _)| in_namespace(key));
        let past = undone.range::<&Key, _>((start, Bound::Unbounded)).take_while(|(key, _)| in_namespace(key));
        // Without selectors, no object beyond the limit can be on the page.
        let most = range.limit.filter(|_| filter.labels.is_empty() && filter.fields.is_empty());
        let mut unchanged = present.filter(|(key, _)| !undone.contains_key(key)).fuse();
        let mut candidates: Vec<_> = (unchanged.by_ref().take(most.unwrap_or(usize::MAX)))
            .map(|(_, object)| object.clone())
            .chain(past.filter_map(|(_, before)| (*before).clone()))
            .collect();
        let beyond = unchanged.count();
        if !undone.is_empty() {
            candidates.sort_by(|one, other| one.meta.key.cmp(&other.meta.key));
        }
        // Field selectors may parse objects, which writers should not wait for.
        drop(undone);
        drop(state);
        let mut candidates = candidates.into_iter();
        let matching = candidates.by_ref().filter(|object| filter.matches(object));
        let objects = matching.take(range.limit.unwrap_or(usize::MAX)).collect();
        Ok(Page { objects, revision, remaining: candidates.len() + beyond })
    }

    /// Keeps more of the collection's history than watches need, for as long as a list may be continued.
    pub fn keep_for_next_page(&self, collection: &str) {
        self.0.read().collections.get(collection).inspect(|own| own.history.keep_for_next_page(Instant::now()));
    }

    /// Follows the changes after revision `after`.
    pub fn watch(self: &Arc<Self>, collection: &Arc<str>, after: Revision) -> Watcher {
        let changed = self.0.write().collection(collection).changed.subscribe();
        Watcher { mirror: self.clone(), collection: collection.clone(), seen: after, changed, most: usize::MAX }
    }
}

/// A position in a collection's history. It holds nothing back: one that falls behind the history expires.
pub struct Watcher {
    mirror: Arc<Mirror>,
    collection: Arc<str>,
    seen: Revision,
    changed: watch::Receiver<Revision>,
    most: usize,
}

impl Watcher {
    /// Has it return no more than this many changes at a time.
    pub fn at_most(self, most: usize) -> Self {
        Self { most, ..self }
    }

    /// Waits for changes and returns all that there are. Safe to cancel.
    pub async fn next(&mut self) -> Result<Vec<Change>, Error> {
        loop {
            self.changed.mark_unchanged();
            let changes = self.poll()?;
            if !changes.is_empty() {
                return Ok(changes);
            }
            self.changed.changed().await.map_err(|_| Error::Closed)?;
        }
    }

    /// The changes so far, without waiting.
    pub fn poll(&mut self) -> Result<Vec<Change>, Error> {
        let state = self.mirror.0.read();
        if let Err(expired @ Error::Expired { .. }) = state.check_known(&self.collection, self.seen) {
            return Err(expired);
        }
        let collection = state.collections.get(&self.collection);
        let all = collection.into_iter().flat_map(|collection| collection.history.since(self.seen));
        let changes: Vec<_> = all.take(self.most).cloned().collect();
        let cut_at = changes.last().filter(|_| changes.len() == self.most).map(Change::revision);
        self.seen = cut_at.unwrap_or(self.seen.max(state.revision));
        Ok(changes)
    }

    /// Every change up to this revision has been returned.
    pub fn bookmark(&self) -> Revision {
        self.seen
    }
}
