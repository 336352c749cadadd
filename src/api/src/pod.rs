//! Questions about pods that several components ask.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::Quantity;
use crate::access::OrEmpty;
use crate::time::{self, Timestamp};
use crate::types::core::v1::{Container, Pod, PodCondition, PodResourceClaim, PodSpec, Taint, Toleration};

/// On a ResourceClaim while the scheduler's allocation stands.
pub const CLAIM_FINALIZER: &str = "resource.kubernetes.io/delete-protection";

pub const DISRUPTION: &str = "DisruptionTarget";

/// Resource amounts by name.
pub type Amounts = BTreeMap<String, Quantity>;

pub fn condition<'a>(pod: &'a Pod, kind: &str) -> Option<&'a PodCondition> {
    pod.status.or_empty().conditions.or_empty().iter().find(|condition| condition.type_ == kind)
}

/// The condition that records why a pod must go, so that a Job's failure policy can tell.
pub fn disruption(reason: &str, message: &str, now: Timestamp) -> Value {
    let now = time::format(now);
    json!({"type": DISRUPTION, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now})
}

pub fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|condition| condition.status == "True")
}

pub fn is_finished(pod: &Pod) -> bool {
    matches!(pod.status.or_empty().phase.or_empty(), "Succeeded" | "Failed")
}

/// Neither finished nor being deleted.
pub fn is_active(pod: &Pod) -> bool {
    !is_finished(pod) && pod.metadata.deletion_timestamp.is_none()
}

pub fn is_sidecar(init_container: &Container) -> bool {
    init_container.restart_policy.or_empty() == "Always"
}

pub fn amounts(list: &Option<BTreeMap<String, crate::QuantityText>>) -> Amounts {
    list.or_empty().iter().map(|(name, text)| (name.clone(), text.0.parse().unwrap_or_default())).collect()
}

pub fn add(total: &mut Amounts, more: &Amounts) {
    for (name, amount) in more {
        total.entry(name.clone()).and_modify(|sum| *sum = *sum + *amount).or_insert(*amount);
    }
}

pub fn requests(spec: &PodSpec) -> Amounts {
    peak(spec, |container| amounts(&container.resources.or_empty().requests), &spec.resources.or_empty().requests)
}

pub fn limits(spec: &PodSpec) -> Amounts {
    peak(spec, |container| amounts(&container.resources.or_empty().limits), &spec.resources.or_empty().limits)
}

/// The most that the pod needs at any one time: init containers run in turn, sidecars stay.
fn peak(
    spec: &PodSpec,
    of: impl Fn(&Container) -> Amounts,
    pod_level: &Option<BTreeMap<String, crate::QuantityText>>,
) -> Amounts {
    let (mut steady, mut phases) = (Amounts::new(), Vec::new());
    for container in spec.init_containers.or_empty() {
        let mut phase = steady.clone();
        add(&mut phase, &of(container));
        if is_sidecar(container) { steady = phase } else { phases.push(phase) }
    }
    spec.containers.iter().for_each(|container| add(&mut steady, &of(container)));
    for (name, amount) in phases.into_iter().flatten() {
        steady.entry(name).and_modify(|most| *most = amount.max(*most)).or_insert(amount);
    }
    steady.extend(amounts(pod_level));
    add(&mut steady, &amounts(&spec.overhead));
    steady
}

pub fn tolerates(tolerations: &[Toleration], taint: &Taint) -> bool {
    tolerations.iter().any(|toleration| {
        ["", taint.effect.as_str()].contains(&toleration.effect.or_empty())
            && ["", taint.key.as_str()].contains(&toleration.key.or_empty())
            && (toleration.operator.or_empty() == "Exists" || toleration.value.or_empty() == taint.value.or_empty())
    })
}

/// The name of the ResourceClaim behind an entry of `spec.resourceClaims`: `None` until it has been made from its
/// template, and `Some(None)` if none is needed.
pub fn claim_name<'a>(pod: &'a Pod, entry: &'a PodResourceClaim) -> Option<Option<&'a str>> {
    let mut made = pod.status.or_empty().resource_claim_statuses.or_empty().iter();
    match &entry.resource_claim_name {
        Some(name) => Some(Some(name)),
        None => Some(made.find(|status| status.name == entry.name)?.resource_claim_name.as_deref()),
    }
}
