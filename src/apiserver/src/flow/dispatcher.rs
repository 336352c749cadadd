//! The seats of each priority level, and the queues of those who wait for one.
//!
//! A level keeps the seats that it may not lend. The rest form a pool, from which a freed seat goes to the
//! waiting level that is furthest below its nominal share. Within a level, a flow joins the shortest of a few
//! queues dealt to it, and the queue that has had the least service goes next.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

/// What a request is charged until its true duration is known.
const ESTIMATE: Duration = Duration::from_millis(3);

#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub nominal: u64,
    pub lendable: u64,
    /// With all that it may borrow.
    pub most: u64,
    /// Without it, a request that finds no seat is refused.
    pub queuing: Option<Queuing>,
}

#[derive(Clone, Copy)]
pub struct Queuing {
    pub queues: u64,
    pub hand: u64,
    pub length: u64,
}

#[derive(Clone, Default)]
pub struct Dispatcher(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    levels: HashMap<Arc<str>, Level>,
    last_request: u64,
}

#[derive(Default)]
struct Level {
    limits: Limits,
    /// Its object is gone, and it stays until its requests have ended.
    is_retired: bool,
    /// When each running request began.
    running: HashMap<u64, Instant>,
    waiting: usize,
    /// Only those that are in use.
    queues: HashMap<u64, Queue>,
    /// The service that the queue served last had had. Idle queues start from here, and so save up no credit.
    clock: Duration,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<(u64, oneshot::Sender<()>)>,
    running: u64,
    service: Duration,
}

/// A request that waits or runs. Dropping it frees its place or its seat.
pub struct Ticket {
    dispatcher: Dispatcher,
    level: Arc<str>,
    queue: u64,
    request: u64,
}

impl Dispatcher {
    pub fn configure(&self, levels: Vec<(String, Limits)>) {
        let mut state = self.0.lock();
        state.levels.retain(|_, level| !level.queues.is_empty());
        state.levels.values_mut().for_each(|level| level.is_retired = true);
        for (id, limits) in levels {
            let level = state.levels.entry(id.into()).or_default();
            (level.limits, level.is_retired) = (limits, false);
        }
        state.dispatch();
    }

    /// A level's nominal seats, and its requests that run and that wait.
    pub fn load(&self, level: &str) -> Option<[u64; 3]> {
        let state = self.0.lock();
        state.levels.get(level).map(|level| [level.limits.nominal, level.running.len() as u64, level.waiting as u64])
    }

    /// `None` if there is neither a seat nor room to wait. The receiver fires when the request may run.
    pub fn enter(&self, level: &str, flow: u64) -> Option<(Ticket, oneshot::Receiver<()>)> {
        let mut state = self.0.lock();
        state.last_request += 1;
        let (request, pool_has_room) = (state.last_request, state.pool_has_room());
        let id = state.levels.get_key_value(level)?.0.clone();
        let level = state.levels.get_mut(level)?;
        let queue = level.limits.queuing.map_or(0, |queuing| level.shortest_queue(queuing, flow));
        let ahead = level.queues.get(&queue).map_or(0, |queue| queue.waiting.len() as u64);
        if !level.has_seat(pool_has_room) && level.limits.queuing.is_none_or(|queuing| ahead >= queuing.length) {
            return None;
        }
        let (sender, turn) = oneshot::channel();
        let chosen = level.queues.entry(queue).or_default();
        if chosen.waiting.is_empty() {
            chosen.service = chosen.service.max(level.clock);
        }
        chosen.waiting.push_back((request, sender));
        level.waiting += 1;
        state.dispatch();
        Some((Ticket { dispatcher: self.clone(), level: id, queue, request }, turn))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.dispatcher.0.lock();
        if let Some(level) = state.levels.get_mut(&self.level) {
            level.leave(self.queue, self.request);
        }
        state.dispatch();
    }
}

impl State {
    fn pool_has_room(&self) -> bool {
        let lent: u64 = self.levels.values().map(|level| level.in_use().saturating_sub(level.kept())).sum();
        lent < self.levels.values().filter(|level| !level.is_retired).map(|level| level.limits.lendable).sum()
    }

    fn dispatch(&mut self) {
        loop {
            let pool_has_room = self.pool_has_room();
            let ready = self.levels.values_mut().filter(|level| level.waiting > 0 && level.has_seat(pool_has_room));
            let Some(neediest) = ready.min_by_key(|level| (level.in_use() << 16) / level.limits.nominal.max(1)) else {
                return;
            };
            neediest.start_next();
        }
    }
}

impl Level {
    fn in_use(&self) -> u64 {
        self.running.len() as u64
    }

    fn kept(&self) -> u64 {
        self.limits.nominal - self.limits.lendable
    }

    /// One request can always run, so that no level is shut out by borrowers that never finish.
    fn has_seat(&self, pool_has_room: bool) -> bool {
        self.in_use() < self.kept().max(1) || (pool_has_room && self.in_use() < self.limits.most)
    }

