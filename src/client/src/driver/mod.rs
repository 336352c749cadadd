//! The one loop behind every controller: queueing, fresh reads, back-off, timers and events.

pub mod clock;
mod counts;
mod plan;
mod question;
mod queue;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::time::{self, Timestamp};
use coracle_api::{Change, Key, Resource, Revision, Status};
use coracle_host::tasks::{Tasks, back_off, catch_panic};
pub use counts::{Series, step_counts};
use futures::StreamExt;
use futures::future::join_all;
use parking_lot::Mutex;
pub use plan::{Memo, Plan, Step};
pub use question::Question;
use queue::Queue;

use crate::{Cache, Caches, Client, Event, Recorder, Snapshot, Verb};

const WORKERS: usize = 16;
const MAX_REQUESTS_AT_ONCE: usize = 64;
const MAX_ROUNDS_OF_QUESTIONS: usize = 4;

/// A pure planner. It keeps no state but its plans' memos, and a wake-up says nothing of what changed.
pub trait Controller: Send + Sync {
    /// Also the source of its events.
    fn name(&self) -> &'static str;

    /// The collections that it reads. If keys name objects of the first, those get an event when plans keep failing.
    fn inputs(&self) -> Vec<&'static Arc<Resource>>;

    /// Which other collections it reads, of all that are served. It starts afresh when those come or go.
    fn discovers(&self) -> Option<fn(&Resource) -> bool> {
        None
    }

    /// The keys to plan again after a change to an input. At the start, every object counts as new.
    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key>;

    /// `snapshot` holds every write that was acknowledged before this call, the controller's own among them.
    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan;

    /// Whether its deadlines are dates, which come nearer when the clock is set forward.
    fn follows_calendar(&self) -> bool {
        false
    }
}

/// Runs `controller` until `tasks` stop. `client` carries its identity.
pub fn start(controller: Arc<dyn Controller>, client: Arc<dyn Client>, caches: &Caches, tasks: &Tasks) {
    let name = controller.name();
    let driver = Arc::new(Driver {
        recorder: Recorder::start(client.clone(), name, "", tasks),
        caches: caches.clone(),
        failures: Mutex::default(),
        memos: Mutex::default(),
        controller,
        client,
    });
    tasks.spawn(name, move || driver.clone().run());
}

/// A namespace that is being deleted takes nothing new, and the object that was planned for is about to go with it.
fn is_in_vain(error: &Status) -> bool {
    error.details["causes"][0]["reason"] == "NamespaceTerminating"
}

type Inputs = Arc<[Arc<Cache>]>;

struct Driver {
    controller: Arc<dyn Controller>,
    client: Arc<dyn Client>,
    caches: Caches,
    recorder: Recorder,
    /// How often in a row each key has failed, and why it last did.
    failures: Mutex<HashMap<Key, (u32, Status)>>,
    memos: Mutex<HashMap<Key, (Memo, clock::Setting)>>,
}

impl Driver {
    async fn run(self: Arc<Self>) -> anyhow::Result<()> {
        let (mut served, named, discovers) =
            (self.client.collections(), self.controller.inputs(), self.controller.discovers());
        loop {
            let all = served.borrow_and_update().clone();
            let discovered = all.iter().filter(|it| {
                discovers.is_some_and(|wanted| wanted(it)) && !named.iter().any(|own| own.is(&it.group, &it.plural))
            });
            let inputs = named.iter().copied().chain(discovered).map(|resource| self.caches.of(resource)).collect();
            tokio::select! {
                ended = self.run_on(&inputs) => return ended,
                Ok(()) = served.changed(), if discovers.is_some() => {}
            }
        }
    }

    async fn run_on(&self, inputs: &Inputs) -> anyhow::Result<()> {
        let (queue, mut subscriptions) = (Arc::new(Queue::default()), Vec::new());
        let live = Snapshot { horizon: Revision::MAX, ..self.caches.caught_up(inputs).await? };
        for cache in inputs.iter() {
            let (controller, queue, resource) = (self.controller.clone(), queue.clone(), cache.resource.clone());
            let snapshot = live.clone();
            let wake = move |change: &Change| {
                controller.wakes(&resource, change, &snapshot).into_iter().for_each(|key| queue.add(key))
            };
            subscriptions.push(cache.subscribe(wake.clone()));
            cache.list("").into_iter().for_each(|object| wake(&Change { before: None, object, deleted: false }));
        }
        let keys = futures::stream::repeat(()).then(|()| queue.next());
        let work = keys.for_each_concurrent(WORKERS, async |key| {
            let again = self.work_on(&key, inputs).await;
            queue.done(key, again);
        });
        tokio::select! {
            () = work => Ok(()),
            failed = clock::on_each_jump(|| queue.expire_timers()), if self.controller.follows_calendar() => Ok(failed?),
        }
    }

