//! The embedded backend: one thread commits the waiting writes to sled as a group.

mod disk;
mod gathering;
mod record;
mod spare;
mod tree;
mod witness;

use std::collections::{HashMap, HashSet};
use std::mem::take;
use std::path::Path;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use coracle_api::{Key, Object, Revision};
use disk::Disk;
pub use disk::last_revision;
use gathering::Gathering;
use parking_lot::{Condvar, Mutex, MutexGuard};
use record::{Batch, Counter};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::snapshot::Snapshot;
use crate::{Backend, Durability, Error, Keyring, Mirror, Write};

/// Revisions left free below a batch in flight, for writes that do not wait for the disk.
const GAP: Revision = 256;
/// Revisions are reserved on disk this many at a time, so that none is used twice after a crash.
const BLOCK: Revision = 1 << 22;
const MAX_WAITING_WRITES: usize = 1024;
/// Leaves a slow disk the rest of the ten seconds that [`Durability::Soon`] allows.
const SOON: Duration = Duration::from_secs(8);
/// A write that takes this long is worth a warning, at most once in [`WARNING_PAUSE`].
const SLOW: Duration = Duration::from_secs(5);
const WARNING_PAUSE: Duration = Duration::from_secs(600);

type Slot = (Arc<str>, Key);
type Reply = oneshot::Sender<Result<Arc<Object>, Error>>;

pub struct Embedded {
    shared: Arc<Shared>,
    room: Arc<Semaphore>,
    writer: Mutex<Option<JoinHandle<Result<(), Error>>>>,
    recovered_from_crash: bool,
}

struct Shared {
    mirror: Arc<Mirror>,
    state: Mutex<State>,
    work: Condvar,
}

#[derive(Default)]
struct State {
    waiting: Vec<(Write, Reply, OwnedSemaphorePermit)>,
    gathering: Gathering,
    /// What the batch in flight leaves in each slot that it writes: a revision, or nothing.
    in_flight: HashMap<Slot, Option<Revision>>,
    last: Revision,
    /// The highest revision that a write may take without waiting for the disk.
    free_until: Revision,
    reserved: Revision,
    /// Slots whose content in the mirror is newer than on disk.
    write_soon: HashSet<Slot>,
    write_at_stop: HashSet<Slot>,
    due: Option<Instant>,
    closing: bool,
    trouble: Option<String>,
    warned_of_slowness: Option<Instant>,
    encryption_key: Option<u32>,
    rotation: Option<oneshot::Sender<Result<(), Error>>>,
}

fn slot(write: &Write) -> Slot {
    (write.collection.clone(), write.draft.meta().key.clone())
}

impl State {
    fn defer(&mut self, slots: impl IntoIterator<Item = Slot>) {
        self.write_soon.extend(slots);
        self.due.get_or_insert_with(|| Instant::now() + SOON);
    }
}

/// Makes an embedded store in `folder`, which must be new, whose revisions go on after `revision`.
pub fn restore(snapshot: &Snapshot, revision: Revision, folder: &Path, keyring: Keyring) -> Result<(), Error> {
    let (mut disk, _) = Disk::open(folder, keyring)?;
    // As after a crash, so that the leases are stamped anew.
    disk.counter = Counter::Reserved(revision);
    disk.rewrite(&snapshot.objects)
}

impl Embedded {
    pub fn open(folder: &Path, keyring: Keyring) -> Result<(Self, Arc<Mirror>), Error> {
        let (mut disk, objects) = Disk::open(folder, keyring)?;
        let (last, recovered_from_crash) = match disk.counter {
            Counter::Stopped(revision) => (revision, false),
            Counter::Reserved(revision) => (revision + 1, true),
        };
        let reserved = last + BLOCK;
        let mut batch = Batch::default();
        batch.counter = Some(Counter::Reserved(reserved));
        disk.write(batch)?;

        let mirror = Arc::new(Mirror::new(last, objects));
        let state = Mutex::new(State {
            last,
            reserved,
            free_until: reserved,
            encryption_key: disk.encryption_key(),
            trouble: disk.trouble().map(String::from),
            due: disk.trouble().map(|_| Instant::now() + SOON),
            ..State::default()
        });
        let shared = Arc::new(Shared { mirror: mirror.clone(), state, work: Condvar::new() });
        let for_writer = shared.clone();
        let writer = std::thread::Builder::new().name("store".into()).spawn(move || for_writer.run(disk))?;
        let room = Arc::new(Semaphore::new(MAX_WAITING_WRITES));
        Ok((Self { shared, room, writer: Mutex::new(Some(writer)), recovered_from_crash }, mirror))
    }
}

