//! Has DRA drivers prepare the devices of a pod's ResourceClaims.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::types::core::v1::{Container, Pod};
use coracle_api::{Resource, View, pod};
use coracle_client::{Request, Verb};
use coracle_host::locks::Locks;
use coracle_protocols::dra;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::Plugins;
use crate::checkpoint::Checkpoint;
use crate::registry::Kind;

const CALL_LIMIT: Duration = Duration::from_secs(45);

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Claim {
    pub namespace: String,
    pub name: String,
    /// By UID: what each pod calls the claim.
    pods: BTreeMap<String, BTreeSet<String>>,
    drivers: BTreeSet<String>,
    pub devices: Vec<Device>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub driver: String,
    pub pool: String,
    pub name: String,
    /// Empty for all of the claim's.
    requests: Vec<String>,
    pub cdi: Vec<String>,
}

pub struct Claims {
    /// By UID.
    known: Checkpoint<BTreeMap<String, Claim>>,
    /// Never stored, since a reboot undoes a preparation.
    prepared: Mutex<BTreeSet<String>>,
    locks: Locks,
}

fn reference(uid: &str, claim: &Claim) -> dra::Claim {
    dra::Claim { namespace: claim.namespace.clone(), uid: uid.into(), name: claim.name.clone() }
}

impl Claims {
    pub fn load(state: &Path) -> anyhow::Result<Self> {
        let known = Checkpoint::load(state.join("dra_manager_state"))?;
        Ok(Self { known, prepared: Mutex::default(), locks: Locks::default() })
    }

    pub fn holders(&self) -> Vec<String> {
        self.known.read(|all| all.values().flat_map(|claim| claim.pods.keys().cloned()).collect())
    }

    /// The claims that the container names, each with the devices that it asks for.
    pub fn of_container(&self, uid: &str, container: &Container) -> Vec<Claim> {
        let find = |name: &str| {
            let is_it = |claim: &&Claim| claim.pods.get(uid).is_some_and(|names| names.contains(name));
            self.known.read(|all| all.values().find(is_it).cloned())
        };
        let wanted = container.resources.or_empty().claims.or_empty().iter().filter_map(|wish| {
            let (mut claim, request) = (find(&wish.name)?, wish.request.or_empty());
            let is_meant = |own: &String| own.split('/').next() == Some(request);
            claim.devices.retain(|it| request.is_empty() || it.requests.is_empty() || it.requests.iter().any(is_meant));
            Some(claim)
        });
        wanted.collect()
    }
}

impl Plugins {
    /// By UID.
    async fn fetch_claims(&self, pod: &View<Pod>) -> anyhow::Result<BTreeMap<String, Claim>> {
        let (meta, mut found) = (pod.meta(), BTreeMap::<String, Claim>::new());
        for entry in pod.spec.or_empty().resource_claims.or_empty() {
            let name =
                pod::claim_name(pod, entry).with_context(|| format!("the claim {:?} is not made yet", entry.name))?;
            let Some(name) = name else { continue };
            let resource = Resource::named("resource.k8s.io/v1", "resourceclaims");
            let stored = self.client.call(Request::new(resource, &meta.key.sibling(name), Verb::Get)).await?;
            let is_owned = stored.meta.controller().is_some_and(|owner| owner.uid == meta.uid);
            ensure!(entry.resource_claim_name.is_some() || is_owned, "the claim {name:?} was not created for this pod");
            let status = stored.value()["status"].take();
            let is_reserved = status["reservedFor"].items().iter().any(|user| user["uid"] == meta.uid);
            ensure!(
                is_reserved,
                "the claim {name:?} is not allocated and reserved for this pod; leave nodeName to the scheduler"
            );
            let claim = found.entry(stored.meta.uid.clone()).or_default();
            (claim.namespace, claim.name) = (meta.key.namespace.to_string(), name.into());
            claim.pods.entry(meta.uid.clone()).or_default().insert(entry.name.clone());
            let results = status["allocation"]["devices"]["results"].items();
            claim.drivers = results.iter().map(|result| result["driver"].text().into()).collect();
        }
        Ok(found)
    }

