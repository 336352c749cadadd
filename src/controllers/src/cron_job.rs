//! Starts a CronJob's Jobs. Of the times that were missed, only the last is made up for.

use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::schedule::{self, Schedule, TimeZone};
use coracle_api::time::{self, Timestamp};
use coracle_api::types::batch::v1::{CronJob, Job};
use coracle_api::{Change, Key, Resource, Typed, View};
use coracle_client::driver::{Controller, Plan, Step};
use coracle_client::{DeleteOptions, Event, Request, Snapshot};
use serde_json::{Value, json};

use crate::{job, ownership};

const SCHEDULED_FOR: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
/// After the clock is set back by less, no time runs twice. After more, the schedule goes on from the new time.
const MAX_SECONDS_AHEAD: i64 = 86_400;

pub struct CronJobs {
    /// For those that name none.
    pub local_zone: TimeZone,
}

impl Controller for CronJobs {
    fn name(&self) -> &'static str {
        "cronjob-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![CronJob::resource(), Job::resource()]
    }

    fn follows_calendar(&self) -> bool {
        true
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        let key = &change.object.meta.key;
        if resource.kind == "CronJob" {
            return vec![key.clone()];
        }
        let owners = change.versions().filter_map(|job| job.meta.controller());
        owners.filter(|owner| owner.kind == "CronJob").map(|owner| key.sibling(&owner.name)).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(cron) = snapshot.get::<CronJob>(key) else { return Plan::default() };
        let (spec, owned) = (cron.spec.or_empty(), snapshot.cache(Job::resource()).owned_by(&cron.meta().uid));
        let mut jobs: Vec<View<Job>> =
            owned.iter().filter(|job| job.meta.key.namespace == key.namespace).filter_map(View::of).collect();
        let is_credible = |time: &Timestamp| *time < time::after(now, MAX_SECONDS_AHEAD);
        jobs.sort_by_key(|job| (is_credible(&job.meta().created), job.meta().created));
        // A Job that was started by hand has no say in the concurrency policy.
        let is_active = |job: &&View<Job>| job::end(job).is_none() && scheduled_for(job).is_some();
        let active: Vec<_> = jobs.iter().filter(is_active).collect();
        let recorded = cron.status.or_empty().last_schedule_time.as_ref().map(|time| time.0);
        let last =
            jobs.iter().filter_map(|job| scheduled_for(job)).chain(recorded).max_by_key(|it| (is_credible(it), *it));

        // The status comes first, since it must outlast the Jobs that are pruned.
        let report =
            Request::edit_status(CronJob::resource(), &cron.object, |status| report(status, &jobs, &active, last));
        let plan = Plan::of(report).noting(departures(&cron, &jobs));
        if cron.meta().deleted.is_some() {
            return plan;
        }
        let limits = [("Complete", spec.successful_jobs_history_limit), ("Failed", spec.failed_jobs_history_limit)];
        let pruned = limits.into_iter().flat_map(|(end, limit)| {
            let ended = jobs.iter().rev().filter(move |job| job::end(job).is_some_and(|own| own.type_ == end));
            ended.filter(|job| job.meta().deleted.is_none()).skip(limit.map_or(usize::MAX, |limit| limit as usize))
        });
        let plan = plan.then(pruned.map(|job| delete(&cron, job)));
        if spec.suspend == Some(true) {
            return plan;
        }
        let warn = |reason, message: String| [Event::warning(CronJob::resource(), cron.meta(), reason, message)];
        let zone = spec.time_zone.as_deref().map_or(Ok(self.local_zone.clone()), schedule::time_zone);
        let (schedule, zone) = match (spec.schedule.parse::<Schedule>(), zone) {
            (Ok(schedule), Ok(zone)) => (schedule, zone),
            (Err(why), _) => return plan.noting(warn("UnparseableSchedule", why)),
            (_, Err(why)) => return plan.noting(warn("UnknownTimeZone", why)),
        };
        let since = Some(last.unwrap_or(cron.meta().created)).filter(is_credible).unwrap_or(time::after(now, -60));
        let due = schedule.latest(since, now, &zone);
        let plan = plan.waking_at(schedule.next(due.unwrap_or(since), &zone));
        let Some(due) = due else { return plan };
        let name = format!("{}-{}", key.name, due.as_second() / 60);
        if spec
            .starting_deadline_seconds
            .is_some_and(|patience| time::after(due, patience) < time::whole_seconds(now).0)
        {
            return plan.noting(warn("MissSchedule", format!("Missed scheduled time to start a job: {due}")));
        } else if snapshot.cache(Job::resource()).get(&key.sibling(&name)).is_some() {
            return plan;
        }
        let plan = match spec.concurrency_policy.or_empty() {
            "Forbid" if !active.is_empty() => {
                let message = "Not starting job because prior execution is running and concurrency policy is Forbid";
                return plan.noting([Event::normal(CronJob::resource(), cron.meta(), "JobAlreadyActive", message)]);
            }
            "Replace" => plan.then(active.iter().map(|job| delete(&cron, job))),
            _ => plan,
        };
        plan.then([create(&cron, &name, due.display_with_offset(zone.to_offset(due)).to_string())])
    }
}

fn scheduled_for(job: &Job) -> Option<Timestamp> {
    time::parse(job.metadata.annotations.or_empty().get(SCHEDULED_FOR)?)
}

