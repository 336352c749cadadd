//! ResourceQuotas. Usage is counted from the stored objects, and writes that add to it take turns, so that no
//! stale figure and no concurrent request can let a namespace past its quota.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, RandomState};

use coracle_api::json::Json;
use coracle_api::pod::Amounts;
use coracle_api::{Quantity, Status, quota, time};
use serde_json::Value;
use tokio::sync::{Mutex, MutexGuard};

use super::Review;

/// Where a quota limits one of these, every container must state it.
const MANDATORY: [&str; 6] = ["cpu", "memory", "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"];

/// Namespaces share a fixed number of locks, so that none has to be made or removed.
#[derive(Default)]
pub struct QuotaTurns {
    locks: [Mutex<()>; 32],
    hasher: RandomState,
}

impl<'a> Review<'a> {
    /// The last step of admission. The caller keeps the answer until the object is stored.
    pub async fn reserve_quota(&self, object: &Value) -> Result<Option<MutexGuard<'a, ()>>, Status> {
        let (resource, namespace, now) = (self.resource, &self.key.namespace, time::now());
        let may_grow =
            self.old.is_none() || (quota::is_measured(resource) && matches!(self.subresource, "" | "resize"));
        if !resource.namespaced || !may_grow {
            return Ok(None);
        }
        let mut charges = Vec::new();
        for limits in self.all("resourcequotas", namespace) {
            let hard = &limits["status"]["hard"];
            let mut added = quota::usage(&limits, resource, object, now);
            if self.creates("pods") && !added.is_empty() {
                self.check_stated(&limits, &object["spec"])?;
            }
            for (name, before) in self.old.map(|old| quota::usage(&limits, resource, old, now)).unwrap_or_default() {
                added.entry(name).and_modify(|amount| *amount = *amount - before);
            }
            added.retain(|name, amount| {
                hard.get(name).is_some() && quota::is_used_by(name, resource) && *amount > Quantity::default()
            });
            if !added.is_empty() {
                charges.push((limits, added));
            }
        }
        if charges.is_empty() {
            return Ok(None);
        }
        let turns = &self.api.quota_turns;
        let turn = turns.locks[turns.hasher.hash_one(namespace) as usize % turns.locks.len()].lock().await;
        let stored = self.api.store.mirror.all(&self.api.registry.of(resource)?.collection, namespace);
        // A create under a name that is taken will fail for that reason, which is the one that its client must hear.
        if self.old.is_none() && stored.iter().any(|other| other.meta.key == *self.key) {
            return Err(Status::already_exists(resource, &self.key.name));
        }
        for (limits, added) in &charges {
            self.check_room(limits, added, &quota::total_usage(limits, resource, stored.iter().cloned(), now))?;
        }
        Ok(Some(turn))
    }

    fn check_stated(&self, limits: &Value, spec: &Value) -> Result<(), Status> {
        if spec["resources"].entries().next().is_some() {
            return Ok(());
        }
        let mut missing: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
        for name in MANDATORY.into_iter().filter(|name| limits["status"]["hard"].get(name).is_some()) {
            let (list, bare) = name.split_once('.').unwrap_or(("requests", name));
            let containers = spec["containers"].items().iter().chain(spec["initContainers"].items());
            for container in containers.filter(|container| container["resources"][list][bare].is_null()) {
                missing.entry(name).or_default().insert(container["name"].text());
            }
        }
        if missing.is_empty() {
            return Ok(());
        }
        let listed: Vec<_> =
            missing.into_iter().map(|(name, who)| format!("{name} for: {}", Vec::from_iter(who).join(","))).collect();
        Err(self.forbid(format!(
            "failed quota: {}: must specify {}",
            limits["metadata"]["name"].text(),
            listed.join("; ")
        )))
    }

    fn check_room(&self, limits: &Value, added: &Amounts, used: &Amounts) -> Result<(), Status> {
        let hard = quota::amounts(&limits["status"]["hard"]);
        let of = |amounts: &Amounts, name: &str| amounts.get(name).copied().unwrap_or_default();
        let exceeded: Vec<_> = added.keys().filter(|name| of(used, name) + of(added, name) > of(&hard, name)).collect();
        if exceeded.is_empty() {
            return Ok(());
        }
        let [added, used, hard] = [added, used, &hard].map(|amounts| {
            exceeded.iter().map(|name| format!("{name}={}", of(amounts, name))).collect::<Vec<_>>().join(",")
        });
        let name = limits["metadata"]["name"].text();
        Err(self.forbid(format!("exceeded quota: {name}, requested: {added}, used: {used}, limited: {hard}")))
    }
}
