//! Runs a container's probes for as long as it lives.

use std::collections::HashMap;
use std::time::Duration;

use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Container, Probe};
use tokio::sync::watch;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};

use super::actions::Target;

/// What probes and hooks have found of one run of a container.
#[derive(Clone, Debug, PartialEq)]
pub struct Health {
    pub started: bool,
    pub ready: bool,
    /// It must be stopped.
    pub failure: Option<Failure>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    /// Such as `failed liveness probe`.
    pub why: &'static str,
    /// Instead of the pod's.
    pub grace_seconds: Option<i64>,
}

/// By container id.
pub type Findings = HashMap<String, Health>;

impl Health {
    /// Before any probe has run.
    pub fn initial(container: &Container) -> Self {
        Self { started: container.startup_probe.is_none(), ready: container.readiness_probe.is_none(), failure: None }
    }
}

pub struct Prober {
    pub target: Target,
    pub started_at: Timestamp,
    pub findings: watch::Sender<Findings>,
    /// Records an `Unhealthy` event.
    pub warn: Box<dyn Fn(String) + Send + Sync>,
    /// Records a `ProbeWarning` event.
    pub caution: Box<dyn Fn(String) + Send + Sync>,
}

impl Prober {
    pub async fn run(self, known: Health) {
        let container = &self.target.container;
        if let Some(probe) = container.startup_probe.as_ref().filter(|_| !known.started) {
            if !self.next_verdict("Startup", probe, None).await {
                return self.condemn("failed startup probe", probe);
            }
            self.update(|health| health.started = true);
        }
        let readiness = async {
            let mut ready = known.ready;
            while let Some(probe) = &container.readiness_probe {
                ready = self.next_verdict("Readiness", probe, Some(ready)).await;
                self.update(|health| health.ready = ready);
                sleep(period(probe)).await;
            }
        };
        let liveness = async {
            if let Some(probe) = &container.liveness_probe {
                self.next_verdict("Liveness", probe, Some(true)).await;
                self.condemn("failed liveness probe", probe);
            }
        };
        tokio::join!(readiness, liveness);
    }

    fn update(&self, edit: impl FnOnce(&mut Health)) {
        self.findings.send_modify(|all| all.get_mut(&self.target.id).map_or((), edit));
    }

    fn condemn(&self, why: &'static str, probe: &Probe) {
        self.update(|health| {
            health.failure = Some(Failure { why, grace_seconds: probe.termination_grace_period_seconds })
        });
    }

    /// Probes until enough results in a row agree on a verdict other than the `standing` one.
    async fn next_verdict(&self, kind: &str, probe: &Probe, standing: Option<bool>) -> bool {
        // The clock may have been set back since the start.
        let started = self.started_at.min(time::now());
        sleep(time::until(time::after(started, probe.initial_delay_seconds.unwrap_or(0).into()), time::now())).await;
        let limit = seconds(probe.timeout_seconds);
        let (mut ticks, mut last_passed, mut streak) = (interval(period(probe)), true, 0_i32);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let result = timeout(limit, self.target.probe(probe))
                .await
                .unwrap_or_else(|_| Err(anyhow::anyhow!("timed out after {limit:?}")));
            if let Ok(Some(warning)) = &result {
                (self.caution)(format!("{kind} probe warning: {warning}"));
            }
            let passed = result.inspect_err(|error| (self.warn)(format!("{kind} probe failed: {error:#}"))).is_ok();
            streak = if passed == last_passed { streak.saturating_add(1) } else { 1 };
            last_passed = passed;
            let threshold = if passed { probe.success_threshold } else { probe.failure_threshold };
            if Some(passed) != standing && streak >= threshold.unwrap_or(1) {
                return passed;
            }
        }
    }
}

fn seconds(count: Option<i32>) -> Duration {
    Duration::from_secs(count.unwrap_or(1).max(1) as u64)
}

fn period(probe: &Probe) -> Duration {
    seconds(probe.period_seconds)
}
