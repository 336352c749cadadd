//! Brings stored EndpointSlices and Endpoints to what they should be.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::types::discovery::v1::EndpointSlice;
use coracle_api::{Change, Key, Labels, Meta, Object, Resource, Typed, names, schema};
use coracle_client::driver::Plan;
use coracle_client::{DeleteOptions, Request, Snapshot};
use serde_json::{Value, json};

use crate::ownership;

const SERVICE_NAME: &str = "kubernetes.io/service-name";
const MANAGED_BY: &str = "endpointslice.kubernetes.io/managed-by";
const ENDPOINTS_PER_SLICE: usize = 100;

/// Endpoints that may share a slice.
pub struct Group<'a> {
    pub family: &'a str,
    pub ports: Value,
    pub endpoints: Vec<Value>,
}

pub fn service_of_slice(change: &Change) -> Vec<Key> {
    change.versions().filter_map(|slice| Some(slice.meta.key.sibling(slice.meta.labels.get(SERVICE_NAME)?))).collect()
}

/// Creates the object, or lets `edit` change it. `None` if that leaves it as it is.
pub fn write(
    resource: &Arc<Resource>,
    key: &Key,
    stored: Option<Arc<Object>>,
    edit: impl FnOnce(&mut Value),
) -> Option<Request> {
    let before = stored.map(|stored| stored.value());
    let mut object = before.clone().unwrap_or(json!({"metadata": {"name": *key.name, "namespace": *key.namespace}}));
    edit(&mut object);
    // What does not fit the schema is for the server to refuse.
    resource.schema.map(|root| schema::normalize(&mut object, root));
    match before {
        None => Some(Request::create(resource, object)),
        Some(before) => (before != object).then(|| Request::update(resource, object)),
    }
}

/// Makes `groups` the only slices that `manager` keeps for `owner`.
pub fn slices(
    owner: (&Resource, &Meta),
    manager: &str,
    mut labels: Labels,
    groups: &[Group],
    snapshot: &Snapshot,
) -> Plan {
    let (resource, (owner_kind, owner)) = (EndpointSlice::resource(), owner);
    labels.extend([(SERVICE_NAME.into(), owner.key.name.to_string()), (MANAGED_BY.into(), manager.into())]);
    let (mut counts, mut wanted, mut writes) = (HashMap::<&str, usize>::new(), HashSet::new(), Vec::new());
    for group in groups {
        let none = group.endpoints.is_empty().then_some(&[][..]);
        for endpoints in group.endpoints.chunks(ENDPOINTS_PER_SLICE).chain(none) {
            let (family, index) = (group.family, counts.entry(group.family).or_default());
            let hash = names::short_hash(format!("{} {family} {index}", owner.uid).as_bytes());
            let key = owner.key.sibling(&format!("{}-{}", owner.key.name, &hash[..5]));
            *index += 1;
            writes.extend(write(resource, &key, snapshot.cache(resource).get(&key), |slice| {
                slice["metadata"]["labels"] = json!(labels);
                slice["metadata"]["ownerReferences"] = json!([ownership::reference_to(owner_kind, owner)]);
                (slice["addressType"], slice["endpoints"]) = (family.into(), endpoints.into());
                slice.put("ports", group.ports.clone());
            }));
            wanted.insert(key);
        }
    }
    let is_stale =
        |slice: &Meta| slice.labels.get(MANAGED_BY).is_some_and(|own| own == manager) && !wanted.contains(&slice.key);
    let stale = snapshot.cache(resource).owned_by(&owner.uid).into_iter().filter(|slice| is_stale(&slice.meta));
    Plan::of(writes).then(stale.map(|slice| Request::delete(resource, &slice.meta, DeleteOptions::default())))
}
