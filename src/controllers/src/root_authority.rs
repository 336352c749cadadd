use std::sync::Arc;

use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::{ConfigMap, Namespace};
use coracle_api::{Change, Key, Labels, Resource, Typed};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Request, Snapshot};
use serde_json::json;

const NAME: &str = "kube-root-ca.crt";

/// Publishes the authority of the API's certificate, in PEM, in every namespace.
pub struct RootAuthority(pub String);

impl Controller for RootAuthority {
    fn name(&self) -> &'static str {
        "root-ca-cert-publisher"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Namespace::resource(), ConfigMap::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        let key = &change.object.meta.key;
        if resource.namespaced {
            Vec::from_iter((*key.name == *NAME).then(|| key.clone()))
        } else {
            vec![Key::new(&key.name, NAME)]
        }
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        let data = Some(Labels::from([("ca.crt".into(), self.0.clone())]));
        Plan::of(match snapshot.get::<ConfigMap>(key) {
            _ if !crate::namespace::is_alive(&Key::cluster(&key.namespace), snapshot) => None,
            Some(map) => (map.data != data)
                .then(|| Request::update(ConfigMap::resource(), ConfigMap { data, ..map.edit() }.encode())),
            None => {
                let annotations =
                    json!({"kubernetes.io/description": "The authority with which pods verify the API server."});
                Some(Request::create(
                    ConfigMap::resource(),
                    json!({"metadata": {"name": NAME, "namespace": *key.namespace, "annotations": annotations}, "data": data}),
                ))
            }
        })
    }
}
