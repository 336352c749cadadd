//! Scales workloads by their metrics. Metrics cannot be watched, so each autoscaler is looked at on a period.

mod behaviour;
mod metrics;
mod replicas;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use behaviour::Past;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::Pod;
use coracle_api::{Change, Key, LabelSelector, Object, Resource, Typed};
use coracle_client::driver::{Controller, Plan, Question, Step};
use coracle_client::{Event, Request, Snapshot, Verb};
use metrics::Metric;
use replicas::Workload;
use serde_json::Value;

use crate::conditions::Condition;

#[derive(Clone)]
pub struct Autoscalers {
    pub period_seconds: i64,
    /// How long a higher recommendation holds back scaling down, unless a behaviour says.
    pub stabilization_seconds: i64,
}

fn autoscalers() -> &'static Arc<Resource> {
    Resource::named("autoscaling/v2", "horizontalpodautoscalers")
}

impl Controller for Autoscalers {
    fn name(&self) -> &'static str {
        "horizontal-pod-autoscaler"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![autoscalers(), Pod::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        let is_edited =
            || change.before.as_ref().is_none_or(|old| old.value()["spec"] != change.object.value()["spec"]);
        Vec::from_iter(
            (resource.kind != "Pod" && (change.deleted || is_edited())).then(|| change.object.meta.key.clone()),
        )
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(stored) = snapshot.cache(autoscalers()).get(key) else { return Plan::default() };
        let mut value = stored.value();
        let mut past = snapshot.recall::<Past>().filter(|it| it.uid == stored.meta.uid).cloned().unwrap_or_default();
        past.uid.clone_from(&stored.meta.uid);
        let (status, events) = (value["status"].take(), Vec::new());
        let mut round =
            Round { settings: self, stored: &stored, spec: &value["spec"], snapshot, now, status, past, events };
        let rescale = match round.run() {
            Err(Halt::Asks(questions)) => return Plan::asking(questions),
            Err(Halt::Fails(kind, reason, message)) => {
                round.set(kind, false, reason, &message);
                round.warn(reason, message);
                None
            }
            Ok(rescale) => rescale,
        };
        let report = Request::edit_status(autoscalers(), &stored, |status| *status = round.status);
        // The same trouble is not announced again at every look.
        let events = if report.is_some() { round.events } else { Vec::new() };
        Plan::of(rescale)
            .then(report)
            .noting(events)
            .waking_at(Some(time::after(now, self.period_seconds)))
            .remembering(round.past)
    }
}

enum Halt {
    Asks(Vec<Question>),
    /// The condition that does not hold, its reason and its message.
    Fails(&'static str, &'static str, String),
}

/// One look at one autoscaler.
struct Round<'a> {
    settings: &'a Autoscalers,
    stored: &'a Object,
    spec: &'a Value,
    snapshot: &'a Snapshot,
    now: Timestamp,
    status: Value,
    past: Past,
    events: Vec<Event>,
}

