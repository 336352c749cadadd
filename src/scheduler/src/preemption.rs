//! Finds the cheapest pods to evict for one of higher priority.

use std::cmp::Reverse;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::time::Timestamp;
use coracle_api::types::policy::v1::PodDisruptionBudget;
use coracle_api::{LabelSelector, Meta, View};
use coracle_client::Snapshot;

use crate::cluster::{Candidate, Resident};
use crate::fit::{self, Applicant, Verdict};

pub struct Preemption {
    /// Its place among the nodes.
    pub node: usize,
    pub victims: Vec<Arc<Resident>>,
}

/// Or why there is none.
pub fn find(
    applicant: &Applicant,
    nodes: &[Arc<Candidate>],
    verdicts: &[Verdict],
    snapshot: &Snapshot,
) -> Result<Preemption, String> {
    if applicant.spec.preemption_policy.or_empty() == "Never" {
        return Err("not eligible due to preemptionPolicy=Never.".into());
    }
    let is_curable = |index: &usize| verdicts[*index].as_ref().is_err_and(|objection| objection.is_curable);
    // While its earlier victims are leaving, it takes no more.
    let nominated = nodes.iter().position(|node| **node.name() == *crate::nominated_node(&applicant.own.pod));
    let is_leaving =
        |other: &Arc<Resident>| other.priority < applicant.own.priority && other.pod.meta().deleted.is_some();
    if let Some(node) = nominated.filter(is_curable).filter(|index| nodes[*index].residents.iter().any(is_leaving)) {
        return Ok(Preemption { node, victims: Vec::new() });
    }
    let (budgets, mut options, mut reasons) = (snapshot.list(""), Vec::new(), Vec::new());
    for (index, node) in nodes.iter().enumerate() {
        let lower: Vec<_> = node.residents.iter().filter(|other| other.priority < applicant.own.priority).collect();
        if !is_curable(&index) {
            reasons.push("Preemption is not helpful for scheduling".into());
        } else if lower.is_empty() {
            reasons.push("No preemption victims found for incoming pod".into());
        } else if let Err(objection) = applicant.check(node, &Vec::from_iter(lower.iter().map(|it| &***it))) {
            reasons.extend(objection.reasons);
        } else {
            let (victims, violations) = spare_most(applicant, node, lower, &budgets);
            options.push((violations, Preemption { node: index, victims }));
        }
    }
    let cost = |(violations, option): &(usize, Preemption)| {
        let top = option.victims.iter().map(|victim| importance(victim)).max();
        let sum: i64 = option.victims.iter().map(|victim| i64::from(victim.priority) - i64::from(i32::MIN)).sum();
        (*violations, top.map(|top| top.0), sum, option.victims.len(), top)
    };
    let cheapest = options.into_iter().min_by_key(cost).map(|(_, option)| option);
    cheapest.ok_or_else(|| fit::explain(nodes.len(), reasons.iter().map(AsRef::as_ref)))
}

fn importance(resident: &Resident) -> (i32, Reverse<Timestamp>) {
    (
        resident.priority,
        Reverse(resident.pod.status.or_empty().start_time.as_ref().map_or(Timestamp::MAX, |time| time.0)),
    )
}

fn covers(budget: &View<PodDisruptionBudget>, pod: &Meta) -> bool {
    let is_paid_for =
        budget.status.or_empty().disrupted_pods.as_ref().is_some_and(|paid| paid.contains_key(&*pod.key.name));
    let selector =
        budget.spec.or_empty().selector.as_ref().filter(|_| budget.meta().key.namespace == pod.key.namespace);
    !is_paid_for && selector.is_some_and(|selector| LabelSelector::from_typed(selector).matches(&pod.labels))
}

/// The pod fits once all of `lower` are gone. Those that a budget protects are spared first, then the most important.
/// Returns the rest, and how many of them a budget protects.
fn spare_most(
    applicant: &Applicant,
    node: &Candidate,
    mut lower: Vec<&Arc<Resident>>,
    budgets: &[View<PodDisruptionBudget>],
) -> (Vec<Arc<Resident>>, usize) {
    lower.sort_by_key(|resident| (resident.pod.meta().deleted.is_none(), importance(resident)));
    let mut allowed: Vec<_> = budgets.iter().map(|budget| budget.status.or_empty().disruptions_allowed).collect();
    let mut is_protected = |resident: &Resident| {
        let covering = budgets.iter().zip(&mut allowed).filter(|(budget, _)| covers(budget, resident.pod.meta()));
        resident.pod.meta().deleted.is_none()
            && covering.map(|(_, left)| std::mem::replace(left, *left - 1)).min().is_some_and(|left| left <= 0)
    };
    let mut victims: Vec<_> = lower.into_iter().map(|resident| (is_protected(resident), resident)).collect();
    victims.sort_by_key(|(is_protected, _)| *is_protected);
    for place in (0..victims.len()).rev() {
        let others = victims.iter().enumerate().filter(|(other, _)| *other != place).map(|(_, (_, it))| &***it);
        if applicant.check(node, &Vec::from_iter(others)).is_ok() {
            victims.remove(place);
        }
    }
    let violations = victims.iter().filter(|(is_protected, _)| *is_protected).count();
    (victims.into_iter().map(|(_, resident)| resident.clone()).collect(), violations)
}
