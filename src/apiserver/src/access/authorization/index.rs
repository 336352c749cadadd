//! A collection in the form that authorisation needs. Each object is parsed once, when a request first needs it.

use std::sync::Arc;

use coracle_api::{Object, Revision};
use coracle_store::Mirror;
use parking_lot::{MappedRwLockReadGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

pub trait Index: Default {
    fn add(&mut self, object: &Object);
    fn remove(&mut self, object: &Object);
}

pub struct Indexed<I> {
    collection: &'static str,
    /// With the revision up to which it is complete; none before the first use.
    state: RwLock<(I, Option<Revision>)>,
}

impl<I: Index> Indexed<I> {
    pub fn of(collection: &'static str) -> Self {
        Self { collection, state: RwLock::default() }
    }

    /// The index, with every write that was acknowledged before this call.
    pub fn read(&self, mirror: &Arc<Mirror>) -> MappedRwLockReadGuard<'_, I> {
        let needed = Some(mirror.last_change(self.collection));
        let mut state = self.state.read();
        if state.1 < needed {
            drop(state);
            let mut behind = self.state.write();
            self.catch_up(&mut behind, mirror);
            state = RwLockWriteGuard::downgrade(behind);
        }
        RwLockReadGuard::map(state, |(index, _)| index)
    }

    fn catch_up(&self, (index, seen): &mut (I, Option<Revision>), mirror: &Arc<Mirror>) {
        if let Some(mut watcher) = seen.map(|seen| mirror.watch(&self.collection.into(), seen))
            && let Ok(changes) = watcher.poll()
        {
            for change in changes {
                change.before.iter().for_each(|before| index.remove(before));
                if !change.deleted {
                    index.add(&change.object);
                }
            }
            *seen = Some(watcher.bookmark());
            return;
        }
        let page = mirror.list(self.collection, &Default::default(), &Default::default());
        (*index, *seen) = (I::default(), page.as_ref().ok().map(|page| page.revision));
        page.iter().flat_map(|page| &page.objects).for_each(|object| index.add(object));
    }
}
