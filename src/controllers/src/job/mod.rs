//! Runs Jobs to their end.

mod cleanup;
mod indexes;
mod member;
mod outcome;
mod staffing;
mod tally;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use cleanup::{FinishedJobs, UntrackedPods};
use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::batch::v1::{Job, JobSpec};
use coracle_api::types::core::v1::Pod;
use coracle_api::{Change, Key, LabelSelector, Meta, Resource, Typed, View, pod};
use coracle_client::driver::{Controller, Plan, Series, Step};
use coracle_client::{Event, Request, Snapshot};
use member::{FINALIZER, Member};
use outcome::Outcome;
pub use outcome::end;
use serde_json::{Value, json};
use staffing::Streak;
use tally::Tally;

use crate::conditions::{self, Condition};
use crate::{ownership, pods};

pub struct Jobs;

fn selector(job: &Job) -> LabelSelector {
    job.spec.or_empty().selector.as_ref().map(LabelSelector::from_typed).unwrap_or_default()
}

fn is_ours(job: &Job) -> bool {
    job.spec.or_empty().managed_by.as_ref().is_none_or(|manager| manager == "kubernetes.io/job-controller")
}

fn release(pod: &Meta) -> Request {
    Request::merge_into(Pod::resource(), pod, json!({"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}}))
}

/// A pod that the Job takes on must be counted like its own.
fn tracking(mut adoption: Request, job: &Meta, snapshot: &Snapshot) -> Request {
    if let coracle_client::Verb::Patch(_, patch) = &mut adoption.verb
        && patch["metadata"]["ownerReferences"].items().iter().any(|owner| owner["uid"] == *job.uid)
        && let Some(pod) =
            snapshot.cache(Pod::resource()).get(&adoption.key).filter(|it| !it.meta.has_finalizer(FINALIZER))
    {
        patch["metadata"]["finalizers"] = pod.meta.finalizers.iter().map(String::as_str).chain([FINALIZER]).collect();
    }
    adoption
}

impl Controller for Jobs {
    fn name(&self) -> &'static str {
        "job-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Job::resource(), Pod::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        ownership::owners_to_wake(resource, change, snapshot, selector)
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let is_running = |job: &View<Job>| is_ours(job) && end(job).is_none() && job.meta().deleted.is_none();
        let Some(job) = snapshot.get(key).filter(is_running) else { return Plan::default() };
        let spec = job.spec.or_empty();
        let members: Vec<_> = match ownership::claim(&job, &selector(&job), snapshot) {
            Ok(own) => own.into_iter().map(|pod| Member::new(pod, spec)).collect(),
            Err(changes) => return Plan::of(changes.into_iter().map(|change| tracking(change, job.meta(), snapshot))),
        };
        let (mut tally, streak) = (Tally::new(&job, &members), Streak::new(&job, &members, snapshot.recall()));
        let outcome = Outcome::of(&job, &members, &tally, now);
        let (mut dismissed, mut recruits, mut wake_at) = (Vec::new(), Vec::new(), None);
        if let Some(outcome) = &outcome {
            tally.close(&members, outcome.has_failed);
            dismissed.extend(members.iter().filter(|member| member.is_active() && tally.is_whole));
        } else if tally.is_whole {
            dismissed = staffing::surplus(spec, &members, &tally);
            // They lose the finalizer first, so that their end is no failure.
            tally.released.extend(dismissed.iter().filter(|member| member.is_tracked()));
            (recruits, wake_at) = staffing::recruits(&job, &members, &tally, &streak, now);
        }

        let mut event = None;
        let report = Request::edit_status(Job::resource(), &job.object, |status| {
            tally.write(status);
            let count = |test: fn(&Member) -> bool| members.iter().filter(|member| test(member)).count();
            let (active, terminating) = (count(Member::is_active), count(Member::is_terminating));
            (status["active"], status["terminating"]) = (active.into(), terminating.into());
            status["ready"] = count(|member| member.is_active() && pod::is_ready(&member.pod)).into();
            if spec.suspend != Some(true) {
                status.or_set("startTime", time::format(now));
            }
            event = match &outcome {
                Some(outcome) => conclude(&job, outcome, active + terminating == 0 && tally.is_settled(), status, now),
                None => follow_suspension(&job, status, now),
            };
        });
        Plan::of(report.map(|request| Step { on_success: event, ..request.into() }))
            .then(tally.released.iter().map(|member| release(member.pod.meta())))
            .then(dismissed.iter().map(|member| pods::delete(&job, &member.pod)))
            .then(
                recruits
                    .into_iter()
                    .map(|pod| Step { counted_in: Some(creations(spec, &tally)), ..pods::create(&job, pod) }),
            )
            .waking_at(wake_at)
            .waking_at(outcome::deadline(&job, now).filter(|_| outcome.is_none()))
            .remembering(streak)
    }
}

fn creations(spec: &JobSpec, tally: &Tally) -> Series {
    let reason = match tally.failures() {
        0 => "new",
        _ if member::awaits_termination(spec) => "recreate_failed",
        _ => "recreate_terminating_or_failed",
    };
    Series { metric: "job_controller_job_pods_creation", help: "Pods that Jobs have created, by why", reason }
}

fn set_condition(status: &mut Value, condition: Condition, now: Timestamp) {
    let stored = condition.set(status, now);
    stored["lastProbeTime"] = stored["lastTransitionTime"].clone();
}

/// Announces the outcome at once, and ends the Job when nothing of it runs or is left to count.
fn conclude(job: &View<Job>, outcome: &Outcome, is_quiet: bool, status: &mut Value, now: Timestamp) -> Option<Event> {
    let ((announcement, end), Outcome { reason, message, .. }) = (outcome.conditions(), outcome);
    set_condition(status, Condition::new(announcement, true, reason, message), now);
    if !is_quiet {
        return None;
    }
    set_condition(status, Condition::new(end, true, reason, message), now);
    status.or_set("startTime", time::format(now));
    if outcome.has_failed {
        return Some(Event::warning(Job::resource(), job.meta(), reason, message));
    }
    status["completionTime"] = time::format(now).max(status["startTime"].text().to_owned()).into();
    Some(Event::normal(Job::resource(), job.meta(), "Completed", "Job completed"))
}

fn follow_suspension(job: &View<Job>, status: &mut Value, now: Timestamp) -> Option<Event> {
    let suspend = job.spec.or_empty().suspend == Some(true);
    if suspend == conditions::holds(status, "Suspended") {
        return None;
    }
    let (reason, event, message) =
        if suspend { ("JobSuspended", "Suspended", "Job suspended") } else { ("JobResumed", "Resumed", "Job resumed") };
    set_condition(status, Condition::new("Suspended", suspend, reason, message), now);
    if !suspend {
        status["startTime"] = time::format(now).into();
    }
    Some(Event::normal(Job::resource(), job.meta(), event, message))
}
