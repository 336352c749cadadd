//! Which objects a controller's object owns: it adopts strays that its selector matches, and lets go of the rest.

use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::meta::OwnerReference;
use coracle_api::{Change, Key, LabelSelector, Meta, Object, Resource, Typed, View};
use coracle_client::{Request, Snapshot};
use serde_json::{Value, json};

pub fn controller_reference<K: Typed>(owner: &View<K>) -> OwnerReference {
    reference_to(K::resource(), owner.meta())
}

pub fn reference_to(resource: &Resource, owner: &Meta) -> OwnerReference {
    OwnerReference {
        api_version: resource.api_version.clone(),
        kind: resource.kind.clone(),
        name: owner.key.name.to_string(),
        uid: owner.uid.clone(),
        controller: Some(true),
        block_owner_deletion: Some(true),
    }
}

/// A patch of the object's owner references, which fails if they have changed meanwhile.
pub fn edit_owners(resource: &Arc<Resource>, object: &Object, edit: impl FnOnce(&mut Vec<Value>)) -> Request {
    let mut owners = object.value()["metadata"]["ownerReferences"].items().to_vec();
    edit(&mut owners);
    Request::patch(resource, &object.meta, json!({"metadata": {"ownerReferences": owners}}))
}

/// The `K`s that `owner` controls, oldest first; or the adoptions and releases that must come before counting them.
pub fn claim<O: Typed, K: Typed>(
    owner: &View<O>,
    selector: &LabelSelector,
    snapshot: &Snapshot,
) -> Result<Vec<View<K>>, Vec<Request>> {
    Ok(claim_objects(owner, K::resource(), &|it| selector.matches(&it.labels), snapshot)?
        .iter()
        .filter_map(View::of)
        .collect())
}

/// As [`claim`], for any kind and any test of membership.
pub fn claim_objects<O: Typed>(
    owner: &View<O>,
    resource: &Arc<Resource>,
    belongs: &dyn Fn(&Meta) -> bool,
    snapshot: &Snapshot,
) -> Result<Vec<Arc<Object>>, Vec<Request>> {
    let (cache, meta) = (snapshot.cache(resource), owner.meta());
    let is_near = |object: &Arc<Object>| object.meta.key.namespace == meta.key.namespace;
    let controlled = cache
        .owned_by(&meta.uid)
        .into_iter()
        .filter(|object| object.meta.controller().is_some_and(|own| own.uid == meta.uid));
    let (mut kept, strayed): (Vec<_>, Vec<_>) = controlled.filter(is_near).partition(|object| belongs(&object.meta));

    let (mut changes, mut is_settled) = (Vec::new(), true);
    if meta.deleted.is_none() {
        let without_owner = |owners: &mut Vec<Value>| owners.retain(|reference| reference["uid"] != *meta.uid);
        changes.extend(strayed.iter().map(|object| edit_owners(resource, object, without_owner)));
        let is_adoptable = |stray: &Meta| stray.deleted.is_none() && belongs(stray);
        for stray in cache.owned_by("").into_iter().filter(is_near).filter(|stray| is_adoptable(&stray.meta)) {
            // One that was orphaned after the horizon may be this owner's own, whose deletion is not visible yet.
            // Nor may it be replaced. Its change wakes the owner again.
            if stray.meta.revision > snapshot.horizon {
                is_settled = false;
                continue;
            }
            changes.push(edit_owners(resource, &stray, |owners| {
                without_owner(owners);
                owners.push(json!(controller_reference(owner)));
            }));
        }
    }
    kept.sort_by_key(|object| object.meta.created);
    if changes.is_empty() && is_settled { Ok(kept) } else { Err(changes) }
}

/// The `O`s that a change concerns: the changed one, or a dependent's controller, or all that might adopt it.
pub fn owners_to_wake<O: Typed>(
    changed: &Arc<Resource>,
    change: &Change,
    snapshot: &Snapshot,
    selector: fn(&O) -> LabelSelector,
) -> Vec<Key> {
    if Arc::ptr_eq(changed, O::resource()) {
        return vec![change.object.meta.key.clone()];
    }
    let of_version = |meta: &Meta| match meta.controller() {
        Some(owner) => Vec::from_iter((owner.kind == O::resource().kind).then(|| meta.key.sibling(&owner.name))),
        None => {
            let candidates = snapshot.list::<O>(&meta.key.namespace).into_iter();
            candidates
                .filter(|owner| selector(owner).matches(&meta.labels))
                .map(|owner| owner.meta().key.clone())
                .collect()
        }
    };
    change.versions().flat_map(|object| of_version(&object.meta)).collect()
}