impl Shared {
    fn check(&self, state: &State, write: &Write) -> Result<(), Error> {
        let slot = slot(write);
        let stored = || self.mirror.get(&slot.0, &slot.1).map(|object| object.meta.revision);
        let current = state.in_flight.get(&slot).copied().unwrap_or_else(stored);
        if current == write.expected { Ok(()) } else { Err(Error::Conflict) }
    }

    fn commit_in_memory(&self, state: &mut State, write: Write) -> Result<Arc<Object>, Error> {
        self.check(state, &write)?;
        if write.durability == Durability::AtStop {
            state.write_at_stop.insert(slot(&write));
        } else {
            state.defer([slot(&write)]);
            self.work.notify_one();
        }
        state.last += 1;
        let object = Arc::new(write.draft.stamp(state.last));
        self.mirror.publish([(write.collection, object.clone(), write.delete)]);
        Ok(object)
    }

    fn run(&self, mut disk: Disk) -> Result<(), Error> {
        let mut state = self.state.lock();
        while !(state.closing && state.waiting.is_empty() && state.rotation.is_none()) {
            if let Some(reply) = state.rotation.take() {
                let outcome = MutexGuard::unlocked(&mut state, || disk.rotate_key(&self.mirror.everything().1));
                state.encryption_key = disk.encryption_key();
                reply.send(outcome).ok();
                continue;
            }
            match state.due {
                _ if !state.waiting.is_empty() => match state.gathering.pause(state.waiting.len(), Instant::now()) {
                    Some(end) => _ = self.work.wait_until(&mut state, end),
                    None => self.commit_batch(&mut state, &mut disk),
                },
                Some(due) if due <= Instant::now() => self.commit_batch(&mut state, &mut disk),
                Some(due) => _ = self.work.wait_until(&mut state, due),
                None => self.work.wait(&mut state),
            }
        }
        let mut batch = self.batch_of(state.write_soon.iter().chain(&state.write_at_stop));
        batch.counter = Some(Counter::Stopped(state.last));
        disk.write(batch)
    }