impl Round<'_> {
    fn set(&mut self, kind: &str, holds: bool, reason: &str, message: &str) {
        Condition::new(kind, holds, reason, message).set(&mut self.status, self.now);
    }

    fn warn(&mut self, reason: &'static str, message: String) {
        self.events.push(Event::warning(autoscalers(), &self.stored.meta, reason, message));
    }

    fn run(&mut self) -> Result<Option<Step>, Halt> {
        let (target, meta) = (&self.spec["scaleTargetRef"], &self.stored.meta);
        let unreadable =
            |why: &str| Halt::Fails("AbleToScale", "FailedGetScale", format!("cannot read the target's scale: {why}"));
        let resource = self.snapshot.collection_of(target["apiVersion"].text(), target["kind"].text());
        let resource = resource.ok_or_else(|| unreadable("its kind is not served; check scaleTargetRef"))?;
        let key = meta.key.sibling(target["name"].text());
        let question = Question::Scale(resource.clone(), key.clone());
        let answer = self.snapshot.answer(&question).ok_or(Halt::Asks(vec![question]))?;
        let mut scale = answer.clone().map_err(|error| unreadable(&error.message))?;
        self.set("AbleToScale", true, "SucceededGetScale", "the target's scale was read");
        let (current, least, most) = (
            scale["spec"]["replicas"].int(),
            self.spec["minReplicas"].as_i64().unwrap_or(1),
            self.spec["maxReplicas"].int(),
        );
        self.past.observe(current, self.now);
        self.status["currentReplicas"] = current.into();
        let (desired, why) = if current == 0 && least > 0 {
            self.set(
                "ScalingActive",
                false,
                "ScalingDisabled",
                "scaling is disabled since the replica count of the target is zero",
            );
            (0, String::new())
        } else if !(least..=most).contains(&current) {
            (current.min(most).max(least), "the number of replicas was out of range".into())
        } else {
            let (recommended, metric) = self.recommend(&scale)?;
            let decision =
                self.past.decide(self.spec, current, recommended, self.settings.stabilization_seconds, self.now);
            self.set("AbleToScale", true, decision.stability.0, decision.stability.1);
            let (reason, message) =
                decision.limit.unwrap_or(("DesiredWithinRange", "the desired count is within the acceptable range"));
            self.set("ScalingLimited", decision.limit.is_some(), reason, message);
            (
                decision.replicas,
                if decision.replicas > current {
                    format!("{metric} above target")
                } else {
                    "All metrics below target".into()
                },
            )
        };
        (self.status["desiredReplicas"], self.status["observedGeneration"]) =
            (desired.into(), (meta.generation > 0).then_some(meta.generation).into());
        if desired == current {
            return Ok(None);
        }
        self.set("AbleToScale", true, "SucceededRescale", &format!("the target was scaled to {desired}"));
        (self.status["lastScaleTime"], scale["spec"]["replicas"]) = (time::format(self.now).into(), desired.into());
        self.past.attempt(current, desired, self.now);
        let rescale = Request::new(resource, &key, Verb::Update(scale)).at("scale");
        let step = rescale.announced(Event::normal(
            autoscalers(),
            meta,
            "SuccessfulRescale",
            format!("New size: {desired}; reason: {why}"),
        ));
        Ok(Some(step.or_warn(Event::warning(
            autoscalers(),
            meta,
            "FailedRescale",
            format!("New size: {desired}; error: "),
        ))))
    }

    /// The highest count that a metric asks for, and that metric. One that cannot be read forbids scaling down.
    fn recommend(&mut self, scale: &Value) -> Result<(i64, String), Halt> {
        let (namespace, selector) = (&self.stored.meta.key.namespace, scale["status"]["selector"].text());
        let parsed = selector.parse::<LabelSelector>().ok().filter(|parsed| !parsed.is_empty());
        let parsed = parsed.ok_or(Halt::Fails(
            "ScalingActive",
            "InvalidSelector",
            "the target's scale has no valid selector".into(),
        ))?;
        let metrics: Vec<_> = self.spec["metrics"]
            .items()
            .iter()
            .map(|spec| Metric::new(spec, namespace, selector, self.snapshot))
            .collect();
        let Some(answers) = metrics.iter().map(|it| self.snapshot.answer(&it.question)).collect::<Option<Vec<_>>>()
        else {
            return Err(Halt::Asks(metrics.into_iter().map(|it| it.question).collect()));
        };
        let mut pods = self.snapshot.list::<Pod>(namespace);
        pods.retain(|pod| parsed.matches(&pod.meta().labels));
        let workload = Workload {
            pods,
            replicas: scale["spec"]["replicas"].int(),
            running: scale["status"]["replicas"].int(),
            now: self.now,
        };
        let (mut best, mut failure, mut readings) = (None, None, Vec::new());
        for (metric, answer) in metrics.iter().zip(answers) {
            let answer = answer
                .as_ref()
                .map_err(|error| format!("unable to fetch metrics from {}: {}", metric.api, error.message));
            match answer.and_then(|answer| metric.propose(answer, &workload)) {
                Ok((count, reading)) => {
                    best = best.max(Some((count, metric.title())));
                    readings.push(reading);
                }
                Err(why) => {
                    self.warn(metric.failure_reason, why.clone());
                    failure.get_or_insert((metric.failure_reason, why));
                    readings.push(serde_json::json!({"type": ""}));
                }
            }
        }
        self.status["currentMetrics"] = readings.into();
        let Some(best) = best.filter(|(count, _)| failure.is_none() || *count >= workload.replicas) else {
            // The caller warns of this failure.
            self.events.pop();
            let (reason, why) = failure.unwrap_or(("InvalidMetricSourceType", "no metric is given".into()));
            return Err(Halt::Fails(
                "ScalingActive",
                reason,
                format!("the HPA was unable to compute the replica count: {why}"),
            ));
        };
        self.set(
            "ScalingActive",
            true,
            "ValidMetricFound",
            &format!("the replica count was calculated from {}", best.1),
        );
        Ok(best)
    }
}
