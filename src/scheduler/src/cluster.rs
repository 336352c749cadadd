//! The nodes and what is on them, digested once and carried from plan to plan.

use std::collections::{BTreeMap, HashMap};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::pod::{self, Amounts};
use coracle_api::types::core::v1::{Container, Node, Pod};
use coracle_api::{Meta, Typed, View, placement, volume};
use coracle_client::Snapshot;

use crate::affinity::{self, Term};

/// What a container that requests nothing counts as, in scores alone.
const NOMINAL: [(&str, i64); 2] = [("cpu", 100), ("memory", 200 << 20)];

/// CPU in thousandths; all else in whole units.
#[derive(Clone, Default, PartialEq)]
pub struct Resources {
    pub cpu: i64,
    pub memory: i64,
    pub others: BTreeMap<String, i64>,
}

impl Resources {
    fn of(mut amounts: Amounts) -> Self {
        let (cpu, memory) = (amounts.remove("cpu").unwrap_or_default(), amounts.remove("memory").unwrap_or_default());
        let others = amounts.into_iter().map(|(name, amount)| (name, amount.units())).filter(|(_, amount)| *amount > 0);
        Self { cpu: cpu.millis(), memory: memory.units(), others: others.collect() }
    }

    pub fn get(&self, name: &str) -> i64 {
        match name {
            "cpu" => self.cpu,
            "memory" => self.memory,
            _ => self.others.get(name).copied().unwrap_or(0),
        }
    }

    fn add(&mut self, more: &Self) {
        (self.cpu, self.memory) = (self.cpu.saturating_add(more.cpu), self.memory.saturating_add(more.memory));
        for (name, amount) in &more.others {
            self.others.insert(name.clone(), self.get(name).saturating_add(*amount));
        }
    }
}

/// A pod, as it weighs on a node.
pub struct Resident {
    pub pod: View<Pod>,
    pub requests: Resources,
    /// CPU and memory, with [`NOMINAL`] amounts.
    pub nominal: [i64; 2],
    pub priority: i32,
    pub terms: Vec<Term>,
    pub claims: Vec<String>,
    pub has_host_ports: bool,
    /// The same for pods that no selector can tell apart.
    likeness: u64,
}

/// What the containers have been given, which during a resize is not what the spec asks for.
fn granted(pod: &Pod) -> Amounts {
    let mut total = Amounts::new();
    for container in pod.status.or_empty().container_statuses.or_empty() {
        pod::add(&mut total, &pod::amounts(&container.resources.or_empty().requests));
    }
    total
}

/// Whether two versions of a pod are the same to the scheduler.
pub fn is_alike(old: &View<Pod>, new: &View<Pod>) -> bool {
    fn outline(pod: &View<Pod>) -> impl PartialEq {
        let (meta, node) = (pod.meta(), &pod.spec.or_empty().node_name);
        let claims = &pod.status.or_empty().resource_claim_statuses;
        (
            &meta.uid,
            meta.generation,
            &meta.labels,
            meta.deleted.is_some(),
            node,
            claims,
            pod::is_finished(pod),
            granted(pod),
        )
    }
    Arc::ptr_eq(&old.object, &new.object) || outline(old) == outline(new)
}

impl Resident {
    pub fn new(pod: View<Pod>) -> Self {
        let (spec, meta) = (pod.spec.or_empty(), pod.meta());
        let mut amounts = pod::requests(spec);
        for (name, amount) in granted(&pod) {
            amounts.entry(name).and_modify(|asked| *asked = amount.max(*asked));
        }
        let requests = Resources::of(amounts);
        let nominal = NOMINAL.map(|(name, amount)| {
            let is_silent =
                |container: &&Container| !container.resources.or_empty().requests.or_empty().contains_key(name);
            requests.get(name).saturating_add(amount * spec.containers.iter().filter(is_silent).count() as i64)
        });
        let has_host_ports = placement::host_ports(spec).next().is_some();
        Self {
            requests,
            nominal,
            priority: spec.priority.unwrap_or(0),
            terms: affinity::terms(&pod),
            claims: spec.volumes.or_empty().iter().filter_map(|it| volume::claim_name(&meta.key.name, it)).collect(),
            has_host_ports,
            likeness: BuildHasherDefault::<DefaultHasher>::new().hash_one((
                &meta.key.namespace,
                &meta.labels,
                meta.deleted.is_some(),
            )),
            pod,
        }
    }
}

