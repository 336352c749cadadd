//! Topology spread constraints.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::types::apps::v1::{ReplicaSet, StatefulSet};
use coracle_api::types::core::v1::{Pod, ReplicationController, Service, TopologySpreadConstraint};
use coracle_api::{LabelSelector, Meta, View, meta, placement};
use coracle_client::Snapshot;

use crate::cluster::{Candidate, Resident};
use crate::fit::{self, Verdict, require, require_room};

/// For the pods of a Service or a controller that have no constraints: a topology and its skew.
const DEFAULTS: [(&str, i32); 2] = [("kubernetes.io/hostname", 3), (coracle_api::placement::ZONE_LABEL, 5)];

struct Constraint {
    topology: String,
    max_skew: i64,
    namespace: Arc<str>,
    /// Absent, it selects no pod.
    selector: Option<LabelSelector>,
    /// The selected pods in each eligible domain.
    counts: HashMap<String, i64>,
    least: i64,
    selects_itself: bool,
}

impl Constraint {
    fn new<'n>(
        pod: &View<Pod>,
        given: &TopologySpreadConstraint,
        nodes: impl Iterator<Item = &'n Arc<Candidate>>,
    ) -> Self {
        let (spec, meta) = (pod.spec.or_empty(), pod.meta());
        let mut selector = given.label_selector.as_ref().map(LabelSelector::from_typed);
        for (key, value) in given.match_label_keys.or_empty().iter().filter_map(|key| meta.labels.get_key_value(key)) {
            selector.iter_mut().for_each(|selector| selector.require(key, "In", vec![value.clone()]));
        }
        let mut own = Self {
            topology: given.topology_key.clone(),
            max_skew: given.max_skew.into(),
            namespace: meta.key.namespace.clone(),
            selector: selector.filter(|selector| !selector.is_empty()),
            counts: HashMap::new(),
            least: 0,
            selects_itself: false,
        };
        let is_eligible = |node: &&Arc<Candidate>| {
            (given.node_affinity_policy.or_empty() == "Ignore" || placement::selects_node(spec, node.node.meta()))
                && (given.node_taints_policy.or_empty() != "Honor" || fit::tolerates(spec, node))
        };
        for (node, domain) in
            nodes.filter(is_eligible).filter_map(|node| Some((node, node.label(&given.topology_key)?)))
        {
            let count = node.count(|other| own.selects(other));
            *own.counts.entry(domain.clone()).or_default() += count;
        }
        let has_enough_domains = own.counts.len() >= given.min_domains.unwrap_or(1) as usize;
        own.least = own.counts.values().copied().min().filter(|_| has_enough_domains).unwrap_or(0);
        Self { selects_itself: own.selects(meta), ..own }
    }

    fn selects(&self, pod: &Meta) -> bool {
        pod.key.namespace == self.namespace
            && pod.deleted.is_none()
            && self.selector.as_ref().is_some_and(|it| it.matches(&pod.labels))
    }

    /// `None` if the node is in no domain.
    fn count_at(&self, node: &Candidate) -> Option<i64> {
        Some(self.counts.get(node.label(&self.topology)?).copied().unwrap_or(0))
    }
}

pub struct Spread {
    constraints: Vec<Constraint>,
    is_default: bool,
}

impl Spread {
    pub fn required(pod: &View<Pod>, nodes: &[Arc<Candidate>]) -> Self {
        Self::given(pod, "DoNotSchedule", nodes)
    }

    pub fn preferred(pod: &View<Pod>, nodes: &[Arc<Candidate>], snapshot: &Snapshot) -> Self {
        let is_unconstrained = pod.spec.or_empty().topology_spread_constraints.is_none();
        let Some(selector) = is_unconstrained.then(|| peers(pod.meta(), snapshot)).flatten() else {
            return Self::given(pod, "ScheduleAnyway", nodes);
        };
        let constraint = |(topology, max_skew): (&str, i32)| {
            let label_selector = Some(selector.clone());
            let given = TopologySpreadConstraint {
                topology_key: topology.into(),
                max_skew,
                label_selector,
                ..Default::default()
            };
            Constraint::new(pod, &given, nodes.iter())
        };
        Self { constraints: DEFAULTS.map(constraint).into(), is_default: true }
    }

