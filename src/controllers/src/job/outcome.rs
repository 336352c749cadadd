//! Whether a Job has succeeded or failed.

use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::batch::v1::{Job, JobCondition, JobSpec};

use super::indexes::Indexes;
use super::member::{Failure, Member};
use super::tally::Tally;

pub struct Outcome {
    pub has_failed: bool,
    pub reason: String,
    pub message: String,
}

pub fn condition<'a>(job: &'a Job, kind: &str) -> Option<&'a JobCondition> {
    job.status.or_empty().conditions.or_empty().iter().find(|own| own.type_ == kind && own.status == "True")
}

/// The condition that says how the Job ended, if it has.
pub fn end(job: &Job) -> Option<&JobCondition> {
    condition(job, "Complete").or(condition(job, "Failed"))
}

/// A Job that is suspended, or only now resumed, has none.
pub fn deadline(job: &Job, now: Timestamp) -> Option<Timestamp> {
    let (spec, start) = (job.spec.or_empty(), job.status.or_empty().start_time.as_ref());
    let start = start.filter(|_| condition(job, "Suspended").is_none()).map_or(now, |start| start.0);
    Some(time::after(start, spec.active_deadline_seconds.filter(|_| spec.suspend != Some(true))?))
}

impl Outcome {
    /// The condition that announces the outcome, and the one that follows when the last pod has ended.
    pub fn conditions(&self) -> (&'static str, &'static str) {
        if self.has_failed { ("FailureTarget", "Failed") } else { ("SuccessCriteriaMet", "Complete") }
    }

    pub fn of(job: &Job, members: &[Member], tally: &Tally, now: Timestamp) -> Option<Self> {
        let outcome =
            |has_failed| move |(reason, message): (&str, String)| Self { has_failed, reason: reason.into(), message };
        let announced = |kind| condition(job, kind).map(|it| (it.reason.or_empty(), it.message.or_empty().to_owned()));
        let announced =
            announced("SuccessCriteriaMet").map(outcome(false)).or(announced("FailureTarget").map(outcome(true)));
        announced
            .or_else(|| failure(job, members, tally, now).map(outcome(true)))
            .or_else(|| success(job.spec.or_empty(), members, tally).map(outcome(false)))
    }
}

fn failure(job: &Job, members: &[Member], tally: &Tally, now: Timestamp) -> Option<(&'static str, String)> {
    let spec = job.spec.or_empty();
    let by_policy = members.iter().filter(|member| member.is_tracked()).find_map(|member| match &member.failure {
        Some(Failure::OfJob(message)) => Some(message.clone()),
        _ => None,
    });
    let limit = i64::from(spec.backoff_limit.unwrap_or(6));
    let restarts_in_place = spec.template.spec.or_empty().restart_policy.or_empty() == "OnFailure";
    let restarts: i64 = members.iter().filter(|it| restarts_in_place && it.is_active()).map(Member::restarts).sum();
    let (failed, completed) = (tally.failed_indexes.count(), tally.completed_indexes.count());
    let (reason, message) = if let Some(message) = by_policy {
        return Some(("PodFailurePolicy", message));
    } else if tally.failures() > limit || restarts >= limit.max(1) {
        ("BackoffLimitExceeded", "Job has reached the specified backoff limit")
    } else if deadline(job, now).is_some_and(|deadline| deadline <= now) {
        ("DeadlineExceeded", "Job was active longer than specified deadline")
    } else if spec.max_failed_indexes.is_some_and(|most| failed > most.into()) {
        ("MaxFailedIndexesExceeded", "Job has exceeded the specified maximal number of failed indexes")
    } else if failed > 0 && failed + completed >= spec.completions.unwrap_or(0).into() {
        ("FailedIndexes", "Job has failed indexes")
    } else {
        return None;
    };
    Some((reason, message.into()))
}

fn success(spec: &JobSpec, members: &[Member], tally: &Tally) -> Option<(&'static str, String)> {
    let done = &tally.completed_indexes;
    let met = spec.success_policy.iter().flat_map(|policy| &policy.rules).position(|rule| {
        let named =
            rule.succeeded_indexes.as_ref().map(|text| Indexes::parse(text, spec.completions.unwrap_or(0).into()));
        let have = named.as_ref().map_or(done.count(), |named| named.count_shared(done));
        let needed = rule.succeeded_count.map(i64::from).or(named.map(|named| named.count()));
        have > 0 && needed.is_some_and(|needed| have >= needed)
    });
    if let Some(place) = met {
        return Some(("SuccessPolicy", format!("Matched rules at index {place}")));
    }
    let is_enough = tally.succeeded.total() >= spec.completions.unwrap_or(1).into();
    (is_enough && !members.iter().any(Member::is_active))
        .then(|| ("CompletionsReached", "Reached expected number of succeeded pods".into()))
}
