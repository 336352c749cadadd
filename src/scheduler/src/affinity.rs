//! Affinity and anti-affinity between pods.

use std::collections::HashMap;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Namespace, Pod, PodAffinityTerm};
use coracle_api::{Key, LabelSelector, Meta, Typed, View};
use coracle_client::Snapshot;

use crate::cluster::{Candidate, Resident};
use crate::fit::{Verdict, require, require_room};

#[derive(Clone, Copy, PartialEq)]
enum Pull {
    Together,
    Apart,
    /// Negative for apart.
    Preferred(i64),
}

pub struct Term {
    pull: Pull,
    topology: String,
    /// Absent, it selects no pod.
    selector: Option<LabelSelector>,
    namespaces: Vec<String>,
    namespace_selector: Option<LabelSelector>,
}

pub fn terms(pod: &View<Pod>) -> Vec<Term> {
    let read = |pull, given: &PodAffinityTerm| {
        let own = given.namespace_selector.is_none().then(|| vec![pod.meta().key.namespace.to_string()]);
        Term {
            pull,
            topology: given.topology_key.clone(),
            selector: given.label_selector.as_ref().map(LabelSelector::from_typed),
            namespaces: given.namespaces.clone().or(own).unwrap_or_default(),
            namespace_selector: given.namespace_selector.as_ref().map(LabelSelector::from_typed),
        }
    };
    let affinity = pod.spec.or_empty().affinity.or_empty();
    let (near, far) = (affinity.pod_affinity.or_empty(), affinity.pod_anti_affinity.or_empty());
    let mut terms = Vec::new();
    for (pull, sign, required, preferred) in [
        (
            Pull::Together,
            1,
            &near.required_during_scheduling_ignored_during_execution,
            &near.preferred_during_scheduling_ignored_during_execution,
        ),
        (
            Pull::Apart,
            -1,
            &far.required_during_scheduling_ignored_during_execution,
            &far.preferred_during_scheduling_ignored_during_execution,
        ),
    ] {
        terms.extend(required.or_empty().iter().map(|term| read(pull, term)));
        terms.extend(
            preferred
                .or_empty()
                .iter()
                .map(|it| read(Pull::Preferred(sign * i64::from(it.weight)), &it.pod_affinity_term)),
        );
    }
    terms
}

impl Term {
    fn selects(&self, pod: &Meta, snapshot: &Snapshot) -> bool {
        let namespace = || snapshot.cache(Namespace::resource()).get(&Key::cluster(&pod.key.namespace));
        let is_selected = |selector: &LabelSelector| {
            selector.is_empty() || namespace().is_some_and(|it| selector.matches(&it.meta.labels))
        };
        self.selector.as_ref().is_some_and(|selector| selector.matches(&pod.labels))
            && (self.namespaces.iter().any(|name| **name == *pod.key.namespace)
                || self.namespace_selector.as_ref().is_some_and(is_selected))
    }
}

/// A sum for each topology domain: by label, and then by its value.
#[derive(Default)]
struct Domains(HashMap<String, HashMap<String, i64>>);

impl Domains {
    fn add(&mut self, node: &Candidate, topology: &str, amount: i64) {
        if let Some(value) = node.label(topology).filter(|_| amount != 0) {
            *self.0.entry(topology.to_owned()).or_default().entry(value.clone()).or_default() += amount;
        }
    }

    fn get(&self, node: &Candidate, topology: &str) -> i64 {
        node.label(topology).and_then(|value| self.0.get(topology)?.get(value).copied()).unwrap_or(0)
    }

    /// Over all the domains that the node is in.
    fn around(&self, node: &Candidate) -> i64 {
        self.0.keys().map(|topology| self.get(node, topology)).sum()
    }
}

#[derive(Default)]
struct Tally {
    /// The pods that all of the applicant's required affinity terms select.
    friends: Domains,
    /// The pods that it keeps away from, and those that keep it away.
    shunned: Domains,
    shunning: Domains,
    liking: Domains,
}

pub struct Neighbours<'a> {
    own: &'a Resident,
    snapshot: &'a Snapshot,
    tally: Tally,
}

impl<'a> Neighbours<'a> {
    pub fn new(own: &'a Resident, nodes: &[Arc<Candidate>], snapshot: &'a Snapshot) -> Self {
        let (mut neighbours, mut tally) = (Self { own, snapshot, tally: Tally::default() }, Tally::default());
        for node in nodes {
            neighbours.record(&mut tally, node, &|test| node.count(test), node.particular.iter().map(Arc::as_ref));
        }
        neighbours.tally = tally;
        neighbours
    }

    fn required(&self) -> impl Iterator<Item = &Term> {
        self.own.terms.iter().filter(|term| term.pull == Pull::Together)
    }

    fn is_friend(&self, pod: &Meta) -> bool {
        self.required().all(|term| term.selects(pod, self.snapshot))
    }

    /// Adds some pods of `node`. `count` says how many of them pass a test.
    fn record<'r>(
        &self,
        tally: &mut Tally,
        node: &Candidate,
        count: &Counter,
        others: impl Iterator<Item = &'r Resident>,
    ) {
        for term in &self.own.terms {
            let selected = || count(&|pod| term.selects(pod, self.snapshot));
            match term.pull {
                Pull::Together => tally.friends.add(node, &term.topology, count(&|pod| self.is_friend(pod))),
                Pull::Apart => tally.shunned.add(node, &term.topology, selected()),
                Pull::Preferred(weight) => tally.liking.add(node, &term.topology, weight * selected()),
            }
        }
        for term in
            others.flat_map(|other| &other.terms).filter(|term| term.selects(self.own.pod.meta(), self.snapshot))
        {
            match term.pull {
                Pull::Together => tally.liking.add(node, &term.topology, 1),
                Pull::Apart => tally.shunning.add(node, &term.topology, 1),
                Pull::Preferred(weight) => tally.liking.add(node, &term.topology, weight),
            }
        }
    }

    pub fn check(&self, node: &Candidate, evicted: &[&Resident]) -> Verdict {
        if self.own.terms.is_empty() && self.tally.shunning.0.is_empty() {
            return Ok(());
        }
        let (all, mut gone) = (&self.tally, Tally::default());
        let count: &Counter = &|test| evicted.iter().filter(|it| test(it.pod.meta())).count() as i64;
        self.record(&mut gone, node, count, evicted.iter().copied());
        // The first pod of a group that wants to be together has to go somewhere.
        let is_first = || all.friends.0.is_empty() && self.is_friend(self.own.pod.meta());
        let is_met = |term: &Term| {
            node.label(&term.topology).is_some()
                && (all.friends.get(node, &term.topology) > gone.friends.get(node, &term.topology) || is_first())
        };
        require(self.required().all(is_met), "node(s) didn't match pod affinity rules")?;
        require_room(
            all.shunned.around(node) == gone.shunned.around(node),
            "node(s) didn't match pod anti-affinity rules",
        )?;
        require_room(
            all.shunning.around(node) == gone.shunning.around(node),
            "node(s) didn't satisfy existing pods anti-affinity rules",
        )
    }

    pub fn liking(&self, node: &Candidate) -> i64 {
        self.tally.liking.around(node)
    }
}

type Counter<'a> = dyn Fn(&dyn Fn(&Meta) -> bool) -> i64 + 'a;
