use std::sync::Arc;

use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::{Namespace, ServiceAccount};
use coracle_api::{Change, Key, Resource, Typed};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Request, Snapshot};
use serde_json::json;

/// Every namespace has the ServiceAccount `default`.
pub struct DefaultServiceAccounts;

impl Controller for DefaultServiceAccounts {
    fn name(&self) -> &'static str {
        "service-account-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Namespace::resource(), ServiceAccount::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        let key = &change.object.meta.key;
        vec![Key::new(if resource.namespaced { &key.namespace } else { &key.name }, "default")]
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        let is_missing = crate::namespace::is_alive(&Key::cluster(&key.namespace), snapshot)
            && snapshot.cache(ServiceAccount::resource()).get(key).is_none();
        Plan::of(is_missing.then(|| {
            Request::create(
                ServiceAccount::resource(),
                json!({"metadata": {"name": *key.name, "namespace": *key.namespace}}),
            )
        }))
    }
}
