//! What to do next for a pod.

use std::time::Duration;

use coracle_api::access::OrEmpty;
use coracle_api::time::Timestamp;
use coracle_runtime::ContainerLabels;

use super::{Situation, quick_exits_after, restart_time};

/// Even a forced deletion lets a container hear its stop signal.
const MIN_GRACE_SECONDS: i64 = 2;
/// The current attempt, and the one that `logs --previous` shows.
const ATTEMPTS_KEPT: usize = 2;

#[derive(Debug, PartialEq)]
pub enum Step {
    RunSandbox,
    Start(ContainerLabels),
    Stop { id: String, name: String, grace: Duration },
    Remove { id: String },
    StopSandbox,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub wake_at: Option<Timestamp>,
}

impl Situation<'_> {
    pub(super) fn plan(&self) -> Plan {
        let mut plan = Plan::default();
        let (spec, is_over) = (self.pod.spec.or_empty(), self.is_over());
        let grace =
            self.pod.metadata.deletion_grace_period_seconds.or(spec.termination_grace_period_seconds).unwrap_or(30);
        for state in self.running() {
            let is_outdated = self
                .containers()
                .iter()
                .any(|own| own.name == state.labels.name && own.image.or_empty() != state.labels.image);
            if self.terminating || is_outdated || coracle_api::pod::is_finished(self.pod) {
                let grace = Duration::from_secs(grace.clamp(MIN_GRACE_SECONDS, u32::MAX.into()) as u64);
                plan.steps.push(Step::Stop { id: state.id.clone(), name: state.labels.name.clone(), grace });
            }
        }
        for container in self.init_containers().iter().chain(self.containers()) {
            plan.steps
                .extend(self.attempts(container).skip(ATTEMPTS_KEPT).map(|old| Step::Remove { id: old.id.clone() }));
        }
        let mut is_time = |wait_until: Option<Timestamp>| {
            let ahead = wait_until.filter(|time| *time > self.now);
            plan.wake_at = plan.wake_at.into_iter().chain(ahead).min();
            ahead.is_none()
        };
        let retry_at = |name: &str| self.setbacks.get(name).map(|setback| setback.retry_at);
        if is_over {
            plan.steps.extend((self.sandbox.running || self.sandbox.needs_stopping).then_some(Step::StopSandbox));
        } else if !self.sandbox.running {
            plan.steps.extend(is_time(retry_at("")).then_some(Step::RunSandbox));
        } else {
            for container in self.due() {
                let last = self.attempts(container).next();
                if is_time(retry_at(&container.name).max(last.and_then(restart_time))) {
                    plan.steps.push(Step::Start(ContainerLabels {
                        name: container.name.clone(),
                        image: container.image.or_empty().into(),
                        attempt: last.map_or(0, |last| last.labels.attempt + 1),
                        quick_exits: last.map_or(0, quick_exits_after),
                        ..ContainerLabels::default()
                    }));
                }
            }
        }
        plan
    }
}
