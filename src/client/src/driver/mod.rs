//! The one loop behind every controller: queueing, fresh reads, back-off, timers and events.

mod plan;
mod queue;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::time::{self, Timestamp};
use coracle_api::{Change, Key, Resource, Status};
use coracle_host::tasks::{Tasks, back_off, catch_panic};
use futures::StreamExt;
use futures::future::join_all;
use parking_lot::Mutex;
pub use plan::{Plan, Step};
use queue::Queue;

use crate::{Cache, Caches, Client, Recorder, Snapshot, Verb};

const WORKERS: usize = 16;
const MAX_REQUESTS_AT_ONCE: usize = 64;

/// A pure planner. It keeps no state, and a wake-up says nothing of what changed.
pub trait Controller: Send + Sync {
    /// Also the source of its events.
    fn name(&self) -> &'static str;

    /// The collections that it reads.
    fn inputs(&self) -> Vec<&'static Arc<Resource>>;

    /// The keys to plan again after a change to an input. At the start, every object counts as new.
    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key>;

    /// `snapshot` holds every write that was acknowledged before this call, the controller's own among them.
    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan;
}

/// Runs `controller` until `tasks` stop. `client` carries its identity.
pub fn start(controller: Arc<dyn Controller>, client: Arc<dyn Client>, caches: &Caches, tasks: &Tasks) {
    let name = controller.name();
    let driver = Arc::new(Driver {
        inputs: controller.inputs().into_iter().map(|resource| caches.of(resource)).collect(),
        recorder: Recorder::start(client.clone(), name, "", tasks),
        caches: caches.clone(),
        failures: Mutex::default(),
        controller,
        client,
    });
    tasks.spawn(name, move || driver.clone().run());
}

struct Driver {
    controller: Arc<dyn Controller>,
    client: Arc<dyn Client>,
    caches: Caches,
    inputs: Arc<[Arc<Cache>]>,
    recorder: Recorder,
    /// How often in a row each key has failed, and why it last did.
    failures: Mutex<HashMap<Key, (u32, Status)>>,
}

impl Driver {
    async fn run(self: Arc<Self>) -> anyhow::Result<()> {
        let (queue, mut subscriptions) = (Arc::new(Queue::default()), Vec::new());
        self.caches.caught_up(&self.inputs).await?;
        for cache in self.inputs.iter() {
            let (controller, queue, resource) = (self.controller.clone(), queue.clone(), cache.resource.clone());
            let snapshot = Snapshot::over(self.inputs.clone());
            let wake = move |change: &Change| {
                controller.wakes(&resource, change, &snapshot).into_iter().for_each(|key| queue.add(key))
            };
            subscriptions.push(cache.subscribe(wake.clone()));
            cache.list("").into_iter().for_each(|object| wake(&Change { before: None, object, deleted: false }));
        }
        let keys = futures::stream::repeat(()).then(|()| queue.next());
        keys.for_each_concurrent(WORKERS, async |key| {
            let again = self.work_on(&key).await;
            queue.done(key, again);
        })
        .await;
        Ok(())
    }

    /// Returns when to plan again.
    async fn work_on(&self, key: &Key) -> Option<Duration> {
        let (failures, last_failure) = self.failures.lock().remove(key).unzip();
        let attempt = async {
            let snapshot = Snapshot { last_failure, ..self.caches.caught_up(&self.inputs).await? };
            let plan = self.controller.plan(key, &snapshot, time::now());
            for stage in plan.stages {
                self.run_stage(stage).await?;
            }
            Ok(plan.wake_at)
        };
        let outcome = catch_panic(attempt).await.unwrap_or_else(|panic| Err(Status::internal(panic)));
        // A worker that never waits would starve the other tasks of its thread.
        tokio::task::consume_budget().await;
        match outcome {
            Ok(wake_at) => wake_at.map(|deadline| time::until(deadline, time::now())),
            Err(error) => {
                let failures = failures.unwrap_or(0) + 1;
                // Losing a race once or twice is normal.
                if failures > 3 && failures.is_power_of_two() {
                    tracing::warn!("{} keeps failing on {key}: {error}", self.controller.name());
                }
                self.failures.lock().insert(key.clone(), (failures, error));
                Some(back_off(failures, Duration::from_millis(5), Duration::from_secs(300)))
            }
        }
    }

    /// Creates of generated names are alike, so they start slowly and stop at the first refusal.
    async fn run_stage(&self, steps: Vec<Step>) -> Result<(), Status> {
        let alike = steps.iter().all(|step| step.request.key.name.is_empty());
        let (mut steps, mut outcome) = (steps.into_iter(), Ok(()));
        let mut width = if alike { 1 } else { MAX_REQUESTS_AT_ONCE };
        while steps.len() > 0 && !(alike && outcome.is_err()) {
            let results = join_all(steps.by_ref().take(width).map(|step| self.run_step(step))).await;
            outcome = outcome.and(results.into_iter().collect());
            width = (width * 4).min(MAX_REQUESTS_AT_ONCE);
        }
        outcome
    }

    async fn run_step(&self, step: Step) -> Result<(), Status> {
        let creates = matches!(step.request.verb, Verb::Create(_)) && step.request.subresource.is_empty();
        match self.client.call(step.request).await {
            Ok(object) => {
                if let Some(mut event) = step.on_success {
                    event.message = event.message.replace("{name}", &object.meta.key.name);
                    self.recorder.record(event);
                }
                Ok(())
            }
            Err(error) if error.is_not_found() && !creates => Ok(()),
            Err(error) => {
                if let Some(mut event) = step.on_failure.filter(|_| !error.is_conflict()) {
                    event.message += &error.message;
                    self.recorder.record(event);
                }
                Err(error)
            }
        }
    }
}
