//! The recent changes of one collection.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use coracle_api::{Change, Revision};
use parking_lot::Mutex;

/// History is cut by whichever of these limits it meets first.
pub const HISTORY_AGE: Duration = Duration::from_secs(300);
const HISTORY_LENGTH: usize = 10_000;
const HISTORY_BYTES: usize = 16 << 20;
/// What upstream's watch cache is sure to hold: the changes of this age, and this many of any age.
const WATCH_AGE: Duration = Duration::from_secs(75);
const WATCH_LENGTH: usize = 100;
/// By this age a change has been seen by the components, and its objects' typed forms are dead weight.
pub(crate) const SETTLED_AGE: Duration = Duration::from_secs(5);

pub(crate) struct History {
    changes: VecDeque<(Instant, Change)>,
    bytes: usize,
    /// The changes up to this revision hold no typed forms.
    settled: Revision,
    floor: Revision,
    /// When a list last left a rest for its next page.
    paged: Mutex<Option<Instant>>,
}

impl History {
    pub fn after(floor: Revision) -> Self {
        Self { changes: VecDeque::new(), bytes: 0, settled: 0, floor, paged: Mutex::default() }
    }

    /// It has every change after this revision.
    pub fn floor(&self) -> Revision {
        self.floor
    }

    pub fn since(&self, revision: Revision) -> impl DoubleEndedIterator<Item = &Change> {
        self.changes.range(self.index_after(revision)..).map(|(_, change)| change)
    }

    fn index_after(&self, revision: Revision) -> usize {
        self.changes.partition_point(|(_, change)| change.revision() <= revision)
    }

    pub fn push(&mut self, now: Instant, change: Change) {
        self.bytes += change.object.json().len();
        self.changes.push_back((now, change));
        self.trim(now);
    }

    pub fn keep_for_next_page(&self, now: Instant) {
        *self.paged.lock() = Some(now);
    }

    /// Lets go of what has aged.
    pub fn sweep(&mut self, now: Instant) {
        self.trim(now);
        self.changes.shrink_to(2 * self.changes.len());
        let first = self.index_after(self.settled);
        for (_, change) in self.changes.range_mut(first..).take_while(|(at, _)| now - *at > SETTLED_AGE) {
            change.before.iter_mut().chain([&mut change.object]).for_each(|object| *object = object.undecoded());
            self.settled = change.revision();
        }
    }

    fn trim(&mut self, now: Instant) {
        let is_paged = self.paged.get_mut().is_some_and(|at| now - at <= HISTORY_AGE);
        while let Some((at, change)) = self.changes.front() {
            let age_limit = if is_paged || self.changes.len() <= WATCH_LENGTH { HISTORY_AGE } else { WATCH_AGE };
            if self.changes.len() <= HISTORY_LENGTH && self.bytes <= HISTORY_BYTES && now - *at <= age_limit {
                break;
            }
            self.floor = change.revision();
            self.bytes -= change.object.json().len();
            self.changes.pop_front();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use coracle_api::types::core::v1::Pod;
    use coracle_api::{Object, View};
    use serde_json::json;

    use super::*;

    fn change(revision: Revision) -> Change {
        let object = Object::from_value(&json!({"metadata": {"name": "a", "resourceVersion": revision.to_string()}}));
        Change { before: None, object, deleted: false }
    }

    #[test]
    fn an_old_change_lets_go_of_decoded_objects_and_keeps_their_content() {
        let (mut history, change, now) = (History::after(1), change(2), Instant::now());
        View::<Pod>::of(&change.object).unwrap();
        let (json, decoded) = (change.object.json().clone(), Arc::downgrade(&change.object));
        history.push(now, change);
        history.sweep(now + 2 * SETTLED_AGE);
        assert!(decoded.upgrade().is_none());
        assert_eq!(Vec::from_iter(history.since(1).map(|change| change.object.json())), [&json]);
    }

    #[test]
    fn a_burst_is_kept_for_watches_and_longer_for_a_list_in_pages() {
        for (is_paged, floors) in [(false, [0, 900, 1000]), (true, [0, 0, 1000])] {
            let (mut history, start) = (History::after(0), Instant::now());
            if is_paged {
                history.keep_for_next_page(start);
            }
            (1..=1000).for_each(|revision| history.push(start, change(revision)));
            let floor_after = |seconds| {
                history.sweep(start + Duration::from_secs(seconds));
                history.floor()
            };
            assert_eq!([75, 76, 301].map(floor_after), floors);
        }
    }
}