    fn given(pod: &View<Pod>, when: &str, nodes: &[Arc<Candidate>]) -> Self {
        let given = || {
            pod.spec.or_empty().topology_spread_constraints.or_empty().iter().filter(|it| it.when_unsatisfiable == when)
        };
        let labelled = || nodes.iter().filter(|node| given().all(|it| node.label(&it.topology_key).is_some()));
        Self { constraints: given().map(|it| Constraint::new(pod, it, labelled())).collect(), is_default: false }
    }

    pub fn check(&self, node: &Candidate, evicted: &[&Resident]) -> Verdict {
        self.constraints.iter().try_for_each(|it| {
            let count = it.count_at(node);
            require(count.is_some(), "node(s) didn't match pod topology spread constraints (missing required label)")?;
            let count = count.unwrap_or(0) - evicted.iter().filter(|gone| it.selects(gone.pod.meta())).count() as i64;
            let skew = count + i64::from(it.selects_itself) - it.least.min(count);
            require_room(skew <= it.max_skew, "node(s) didn't match pod topology spread constraints")
        })
    }

    /// From 0 to 100 for each of `nodes`. A topology with more domains weighs more.
    pub fn scores(&self, nodes: &[&Candidate]) -> Vec<i64> {
        let is_ranked =
            |node: &Candidate| self.is_default || self.constraints.iter().all(|it| node.label(&it.topology).is_some());
        let weight = |it: &Constraint| {
            let domains: HashSet<_> =
                nodes.iter().filter(|node| is_ranked(node)).map(|node| node.label(&it.topology)).collect();
            (domains.len() as f64 + 2.).ln()
        };
        let weights: Vec<_> = self.constraints.iter().map(weight).collect();
        let crowding = |node: &Candidate| {
            let part =
                |(it, weight): (&Constraint, &f64)| Some(it.count_at(node)? as f64 * weight + (it.max_skew - 1) as f64);
            self.constraints.iter().zip(&weights).filter_map(part).sum::<f64>().round() as i64
        };
        let crowds: Vec<_> = nodes.iter().map(|node| is_ranked(node).then(|| crowding(node))).collect();
        let (least, most) = (crowds.iter().flatten().min().unwrap_or(&0), crowds.iter().flatten().max().unwrap_or(&0));
        crowds
            .iter()
            .map(|crowd| crowd.map_or(0, |crowd| (100 * (most + least - crowd)).checked_div(*most).unwrap_or(100)))
            .collect()
    }
}

/// Selects what all of the pod's Services and its controller select.
fn peers(pod: &Meta, snapshot: &Snapshot) -> Option<meta::LabelSelector> {
    let of_labels = |labels| meta::LabelSelector { match_labels: labels, match_expressions: None };
    let of_controller = pod.controller().and_then(|owner| {
        let key = pod.key.sibling(&owner.name);
        match owner.kind.as_str() {
            "ReplicaSet" => Some(snapshot.get::<ReplicaSet>(&key)?.spec.or_empty().selector.clone()),
            "StatefulSet" => Some(snapshot.get::<StatefulSet>(&key)?.spec.or_empty().selector.clone()),
            "ReplicationController" => {
                Some(of_labels(snapshot.get::<ReplicationController>(&key)?.spec.or_empty().selector.clone()))
            }
            _ => None,
        }
    });
    let mut selector = of_controller.unwrap_or_default();
    for service in snapshot.list::<Service>(&pod.key.namespace) {
        let wanted = service.spec.or_empty().selector.or_empty();
        if !wanted.is_empty() && wanted.iter().all(|(key, value)| pod.labels.get(key) == Some(value)) {
            selector.match_labels.get_or_insert_default().extend(wanted.clone());
        }
    }
    (selector != meta::LabelSelector::default()).then_some(selector)
}
