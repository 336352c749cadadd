//! Gives pods their nodes. One plan places a batch of waiting pods, and its bindings are written together.

mod affinity;
mod cluster;
mod devices;
mod fit;
mod preemption;
mod score;
mod spread;
mod steps;
#[cfg(test)]
mod tests;
mod volumes;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use cluster::{Candidate, Resident};
use coracle_api::access::OrEmpty;
use coracle_api::time::Timestamp;
use coracle_api::types::apps::v1::{ReplicaSet, StatefulSet};
use coracle_api::types::core::v1::{Node, Pod, ReplicationController, Service};
use coracle_api::types::policy::v1::PodDisruptionBudget;
use coracle_api::{Change, Key, Resource, Typed, View, pod};
use coracle_client::Snapshot;
use coracle_client::driver::{Controller, Plan, Step};
use fit::Applicant;
use preemption::Preemption;
use volumes::Reservations;

const NAME: &str = "default-scheduler";
/// So that an urgent pod does not wait for a long queue to be written.
const BATCH: usize = 512;

pub struct Scheduler;

/// What spares the next plan work. All of it can be worked out again.
#[derive(Default)]
struct Memory {
    /// As the snapshot had them.
    nodes: Vec<Arc<Candidate>>,
    /// Where the plan set room aside.
    promises: Vec<(Key, Arc<str>)>,
    /// The pods that fitted nowhere, by UID.
    stuck: HashMap<String, View<Pod>>,
    surroundings_stamp: u64,
}

/// The inputs, beside pods and nodes, in which any change may let a pod fit.
fn surroundings() -> impl Iterator<Item = &'static Arc<Resource>> {
    volumes::inputs().into_iter().chain(devices::inputs()).chain([Resource::named("v1", "namespaces")])
}

fn is_waiting(pod: &View<Pod>) -> bool {
    let spec = pod.spec.or_empty();
    pod::is_active(pod) && spec.scheduler_name.or_empty() == NAME && spec.scheduling_gates.is_none()
}

fn nominated_node(pod: &Pod) -> &str {
    pod.status.or_empty().nominated_node_name.or_empty()
}

impl Controller for Scheduler {
    fn name(&self) -> &'static str {
        NAME
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        let groups =
            [Service::resource(), ReplicaSet::resource(), ReplicationController::resource(), StatefulSet::resource()];
        [Pod::resource(), Node::resource(), PodDisruptionBudget::resource()]
            .into_iter()
            .chain(groups)
            .chain(surroundings())
            .collect()
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        let matters = match (resource.kind.as_str(), &change.before) {
            ("Pod", Some(before)) if !change.deleted => {
                View::of(before).zip(View::of(&change.object)).is_none_or(|(old, new)| !cluster::is_alike(&old, &new))
            }
            ("Pod" | "Node", _) => true,
            _ => surroundings().any(|own| Arc::ptr_eq(own, resource)),
        };
        Vec::from_iter(matters.then(Key::default))
    }

    fn plan(&self, _: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let blank = Memory::default();
        let earlier = snapshot.recall().unwrap_or(&blank);
        let surroundings_stamp = surroundings().map(|resource| snapshot.cache(resource).stamp()).sum();
        let (nodes, news) = cluster::refresh(&earlier.nodes, snapshot);
        let is_kept = |(key, node): &(Key, Arc<str>)| {
            let is_there =
                |pod: View<Pod>| pod.spec.or_empty().node_name.as_deref().unwrap_or(nominated_node(&pod)) == &**node;
            snapshot.get(key).is_some_and(is_there)
        };
        let retries_all = news.may_have_room
            || surroundings_stamp != earlier.surroundings_stamp
            || snapshot.last_failure.is_some()
            || !earlier.promises.iter().all(is_kept);

        let mut waiting: Vec<View<Pod>> = snapshot.on_node("").into_iter().filter(is_waiting).collect();
        waiting.sort_by_key(|pod| {
            (Reverse(pod.spec.or_empty().priority.unwrap_or(0)), nominated_node(pod).is_empty(), pod.meta().created)
        });
        let stock = devices::Stock::default();
        let memory = Memory { nodes: nodes.clone(), surroundings_stamp, ..Memory::default() };
        let mut round = Round {
            snapshot,
            now,
            nodes,
            memory,
            reservations: Reservations::default(),
            stock: &stock,
            steps: Vec::new(),
        };
        for pod in waiting {
            let is_known = earlier.stuck.get(&pod.meta().uid).is_some_and(|then| cluster::is_alike(then, &pod));
            if is_known && !retries_all && !(news.has_arrivals && fit::depends_on_neighbours(&pod)) {
                round.memory.stuck.insert(pod.meta().uid.clone(), pod);
            } else if round.steps.len() < BATCH {
                round.place(pod);
            }
        }
        let is_cut_short = round.steps.len() >= BATCH && snapshot.last_failure.is_none();
        Plan::of(round.steps).waking_at(is_cut_short.then_some(now)).remembering(round.memory)
    }
}