    /// Before each new sandbox. A claim is prepared once in a run of the daemon.
    pub async fn prepare_claims(&self, pod: &View<Pod>) -> anyhow::Result<()> {
        let (mut wanted, claims, mut held) = (self.fetch_claims(pod).await?, &self.claims, Vec::new());
        for (uid, claim) in &wanted {
            claim.drivers.iter().try_for_each(|driver| self.registry.find(Kind::Claims, driver).map(drop))?;
            held.push(claims.locks.take(uid).await);
        }
        // Stored first, so that whatever the drivers do is undone even after a crash.
        claims.known.update(|all| {
            for (uid, claim) in &wanted {
                let known = all.entry(uid.clone()).or_insert_with(|| claim.clone());
                known.pods.extend(claim.pods.clone());
                known.drivers.extend(claim.drivers.clone());
            }
        })?;
        wanted.retain(|uid, _| !claims.prepared.lock().contains(uid));
        for driver in BTreeSet::from_iter(wanted.values().flat_map(|claim| claim.drivers.clone())) {
            let mut own = Vec::from_iter(wanted.iter_mut().filter(|(_, claim)| claim.drivers.contains(&driver)));
            let request = dra::Claims { claims: own.iter().map(|(uid, claim)| reference(uid, claim)).collect() };
            let channel = self.registry.find(Kind::Claims, &driver)?;
            let mut answer: dra::PrepareResponse = channel.call("NodePrepareResources", &request, CALL_LIMIT).await?;
            for (uid, Claim { name, devices, .. }) in &mut own {
                let result =
                    answer.claims.remove(*uid).with_context(|| format!("{driver} passed over the claim {name:?}"))?;
                ensure!(result.error.is_empty(), "{driver} cannot prepare the claim {name:?}: {:.2000}", result.error);
                devices.extend(result.devices.into_iter().map(|it| Device {
                    driver: driver.clone(),
                    pool: it.pool_name,
                    name: it.device_name,
                    requests: it.request_names,
                    cdi: it.cdi_device_ids,
                }));
            }
        }
        claims.known.update(|all| {
            for (uid, claim) in &wanted {
                all.entry(uid.clone()).and_modify(|known| known.devices.clone_from(&claim.devices));
            }
        })?;
        claims.prepared.lock().extend(wanted.into_keys());
        Ok(())
    }

    pub(crate) async fn unprepare_claims(&self, pod: &str) -> anyhow::Result<()> {
        let claims = &self.claims;
        let used = |all: &BTreeMap<String, Claim>| {
            Vec::from_iter(all.iter().filter(|(_, claim)| claim.pods.contains_key(pod)).map(|(uid, _)| uid.clone()))
        };
        for uid in claims.known.read(used) {
            let _held = claims.locks.take(&uid).await;
            let is_last_user = |claim: &Claim| claim.pods.keys().all(|other| other == pod);
            if let Some(claim) = claims.known.read(|all| all.get(&uid).cloned()).filter(is_last_user) {
                claims.prepared.lock().remove(&uid);
                for driver in &claim.drivers {
                    let (request, name) = (dra::Claims { claims: vec![reference(&uid, &claim)] }, &claim.name);
                    let channel = self.registry.find(Kind::Claims, driver)?;
                    let answer: dra::UnprepareResponse =
                        channel.call("NodeUnprepareResources", &request, CALL_LIMIT).await?;
                    let result =
                        answer.claims.get(&uid).with_context(|| format!("{driver} passed over the claim {name:?}"))?;
                    ensure!(
                        result.error.is_empty(),
                        "{driver} cannot unprepare the claim {name:?}: {:.2000}",
                        result.error
                    );
                }
            }
            claims.known.update(|all| {
                all.entry(uid.clone()).and_modify(|claim| _ = claim.pods.remove(pod));
                all.retain(|_, claim| !claim.pods.is_empty());
            })?;
        }
        Ok(())
    }
}
