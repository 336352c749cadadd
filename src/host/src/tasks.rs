//! Long-running components: each is restarted alone when it fails, and shows in the health report.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::block_in_place;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

/// The wait before try number `failures + 1`: `first`, doubling up to `most`.
pub fn back_off(failures: u32, first: Duration, most: Duration) -> Duration {
    first.saturating_mul(1 << failures.saturating_sub(1).min(30)).min(most)
}

/// Runs `work`, and turns a panic into its message.
pub async fn catch_panic<T>(work: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(work).catch_unwind().await.map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("panicked: {}", text.unwrap_or("no message"))
    })
}

/// For a task that uses files between its awaits. If the disk stands still, only that task waits: without this it would
/// hold one of the runtime's few threads, and with it the API and the heartbeats.
pub fn may_block<T>(work: impl Future<Output = T>) -> impl Future<Output = T> {
    let mut work = Box::pin(work);
    poll_fn(move |context| blocking(|| work.as_mut().poll(context)))
}

/// [`may_block`] for one call.
pub fn blocking<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current().map(|runtime| runtime.runtime_flavor()) {
        Ok(RuntimeFlavor::MultiThread) => block_in_place(work),
        _ => work(),
    }
}

#[derive(Clone, Default)]
pub struct Tasks {
    stop: CancellationToken,
    running: TaskTracker,
    /// What is wrong with each component, if anything.
    health: Arc<Mutex<BTreeMap<String, Option<String>>>>,
}

impl Tasks {
    /// Runs what `start` returns until it succeeds or [`Self::stop`] drops it.
    pub fn spawn<F>(&self, name: &str, start: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        self.spawn_boxed(name.to_owned(), Box::new(move || start().boxed()));
    }

    /// [`Self::spawn`] for a task that [`may_block`].
    pub fn spawn_using_files<F>(&self, name: &str, start: impl Fn() -> F + Send + 'static)
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        self.spawn(name, move || may_block(start()));
    }

    fn spawn_boxed(&self, name: String, start: Box<dyn Fn() -> BoxFuture<'static, anyhow::Result<()>> + Send>) {
        const RECOVERED_AFTER: Duration = Duration::from_secs(60);
        let tasks = self.clone();
        self.health.lock().entry(name.clone()).or_default();
        let supervise = async move {
            let mut failures = 0;
            loop {
                let started = Instant::now();
                let problem = match catch_panic(start()).await {
                    Ok(Ok(())) => return,
                    Ok(Err(error)) => format!("{error:#}"),
                    Err(panic) => panic,
                };
                failures = if started.elapsed() > RECOVERED_AFTER { 1 } else { failures + 1 };
                let pause = back_off(failures, Duration::from_millis(100), Duration::from_secs(30));
                tracing::error!("{name} failed and restarts in {pause:?}: {problem}");
                tasks.report(&name, Some(problem));
                sleep(pause).await;
                tasks.report(&name, None);
            }
        };
        self.running.spawn(self.stop.clone().run_until_cancelled_owned(supervise));
    }

    pub fn report(&self, name: &str, problem: Option<String>) {
        self.health.lock().insert(name.to_owned(), problem);
    }

    pub fn health(&self) -> BTreeMap<String, Option<String>> {
        self.health.lock().clone()
    }

    /// Cancelled once the process is stopping.
    pub fn stopping(&self) -> &CancellationToken {
        &self.stop
    }

    pub async fn stop(&self) {
        self.stop.cancel();
        self.running.close();
        self.running.wait().await;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering};

    use super::*;

    #[tokio::test(flavor = "multi_thread", worker_threads = 1)]
    async fn a_task_that_blocks_leaves_its_thread_to_the_others() {
        let (release, released) = std::sync::mpsc::sync_channel(1);
        let blocked = tokio::spawn(may_block(async move {
            tokio::spawn(async move { release.send(()) });
            released.recv_timeout(Duration::from_secs(60))
        }));
        assert_eq!(blocked.await.unwrap(), Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_panic_shows_in_the_report_until_the_restart() {
        static STARTS: AtomicU32 = AtomicU32::new(0);
        let tasks = Tasks::default();
        tasks.spawn("flaky", || async {
            assert!(STARTS.fetch_add(1, Ordering::Relaxed) > 0, "first run");
            std::future::pending().await
        });
        sleep(Duration::from_millis(50)).await;
        assert_eq!(tasks.health()["flaky"].as_deref(), Some("panicked: first run"));
        sleep(Duration::from_secs(1)).await;
        assert_eq!((tasks.health()["flaky"].clone(), STARTS.load(Ordering::Relaxed)), (None, 2));
        tasks.stop().await;
    }
}
