//! A collection in parsed form. It is brought up to date when it is read, so a request sees every write that was
//! acknowledged before it.

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::{Object, Revision};
use coracle_store::Mirror;
use parking_lot::Mutex;

pub struct Derived<T> {
    collection: &'static str,
    parse: fn(&Arc<Object>) -> T,
    state: Mutex<State<T>>,
}

struct State<T> {
    /// The collection's last change that is reflected here.
    seen: Option<Revision>,
    revisions: Vec<Revision>,
    parsed: Arc<[Arc<T>]>,
}

impl<T> Derived<T> {
    pub fn new(collection: &'static str, parse: fn(&Arc<Object>) -> T) -> Self {
        Self { collection, parse, state: Mutex::new(State { seen: None, revisions: Vec::new(), parsed: Arc::new([]) }) }
    }

    /// In the order of their names.
    pub fn all(&self, mirror: &Mirror) -> Arc<[Arc<T>]> {
        let (needed, mut state) = (Some(mirror.last_change(self.collection)), self.state.lock());
        if state.seen < needed {
            let objects = mirror.all(self.collection, "");
            let known: HashMap<_, _> = state.revisions.iter().zip(state.parsed.iter()).collect();
            let current = |object: &Arc<Object>| {
                known.get(&object.meta.revision).map_or_else(|| Arc::new((self.parse)(object)), |it| Arc::clone(it))
            };
            let parsed = objects.iter().map(current).collect();
            *state =
                State { seen: needed, revisions: objects.iter().map(|object| object.meta.revision).collect(), parsed };
        }
        state.parsed.clone()
    }
}
