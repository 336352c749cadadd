//! Whether a pod fits a node, and how well.

use coracle_api::access::OrEmpty;
use coracle_api::pod::{self, Amounts};
use coracle_api::types::core::v1::{Node, NodeSelectorRequirement, NodeSelectorTerm, Pod, PodSpec, Taint};
use coracle_api::{LabelSelector, Labels, Quantity, View};

pub struct Candidate {
    pub node: View<Node>,
    allocatable: Amounts,
    pub used: Amounts,
}

/// A pod's requests, and the one place that it takes.
pub fn needs(spec: &PodSpec) -> Amounts {
    let mut needs = pod::requests(spec);
    needs.retain(|_, amount| !amount.is_zero());
    needs.insert("pods".into(), Quantity::from_units(1));
    needs
}

/// A hard constraint that would otherwise be ignored.
pub fn unsupported(spec: &PodSpec) -> Option<&'static str> {
    let affinity = spec.affinity.as_ref();
    let together = affinity
        .and_then(|all| all.pod_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref());
    let apart = affinity
        .and_then(|all| all.pod_anti_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref());
    let spreads =
        spec.topology_spread_constraints.or_empty().iter().any(|spread| spread.when_unsatisfiable == "DoNotSchedule");
    let fields = [
        (together.is_some(), "required podAffinity"),
        (apart.is_some(), "required podAntiAffinity"),
        (spreads, "topologySpreadConstraints with DoNotSchedule"),
    ];
    fields.into_iter().find_map(|(is_set, field)| is_set.then_some(field))
}

impl Candidate {
    pub fn new(node: View<Node>, residents: impl Iterator<Item = View<Pod>>) -> Self {
        let mut used = Amounts::new();
        residents.filter(|pod| !pod::is_finished(pod)).for_each(|pod| pod::add(&mut used, &needs(pod.spec.or_empty())));
        Self { allocatable: pod::amounts(&node.status.or_empty().allocatable), node, used }
    }

    fn free(&self, resource: &str) -> Quantity {
        self.allocatable.get(resource).copied().unwrap_or_default()
            - self.used.get(resource).copied().unwrap_or_default()
    }

    /// In the words that users search for. Empty if the pod fits.
    pub fn objections(&self, spec: &PodSpec, needs: &Amounts) -> Vec<String> {
        let (node, tolerations) = (self.node.spec.or_empty(), spec.tolerations.or_empty());
        let cordon = || Taint {
            key: "node.kubernetes.io/unschedulable".into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        };
        if node.unschedulable == Some(true) && !pod::tolerates(tolerations, &cordon()) {
            return vec!["node(s) were unschedulable".into()];
        }
        if let Some(taint) = node
            .taints
            .or_empty()
            .iter()
            .find(|taint| taint.effect != "PreferNoSchedule" && !pod::tolerates(tolerations, taint))
        {
            return vec![format!("node(s) had untolerated taint {{{}: {}}}", taint.key, taint.value.or_empty())];
        }
        let required = spec
            .affinity
            .as_ref()
            .and_then(|all| all.node_affinity.as_ref()?.required_during_scheduling_ignored_during_execution.as_ref());
        if !LabelSelector::from_labels(spec.node_selector.or_empty()).matches(&self.node.meta().labels)
            || required.is_some_and(|required| !required.node_selector_terms.iter().any(|term| self.matches(term)))
        {
            return vec!["node(s) didn't match Pod's node affinity/selector".into()];
        }
        let short = needs.iter().filter(|(resource, amount)| **amount > self.free(resource));
        short
            .map(
                |(resource, _)| {
                    if resource == "pods" { "Too many pods".into() } else { format!("Insufficient {resource}") }
                },
            )
            .collect()
    }

    /// An empty term matches no node.
    fn matches(&self, term: &NodeSelectorTerm) -> bool {
        let all_hold = |requirements: &[NodeSelectorRequirement], labels: &Labels| {
            let mut selector = LabelSelector::default();
            requirements
                .iter()
                .for_each(|each| selector.require(&each.key, &each.operator, each.values.or_empty().to_vec()));
            selector.matches(labels)
        };
        let (meta, expressions, fields) =
            (self.node.meta(), term.match_expressions.or_empty(), term.match_fields.or_empty());
        expressions.len() + fields.len() > 0
            && all_hold(expressions, &meta.labels)
            && all_hold(fields, &Labels::from([("metadata.name".into(), meta.key.name.to_string())]))
    }

    /// The emptiest node scores highest.
    pub fn room_left(&self, needs: &Amounts) -> i128 {
        let share = |resource: &str| {
            let left = self.free(resource) - needs.get(resource).copied().unwrap_or_default();
            i128::from(left.millis()) * 1000
                / self.allocatable.get(resource).map_or(1, |all| all.millis().max(1)) as i128
        };
        ["cpu", "memory", "pods"].into_iter().map(share).sum()
    }
}
