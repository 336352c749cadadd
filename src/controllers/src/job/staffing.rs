//! Which pods a running Job should gain and lose.

use std::collections::{BTreeSet, HashSet};

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::batch::v1::{Job, JobSpec};
use coracle_api::{Typed, View};
use serde_json::{Value, json};

use super::member::{self, FAILURES, FINALIZER, IGNORED_FAILURES, INDEX, Member, is_indexed};
use super::tally::Tally;
use crate::pods::{self, BURST, phase};

/// More failures than this make the wait no longer.
const FAILURES_TO_LONGEST_WAIT: usize = 7;

fn retry_at(last_failure: Timestamp, failures: usize) -> Timestamp {
    time::after(last_failure, (5 << failures.min(FAILURES_TO_LONGEST_WAIT)).min(600))
}

/// The failures since the last success. It is remembered, since a deleted pod is gone once it is counted.
#[derive(Clone, Default)]
pub struct Streak {
    job: String,
    last_success: Option<Timestamp>,
    failures: BTreeSet<(Timestamp, String)>,
}

impl Streak {
    pub fn new(job: &View<Job>, members: &[Member], earlier: Option<&Self>) -> Self {
        let uid = &job.meta().uid;
        let mut streak =
            earlier.filter(|it| it.job == *uid).cloned().unwrap_or(Self { job: uid.clone(), ..Self::default() });
        let successes = members.iter().filter(|member| member.has_succeeded()).map(Member::ended_at);
        streak.last_success = successes.max().max(streak.last_success);
        // A pod that the Job dismissed itself has lost its finalizer before it was deleted.
        let is_failure =
            |it: &&Member| it.is_tracked() || (phase(&it.pod) == "Failed" && it.pod.meta().deleted.is_none());
        let known: HashSet<_> = streak.failures.iter().map(|(_, uid)| uid.clone()).collect();
        let fresh = members.iter().filter(|it| it.failure.is_some() && !known.contains(it.uid())).filter(is_failure);
        streak.failures.extend(fresh.map(|member| (member.ended_at(), member.uid().to_owned())));
        streak.failures.retain(|(time, _)| Some(*time) > streak.last_success);
        while streak.failures.len() > FAILURES_TO_LONGEST_WAIT {
            streak.failures.pop_first();
        }
        streak
    }

    fn ends_at(&self) -> Option<Timestamp> {
        self.failures.last().map(|(last, _)| retry_at(*last, self.failures.len()))
    }
}

fn wanted(spec: &JobSpec, active: usize, tally: &Tally) -> usize {
    let (parallelism, succeeded) = (i64::from(spec.parallelism.unwrap_or(1)), tally.succeeded.total());
    let wanted = match spec.completions {
        _ if spec.suspend == Some(true) => 0,
        Some(completions) => parallelism.min(i64::from(completions) - succeeded),
        // In a work queue, the first success says that there is nothing left to start.
        None if succeeded > 0 => active as i64,
        None => parallelism,
    };
    wanted.max(0) as usize
}

/// The active pods that are too many, or whose index is taken, done or out of range.
pub fn surplus<'a>(spec: &JobSpec, members: &'a [Member], tally: &Tally) -> Vec<&'a Member> {
    let mut active: Vec<_> = members.iter().filter(|member| member.is_active()).collect();
    let wanted = wanted(spec, active.len(), tally);
    active.sort_by_cached_key(|member| std::cmp::Reverse((member.is_tracked(), pods::worth_keeping(&member.pod, 0))));
    let (mut taken, mut kept) = (HashSet::new(), 0);
    active.retain(|member| {
        let is_open = |index| !tally.completed_indexes.contains(index) && taken.insert(index);
        // One without the finalizer was being dismissed when the last plan was cut short.
        let stays = kept < wanted && member.is_tracked() && (!is_indexed(spec) || member.index.is_some_and(is_open));
        kept += usize::from(stays);
        !stays
    });
    active.truncate(BURST);
    active
}

/// The pods to create, and when to look again for those that must wait.
pub fn recruits(
    job: &View<Job>,
    members: &[Member],
    tally: &Tally,
    streak: &Streak,
    now: Timestamp,
) -> (Vec<Value>, Option<Timestamp>) {
    let spec = job.spec.or_empty();
    let holds_place =
        |member: &&Member| member.is_active() || (member.is_terminating() && member::awaits_termination(spec));
    let holders: Vec<_> = members.iter().filter(holds_place).collect();
    let active = holders.iter().filter(|member| member.is_active()).count();
    let missing = wanted(spec, active, tally).saturating_sub(holders.len()).min(BURST);
    let pause = streak.ends_at().filter(|end| *end > now && spec.backoff_limit_per_index.is_none());
    if missing == 0 || pause.is_some() {
        return (Vec::new(), pause.filter(|_| missing > 0));
    }
    let mut pod = pods::from_template(job, &pods::template_of(job));
    if !pod["metadata"]["finalizers"].texts().any(|name| name == FINALIZER) {
        pod["metadata"].push("finalizers", FINALIZER);
    }
    if !is_indexed(spec) {
        return (vec![pod; missing], None);
    }
    let due = |last: &Member| retry_at(last.ended_at(), last.index_attempts() as usize);
    let held: HashSet<_> = holders.iter().filter_map(|member| member.index).collect();
    let open = tally.completed_indexes.gaps(spec.completions.unwrap_or(0).into()).filter(|index| {
        !held.contains(index)
            && !tally.failed_indexes.contains(*index)
            && tally.retries.get(index).is_none_or(|last| due(last) <= now)
    });
    let for_index = |index| {
        let failures = tally.retries.get(&index).map_or((0, 0), |last| last.index_failures());
        with_index(pod.clone(), job, index, spec.backoff_limit_per_index.map(|_| failures))
    };
    let next = tally.retries.values().map(|last| due(last)).filter(|time| *time > now).min();
    (open.take(missing).map(for_index).collect(), next)
}

fn with_index<K: Typed>(mut pod: Value, job: &View<K>, index: i64, failures: Option<(i64, i64)>) -> Value {
    let (name, suffix, metadata) = (&job.meta().key.name, format!("-{index}-"), &mut pod["metadata"]);
    // Generated names are cut at 58 characters, which must spare the index.
    metadata["generateName"] = format!("{}{suffix}", &name[..name.floor_char_boundary(58 - suffix.len())]).into();
    metadata["labels"].put(INDEX, index.to_string().into());
    metadata["annotations"].put(INDEX, index.to_string().into());
    if let Some((counted, ignored)) = failures {
        metadata["annotations"].put(FAILURES, counted.to_string().into());
        metadata["annotations"].put(IGNORED_FAILURES, (ignored > 0).then(|| ignored.to_string()).into());
    }
    pod["spec"]["hostname"] = format!("{name}-{index}").into();
    let source = json!({"fieldRef": {"fieldPath": format!("metadata.labels['{INDEX}']")}});
    for list in ["initContainers", "containers"] {
        for container in pod["spec"].items_mut(list) {
            if !container["env"].items().iter().any(|variable| variable["name"] == "JOB_COMPLETION_INDEX") {
                container.push("env", json!({"name": "JOB_COMPLETION_INDEX", "valueFrom": source}));
            }
        }
    }
    pod
}
