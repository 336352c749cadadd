//! Where a pod's claims allow it to go, and the volumes for those that wait for their first consumer.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::types::core::v1::{PersistentVolume, PersistentVolumeClaim, TopologySelectorTerm};
use coracle_api::types::storage::v1::StorageClass;
use coracle_api::volume::{self, BOUND, Claim, NO_PROVISIONER, SELECTED_NODE, annotation};
use coracle_api::{Key, LabelSelector, Quantity, Resource, Typed, View};
use coracle_client::{Request, Snapshot};
use serde_json::{Value, json};

use crate::cluster::{Candidate, Resident};
use crate::fit::{self, Verdict, require, require_room};

const ZONE_LABELS: [&str; 2] = [coracle_api::placement::ZONE_LABEL, "topology.kubernetes.io/region"];

type Volume = View<PersistentVolume>;

fn csi(plural: &str) -> &'static Arc<Resource> {
    Resource::named("storage.k8s.io/v1", plural)
}

pub fn inputs() -> [&'static Arc<Resource>; 6] {
    let [nodes, drivers, capacities] = ["csinodes", "csidrivers", "csistoragecapacities"].map(csi);
    [
        PersistentVolumeClaim::resource(),
        PersistentVolume::resource(),
        StorageClass::resource(),
        nodes,
        drivers,
        capacities,
    ]
}

/// The UIDs of the claims and volumes that this plan has spoken for.
#[derive(Default)]
pub struct Reservations(HashSet<String>);

struct Unbound {
    claim: Claim,
    class: View<StorageClass>,
    volumes: Vec<Volume>,
    /// What the class's driver says that it has room for. Absent if it does not say.
    capacities: Option<Vec<Value>>,
}

pub struct Storage<'a> {
    snapshot: &'a Snapshot,
    own: &'a Resident,
    bound: Vec<Volume>,
    unbound: Vec<Unbound>,
    /// The pods that have a claim of this one's which only one pod may use.
    rivals: Vec<Arc<Resident>>,
    pub is_contested: bool,
}

impl<'a> Storage<'a> {
    /// Or why no node will do.
    pub fn new(
        own: &'a Resident,
        nodes: &[Arc<Candidate>],
        reserved: &Reservations,
        snapshot: &'a Snapshot,
    ) -> Result<Self, String> {
        let mut storage =
            Self { snapshot, own, bound: Vec::new(), unbound: Vec::new(), rivals: Vec::new(), is_contested: false };
        let (pod, mut seen) = (own.pod.meta(), HashSet::new());
        for source in own.pod.spec.or_empty().volumes.or_empty() {
            let Some(name) = volume::claim_name(&pod.key.name, source).filter(|name| seen.insert(name.clone())) else {
                continue;
            };
            let claim = usable_claim(own, &name, source.ephemeral.is_some(), snapshot)?;
            let spec = claim.spec.or_empty();
            if spec.access_modes.or_empty().iter().any(|mode| mode == "ReadWriteOncePod") {
                let uses_it = |other: &&Arc<Resident>| {
                    other.pod.meta().key.namespace == pod.key.namespace && other.claims.contains(&name)
                };
                storage.rivals.extend(nodes.iter().flat_map(|node| &node.residents).filter(uses_it).cloned());
            }
            if annotation(&claim.metadata, BOUND).is_some() {
                let volume = snapshot.get(&Key::cluster(spec.volume_name.or_empty()));
                storage.bound.push(volume.ok_or_else(|| {
                    format!(
                        "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {:?}",
                        spec.volume_name.or_empty()
                    )
                })?);
                continue;
            }
            let class = snapshot.get::<StorageClass>(&Key::cluster(volume::class_name(&claim)));
            let class = class.filter(|class| volume::waits_for_consumer(class) && spec.volume_name.is_none());
            let class = class.ok_or("pod has unbound immediate PersistentVolumeClaims")?;
            let mut volumes = volume::candidates(&snapshot.list(""), &claim);
            volumes.retain(|volume| !reserved.0.contains(&volume.meta().uid));
            storage.is_contested |= reserved.0.contains(&claim.meta().uid);
            storage.unbound.push(Unbound { capacities: capacities(&class, snapshot), claim, class, volumes });
        }
        storage.unbound.sort_by_key(|it| volume::requested(&it.claim));
        Ok(storage)
    }

