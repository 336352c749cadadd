//! Keeps a StatefulSet's numbered pods, and changes them in order.

mod claims;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::Timestamp;
use coracle_api::types::apps::v1::{StatefulSet, StatefulSetSpec};
use coracle_api::types::core::v1::{PersistentVolumeClaim, Pod};
use coracle_api::{Change, Key, LabelSelector, Meta, Resource, Typed, View, pod};
use coracle_client::driver::{Controller, Plan, Step};
use coracle_client::{Request, Snapshot};
use serde_json::{Value, json};

use crate::ownership;
use crate::pods::{self, Availability, BURST};
use crate::revisions::{self, History, REVISION_LABEL, Revision};

const POD_NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";

pub struct StatefulSets;

fn selector(set: &StatefulSet) -> LabelSelector {
    LabelSelector::from_typed(&set.spec.or_empty().selector)
}

fn ordinal(set: &Meta, pod: &Meta) -> Option<i64> {
    let digits = pod.key.name.strip_prefix(&*set.key.name)?.strip_prefix('-')?;
    digits.parse().ok().filter(|number: &i64| *number >= 0 && number.to_string() == digits)
}

impl Controller for StatefulSets {
    fn name(&self) -> &'static str {
        "statefulset-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![StatefulSet::resource(), Pod::resource(), revisions::resource(), PersistentVolumeClaim::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let key = &change.object.meta.key;
        if resource.kind != "PersistentVolumeClaim" {
            return ownership::owners_to_wake(resource, change, snapshot, selector);
        }
        let sets = snapshot.cache(StatefulSet::resource()).list(&key.namespace);
        sets.iter().map(|set| set.meta.key.clone()).filter(|set| key.name.contains(&*set.name)).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(set) = snapshot.get::<StatefulSet>(key) else { return Plan::default() };
        let (selector, spec) = (selector(&set), set.spec.or_empty());
        let belongs = |pod: &Meta| selector.matches(&pod.labels) && ordinal(set.meta(), pod).is_some();
        let found = ownership::claim_objects(&set, Pod::resource(), &belongs, snapshot)
            .and_then(|pods| Ok((pods, History::of(&set, &selector, "controller.kubernetes.io/hash", snapshot)?)));
        let (own, history): (Vec<View<Pod>>, _) = match found {
            Ok((pods, history)) => (pods.iter().filter_map(View::of).collect(), history),
            Err(changes) => return Plan::of(changes),
        };
        let start = i64::from(spec.ordinals.as_ref().and_then(|ordinals| ordinals.start).unwrap_or(0));
        let current = set.status.or_empty().current_revision.or_empty();
        let members = Members {
            pods: own.iter().filter_map(|pod| Some((ordinal(set.meta(), pod.meta())?, pod))).collect(),
            wanted: start..start + i64::from(spec.replicas.unwrap_or(1)),
            current: history.all().find(|revision| revision.name() == current).unwrap_or(&history.latest),
            latest: &history.latest,
            availability: Availability::new(spec.min_ready_seconds, now),
            claims: claims::Claims::new(&set, snapshot),
            set: &set,
            spec,
        };
        let report = Request::edit_status(StatefulSet::resource(), &set.object, |status| members.report(status));
        let plan = Plan::of(report).waking_at(members.availability.next(&own));
        if set.meta().deleted.is_some() {
            return plan;
        }
        let is_in_use =
            |old: &Revision| old.name() == current || own.iter().any(|pod| revisions::label_of(pod) == old.name());
        plan.then(members.repairs())
            .then(members.next_steps())
            .then(history.prune(spec.revision_history_limit, is_in_use))
    }
}

struct Members<'a> {
    set: &'a View<StatefulSet>,
    spec: &'a StatefulSetSpec,
    pods: BTreeMap<i64, &'a View<Pod>>,
    wanted: Range<i64>,
    /// What the pods had before the rollout that is under way.
    current: &'a Revision,
    latest: &'a Revision,
    availability: Availability,
    claims: claims::Claims<'a>,
}

