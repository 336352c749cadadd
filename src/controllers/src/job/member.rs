//! What one pod means to its Job.

use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::batch::v1::{JobSpec, PodFailurePolicyRule};
use coracle_api::types::core::v1::{ContainerStatus, Pod};
use coracle_api::{View, pod};

use crate::pods::phase;

/// A pod stays until its end is in the Job's status.
pub const FINALIZER: &str = "batch.kubernetes.io/job-tracking";
pub const INDEX: &str = "batch.kubernetes.io/job-completion-index";
pub const FAILURES: &str = "batch.kubernetes.io/job-index-failure-count";
pub const IGNORED_FAILURES: &str = "batch.kubernetes.io/job-index-ignored-failure-count";

#[derive(Clone, PartialEq)]
pub enum Failure {
    Counted,
    Ignored,
    OfIndex,
    /// With the message for the Job's condition.
    OfJob(String),
}

pub struct Member {
    pub pod: View<Pod>,
    /// Absent unless the Job is indexed and the index is in range.
    pub index: Option<i64>,
    pub failure: Option<Failure>,
}

pub fn is_indexed(spec: &JobSpec) -> bool {
    spec.completion_mode.or_empty() == "Indexed"
}

/// Whether a pod that is being deleted keeps its place until it has ended.
pub fn awaits_termination(spec: &JobSpec) -> bool {
    spec.pod_replacement_policy.or_empty() == "Failed" || spec.pod_failure_policy.is_some()
}

fn number(pod: &Pod, annotation: &str) -> Option<i64> {
    pod.metadata.annotations.or_empty().get(annotation)?.parse::<i32>().ok().filter(|it| *it >= 0).map(i64::from)
}

fn container_statuses(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let status = pod.status.or_empty();
    status.container_statuses.or_empty().iter().chain(status.init_container_statuses.or_empty())
}

impl Member {
    pub fn new(pod: View<Pod>, spec: &JobSpec) -> Self {
        let in_range = |index: &i64| is_indexed(spec) && *index < spec.completions.unwrap_or(0).into();
        let is_given_up = pod.meta().deleted.is_some() && !awaits_termination(spec) && phase(&pod) != "Succeeded";
        let failure = (phase(&pod) == "Failed" || is_given_up).then(|| {
            let rules = spec.pod_failure_policy.iter().flat_map(|policy| &policy.rules);
            rules.enumerate().find_map(|(place, rule)| judge(&pod, rule, place)).unwrap_or(Failure::Counted)
        });
        Self { index: number(&pod, INDEX).filter(in_range), failure, pod }
    }

    pub fn uid(&self) -> &str {
        &self.pod.meta().uid
    }

    pub fn is_tracked(&self) -> bool {
        self.pod.meta().has_finalizer(FINALIZER)
    }

    pub fn has_succeeded(&self) -> bool {
        phase(&self.pod) == "Succeeded"
    }

    pub fn is_active(&self) -> bool {
        pod::is_active(&self.pod)
    }

    pub fn is_terminating(&self) -> bool {
        self.pod.meta().deleted.is_some() && !pod::is_finished(&self.pod)
    }

    pub fn restarts(&self) -> i64 {
        container_statuses(&self.pod).map(|status| i64::from(status.restart_count)).sum()
    }

    /// The counted and the ignored failures of its index, its own included.
    pub fn index_failures(&self) -> (i64, i64) {
        let [counted, ignored] = [FAILURES, IGNORED_FAILURES].map(|name| number(&self.pod, name).unwrap_or(0));
        match self.failure {
            None => (counted, ignored),
            Some(Failure::Ignored) => (counted, ignored + 1),
            Some(_) => (counted + 1, ignored),
        }
    }

    /// How often its index has failed, whether that counted or not.
    pub fn index_attempts(&self) -> i64 {
        let (counted, ignored) = self.index_failures();
        counted + ignored
    }

    /// The best record of when it ended. It never depends on the clock, so a restart cannot prolong a back-off.
    pub fn ended_at(&self) -> Timestamp {
        let finished =
            |status: &ContainerStatus| Some(status.state.or_empty().terminated.as_ref()?.finished_at.as_ref()?.0);
        let of_containers: Option<Vec<_>> = container_statuses(&self.pod).map(finished).collect();
        let asked_to_stop = self.pod.meta().deleted.map(|deadline| {
            time::after(deadline, self.pod.metadata.deletion_grace_period_seconds.unwrap_or(0).saturating_neg())
        });
        let unready = pod::condition(&self.pod, "Ready").filter(|ready| ready.status == "False");
        of_containers
            .and_then(|times| times.into_iter().max())
            .or(asked_to_stop)
            .or(unready.and_then(|ready| Some(ready.last_transition_time.as_ref()?.0)))
            .unwrap_or(self.pod.meta().created)
    }
}

/// `None` if the rule does not match.
fn judge(pod: &View<Pod>, rule: &PodFailurePolicyRule, place: usize) -> Option<Failure> {
    let key = &pod.meta().key;
    let finding = if let Some(codes) = &rule.on_exit_codes {
        container_statuses(pod).find_map(|container| {
            let code = container.state.or_empty().terminated.as_ref()?.exit_code;
            let is_meant = codes.container_name.as_ref().is_none_or(|name| *name == container.name);
            (is_meant && code != 0 && codes.values.contains(&code) == (codes.operator == "In"))
                .then(|| format!("Container {} for pod {key} failed with exit code {code}", container.name))
        })?
    } else {
        let pattern = rule.on_pod_conditions.or_empty().iter().find(|pattern| {
            pod::condition(pod, &pattern.type_).is_some_and(|condition| condition.status == pattern.status)
        })?;
        format!("Pod {key} has condition {}", pattern.type_)
    };
    Some(match rule.action.as_str() {
        "Ignore" => Failure::Ignored,
        "FailIndex" => Failure::OfIndex,
        "FailJob" => Failure::OfJob(format!("{finding} matching FailJob rule at index {place}")),
        _ => Failure::Counted,
    })
}
