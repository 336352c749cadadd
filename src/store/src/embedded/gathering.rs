//! When to begin a batch. Its flush costs the processor and the flash as much as several writes do, so while many
//! clients write, the first to come waits a moment for others.

use std::time::{Duration, Instant};

/// Counted from the end of the last batch, so a write that comes after a lull does not wait.
const MAX_PAUSE: Duration = Duration::from_millis(2);
/// The part of the writers that make a batch. The others keep the processor busy meanwhile.
const SHARE: f32 = 0.5;
/// Seldom are all writers in sight at once, so the highest count fades slowly.
const FADING: f32 = 0.99;

#[derive(Default)]
pub struct Gathering {
    writers: f32,
    end: Option<Instant>,
}

impl Gathering {
    /// A batch of `written` has ended, and `waiting` came meanwhile.
    pub fn begin(&mut self, written: usize, waiting: usize, now: Instant) {
        let remembered = if self.is_complete(written) { self.writers * FADING } else { 0.0 };
        *self = Self { writers: remembered.max((written + waiting) as f32), end: Some(now + MAX_PAUSE) };
    }

    pub fn is_complete(&self, waiting: usize) -> bool {
        waiting >= (self.writers * SHARE) as usize
    }

    /// Until when to wait for more writes, if at all.
    pub fn pause(&self, waiting: usize, now: Instant) -> Option<Instant> {
        self.end.filter(|end| now < *end && !self.is_complete(waiting))
    }
}

#[test]
fn only_a_write_amid_many_waits_and_not_for_long() {
    let (mut gathering, now) = (Gathering::default(), Instant::now());
    gathering.begin(2, 1, now);
    assert_eq!(gathering.pause(1, now), None);
    gathering.begin(30, 2, now);
    assert_eq!([15, 16].map(|waiting| gathering.pause(waiting, now)), [Some(now + MAX_PAUSE), None]);
    assert_eq!(gathering.pause(1, now + MAX_PAUSE), None);
    gathering.begin(16, 0, now);
    assert!(gathering.pause(14, now).is_some(), "the writers that are out of sight still count");
    gathering.begin(1, 0, now);
    assert_eq!(gathering.pause(1, now), None, "one wait in vain ends the waiting");
}
