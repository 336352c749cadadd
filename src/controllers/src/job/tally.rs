//! Counts each pod's end exactly once, wherever a crash may fall.
//!
//! The end is first listed in the status as uncounted. Then the pod loses its finalizer. Only a later plan, which sees
//! that, moves it from the list to the counter.

use std::collections::{BTreeMap, HashSet};

use coracle_api::access::OrEmpty;
use coracle_api::types::batch::v1::{Job, JobSpec};
use serde_json::{Value, json};

use super::indexes::Indexes;
use super::member::{Failure, Member, is_indexed};
use crate::pods::BURST;

#[derive(Default)]
pub struct Counter {
    counted: i64,
    uncounted: Vec<String>,
}

impl Counter {
    fn new(counted: Option<i32>, listed: &[String], tracked: &HashSet<&str>) -> Self {
        let uncounted: Vec<_> = listed.iter().filter(|uid| tracked.contains(uid.as_str())).cloned().collect();
        Self { counted: i64::from(counted.unwrap_or(0)) + (listed.len() - uncounted.len()) as i64, uncounted }
    }

    pub fn total(&self) -> i64 {
        self.counted + self.uncounted.len() as i64
    }
}

pub struct Tally<'a> {
    spec: &'a JobSpec,
    pub succeeded: Counter,
    pub failed: Counter,
    pub completed_indexes: Indexes,
    pub failed_indexes: Indexes,
    /// The last failed pod of each index that awaits its retry. It stays, since its annotations count the failures.
    pub retries: BTreeMap<i64, &'a Member>,
    /// The pods that may lose the finalizer once this tally is stored.
    pub released: Vec<&'a Member>,
    /// False if there were more ends than one status may list.
    pub is_whole: bool,
}

impl<'a> Tally<'a> {
    pub fn new(job: &'a Job, members: &'a [Member]) -> Self {
        let (spec, status) = (job.spec.or_empty(), job.status.or_empty());
        let (listed, completions) = (status.uncounted_terminated_pods.or_empty(), spec.completions.unwrap_or(0).into());
        let tracked: Vec<_> = members.iter().filter(|member| member.is_tracked()).collect();
        let uids = tracked.iter().map(|member| member.uid()).collect();
        let mut tally = Self {
            spec,
            succeeded: Counter::new(status.succeeded, listed.succeeded.or_empty(), &uids),
            failed: Counter::new(status.failed, listed.failed.or_empty(), &uids),
            completed_indexes: Indexes::parse(status.completed_indexes.or_empty(), completions),
            failed_indexes: Indexes::parse(status.failed_indexes.or_empty(), completions),
            retries: BTreeMap::new(),
            released: Vec::new(),
            is_whole: true,
        };
        if is_indexed(spec) {
            tally.follow_indexes(&tracked);
        }
        for member in tracked.into_iter().filter(|member| member.has_succeeded() || member.failure.is_some()) {
            let awaits_retry = member.index.and_then(|index| tally.retries.get(&index));
            if awaits_retry.is_none_or(|last| last.uid() != member.uid()) {
                tally.take(member, true);
            }
        }
        tally
    }

    fn follow_indexes(&mut self, tracked: &[&'a Member]) {
        let indexed = || tracked.iter().filter_map(|member| Some((member.index?, *member)));
        for (index, _) in indexed().filter(|(index, it)| it.has_succeeded() && !self.failed_indexes.contains(*index)) {
            self.completed_indexes.add(index);
        }
        self.succeeded = Counter { counted: self.completed_indexes.count(), uncounted: Vec::new() };
        let Some(limit) = self.spec.backoff_limit_per_index else { return };
        let attempt = |member: &Member| (member.index_attempts(), member.ended_at());
        for (index, member) in
            indexed().filter(|(index, it)| it.failure.is_some() && !self.completed_indexes.contains(*index))
        {
            if member.failure == Some(Failure::OfIndex) || member.index_failures().0 > limit.into() {
                self.failed_indexes.add(index);
            } else if self.retries.get(&index).is_none_or(|last| attempt(last) < attempt(member)) {
                self.retries.insert(index, member);
            }
        }
        let replaced: HashSet<_> = indexed().filter(|(_, it)| it.failure.is_none()).map(|(index, _)| index).collect();
        self.retries.retain(|index, _| !replaced.contains(index) && !self.failed_indexes.contains(*index));
    }

    fn take(&mut self, member: &'a Member, counts_as_failed: bool) {
        let uid = member.uid().to_owned();
        let is_listed = self.succeeded.uncounted.contains(&uid) || self.failed.uncounted.contains(&uid);
        let counter = match member.has_succeeded() {
            _ if is_listed || (is_indexed(self.spec) && member.index.is_none()) => None,
            true => (!is_indexed(self.spec)).then_some(&mut self.succeeded),
            false => (counts_as_failed && member.failure != Some(Failure::Ignored)).then_some(&mut self.failed),
        };
        match counter {
            Some(full) if full.uncounted.len() >= BURST => self.is_whole = false,
            counter => {
                counter.into_iter().for_each(|counter| counter.uncounted.push(uid.clone()));
                self.released.push(member);
            }
        }
    }

    /// Lets go of every pod, since the Job's outcome is decided. In a failed Job, those that still run have failed.
    pub fn close(&mut self, members: &'a [Member], has_failed: bool) {
        std::mem::take(&mut self.retries).into_values().for_each(|member| self.take(member, true));
        let running = members.iter().filter(|it| it.is_tracked() && !it.has_succeeded() && it.failure.is_none());
        running.for_each(|member| self.take(member, has_failed));
    }

    /// With those that await their retry, which are not in the status yet.
    pub fn failures(&self) -> i64 {
        self.failed.total() + self.retries.values().filter(|it| it.failure != Some(Failure::Ignored)).count() as i64
    }

    pub fn is_settled(&self) -> bool {
        self.is_whole && self.released.is_empty()
    }

    pub fn write(&self, status: &mut Value) {
        (status["succeeded"], status["failed"]) = (self.succeeded.counted.into(), self.failed.counted.into());
        status["uncountedTerminatedPods"] =
            json!({"succeeded": self.succeeded.uncounted, "failed": self.failed.uncounted});
        status["completedIndexes"] = self.completed_indexes.to_string().into();
        status["failedIndexes"] = self.spec.backoff_limit_per_index.map(|_| self.failed_indexes.to_string()).into();
    }
}