    pub fn check(&self, node: &Candidate, evicted: &[&Resident]) -> Verdict {
        if self.own.claims.is_empty() {
            return Ok(());
        }
        require_room(
            fit::staying(&self.rivals, evicted).next().is_none(),
            "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod",
        )?;
        require_room(self.can_attach(node, evicted), "node(s) exceed max volume count")?;
        for volume in &self.bound {
            require(
                volume::is_reachable(volume, node.node.meta()),
                "node(s) didn't match PersistentVolume's node affinity",
            )?;
            let is_within = |label: &&str| {
                volume
                    .meta()
                    .labels
                    .get(*label)
                    .zip(node.label(label))
                    .is_none_or(|(all, own)| all.split("__").any(|one| one == own))
            };
            require(ZONE_LABELS.iter().all(is_within), "node(s) had no available volume zone")?;
        }
        self.choose(node).map_or_else(|reason| require(false, reason), |_| Ok(()))
    }

    /// For each unbound claim, a volume that exists, or `None` to have one made.
    fn choose(&self, node: &Candidate) -> Result<Vec<Option<&Volume>>, &'static str> {
        let mut chosen = Vec::<Option<&Volume>>::new();
        for it in &self.unbound {
            let selected = annotation(&it.claim.metadata, SELECTED_NODE);
            let is_taken = |volume: &Volume| chosen.iter().flatten().any(|other| other.meta().uid == volume.meta().uid);
            let mut usable =
                it.volumes.iter().filter(|volume| selected.is_none() || volume::is_kept_for(volume, it.claim.meta()));
            let found = usable.find(|volume| volume::is_reachable(volume, node.node.meta()) && !is_taken(volume));
            let is_pinned = it.volumes.iter().any(|volume| volume::is_kept_for(volume, it.claim.meta()));
            if selected.is_some_and(|name| *name != **node.name())
                || (found.is_none() && (is_pinned || !it.can_be_made_on(node)))
            {
                return Err("node(s) didn't find available persistent volumes to bind");
            } else if found.is_none() && selected.is_none() && !it.has_room_on(node) {
                return Err("node(s) did not have enough free storage");
            }
            chosen.push(found);
        }
        Ok(chosen)
    }

    /// The writes that lead to the claims being bound for `node`. `None` if all of them are bound.
    pub fn prepare(&self, node: &Candidate, reserved: &mut Reservations) -> Option<Vec<Request>> {
        let mut writes = Vec::new();
        for (Unbound { claim, .. }, volume) in self.unbound.iter().zip(self.choose(node).unwrap_or_default()) {
            reserved
                .0
                .extend(volume.map(|volume| volume.meta().uid.clone()).into_iter().chain([claim.meta().uid.clone()]));
            writes.extend(match volume {
                Some(volume) => volume.spec.or_empty().claim_ref.is_none().then(|| {
                    Request::patch(
                        PersistentVolume::resource(),
                        volume.meta(),
                        volume::reservation(volume, claim.meta()),
                    )
                }),
                None => annotation(&claim.metadata, SELECTED_NODE).is_none().then(|| {
                    let patch = json!({"metadata": {"annotations": {SELECTED_NODE: **node.name()}}});
                    Request::patch(PersistentVolumeClaim::resource(), claim.meta(), patch)
                }),
            });
        }
        (!self.unbound.is_empty()).then_some(writes)
    }

    /// The claims of a pod that `driver` serves, or will.
    fn claims_of_driver(&self, pod: &Resident, driver: &str) -> Vec<Key> {
        let is_served = |claim: Claim| match self
            .snapshot
            .get::<PersistentVolume>(&Key::cluster(claim.spec.or_empty().volume_name.or_empty()))
        {
            Some(volume) => volume.spec.or_empty().csi.as_ref().is_some_and(|source| source.driver == driver),
            None => self
                .snapshot
                .get::<StorageClass>(&Key::cluster(volume::class_name(&claim)))
                .is_some_and(|it| it.provisioner == driver),
        };
        let keys = pod.claims.iter().map(|name| pod.pod.meta().key.sibling(name));
        keys.filter(|key| self.snapshot.get(key).is_some_and(is_served)).collect()
    }

    fn can_attach(&self, node: &Candidate, evicted: &[&Resident]) -> bool {
        let Some(info) = self.snapshot.cache(csi("csinodes")).get(&node.node.meta().key) else { return true };
        info.value()["spec"]["drivers"].items().iter().all(|driver| {
            let (name, Some(most)) = (driver["name"].text(), driver["allocatable"]["count"].as_u64()) else {
                return true;
            };
            let mut attached: HashSet<_> =
                fit::staying(&node.residents, evicted).flat_map(|it| self.claims_of_driver(it, name)).collect();
            let before = attached.len();
            attached.extend(self.claims_of_driver(self.own, name));
            attached.len() <= before.max(most as usize)
        })
    }
}

