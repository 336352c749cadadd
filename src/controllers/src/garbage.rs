//! Deletes objects whose owners have gone, and carries out foreground and orphaning deletion.

use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::{Change, Key, Meta, Object, Owner, Resource};
use coracle_client::driver::{Controller, Plan, Question};
use coracle_client::{DeleteOptions, Propagation, Request, Snapshot};

use crate::aggregated::{self, is_aggregated};
use crate::ownership::edit_owners;

/// For an aggregated owner that no cache holds, and whose deletion may therefore wake nobody.
const RECHECK_SECONDS: i64 = 30;

pub struct GarbageCollector;

type Found<'a> = (&'a Arc<Resource>, Arc<Object>);

/// The work spans kinds, so the name in a key is `collection/name`. No name has a slash.
fn key_of(resource: &Resource, meta: &Meta) -> Key {
    meta.key.sibling(&format!("{resource}/{}", meta.key.name))
}

fn locate<'a>(key: &Key, snapshot: &'a Snapshot) -> Option<Found<'a>> {
    let (collection, name) = key.name.split_once('/')?;
    let (plural, group) = collection.split_once('.').unwrap_or((collection, ""));
    let cache = snapshot.caches().iter().find(|cache| cache.resource.is(group, plural))?;
    Some((&cache.resource, cache.get(&key.sibling(name))?))
}

fn dependents<'a>(owner: &Meta, snapshot: &'a Snapshot) -> Vec<Found<'a>> {
    snapshot
        .caches()
        .iter()
        .flat_map(|cache| cache.owned_by(&owner.uid).into_iter().map(|object| (&cache.resource, object)))
        .collect()
}

fn awaits_dependents(meta: &Meta) -> bool {
    meta.deleted.is_some() && meta.has_finalizer(Propagation::FOREGROUND_FINALIZER)
}

enum Standing<'a> {
    Present(Found<'a>),
    Gone,
    /// Its aggregated server has to be asked.
    Unconfirmed(Question),
    /// That server still has it, or does not say.
    Uncached,
    /// Of a kind that is not served, or that cannot own this object. Nothing is deleted on its account.
    Unknown,
}

fn standing<'a>(owner: &Owner, dependent: &Meta, snapshot: &'a Snapshot) -> Standing<'a> {
    let group = owner.api_version.rsplit_once('/').map_or("", |(group, _)| group);
    let cache =
        snapshot.caches().iter().find(|cache| cache.resource.kind == owner.kind && cache.resource.group == group);
    let Some(cache) = cache.filter(|cache| !(cache.resource.namespaced && dependent.key.namespace.is_empty())) else {
        return Standing::Unknown;
    };
    let key = if cache.resource.namespaced { dependent.key.sibling(&owner.name) } else { Key::cluster(&owner.name) };
    if let Some(found) = cache.get(&key).filter(|found| found.meta.uid == owner.uid) {
        return Standing::Present((&cache.resource, found));
    } else if !is_aggregated(&cache.resource) {
        return Standing::Gone;
    }
    let question = aggregated::object(&cache.resource, &key);
    match snapshot.answer(&question) {
        None => Standing::Unconfirmed(question),
        Some(Ok(found)) if found["metadata"]["uid"].as_str().is_some_and(|uid| uid != owner.uid) => Standing::Gone,
        // An answer that does not name the object is about the path.
        Some(Err(error)) if error.is_not_found() && error.details["name"] == owner.name => Standing::Gone,
        Some(_) => Standing::Uncached,
    }
}

impl Controller for GarbageCollector {
    fn name(&self) -> &'static str {
        "generic-garbage-collector"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        Vec::new()
    }

    fn discovers(&self) -> Option<fn(&Resource) -> bool> {
        Some(|resource| !resource.is("", "events") && resource.allows("delete"))
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let meta = &change.object.meta;
        let has_new_owners =
            !meta.owners.is_empty() && change.before.as_ref().is_none_or(|old| old.meta.owners != meta.owners);
        // The last plan of an aggregated object drops its memo.
        let is_due = if change.deleted { is_aggregated(resource) } else { has_new_owners || meta.deleted.is_some() };
        let mut keys = Vec::from_iter(is_due.then(|| key_of(resource, meta)));
        if change.deleted || awaits_dependents(meta) {
            keys.extend(
                dependents(meta, snapshot).iter().map(|(resource, dependent)| key_of(resource, &dependent.meta)),
            );
        }
        for owner in change
            .before
            .iter()
            .filter(|before| change.deleted || before.meta.owners != meta.owners)
            .flat_map(|before| &before.meta.owners)
        {
            if let Standing::Present((resource, owner)) = standing(owner, meta, snapshot)
                && owner.meta.deleted.is_some()
            {
                keys.push(key_of(resource, &owner.meta));
            }
        }
        keys
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some((resource, object)) = locate(key, snapshot) else { return Plan::default() };
        // Its owners or dependents may not be visible yet. They are if it is older than the snapshot, which for an
        // object with another server's revision is known only if the previous plan saw it.
        let version = is_aggregated(resource).then(|| object.json().clone());
        let is_settled = match &version {
            Some(version) => snapshot.recall() == Some(version),
            None => object.meta.revision <= snapshot.horizon,
        };
        let plan = match object.meta.deleted {
            _ if !is_settled => Plan::default().waking_at(Some(now)),
            Some(_) => finish_deletion(resource, &object, snapshot),
            None => judge(resource, &object, snapshot, now),
        };
        version.into_iter().fold(plan, Plan::remembering)
    }
}

