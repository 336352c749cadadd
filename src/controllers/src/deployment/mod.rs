mod scaling;
mod sets;
mod status;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::time::Timestamp;
use coracle_api::types::apps::v1::{Deployment, ReplicaSet};
use coracle_api::types::core::v1::Pod;
use coracle_api::{Change, Key, LabelSelector, Resource, Typed, View, pod};
use coracle_client::driver::{Controller, Plan, Step};
use coracle_client::{Request, Snapshot};
use sets::Rollout;

use crate::ownership;

pub struct Deployments;

fn selector(deployment: &Deployment) -> LabelSelector {
    LabelSelector::from_typed(&deployment.spec.or_empty().selector)
}

impl Controller for Deployments {
    fn name(&self) -> &'static str {
        "deployment-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Deployment::resource(), ReplicaSet::resource(), Pod::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let meta = &change.object.meta;
        match resource.kind.as_str() {
            "Deployment" | "ReplicaSet" => ownership::owners_to_wake(resource, change, snapshot, selector),
            // Recreate waits for the old pods to end, which no ReplicaSet's status shows.
            _ => {
                let has_ended =
                    change.deleted || View::<Pod>::of(&change.object).is_some_and(|pod| pod::is_finished(&pod));
                let ended = meta.controller().filter(|_| has_ended);
                let set =
                    ended.and_then(|set| snapshot.cache(ReplicaSet::resource()).get(&meta.key.sibling(&set.name)));
                Vec::from_iter(set.and_then(|set| Some(meta.key.sibling(&set.meta.controller()?.name))))
            }
        }
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(deployment) = snapshot.get::<Deployment>(key) else { return Plan::default() };
        let rollout = match ownership::claim(&deployment, &selector(&deployment), snapshot) {
            Ok(sets) => Rollout::new(deployment, sets),
            Err(changes) => return Plan::of(changes),
        };
        let (mut updated, deadline) = status::updated(&rollout, now);
        let mut steps = Vec::<Step>::new();
        if rollout.deployment.meta().deleted.is_none() {
            let has_pods = |set: &View<ReplicaSet>| {
                let pods = snapshot.cache(Pod::resource()).owned_by(&set.meta().uid);
                pods.iter().filter_map(View::<Pod>::of).any(|pod| !pod::is_finished(&pod))
            };
            let sizes = scaling::sizes(&rollout, || rollout.old.iter().any(has_pods));
            steps.extend(rollout.old.iter().zip(sizes.old).filter_map(|(set, size)| rollout.update(set, size)));
            match (&rollout.new, sizes.new) {
                (Some(set), Some(size)) => steps.extend(rollout.update(set, size)),
                (None, Some(_)) if snapshot.get::<ReplicaSet>(&key.sibling(&rollout.new_name())).is_some() => {
                    *updated.status.get_or_insert_default().collision_count.get_or_insert(0) += 1;
                }
                (None, Some(size)) => steps.push(rollout.create(size)),
                _ => {}
            }
            if steps.is_empty() && (rollout.is_complete() || rollout.is_paused()) {
                steps.extend(rollout.prune_history().map(Step::from));
            }
        }
        steps.extend((updated != *rollout.deployment).then(|| Request::update_status(&updated).into()));
        Plan::of(steps).waking_at(deadline)
    }
}