/// A node and its pods.
#[derive(Clone)]
pub struct Candidate {
    pub node: View<Node>,
    pub allocatable: Resources,
    pub most_pods: usize,
    pub residents: Vec<Arc<Resident>>,
    /// The residents that have affinity terms or host ports.
    pub particular: Vec<Arc<Resident>>,
    pub used: Resources,
    pub nominal: [i64; 2],
    /// One of each likeness and their number, so that counting replicas does not take longer as they multiply.
    groups: HashMap<u64, (Arc<Resident>, i64)>,
    stamp: Option<u64>,
}

impl Candidate {
    fn new(node: View<Node>, stamp: Option<u64>) -> Self {
        let allocatable = Resources::of(pod::amounts(&node.status.or_empty().allocatable));
        let (residents, particular, used, nominal, groups) = Default::default();
        Self {
            most_pods: allocatable.get("pods") as usize,
            allocatable,
            node,
            residents,
            particular,
            used,
            nominal,
            groups,
            stamp,
        }
    }

    pub fn name(&self) -> &Arc<str> {
        &self.node.meta().key.name
    }

    pub fn label(&self, name: &str) -> Option<&String> {
        self.node.meta().labels.get(name)
    }

    pub fn add(&mut self, resident: Arc<Resident>) {
        self.used.add(&resident.requests);
        self.nominal = [0, 1].map(|index| self.nominal[index].saturating_add(resident.nominal[index]));
        self.groups.entry(resident.likeness).or_insert_with(|| (resident.clone(), 0)).1 += 1;
        if resident.has_host_ports || !resident.terms.is_empty() {
            self.particular.push(resident.clone());
        }
        self.residents.push(resident);
    }

    /// `test` may look at the namespace, the labels and whether the pod is being deleted.
    pub fn count(&self, test: impl Fn(&Meta) -> bool) -> i64 {
        self.groups.values().filter(|(one, _)| test(one.pod.meta())).map(|(_, count)| count).sum()
    }
}

/// What has changed since the last plan.
#[derive(Default)]
pub struct News {
    pub may_have_room: bool,
    pub has_arrivals: bool,
}

/// Only the nodes that have changed, or whose pods have, are read again. Both lists are in the order of names.
pub fn refresh(earlier: &[Arc<Candidate>], snapshot: &Snapshot) -> (Vec<Arc<Candidate>>, News) {
    let (nodes, mut news) = (snapshot.list::<Node>(""), News::default());
    news.may_have_room = nodes.len() != earlier.len();
    let read = |node: View<Node>| {
        let name = node.meta().key.name.clone();
        // The stamp is read first, so that a change in between shows next time.
        let stamp = snapshot.cache(Pod::resource()).node_stamp(&name);
        let old = earlier.binary_search_by(|old| old.name().cmp(&name)).ok().map(|index| &earlier[index]);
        if let Some(old) = old.filter(|old| old.stamp == stamp && Arc::ptr_eq(&old.node.object, &node.object)) {
            return old.clone();
        }
        let mut known: HashMap<_, _> =
            old.iter().flat_map(|old| &old.residents).map(|it| (&it.pod.meta().uid, it)).collect();
        let mut fresh = Candidate::new(node, stamp);
        for pod in snapshot.on_node::<Pod>(&name).into_iter().filter(|pod| !pod::is_finished(pod)) {
            let before = known.remove(&pod.meta().uid);
            news.has_arrivals |= before.is_none();
            news.may_have_room |= before.is_some_and(|before| !is_alike(&before.pod, &pod));
            let same = before.filter(|before| Arc::ptr_eq(&before.pod.object, &pod.object));
            fresh.add(same.cloned().unwrap_or_else(|| Arc::new(Resident::new(pod))));
        }
        let is_same_offer = |old: &Arc<Candidate>| {
            old.allocatable == fresh.allocatable
                && old.node.meta().labels == fresh.node.meta().labels
                && old.node.spec == fresh.node.spec
        };
        news.may_have_room |= !known.is_empty() || !old.is_some_and(is_same_offer);
        Arc::new(fresh)
    };
    (nodes.into_iter().map(read).collect(), news)
}