fn judge(resource: &Arc<Resource>, object: &Object, snapshot: &Snapshot, now: Timestamp) -> Plan {
    let (mut questions, mut recheck) = (Vec::new(), None);
    for owner in &object.meta.owners {
        match standing(owner, &object.meta, snapshot) {
            Standing::Unconfirmed(question) => questions.push(question),
            Standing::Uncached => recheck = Some(time::after(now, RECHECK_SECONDS)),
            _ => {}
        }
    }
    Plan { questions, ..Plan::of(collect(resource, object, snapshot)).waking_at(recheck) }
}

fn finish_deletion(resource: &Arc<Resource>, object: &Object, snapshot: &Snapshot) -> Plan {
    let meta = &object.meta;
    let release = |finalizer| Request::remove_finalizer(resource, meta, finalizer);
    if meta.has_finalizer(Propagation::ORPHAN_FINALIZER) {
        let disown = |(resource, dependent): Found| {
            edit_owners(resource, &dependent, |owners| owners.retain(|owner| owner["uid"] != *meta.uid))
        };
        return Plan::of(dependents(meta, snapshot).into_iter().map(disown))
            .then([release(Propagation::ORPHAN_FINALIZER)]);
    }
    if !awaits_dependents(meta) {
        return Plan::default();
    }
    let blocks = |(_, dependent): &Found| {
        dependent.meta.owners.iter().any(|owner| owner.uid == meta.uid && owner.block_owner_deletion)
    };
    Plan::of((!dependents(meta, snapshot).iter().any(blocks)).then(|| release(Propagation::FOREGROUND_FINALIZER)))
}

fn collect(resource: &Arc<Resource>, object: &Object, snapshot: &Snapshot) -> Option<Request> {
    let meta = &object.meta;
    let (mut lost, mut is_awaited) = (Vec::new(), false);
    for owner in &meta.owners {
        match standing(owner, meta, snapshot) {
            Standing::Present((_, found)) if awaits_dependents(&found.meta) => is_awaited = true,
            Standing::Gone => {}
            _ => continue,
        }
        lost.push(owner.uid.as_str());
    }
    if lost.is_empty() {
        return None;
    } else if lost.len() < meta.owners.len() {
        return Some(edit_owners(resource, object, |owners| {
            owners.retain(|owner| !lost.contains(&owner["uid"].text()))
        }));
    }
    let own_dependents = dependents(meta, snapshot);
    // In a cycle each would wait for the next for ever, so this one stops blocking.
    if is_awaited
        && meta.owners.iter().any(|owner| owner.block_owner_deletion)
        && own_dependents.iter().any(|(_, other)| awaits_dependents(&other.meta))
    {
        return Some(edit_owners(resource, object, |owners| {
            owners.iter_mut().for_each(|owner| owner.put("blockOwnerDeletion", false.into()))
        }));
    }
    let propagation =
        if (is_awaited && !own_dependents.is_empty()) || meta.has_finalizer(Propagation::FOREGROUND_FINALIZER) {
            Propagation::Foreground
        } else if meta.has_finalizer(Propagation::ORPHAN_FINALIZER) {
            Propagation::Orphan
        } else {
            Propagation::Background
        };
    Some(Request::delete(
        resource,
        meta,
        DeleteOptions { propagation: Some(propagation), revision: Some(meta.revision), ..DeleteOptions::default() },
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::testing::*;

    fn owner(finalizer: Option<&str>) -> Value {
        let deleting = finalizer
            .map(|name| json!({"metadata": {"deletionTimestamp": "2020-01-01T00:00:00Z", "finalizers": [name]}}));
        object("v1/ConfigMap/owner", deleting.unwrap_or(json!({})))
    }

    fn child() -> Value {
        object(
            "v1/Secret/child",
            json!({"metadata": {"resourceVersion": "7", "ownerReferences": owned_by(&owner(None))}}),
        )
    }

    fn run(name: &str, objects: &[Value]) -> Vec<String> {
        summary(&plan(&GarbageCollector, &Key::new("ns", name), objects, at(0)))
    }

    #[test]
    fn a_dependent_goes_only_when_its_owner_is_known_to_be_gone() {
        assert_eq!(run("secrets/child", &[child()]), ["delete secrets/child"]);
        assert_eq!(run("secrets/child", &[child(), owner(None)]), [""; 0]);
        let mut early = Snapshot::from_objects(&[child()]);
        early.horizon = 6;
        assert_eq!(GarbageCollector.plan(&Key::new("ns", "secrets/child"), &early, at(0)).requests().count(), 0);
    }

    #[test]
    fn a_foreground_owner_outlasts_its_dependents() {
        let waiting = owner(Some("foregroundDeletion"));
        assert_eq!(run("configmaps/owner", &[waiting.clone(), child()]), [""; 0]);
        assert_eq!(run("secrets/child", &[waiting.clone(), child()]), ["delete secrets/child"]);
        assert_eq!(run("configmaps/owner", &[waiting]), ["patch configmaps/owner"]);
    }

    #[test]
    fn a_cycle_is_broken_before_it_waits_for_itself() {
        let waiting =
            with(owner(Some("foregroundDeletion")), json!({"metadata": {"ownerReferences": owned_by(&child())}}));
        let mut world = World::new(&[waiting, child()]);
        for name in ["secrets/child", "configmaps/owner"] {
            world.settle(&GarbageCollector, &Key::new("ns", name));
        }
        assert_eq!(world.objects, [Value::Null; 0]);
    }

    #[test]
    fn orphaning_frees_the_dependents_first() {
        assert_eq!(
            run("configmaps/owner", &[owner(Some("orphan")), child()]),
            ["patch secrets/child", "patch configmaps/owner"]
        );
    }
}