struct Round<'a> {
    snapshot: &'a Snapshot,
    now: Timestamp,
    /// With the pods that this round has placed.
    nodes: Vec<Arc<Candidate>>,
    memory: Memory,
    reservations: Reservations,
    stock: &'a devices::Stock,
    steps: Vec<Step>,
}

impl Round<'_> {
    fn place(&mut self, pod: View<Pod>) {
        let resident = Arc::new(Resident::new(pod.clone()));
        let count = self.nodes.len();
        let applicant = match Applicant::new(&resident, &self.nodes, &self.reservations, self.stock, self.snapshot) {
            _ if count == 0 => return self.give_up(pod, "no nodes available to schedule pods".into()),
            Err(why) => return self.give_up(pod, format!("0/{count} nodes are available: {why}.")),
            // An earlier pod of this round has decided where the claim will be, which the next round will see.
            Ok(applicant) if applicant.storage.is_contested || applicant.devices.is_contested() => return,
            Ok(applicant) => applicant,
        };
        let verdicts: Vec<_> = self.nodes.iter().map(|node| applicant.check(node, &[])).collect();
        let fitting: Vec<_> = (0..count).filter(|index| verdicts[*index].is_ok()).collect();
        let nominated = fitting.iter().copied().find(|index| **self.nodes[*index].name() == *nominated_node(&pod));
        let index = if let Some(index) =
            nominated.or_else(|| score::best(&applicant, &fitting, &self.nodes, self.snapshot))
        {
            let node = &self.nodes[index];
            match (applicant.storage.prepare(node, &mut self.reservations), applicant.devices.prepare(node.node.meta()))
            {
                (None, devices) if devices.is_empty() => self.steps.push(steps::bind(&pod, node.name())),
                // The pod is bound by a later plan, once its claims are.
                (volumes, devices) => self.steps.extend(volumes.into_iter().flatten().chain(devices).map(Step::from)),
            }
            index
        } else {
            let reasons = verdicts.iter().filter_map(|verdict| verdict.as_ref().err()).flat_map(|it| &it.reasons);
            let why = fit::explain(count, reasons.map(AsRef::as_ref));
            match preemption::find(&applicant, &self.nodes, &verdicts, self.snapshot) {
                Err(why_not) => {
                    self.steps.extend(applicant.devices.abandon().into_iter().map(Step::from));
                    return self.give_up(pod, format!("{why} preemption: {why_not}"));
                }
                Ok(Preemption { node: index, victims }) => {
                    let node = self.nodes[index].name();
                    self.steps.extend(steps::report(&pod, why, Some(node), self.now));
                    self.steps
                        .extend(victims.iter().filter_map(|victim| steps::preempt(&victim.pod, &pod, node, self.now)));
                    index
                }
            }
        };
        self.memory.promises.push((pod.meta().key.clone(), self.nodes[index].name().clone()));
        Arc::make_mut(&mut self.nodes[index]).add(resident);
    }

    fn give_up(&mut self, pod: View<Pod>, why: String) {
        self.steps.extend(steps::report(&pod, why, None, self.now));
        self.memory.stuck.insert(pod.meta().uid.clone(), pod);
    }
}
