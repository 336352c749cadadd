//! What is left to do when a Job has ended or gone.

use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::batch::v1::Job;
use coracle_api::types::core::v1::Pod;
use coracle_api::{Change, Key, Meta, Resource, Typed, View};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{DeleteOptions, Propagation, Request, Snapshot};

use super::{FINALIZER, end, is_ours};

/// Takes the tracking finalizer off pods that no Job will count.
pub struct UntrackedPods;

fn is_abandoned(pod: &Meta, snapshot: &Snapshot) -> bool {
    let counts = |job: View<Job>| !is_ours(&job) || (end(&job).is_none() && job.meta().deleted.is_none());
    pod.has_finalizer(FINALIZER)
        && pod.controller().is_none_or(|owner| {
            let job = || snapshot.get::<Job>(&pod.key.sibling(&owner.name)).filter(|job| job.meta().uid == owner.uid);
            owner.kind == "Job" && owner.api_version == "batch/v1" && !job().is_some_and(counts)
        })
}

impl Controller for UntrackedPods {
    fn name(&self) -> &'static str {
        "job-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Pod::resource(), Job::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let meta = &change.object.meta;
        let has_ended = || View::<Job>::of(&change.object).is_some_and(|job| end(&job).is_some());
        let pods = match resource.kind.as_str() {
            "Pod" => vec![change.object.clone()],
            _ if change.deleted || meta.deleted.is_some() || has_ended() => {
                snapshot.cache(Pod::resource()).owned_by(&meta.uid)
            }
            _ => Vec::new(),
        };
        pods.iter().filter(|pod| is_abandoned(&pod.meta, snapshot)).map(|pod| pod.meta.key.clone()).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        match snapshot.cache(Pod::resource()).get(key).filter(|pod| is_abandoned(&pod.meta, snapshot)) {
            // Its Job may not be visible yet.
            Some(pod) if pod.meta.revision > snapshot.horizon => Plan::default().waking_at(Some(now)),
            // A Job may adopt it meanwhile, and then needs the finalizer.
            pod => Plan::of(pod.map(|pod| Request::remove_finalizer(Pod::resource(), &pod.meta, FINALIZER))),
        }
    }
}

/// Deletes a Job `ttlSecondsAfterFinished` after its end.
pub struct FinishedJobs;

fn expiry(job: &View<Job>) -> Option<Timestamp> {
    let life = job.spec.or_empty().ttl_seconds_after_finished.filter(|_| job.meta().deleted.is_none())?;
    Some(time::after(end(job)?.last_transition_time.as_ref()?.0, life.into()))
}

impl Controller for FinishedJobs {
    fn name(&self) -> &'static str {
        "ttl-after-finished-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Job::resource()]
    }

    fn wakes(&self, _: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        Vec::from_iter(View::of(&change.object).as_ref().and_then(expiry).map(|_| change.object.meta.key.clone()))
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(job) = snapshot.get::<Job>(key) else { return Plan::default() };
        match expiry(&job) {
            Some(expiry) if expiry <= now => {
                let (propagation, revision) = (Some(Propagation::Foreground), Some(job.meta().revision));
                let options = DeleteOptions { propagation, revision, ..DeleteOptions::default() };
                Plan::of([Request::delete(Job::resource(), job.meta(), options)])
            }
            later => Plan::default().waking_at(later),
        }
    }
}
