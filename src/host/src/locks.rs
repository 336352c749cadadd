//! A lock for each name, so that slow work on one thing holds up no other.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use tokio::sync::{Mutex, OwnedMutexGuard};

#[derive(Default)]
pub struct Locks(parking_lot::Mutex<BTreeMap<String, Weak<Mutex<()>>>>);

impl Locks {
    pub async fn take(&self, name: &str) -> OwnedMutexGuard<()> {
        let lock = {
            let mut all = self.0.lock();
            all.retain(|_, lock| lock.strong_count() > 0);
            let lock = all.get(name).and_then(Weak::upgrade).unwrap_or_default();
            all.insert(name.into(), Arc::downgrade(&lock));
            lock
        };
        lock.lock_owned().await
    }
}
