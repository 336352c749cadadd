use std::collections::{BTreeSet, HashMap, HashSet, VecDeque};
use std::time::Duration;

use coracle_api::Key;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

/// Keys to work on. A key waits at most once and is with one worker at most, so the keys bound its size.
#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Notify,
}

#[derive(Default)]
struct State {
    ready: VecDeque<Key>,
    wanted: HashSet<Key>,
    working: HashSet<Key>,
    timers: BTreeSet<(Instant, Key)>,
    timer_of: HashMap<Key, Instant>,
}

impl State {
    fn add(&mut self, key: Key) {
        if self.wanted.insert(key.clone()) && !self.working.contains(&key) {
            self.ready.push_back(key);
        }
    }

    fn take(&mut self) -> Option<Key> {
        while let Some((due, key)) = self.timers.first().cloned()
            && due <= Instant::now()
        {
            self.clear_timer(&key);
            self.add(key);
        }
        let key = self.ready.pop_front()?;
        self.clear_timer(&key);
        self.wanted.remove(&key);
        self.working.insert(key.clone());
        Some(key)
    }

    fn clear_timer(&mut self, key: &Key) {
        if let Some(due) = self.timer_of.remove(key) {
            self.timers.remove(&(due, key.clone()));
        }
    }
}

impl Queue {
    pub fn add(&self, key: Key) {
        self.state.lock().add(key);
        self.changed.notify_one();
    }

    /// Brings forward every key that waits for a deadline.
    pub fn expire_timers(&self) {
        let mut state = self.state.lock();
        state.timer_of.clear();
        std::mem::take(&mut state.timers).into_iter().for_each(|(_, key)| state.add(key));
        self.changed.notify_one();
    }

    /// Only one task may wait here at a time.
    pub async fn next(&self) -> Key {
        loop {
            let due = {
                let mut state = self.state.lock();
                if let Some(key) = state.take() {
                    return key;
                }
                state.timers.first().map(|(due, _)| *due)
            };
            tokio::select! {
                () = self.changed.notified() => {}
                () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {}
            }
        }
    }

    /// Ends the work on `key`, which comes back after `again`, or sooner if it is added.
    pub fn done(&self, key: Key, again: Option<Duration>) {
        let mut state = self.state.lock();
        state.working.remove(&key);
        if state.wanted.contains(&key) {
            state.ready.push_back(key);
        } else if let Some(due) = again.and_then(|wait| Instant::now().checked_add(wait)) {
            state.timer_of.insert(key.clone(), due);
            state.timers.insert((due, key));
        }
        self.changed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_key_is_with_one_worker_at_a_time() {
        let (queue, key) = (Queue::default(), Key::cluster("a"));
        queue.add(key.clone());
        queue.add(key.clone());
        assert_eq!(queue.next().await, key);
        queue.add(key.clone());
        assert_eq!(queue.next().now_or_never(), None);
        queue.done(key.clone(), None);
        assert_eq!(queue.next().now_or_never(), Some(key));
    }

    #[tokio::test(start_paused = true)]
    async fn a_key_comes_back_at_its_deadline() {
        let (queue, start) = (Queue::default(), Instant::now());
        queue.add(Key::cluster("a"));
        queue.done(queue.next().await, Some(Duration::from_secs(600)));
        assert_eq!(queue.next().await, Key::cluster("a"));
        assert_eq!(start.elapsed().as_secs(), 600);
    }
}