    fn batch_of<'a>(&self, slots: impl IntoIterator<Item = &'a Slot>) -> Batch {
        let mut batch = Batch::default();
        for (collection, key) in slots {
            batch.set(collection, key, self.mirror.get(collection, key).as_deref());
        }
        batch
    }

    fn commit_batch(&self, state: &mut MutexGuard<State>, disk: &mut Disk) {
        MutexGuard::unlocked(state, || disk.tend(|| self.mirror.everything().1));
        let gap_end = state.last + GAP;
        let (mut accepted, mut refused, mut top) = (Vec::new(), Vec::new(), gap_end);
        for (write, reply, _permit) in take(&mut state.waiting) {
            if let Err(error) = self.check(state, &write).and_then(|()| disk.admit(&write)) {
                refused.push((reply, error));
            } else {
                top += 1;
                state.in_flight.insert(slot(&write), (!write.delete).then_some(top));
                accepted.push((write, top, reply));
            }
        }
        if !accepted.is_empty() {
            state.free_until = gap_end.min(state.reserved);
        }
        // Events would soon use up the spare file, so they wait for the next tree.
        let deferred = if disk.trouble().is_none() { take(&mut state.write_soon) } else { HashSet::new() };
        state.due = None;
        let reserve = (top + BLOCK / 2 > state.reserved).then_some(top + BLOCK);

        let (stamped, written) = MutexGuard::unlocked(state, || {
            let mut batch = self.batch_of(&deferred);
            let stamp = |(write, revision, reply): (Write, Revision, Reply)| {
                let object = Arc::new(write.draft.stamp(revision));
                batch.set(&write.collection, &object.meta.key, (!write.delete).then_some(&object));
                ((write.collection, object, write.delete), reply)
            };
            let stamped: Vec<_> = accepted.into_iter().map(stamp).collect();
            batch.counter = reserve.map(Counter::Reserved);
            (stamped, if batch.is_empty() { Ok(()) } else { disk.write(batch) })
        });

        let slots = take(&mut state.in_flight).into_keys();
        match &written {
            Ok(()) => {
                state.reserved = reserve.unwrap_or(state.reserved);
                slots.for_each(|slot| _ = state.write_at_stop.remove(&slot));
                self.mirror.publish(stamped.iter().map(|(write, _)| write.clone()));
            }
            // The batch may reach the disk after all, so write back what the mirror holds.
            Err(_) => state.defer(slots.chain(deferred)),
        }
        state.trouble = disk.trouble().map(String::from);
        if state.trouble.is_some() {
            // To look again whether there is room.
            state.defer([]);
        }
        if !stamped.is_empty() {
            state.last = top;
        }
        state.free_until = state.reserved;
        let waiting = state.waiting.len();
        state.gathering.begin(stamped.len() + refused.len(), waiting, Instant::now());
        for ((_, object, _), reply) in stamped {
            reply.send(written.clone().map(|()| object)).ok();
        }
        // Losers hear of it only now, so that their next read sees the winner. If the batch has failed, nobody won.
        for (reply, error) in refused {
            reply.send(written.clone().and(Err(error))).ok();
        }
    }

    fn warn_of_slowness(&self) {
        let mut state = self.state.lock();
        if state.warned_of_slowness.is_none_or(|then| then.elapsed() > WARNING_PAUSE) {
            state.warned_of_slowness = Some(Instant::now());
            drop(state);
            tracing::warn!("the disk is slow: a write has waited {SLOW:?} for it. Reads, heartbeats and pods go on");
        }
    }
}

#[async_trait::async_trait]
impl Backend for Embedded {
    async fn commit(&self, write: Write) -> Result<Arc<Object>, Error> {
        if write.durability != Durability::Now {
            let mut state = self.shared.state.lock();
            if !state.closing && state.last < state.free_until && !state.in_flight.contains_key(&slot(&write)) {
                return self.shared.commit_in_memory(&mut state, write);
            }
        }
        let permit = self.room.clone().acquire_owned().await.map_err(|_| Error::Closed)?;
        let (reply, mut answer) = oneshot::channel();
        let is_news = {
            let mut state = self.shared.state.lock();
            if state.closing {
                return Err(Error::Closed);
            }
            state.waiting.push((write, reply, permit));
            state.waiting.len() == 1 || state.gathering.is_complete(state.waiting.len())
        };
        if is_news {
            self.shared.work.notify_one();
        }
        if let Ok(prompt) = tokio::time::timeout(SLOW, &mut answer).await {
            return prompt.map_err(|_| Error::Closed)?;
        }
        self.shared.warn_of_slowness();
        answer.await.map_err(|_| Error::Closed)?
    }

    async fn catch_up(&self) -> Result<(), Error> {
        Ok(())
    }

    fn is_shared(&self) -> bool {
        false
    }

    fn recovered_from_crash(&self) -> bool {
        self.recovered_from_crash
    }

    fn trouble(&self) -> Option<String> {
        self.shared.state.lock().trouble.clone()
    }

    fn encryption_key(&self) -> Option<u32> {
        self.shared.state.lock().encryption_key
    }

    async fn rotate_key(&self) -> Result<(), Error> {
        let (reply, answer) = oneshot::channel();
        match &mut *self.shared.state.lock() {
            state if state.closing => return Err(Error::Closed),
            state => state.rotation = Some(reply),
        }
        self.shared.work.notify_one();
        answer.await.map_err(|_| Error::Storage("another rotation took this one's place".into()))?
    }

    async fn close(&self) -> Result<(), Error> {
        self.shared.state.lock().closing = true;
        self.shared.work.notify_one();
        let Some(writer) = self.writer.lock().take() else { return Ok(()) };
        match tokio::task::spawn_blocking(|| writer.join()).await {
            Ok(Ok(result)) => result,
            _ => Err(Error::Storage("the store's writer panicked".into())),
        }
    }
}