impl Members<'_> {
    fn is_rolling(&self) -> bool {
        self.spec.update_strategy.or_empty().type_.or_empty() != "OnDelete"
    }

    /// The lowest ordinal that a rollout reaches.
    fn partition(&self) -> i64 {
        let rolling = self.spec.update_strategy.or_empty().rolling_update.as_ref().filter(|_| self.is_rolling());
        self.wanted.start + i64::from(rolling.and_then(|rolling| rolling.partition).unwrap_or(0))
    }

    fn is_healthy(&self, ordinal: i64) -> bool {
        self.pods.get(&ordinal).is_some_and(|pod| pod::is_active(pod) && self.availability.holds(pod))
    }

    /// The labels that name a pod, and its claims' owners. These come before any pod is deleted.
    fn repairs(&self) -> Vec<Step> {
        let mut steps = Vec::new();
        for (ordinal, pod) in &self.pods {
            let (meta, is_wanted) = (pod.meta(), self.wanted.contains(ordinal));
            if meta.labels.get(POD_NAME_LABEL).is_none_or(|name| **name != *meta.key.name) {
                let patch = json!({"metadata": {"labels": identity(&meta.key.name, *ordinal)}});
                steps.push(Request::merge_into(Pod::resource(), meta, patch).into());
            }
            if is_wanted && pod::is_active(pod) && pods::phase(pod) == "Pending" {
                steps.extend(self.claims.missing(&meta.key.name));
            }
            steps.extend(self.claims.follow_policy(pod, is_wanted).map(Step::from));
        }
        steps
    }

    fn next_steps(&self) -> Vec<Step> {
        let (in_order, mut steps) = (self.spec.pod_management_policy.or_empty() != "Parallel", Vec::new());
        let delete = |pod: &View<Pod>| pod.meta().deleted.is_none().then(|| pods::delete(self.set, pod));
        for ordinal in self.wanted.clone().filter(|ordinal| !self.is_healthy(*ordinal)) {
            steps.extend(match self.pods.get(&ordinal) {
                None => self.create(ordinal),
                Some(pod) => delete(pod).filter(|_| pod::is_finished(pod)),
            });
            if in_order || steps.len() >= BURST {
                return steps;
            }
        }
        let mut surplus = self.pods.iter().rev().filter(|(ordinal, _)| !self.wanted.contains(ordinal));
        if !in_order {
            steps.extend(surplus.filter_map(|(_, pod)| delete(pod)).take(BURST));
        } else if let Some((ordinal, last)) = surplus.next() {
            // An unhealthy pod goes only if it is the one that the others wait for.
            let may_go = self.is_healthy(*ordinal) || surplus.all(|(ordinal, _)| self.is_healthy(*ordinal));
            return Vec::from_iter(delete(last).filter(|_| may_go));
        }
        let is_outdated = |pod: &&&View<Pod>| revisions::label_of(pod) != self.latest.name();
        let outdated = |ordinal: i64| self.pods.get(&ordinal).filter(is_outdated);
        let in_turn =
            (self.partition()..self.wanted.end).rev().find(|it| outdated(*it).is_some() || !self.is_healthy(*it));
        let replaced = in_turn.and_then(outdated).filter(|pod| self.is_rolling() && !pod::is_finished(pod));
        steps.extend(replaced.and_then(|pod| delete(pod)));
        steps
    }

    /// The pod's claims and then the pod. `None` while the claims of an earlier pod are on their way out.
    fn create(&self, ordinal: i64) -> Option<Step> {
        let revision = if ordinal < self.partition() { self.current } else { self.latest };
        let (name, mut pod) =
            (format!("{}-{ordinal}", self.set.meta().key.name), pods::from_template(self.set, &revision.template));
        for (label, value) in identity(&name, ordinal).entries() {
            pod["metadata"]["labels"].put(label, value.clone());
        }
        pod["metadata"]["labels"].put(REVISION_LABEL, revision.name().into());
        (pod["metadata"]["name"], pod["spec"]["hostname"]) = (json!(name), json!(name));
        pod["spec"].put("subdomain", json!(self.spec.service_name));
        self.claims.mount(&name, &mut pod["spec"]);
        let chain = |next: Step, claim: Step| Step { next: Some(Box::new(next)), ..claim };
        (!self.claims.are_leaving(&name)).then(|| self.claims.missing(&name).fold(pods::create(self.set, pod), chain))
    }

    fn report(&self, status: &mut Value) {
        let count = |test: &dyn Fn(&View<Pod>) -> bool| self.pods.values().filter(|pod| test(pod)).count();
        let of = |revision: &Revision| {
            count(&|pod| pod.meta().deleted.is_none() && revisions::label_of(pod) == revision.name())
        };
        let is_ready = |pod: &View<Pod>| pods::phase(pod) == "Running" && pod::is_ready(pod);
        let (all, ready, updated) = (self.pods.len(), count(&is_ready), of(self.latest));
        let is_done = self.is_rolling()
            && [all, ready, updated].iter().all(|it| *it as i64 == self.wanted.end - self.wanted.start);
        let current = if is_done { self.latest } else { self.current };
        *status = json!({
            "observedGeneration": self.set.meta().generation,
            "replicas": all, "readyReplicas": ready, "updatedReplicas": updated, "currentReplicas": of(current),
            "availableReplicas": count(&|pod| is_ready(pod) && self.availability.holds(pod)),
            "currentRevision": current.name(), "updateRevision": self.latest.name(),
            "collisionCount": status["collisionCount"].int(), "conditions": status["conditions"],
        });
    }
}

fn identity(name: &str, ordinal: i64) -> Value {
    json!({POD_NAME_LABEL: name, "apps.kubernetes.io/pod-index": ordinal.to_string()})
}
