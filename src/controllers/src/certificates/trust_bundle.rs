use std::sync::Arc;

use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::Namespace;
use coracle_api::{Change, Key, Resource, Typed, names};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{DeleteOptions, Request, Snapshot};
use serde_json::json;

const SIGNER: &str = "kubernetes.io/kube-apiserver-serving";

/// Publishes the authority of the API's certificate, in PEM, as the only ClusterTrustBundle of its signer.
pub struct ServingTrust(pub String);

fn bundles() -> &'static Arc<Resource> {
    Resource::named("certificates.k8s.io/v1beta1", "clustertrustbundles")
}

impl Controller for ServingTrust {
    fn name(&self) -> &'static str {
        "kube-apiserver-serving-clustertrustbundle-publisher"
    }

    /// Namespaces always exist, so they bring about the first plan.
    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![bundles(), Namespace::resource()]
    }

    fn wakes(&self, _: &Arc<Resource>, _: &Change, _: &Snapshot) -> Vec<Key> {
        vec![Key::default()]
    }

    fn plan(&self, _: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        let prefix = format!("{}:", SIGNER.replace('/', ":"));
        let (name, spec) = (
            format!("{prefix}{}", names::short_hash(self.0.as_bytes())),
            json!({"signerName": SIGNER, "trustBundle": self.0}),
        );
        let write = match snapshot.cache(bundles()).get(&Key::cluster(&name)) {
            None => Some(Request::create(bundles(), json!({"metadata": {"name": name}, "spec": spec}))),
            Some(own) => {
                (own.value()["spec"] != spec).then(|| Request::patch(bundles(), &own.meta, json!({"spec": spec})))
            }
        };
        let mut others = snapshot.cache(bundles()).list("");
        others.retain(|it| {
            it.meta.key.name.starts_with(&prefix) && *it.meta.key.name != *name && it.meta.deleted.is_none()
        });
        Plan::of(write).then(others.iter().map(|it| Request::delete(bundles(), &it.meta, DeleteOptions::default())))
    }
}
