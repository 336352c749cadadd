//! Which nodes a DaemonSet is for, and how a pod is tied to one.

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::types::apps::v1::DaemonSet;
use coracle_api::types::core::v1::{Node, Pod, PodSpec, Toleration};
use coracle_api::{View, placement, pod};
use serde_json::{Value, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Fit {
    Wanted,
    /// A pod that is there may stay.
    Tolerated,
    Unwanted,
}

pub struct Placement<'a> {
    spec: &'a PodSpec,
    tolerations: Vec<Toleration>,
}

/// The node that the pod is on, or is waiting for.
pub fn target(pod: &Pod) -> &str {
    let spec = pod.spec.or_empty();
    let required =
        &spec.affinity.or_empty().node_affinity.or_empty().required_during_scheduling_ignored_during_execution;
    let mut fields =
        required.iter().flat_map(|it| &it.node_selector_terms).flat_map(|term| term.match_fields.or_empty());
    let pinned = fields.find(|field| field.operator == "In").and_then(|field| field.values.or_empty().first());
    spec.node_name.as_ref().or(pinned).map_or("", String::as_str)
}

impl<'a> Placement<'a> {
    /// Daemons put up with the troubles of a node, which they may be there to cure.
    pub fn new(set: &'a DaemonSet) -> Self {
        let spec = set.spec.or_empty().template.spec.or_empty();
        let troubles = ["disk-pressure", "memory-pressure", "pid-pressure", "unschedulable"].into_iter();
        let troubles = troubles.chain((spec.host_network == Some(true)).then_some("network-unavailable"));
        let absences = [("not-ready", "NoExecute"), ("unreachable", "NoExecute")];
        let mut tolerations = spec.tolerations.or_empty().to_vec();
        for (name, effect) in absences.into_iter().chain(troubles.map(|name| (name, "NoSchedule"))) {
            let (key, effect) = (Some(format!("node.kubernetes.io/{name}")), Some(effect.to_owned()));
            tolerations.retain(|own| (&own.key, &own.effect) != (&key, &effect));
            tolerations.push(Toleration { key, effect, operator: Some("Exists".into()), ..Toleration::default() });
        }
        Self { spec, tolerations }
    }

    pub fn fit(&self, node: &View<Node>) -> Fit {
        let mut taints =
            node.spec.or_empty().taints.or_empty().iter().filter(|it| !pod::tolerates(&self.tolerations, it));
        let is_named = self.spec.node_name.as_ref().is_none_or(|name| **name == *node.meta().key.name);
        if !is_named
            || !placement::selects_node(self.spec, node.meta())
            || taints.clone().any(|it| it.effect == "NoExecute")
        {
            Fit::Unwanted
        } else if taints.any(|taint| taint.effect == "NoSchedule") {
            Fit::Tolerated
        } else {
            Fit::Wanted
        }
    }

    /// The scheduler still binds the pod, so that it can make room for it.
    pub fn pin(&self, mut pod: Value, node: &str) -> Value {
        let term = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        pod["spec"]["affinity"]["nodeAffinity"]
            .put("requiredDuringSchedulingIgnoredDuringExecution", json!({"nodeSelectorTerms": [term]}));
        pod["spec"]["tolerations"] = json!(self.tolerations);
        pod
    }
}