fn usable_claim(pod: &Resident, name: &str, is_ephemeral: bool, snapshot: &Snapshot) -> Result<Claim, String> {
    let pod = pod.pod.meta();
    match snapshot.get::<PersistentVolumeClaim>(&pod.key.sibling(name)) {
        None if is_ephemeral => {
            Err(format!("waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"))
        }
        None => Err(format!("persistentvolumeclaim {name:?} not found")),
        Some(claim) if claim.meta().deleted.is_some() => {
            Err(format!("persistentvolumeclaim {name:?} is being deleted"))
        }
        Some(claim) if is_ephemeral && claim.meta().controller().is_none_or(|owner| owner.uid != pod.uid) => {
            Err(format!("PVC {} was not created for pod {} (pod is not owner)", claim.meta().key, pod.key))
        }
        Some(claim) => Ok(claim),
    }
}

fn capacities(class: &View<StorageClass>, snapshot: &Snapshot) -> Option<Vec<Value>> {
    let driver = snapshot.cache(csi("csidrivers")).get(&Key::cluster(&class.provisioner))?;
    let all = snapshot.cache(csi("csistoragecapacities")).list("").into_iter().map(|it| it.value());
    driver.value()["spec"]["storageCapacity"]
        .flag()
        .then(|| all.filter(|it| it["storageClassName"] == *class.meta().key.name).collect())
}

impl Unbound {
    fn can_be_made_on(&self, node: &Candidate) -> bool {
        let holds = |term: &TopologySelectorTerm| {
            term.match_label_expressions
                .or_empty()
                .iter()
                .all(|it| node.label(&it.key).is_some_and(|value| it.values.contains(value)))
        };
        self.class.provisioner != NO_PROVISIONER
            && self.class.allowed_topologies.as_ref().is_none_or(|terms| terms.iter().any(holds))
    }

    fn has_room_on(&self, node: &Candidate) -> bool {
        let has_room = |offer: &Value| {
            let most = offer["maximumVolumeSize"].as_str().unwrap_or(offer["capacity"].text());
            most.parse::<Quantity>().is_ok_and(|most| most >= volume::requested(&self.claim))
                && offer
                    .get("nodeTopology")
                    .is_some_and(|it| LabelSelector::from_json(it).matches(&node.node.meta().labels))
        };
        self.capacities.as_ref().is_none_or(|offers| offers.iter().any(has_room))
    }
}
