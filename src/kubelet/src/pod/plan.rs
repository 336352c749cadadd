//! What to do next for a pod.

use std::time::Duration;

use coracle_api::access::OrEmpty;
use coracle_api::pod::is_sidecar;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::Container;
use coracle_runtime::{ContainerLabels, ContainerState};

use super::situation::{Situation, quick_exits_after, restart_time};

/// Even a forced deletion lets a container hear its stop signal.
pub const MIN_GRACE: Duration = Duration::from_secs(2);
/// The current attempt, and the one that `logs --previous` shows.
const ATTEMPTS_KEPT: usize = 2;

#[derive(Debug, PartialEq)]
pub enum Step {
    RunSandbox,
    Start(ContainerLabels),
    Stop {
        id: String,
        name: String,
        grace: Duration,
        message: String,
    },
    /// Begins the preStop hook of a sidecar whose turn to stop has not come.
    Forewarn {
        id: String,
        name: String,
    },
    Remove {
        id: String,
    },
    StopSandbox,
}

#[derive(Debug, Default, PartialEq)]
pub struct Plan {
    pub steps: Vec<Step>,
    pub wake_at: Option<Timestamp>,
}

impl Situation<'_> {
    /// Sidecars outlast the containers that they serve, and stop one by one, the last first.
    fn stops(&self) -> Vec<Step> {
        let (pod, metadata) = (self.pod.spec.or_empty(), &self.pod.metadata);
        let last_sidecar =
            self.running().next_back().filter(|_| !self.has_work()).map(|(container, _)| &container.name);
        let stop = |(container, state): (&Container, &ContainerState)| {
            let (name, mut seconds) =
                (&container.name, metadata.deletion_grace_period_seconds.or(pod.termination_grace_period_seconds));
            let is_ephemeral = self.ephemeral.iter().any(|own| own.name == *name);
            let message = if last_sidecar == Some(name) {
                seconds = metadata
                    .deletion_timestamp
                    .as_ref()
                    .map(|deadline| deadline.0.duration_since(self.now).as_secs())
                    .or(seconds);
                format!("Stopping container {name}")
            } else if is_ephemeral {
                (self.is_ending() || !self.has_work()).then(|| format!("Stopping container {name}"))?
            } else if self.is_ending() && is_sidecar(container) {
                let hook = container.lifecycle.as_ref().and_then(|hooks| hooks.pre_stop.as_ref());
                return hook.map(|_| Step::Forewarn { id: state.id.clone(), name: name.clone() });
            } else if self.is_ending() {
                format!("Stopping container {name}")
            } else if let Some(failure) = self.health(container, state).failure {
                seconds = failure.grace_seconds.or(seconds);
                format!("Container {name} {}, will be restarted", failure.why)
            } else {
                (container.image.or_empty() != state.labels.image)
                    .then(|| format!("Container {name} definition changed, will be restarted"))?
            };
            let seconds = self.is_forced.then_some(0).or(self.ending.and_then(|it| it.grace_seconds)).or(seconds);
            let grace = Duration::from_secs(seconds.unwrap_or(30).clamp(0, u32::MAX.into()) as u64).max(MIN_GRACE);
            Some(Step::Stop { id: state.id.clone(), name: name.clone(), grace, message })
        };
        self.running().chain(self.running_ephemeral()).filter_map(stop).collect()
    }

    pub(super) fn plan(&self) -> Plan {
        let mut plan = Plan { steps: self.stops(), wake_at: self.deadline().filter(|_| !self.is_ending()) };
        for container in self.all() {
            plan.steps
                .extend(self.attempts(container).skip(ATTEMPTS_KEPT).map(|old| Step::Remove { id: old.id.clone() }));
        }
        let mut is_time = |wait_until: Option<Timestamp>| {
            let ahead = wait_until.filter(|time| *time > self.now);
            plan.wake_at = plan.wake_at.into_iter().chain(ahead).min();
            ahead.is_none()
        };
        let retry_at = |name: &str| self.setbacks.get(name).map(|setback| setback.retry_at);
        if self.is_over() {
            plan.steps.extend((self.sandbox.running || self.sandbox.needs_stopping).then_some(Step::StopSandbox));
        } else if !self.sandbox.running {
            plan.steps.extend(is_time(retry_at("")).then_some(Step::RunSandbox));
        } else {
            for container in self.due() {
                let (last, alike) = (self.attempts(container).next(), self.last_of_same_image(container));
                if is_time(retry_at(&container.name).max(alike.and_then(|last| restart_time(last, self.now)))) {
                    plan.steps.push(Step::Start(ContainerLabels {
                        name: container.name.clone(),
                        image: container.image.or_empty().into(),
                        attempt: last.map_or(0, |last| last.labels.attempt + 1),
                        quick_exits: alike.map_or(0, quick_exits_after),
                        ..ContainerLabels::default()
                    }));
                }
            }
        }
        plan
    }
}