/// What has become of the Jobs that the status still lists as active.
fn departures(cron: &View<CronJob>, jobs: &[View<Job>]) -> impl Iterator<Item = Event> {
    cron.status.or_empty().active.or_empty().iter().filter_map(|listed| {
        let name = listed.name.or_empty();
        let (reason, message) = match jobs.iter().find(|job| job.metadata.uid == listed.uid) {
            Some(job) => ("SawCompletedJob", format!("Saw completed job: {name}, condition: {}", job::end(job)?.type_)),
            None => ("MissingJob", format!("Active job went missing: {name}")),
        };
        Some(Event::normal(CronJob::resource(), cron.meta(), reason, message))
    })
}

fn report(status: &mut Value, jobs: &[View<Job>], active: &[&View<Job>], last: Option<Timestamp>) {
    let reference = |job: &&View<Job>| {
        let meta = job.meta();
        json!({"apiVersion": "batch/v1", "kind": "Job", "namespace": *meta.key.namespace, "name": *meta.key.name, "uid": meta.uid})
    };
    let completions = jobs.iter().filter_map(|job| Some(job.status.or_empty().completion_time.as_ref()?.0));
    let success = completions.max().max(time::parse(status["lastSuccessfulTime"].text()));
    *status = json!({
        "active": Vec::from_iter(active.iter().map(reference)),
        "lastScheduleTime": last.map(time::format), "lastSuccessfulTime": success.map(time::format),
    });
}

fn create(cron: &View<CronJob>, name: &str, scheduled_for: String) -> Step {
    let template = cron.object.value()["spec"]["jobTemplate"].take();
    let mut metadata = json!({
        "name": name, "namespace": *cron.meta().key.namespace, "ownerReferences": [ownership::controller_reference(cron)],
        "labels": template["metadata"]["labels"], "annotations": template["metadata"]["annotations"],
    });
    metadata["annotations"].put(SCHEDULED_FOR, scheduled_for.into());
    Request::create(Job::resource(), json!({"metadata": metadata, "spec": template["spec"]}))
        .announced(Event::normal(CronJob::resource(), cron.meta(), "SuccessfulCreate", "Created job {name}"))
        .or_warn(Event::warning(CronJob::resource(), cron.meta(), "FailedCreate", "Error creating job: "))
}

fn delete(cron: &View<CronJob>, job: &View<Job>) -> Step {
    Request::delete(Job::resource(), job.meta(), DeleteOptions::in_background())
        .announced(Event::normal(CronJob::resource(), cron.meta(), "SuccessfulDelete", "Deleted job {name}"))
        .or_warn(Event::warning(CronJob::resource(), cron.meta(), "FailedDelete", "Error deleting job: "))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    fn world(spec: Value) -> World {
        let spec =
            with(json!({"schedule": "*/10 * * * *", "jobTemplate": {"spec": {"template": template("a")}}}), spec);
        World::new(&[object("batch/v1/CronJob/tick", json!({"spec": spec}))])
    }

    fn advance(world: &mut World, minute: i64) -> Plan {
        world.now = minute * 60;
        world.settle(&CronJobs { local_zone: TimeZone::UTC }, &Key::new("ns", "tick"))
    }

    #[test]
    fn a_clock_that_jumps_years_starts_one_job_and_one_that_goes_back_resumes_the_schedule() {
        let mut world = world(json!({}));
        assert_eq!(advance(&mut world, 30_000_005).wake_at, Some(at(30_000_010 * 60)));
        advance(&mut world, 25);
        assert_eq!(world.names("Job"), ["tick-30000000"]);
        advance(&mut world, 30);
        advance(&mut world, 31);
        assert_eq!(world.names("Job"), ["tick-30000000", "tick-30"]);
    }

    #[test]
    fn the_policy_decides_about_a_job_that_still_runs() {
        let cases = [("Allow", vec!["tick-10", "tick-20"]), ("Forbid", vec!["tick-10"]), ("Replace", vec!["tick-20"])];
        for (policy, expected) in cases {
            let mut world = world(json!({"concurrencyPolicy": policy}));
            advance(&mut world, 10);
            advance(&mut world, 20);
            assert_eq!(world.names("Job"), expected);
            assert_eq!(world.all("CronJob")[0]["status"]["active"].items().len(), expected.len());
        }
    }

    #[test]
    fn a_pruned_job_does_not_run_again() {
        let mut world = world(json!({"successfulJobsHistoryLimit": 0}));
        advance(&mut world, 10);
        world.edit("Job", "", json!({"status": {"conditions": [{"type": "Complete", "status": "True"}]}}));
        advance(&mut world, 11);
        assert_eq!(world.names("Job"), [""; 0]);
    }

    #[test]
    fn an_active_job_that_is_deleted_is_announced() {
        let mut world = world(json!({}));
        advance(&mut world, 10);
        world.objects.retain(|it| it["kind"] != "Job");
        let plan = world.plan(&CronJobs { local_zone: TimeZone::UTC }, &Key::new("ns", "tick"));
        assert_eq!(plan.events[0].reason, "MissingJob");
    }

    #[test]
    fn a_late_start_is_skipped_and_the_zone_counts() {
        let mut world =
            world(json!({"schedule": "0 6 * * *", "timeZone": "Asia/Kolkata", "startingDeadlineSeconds": 60}));
        assert_eq!(advance(&mut world, 32).events[0].reason, "MissSchedule");
        advance(&mut world, 24 * 60 + 30);
        assert_eq!(world.all("Job")[0]["metadata"]["annotations"][SCHEDULED_FOR], "1970-01-02T06:00:00+05:30");
    }
}
