//! Whether a pod fits a node. The reasons are in the words that users search for.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Pod, PodSpec, Taint};
use coracle_api::{placement, pod};
use coracle_client::Snapshot;

use crate::affinity::Neighbours;
use crate::cluster::{Candidate, Resident};
use crate::devices::{Devices, Stock};
use crate::spread::Spread;
use crate::volumes::{Reservations, Storage};

pub struct Objection {
    pub reasons: Vec<Cow<'static, str>>,
    /// Whether evicting pods from the node might lift it.
    pub is_curable: bool,
}

pub type Verdict = Result<(), Objection>;

pub fn require(holds: bool, reason: &'static str) -> Verdict {
    if holds { Ok(()) } else { Err(Objection { reasons: vec![reason.into()], is_curable: false }) }
}

/// For what other pods stand in the way of.
pub fn require_room(holds: bool, reason: &'static str) -> Verdict {
    require(holds, reason).map_err(|objection| Objection { is_curable: true, ..objection })
}

pub fn explain<'a>(nodes: usize, reasons: impl Iterator<Item = &'a str>) -> String {
    let mut counts = BTreeMap::<&str, usize>::new();
    reasons.for_each(|reason| *counts.entry(reason).or_default() += 1);
    let mut listed: Vec<_> = counts.iter().map(|(reason, count)| format!("{count} {reason}")).collect();
    listed.sort();
    format!("0/{nodes} nodes are available: {}.", listed.join(", "))
}

/// Whether another pod's arrival may let this one fit.
pub fn depends_on_neighbours(pod: &Pod) -> bool {
    let spec = pod.spec.or_empty();
    spec.affinity.or_empty().pod_affinity.is_some() || spec.topology_spread_constraints.is_some()
}

pub fn tolerates(spec: &PodSpec, node: &Candidate) -> bool {
    let mut taints = node.node.spec.or_empty().taints.or_empty().iter();
    taints.all(|taint| taint.effect == "PreferNoSchedule" || pod::tolerates(spec.tolerations.or_empty(), taint))
}

/// A waiting pod, and what is worked out once for all nodes.
pub struct Applicant<'a> {
    pub own: &'a Resident,
    pub spec: &'a PodSpec,
    pub storage: Storage<'a>,
    pub devices: Devices<'a>,
    pub neighbours: Neighbours<'a>,
    spread: Spread,
}

impl<'a> Applicant<'a> {
    /// Or why no node at all will do.
    pub fn new(
        own: &'a Resident,
        nodes: &[Arc<Candidate>],
        reserved: &Reservations,
        stock: &'a Stock,
        snapshot: &'a Snapshot,
    ) -> Result<Self, String> {
        let spec = own.pod.spec.or_empty();
        let (storage, neighbours) =
            (Storage::new(own, nodes, reserved, snapshot)?, Neighbours::new(own, nodes, snapshot));
        let devices = Devices::new(&own.pod, stock, snapshot)?;
        Ok(Self { own, spec, storage, devices, neighbours, spread: Spread::required(&own.pod, nodes) })
    }

    /// As if `evicted`, which are among the node's residents, were gone.
    pub fn check(&self, node: &Candidate, evicted: &[&Resident]) -> Verdict {
        let cordon = || Taint {
            key: "node.kubernetes.io/unschedulable".into(),
            effect: "NoSchedule".into(),
            ..Taint::default()
        };
        let is_open = node.node.spec.or_empty().unschedulable != Some(true);
        require(is_open || pod::tolerates(self.spec.tolerations.or_empty(), &cordon()), "node(s) were unschedulable")?;
        require(tolerates(self.spec, node), "node(s) had untolerated taint(s)")?;
        require(
            placement::selects_node(self.spec, node.node.meta()),
            "node(s) didn't match Pod's node affinity/selector",
        )?;
        require_room(
            !self.own.has_host_ports || self.has_ports(node, evicted),
            "node(s) didn't have free ports for the requested pod ports",
        )?;
        self.check_resources(node, evicted)?;
        self.storage.check(node, evicted)?;
        self.spread.check(node, evicted)?;
        self.neighbours.check(node, evicted)?;
        self.devices.check(node.node.meta())
    }

    fn has_ports(&self, node: &Candidate, evicted: &[&Resident]) -> bool {
        let mut taken =
            staying(&node.particular, evicted).flat_map(|other| placement::host_ports(other.pod.spec.or_empty()));
        !taken.any(|taken| placement::host_ports(self.spec).any(|wanted| placement::ports_collide(wanted, taken)))
    }

    fn check_resources(&self, node: &Candidate, evicted: &[&Resident]) -> Verdict {
        let mut objection = Objection { reasons: Vec::new(), is_curable: true };
        if node.residents.len() - evicted.len() >= node.most_pods {
            objection.reasons.push("Too many pods".into());
        }
        for name in ["cpu", "memory"].into_iter().chain(self.own.requests.others.keys().map(String::as_str)) {
            let (wanted, all) = (self.own.requests.get(name), node.allocatable.get(name));
            let used =
                evicted.iter().fold(node.used.get(name), |used, gone| used.saturating_sub(gone.requests.get(name)));
            if wanted > 0 && wanted > all.saturating_sub(used) {
                objection.reasons.push(format!("Insufficient {name}").into());
                objection.is_curable &= wanted <= all;
            }
        }
        if objection.reasons.is_empty() { Ok(()) } else { Err(objection) }
    }
}

pub fn staying<'a>(residents: &'a [Arc<Resident>], evicted: &[&Resident]) -> impl Iterator<Item = &'a Resident> {
    residents.iter().map(Arc::as_ref).filter(|resident| !evicted.iter().any(|gone| std::ptr::eq(*gone, *resident)))
}
