//! Empties a namespace that is being deleted, and then lets it go.

use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::Namespace;
use coracle_api::{Change, Key, Resource, Typed};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{DeleteOptions, Propagation, Request, Snapshot};

const FINALIZER: &str = "kubernetes";

pub struct Namespaces;

pub fn is_alive(key: &Key, snapshot: &Snapshot) -> bool {
    snapshot.cache(Namespace::resource()).get(key).is_some_and(|namespace| namespace.meta.deleted.is_none())
}

impl Controller for Namespaces {
    fn name(&self) -> &'static str {
        "namespace-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        [Namespace::resource()]
            .into_iter()
            .chain(crate::stored_collections().filter(|resource| resource.namespaced))
            .collect()
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let key = &change.object.meta.key;
        let namespace = if resource.namespaced { Key::cluster(&key.namespace) } else { key.clone() };
        Vec::from_iter((!is_alive(&namespace, snapshot)).then_some(namespace))
    }

    /// A namespace that has gone is emptied too: a create that was admitted in time may land after it.
    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        if is_alive(key, snapshot) {
            return Plan::default();
        }
        let namespaced = snapshot.caches().iter().filter(|cache| cache.resource.namespaced);
        let mut content: Vec<_> = namespaced
            .flat_map(|cache| cache.list(&key.name).into_iter().map(|object| (&cache.resource, object)))
            .collect();
        if content.is_empty() {
            let held = snapshot.get::<Namespace>(key).filter(|namespace| {
                namespace.spec.or_empty().finalizers.or_empty().iter().any(|name| name == FINALIZER)
            });
            return Plan::of(held.map(|namespace| {
                let mut released = namespace.edit();
                released
                    .spec
                    .get_or_insert_default()
                    .finalizers
                    .get_or_insert_default()
                    .retain(|name| name != FINALIZER);
                Request::update(Namespace::resource(), released.encode()).at("finalize")
            }));
        }
        // Pods go first, so that none runs without the policies and secrets that it was started with.
        if content.iter().any(|(resource, _)| resource.is("", "pods")) {
            content.retain(|(resource, _)| resource.is("", "pods"));
        }
        let options = DeleteOptions { propagation: Some(Propagation::Background), ..DeleteOptions::default() };
        let untouched = content
            .iter()
            .filter(|(_, object)| object.meta.deleted.is_none() && object.meta.revision <= snapshot.horizon);
        Plan::of(untouched.map(|(resource, object)| Request::delete(resource, &object.meta, options.clone())))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::testing::*;

    #[test]
    fn pods_go_first_and_the_namespace_last() {
        let metadata = json!({"namespace": null, "deletionTimestamp": "2020-01-01T00:00:00Z"});
        let namespace =
            object("v1/Namespace/ns", json!({"metadata": metadata, "spec": {"finalizers": ["kubernetes"]}}));
        let objects = [namespace, object("v1/Secret/s", json!({})), object("v1/Pod/p", json!({}))];
        let steps = [3, 2, 1].map(|count| summary(&plan(&Namespaces, &Key::cluster("ns"), &objects[..count], at(0))));
        assert_eq!(steps, [["delete pods/p"], ["delete secrets/s"], ["update namespaces/ns finalize"]]);
    }
}