    fn shortest_queue(&self, queuing: Queuing, flow: u64) -> u64 {
        let load = |index: &u64| self.queues.get(index).map_or(0, |queue| queue.waiting.len() as u64 + queue.running);
        deal(queuing, flow).into_iter().min_by_key(load).unwrap_or(0)
    }

    fn start_next(&mut self) {
        let busy = self.queues.values_mut().filter(|queue| !queue.waiting.is_empty());
        if let Some(queue) = busy.min_by_key(|queue| (queue.service, queue.waiting[0].0))
            && let Some((request, turn)) = queue.waiting.pop_front()
        {
            self.clock = self.clock.max(queue.service);
            queue.service += ESTIMATE;
            queue.running += 1;
            self.running.insert(request, Instant::now());
            turn.send(()).ok();
        }
        self.waiting -= 1;
    }

    fn leave(&mut self, index: u64, request: u64) {
        let Some(queue) = self.queues.get_mut(&index) else { return };
        if let Some(began) = self.running.remove(&request) {
            queue.running -= 1;
            queue.service = (queue.service + began.elapsed()).saturating_sub(ESTIMATE);
        } else {
            queue.waiting.retain(|(other, _)| *other != request);
            self.waiting -= 1;
        }
        if queue.waiting.is_empty() && queue.running == 0 {
            self.queues.remove(&index);
        }
    }
}

/// Shuffle sharding: the distinct queues that a flow may use. Two flows seldom share all of theirs.
fn deal(Queuing { queues, hand, .. }: Queuing, flow: u64) -> Vec<u64> {
    const MAX_HAND: u64 = 60;
    let hand = hand.min(queues).min(MAX_HAND);
    let mut dealt = Vec::with_capacity(hand as usize);
    for round in 0..hand {
        let hash = FixedState::default().hash_one((flow, round));
        // The hash picks one of the queues that are left; stepping over those already dealt gives its index.
        let card = dealt.iter().fold(hash % (queues - round), |card, taken| card + u64::from(*taken <= card));
        dealt.insert(dealt.partition_point(|taken| *taken < card), card);
    }
    dealt
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUEUING: Queuing = Queuing { queues: 64, hand: 2, length: 10 };
    type Entry = (Ticket, oneshot::Receiver<()>);

    fn dispatcher(levels: &[(&str, u64, u64)]) -> Dispatcher {
        let limits = |&(id, nominal, lendable): &(&str, u64, u64)| {
            (id.to_owned(), Limits { nominal, lendable, most: u64::MAX, queuing: Some(QUEUING) })
        };
        let dispatcher = Dispatcher::default();
        dispatcher.configure(levels.iter().map(limits).collect());
        dispatcher
    }

    fn flood(dispatcher: &Dispatcher, level: &str, flow: u64) -> Vec<Entry> {
        std::iter::from_fn(|| dispatcher.enter(level, flow)).collect()
    }

    fn running(entries: &[Entry]) -> usize {
        entries.iter().filter(|(_, turn)| !turn.is_empty()).count()
    }

    fn finish_one(entries: &mut Vec<Entry>) {
        entries.remove(entries.iter().position(|(_, turn)| !turn.is_empty()).unwrap());
    }

    #[test]
    fn a_hand_has_distinct_queues() {
        for flow in 0..200 {
            assert_eq!(deal(Queuing { queues: 6, hand: 6, length: 1 }, flow), [0, 1, 2, 3, 4, 5]);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_light_flow_overtakes_a_flood() {
        let dispatcher = dispatcher(&[("a", 1, 0)]);
        let mut heavy = flood(&dispatcher, "a", 1);
        assert_eq!((heavy.len(), running(&heavy)), (21, 1));
        let light = [dispatcher.enter("a", 2).unwrap()];
        while running(&light) == 0 {
            tokio::time::advance(Duration::from_millis(50)).await;
            finish_one(&mut heavy);
        }
        assert!(heavy.len() >= 19, "only {} are left", heavy.len());
    }

    #[test]
    fn idle_seats_are_lent_and_return_to_their_owner_first() {
        let dispatcher = dispatcher(&[("borrower", 2, 0), ("owner", 6, 4)]);
        let mut borrower = flood(&dispatcher, "borrower", 1);
        let owner = flood(&dispatcher, "owner", 1);
        assert_eq!((running(&borrower), running(&owner)), (6, 2));
        (0..4).for_each(|_| finish_one(&mut borrower));
        assert_eq!((running(&borrower), running(&owner)), (2, 6));
    }

    #[test]
    fn requests_that_give_up_leave_nothing_behind_even_in_a_deleted_level() {
        let dispatcher = dispatcher(&[("a", 2, 0)]);
        let mut entries = flood(&dispatcher, "a", 1);
        dispatcher.configure(Vec::new());
        finish_one(&mut entries);
        assert_eq!(running(&entries), 2);
        entries.into_iter().rev().for_each(drop);
        dispatcher.configure(Vec::new());
        assert!(dispatcher.0.lock().levels.is_empty());
    }
}
