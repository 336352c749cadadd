//! From a measurement to a number of replicas.

use std::collections::HashMap;

use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::Pod;
use coracle_api::{View, pod};

use crate::pods::phase;

/// A measurement this near to its target changes nothing.
const TOLERANCE: f64 = 0.1;
const CPU_WARM_UP_SECONDS: i64 = 300;
const FIRST_READINESS_SECONDS: i64 = 30;

pub struct Workload {
    pub pods: Vec<View<Pod>>,
    /// Of its spec, and of its status.
    pub replicas: i64,
    pub running: i64,
    pub now: Timestamp,
}

pub struct Sample {
    pub millis: f64,
    /// When the measuring began.
    pub since: Option<Timestamp>,
}

pub struct Finding {
    pub replicas: i64,
    pub average: f64,
    /// Usage as a share of what the pods are measured against.
    pub level: f64,
}

fn is_near(ratio: f64) -> bool {
    (1. - TOLERANCE..=1. + TOLERANCE).contains(&ratio)
}

impl Workload {
    /// For one value that stands at `ratio` times its target.
    pub fn for_total(&self, ratio: f64) -> i64 {
        let ready = self.pods.iter().filter(|pod| phase(pod) == "Running" && pod::is_ready(pod)).count();
        if is_near(ratio) { self.replicas } else { (ratio * ready as f64).ceil() as i64 }
    }

    /// For one value that would keep `needed` pods at their target.
    pub fn for_share(&self, needed: f64) -> i64 {
        if is_near(needed / self.running as f64) { self.running } else { needed.ceil() as i64 }
    }

    /// For a value of each pod, which should be `goal` times its `base`. Pods without a trustworthy value are assumed
    /// to have the one that argues against the change.
    pub fn for_samples(
        &self,
        samples: &HashMap<&str, Sample>,
        is_cpu: bool,
        goal: f64,
        base: &dyn Fn(&Pod) -> Result<f64, String>,
    ) -> Result<Finding, String> {
        let (mut measured, mut missing, mut starting) = (Vec::new(), Vec::new(), Vec::new());
        for pod in self.pods.iter().filter(|pod| pod.meta().deleted.is_none() && phase(pod) != "Failed") {
            match samples.get(&*pod.meta().key.name) {
                _ if phase(pod) == "Pending" => starting.push(base(pod)?),
                None => missing.push(base(pod)?),
                Some(sample) if is_cpu && self.is_warming_up(pod, sample) => starting.push(base(pod)?),
                Some(sample) => measured.push((sample.millis, base(pod)?)),
            }
        }
        let totals = |all: &[(f64, f64)]| all.iter().fold((0., 0.), |sum, one| (sum.0 + one.0, sum.1 + one.1));
        let (used, offered) = totals(&measured);
        if offered <= 0. {
            return Err("did not receive metrics for targeted pods (pods might be unready)".into());
        }
        let (level, average) = (used / offered, used / measured.len() as f64);
        let (wants_more, is_assumed) = (level > goal, !missing.is_empty() || (level > goal && !starting.is_empty()));
        measured.extend(missing.iter().map(|base| (if wants_more { 0. } else { base * goal.max(1.) }, *base)));
        measured.extend(starting.iter().filter(|_| wants_more).map(|base| (0., *base)));
        let (used, offered) = totals(&measured);
        let ratio = used / offered / goal;
        // The error of the division must not add a replica.
        let count = (ratio * measured.len() as f64 - 1e-9).ceil() as i64;
        let turns_round = (ratio > 1.) != wants_more || (is_assumed && (count > self.replicas) != wants_more);
        Ok(Finding { replicas: if is_near(ratio) || turns_round { self.replicas } else { count }, average, level })
    }

    fn is_warming_up(&self, pod: &Pod, sample: &Sample) -> bool {
        let (Some(ready), Some(start)) = (pod::condition(pod, "Ready"), &pod.status.or_empty().start_time) else {
            return true;
        };
        let (is_unready, changed) = (ready.status == "False", ready.last_transition_time.as_ref().map(|time| time.0));
        if time::after(start.0, CPU_WARM_UP_SECONDS) > self.now {
            is_unready || sample.since < changed
        } else {
            is_unready && changed < Some(time::after(start.0, FIRST_READINESS_SECONDS))
        }
    }
}
