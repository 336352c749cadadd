//! Bounds the memory that bodies take while they travel, whoever sends them and however slowly.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::Status;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use crate::flow::too_many_requests;

/// A body up to this size needs no share, so that health checks and heartbeats never wait for large ones.
pub const FREE_BYTES: usize = 8 << 10;
const MAX_WATCHES: usize = 10_000;
const MAX_WAIT: Duration = Duration::from_secs(10);

pub struct Budgets {
    pub requests: Budget,
    pub answers: Budget,
    pub events: Budget,
    watches: Arc<Semaphore>,
}

impl Default for Budgets {
    fn default() -> Self {
        let [requests, answers, events] = [16 << 20, 64 << 20, 16 << 20].map(Budget::new);
        Self { requests, answers, events, watches: Semaphore::new(MAX_WATCHES).into() }
    }
}

impl Budgets {
    pub fn begin_watch(&self) -> Result<OwnedSemaphorePermit, Status> {
        self.watches.clone().try_acquire_owned().map_err(|_| too_many_requests())
    }
}

#[derive(Clone)]
pub struct Budget {
    room: Arc<Semaphore>,
    total: usize,
    /// How many wait for room.
    waiting: watch::Sender<usize>,
}

/// Bytes of a budget, until this is dropped.
#[derive(Default)]
pub struct Share(Option<OwnedSemaphorePermit>);

impl Share {
    pub fn bytes(&self) -> usize {
        self.0.as_ref().map_or(FREE_BYTES, OwnedSemaphorePermit::num_permits)
    }

    pub fn shrink_to(&mut self, bytes: usize) {
        drop(self.0.as_mut().and_then(|permit| permit.split(permit.num_permits().saturating_sub(bytes))));
    }
}

struct Waiter<'a>(&'a watch::Sender<usize>);

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.send_if_modified(|count| {
            *count -= 1;
            false
        });
    }
}

impl Budget {
    fn new(total: usize) -> Self {
        Self { room: Semaphore::new(total).into(), total, waiting: watch::Sender::new(0) }
    }

    /// A body that is larger than the whole budget travels alone.
    pub async fn take(&self, bytes: usize) -> Share {
        let permits = bytes.min(self.total) as u32;
        if bytes <= FREE_BYTES {
            return Share(None);
        } else if let Ok(permit) = self.room.clone().try_acquire_many_owned(permits) {
            return Share(Some(permit));
        }
        self.waiting.send_if_modified(|count| {
            *count += 1;
            // Only the first waiter is news.
            *count == 1
        });
        let _waiter = Waiter(&self.waiting);
        Share(self.room.clone().acquire_many_owned(permits).await.ok())
    }

    pub async fn take_or_refuse(&self, bytes: usize) -> Result<Share, Status> {
        tokio::time::timeout(MAX_WAIT, self.take(bytes)).await.map_err(|_| too_many_requests())
    }

    /// Returns once someone waits for room.
    pub async fn wanted(&self) {
        self.waiting.subscribe().wait_for(|count| *count > 0).await.ok();
    }
}

#[tokio::test(start_paused = true)]
async fn a_spent_budget_refuses_large_bodies_and_lets_small_ones_pass() {
    let budget = Budget::new(1 << 20);
    let mut all = budget.take(5 << 20).await;
    assert!(budget.take_or_refuse(FREE_BYTES).await.is_ok());
    let (refused, ()) = tokio::join!(budget.take_or_refuse(FREE_BYTES + 1), budget.wanted());
    assert_eq!(refused.err().map(|status| status.code), Some(429));
    all.shrink_to(1 << 19);
    assert!(budget.take_or_refuse(1 << 19).await.is_ok());
}