    /// Returns when to plan again.
    async fn work_on(&self, key: &Key, inputs: &Inputs) -> Option<Duration> {
        let (failures, last_failure) = self.failures.lock().remove(key).unzip();
        let mut wake_at = None;
        let attempt = async {
            let setting = clock::Setting::now();
            let plan = self.plan(key, inputs, last_failure).await?;
            wake_at = plan.wake_at;
            self.memos.lock().extend(plan.memo.map(|memo| (key.clone(), (memo, setting))));
            plan.events.into_iter().for_each(|event| self.recorder.record(event));
            for stage in plan.stages {
                self.run_stage(stage).await?;
            }
            Ok(())
        };
        let outcome = catch_panic(attempt).await.unwrap_or_else(|panic| Err(Status::internal(panic)));
        // A worker that never waits would starve the other tasks of its thread.
        tokio::task::consume_budget().await;
        let deadline = wake_at.map(|deadline| time::until(deadline, time::now()));
        let Some(error) = outcome.err().filter(|error| !is_in_vain(error)) else { return deadline };
        let failures = failures.unwrap_or(0).saturating_add(1);
        // Losing a race once or twice is normal.
        if failures > 3 && failures.is_power_of_two() && !error.is_conflict() {
            self.report_failure(key, inputs, &error);
        }
        self.failures.lock().insert(key.clone(), (failures, error));
        let pause = back_off(failures, Duration::from_millis(5), Duration::from_secs(300));
        Some(deadline.map_or(pause, |deadline| pause.min(deadline.max(Duration::from_secs(1)))))
    }

    async fn plan(&self, key: &Key, inputs: &Inputs, last_failure: Option<Status>) -> Result<Plan, Status> {
        let mut snapshot = Snapshot { last_failure, ..self.caches.caught_up(inputs).await? };
        // Memos hold times, and years would seem to have passed since.
        snapshot.memo = self.memos.lock().remove(key).filter(|(_, setting)| !setting.has_jumped()).map(|it| it.0);
        for _ in 0..MAX_ROUNDS_OF_QUESTIONS {
            let plan = self.controller.plan(key, &snapshot, time::now());
            if plan.questions.is_empty() {
                return Ok(plan);
            }
            for question in plan.questions {
                snapshot.answers.insert(question.path(), question.ask(&*self.client).await);
            }
        }
        Err(Status::internal("the inputs kept changing while the plan was made"))
    }

    fn report_failure(&self, key: &Key, inputs: &Inputs, error: &Status) {
        tracing::warn!("{} keeps failing on {key}: {error}", self.controller.name());
        if let Some((cache, object)) = inputs.first().and_then(|cache| Some((cache, cache.get(key)?))) {
            self.recorder.record(Event::warning(&cache.resource, &object.meta, "FailedSync", &error.message));
        }
    }

    /// Creates of generated names are alike, so they start slowly and stop at the first refusal.
    async fn run_stage(&self, steps: Vec<Step>) -> Result<(), Status> {
        let alike = steps.iter().all(|step| step.request.key.name.is_empty());
        let (mut steps, mut outcome) = (steps.into_iter(), Ok(()));
        let mut width = if alike { 1 } else { MAX_REQUESTS_AT_ONCE };
        while steps.len() > 0 && !(alike && outcome.is_err()) {
            let results = join_all(steps.by_ref().take(width).map(|step| self.run_chain(step))).await;
            outcome = outcome.and(results.into_iter().collect());
            width = (width * 4).min(MAX_REQUESTS_AT_ONCE);
        }
        outcome
    }

    async fn run_chain(&self, mut step: Step) -> Result<(), Status> {
        while let Some(next) = step.next.take() {
            self.run_step(std::mem::replace(&mut step, *next)).await?;
        }
        self.run_step(step).await
    }

    async fn run_step(&self, step: Step) -> Result<(), Status> {
        let creates = matches!(step.request.verb, Verb::Create(_)) && step.request.subresource.is_empty();
        let outcome = self.client.call(step.request).await;
        step.counted_in.into_iter().for_each(|series| counts::count(series, outcome.is_ok()));
        match outcome {
            Ok(object) => {
                if let Some(mut event) = step.on_success {
                    event.message = event.message.replace("{name}", &object.meta.key.name);
                    self.recorder.record(event);
                }
                Ok(())
            }
            Err(error) if error.is_not_found() && !creates => Ok(()),
            Err(error) => {
                if let Some(mut event) = step.on_failure.filter(|_| !error.is_conflict() && !is_in_vain(&error)) {
                    event.message += &error.message;
                    self.recorder.record(event);
                }
                Err(error)
            }
        }
    }
}
