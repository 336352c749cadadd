use std::sync::Arc;

use coracle_api::time::{self, Timestamp};
use coracle_api::types::coordination::v1::Lease;
use coracle_api::types::core::v1::Namespace;
use coracle_api::{Change, Key, Resource, Typed, View, names};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{DeleteOptions, Request, Snapshot};
use serde_json::json;

const IDENTITY_LABEL: &str = "apiserver.kubernetes.io/identity";
const LIFE_SECONDS: i64 = 3600;
const RENEWAL_SECONDS: i64 = 10;

/// Keeps the Lease by which clients can count the API servers, and deletes those of servers that have gone.
pub struct ServerLease {
    host: String,
    key: Key,
}

impl ServerLease {
    pub fn new(host: &str) -> Self {
        Self {
            host: host.into(),
            key: Key::new("kube-system", &format!("apiserver-{}", names::short_hash(host.as_bytes()))),
        }
    }
}

fn renewed(lease: &View<Lease>) -> Timestamp {
    lease.spec.as_ref().and_then(|spec| spec.renew_time.as_ref()).map_or(lease.meta().created, |time| time.0)
}

impl Controller for ServerLease {
    fn name(&self) -> &'static str {
        "apiserver-lease-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Lease::resource(), Namespace::resource()]
    }

    fn wakes(&self, _: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        let meta = &change.object.meta;
        let is_own_namespace = meta.key.namespace.is_empty() && meta.key.name == self.key.namespace;
        let is_of_server = meta.key.namespace == self.key.namespace && meta.labels.contains_key(IDENTITY_LABEL);
        is_own_namespace.then(|| self.key.clone()).into_iter().chain(is_of_server.then(|| meta.key.clone())).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let (is_own, spec) = (
            *key == self.key,
            json!({"renewTime": time::format_micro(now), "holderIdentity": *key.name, "leaseDurationSeconds": LIFE_SECONDS}),
        );
        let Some(lease) = snapshot.get::<Lease>(key) else {
            let host = Some(&self.host).filter(|host| names::label_value(host).is_none());
            let labels = json!({IDENTITY_LABEL: "kube-apiserver", "kubernetes.io/hostname": host});
            let metadata = json!({"name": *key.name, "namespace": *key.namespace, "labels": labels});
            return Plan::of(
                is_own.then(|| Request::create(Lease::resource(), json!({"metadata": metadata, "spec": spec}))),
            );
        };
        let due = time::after(renewed(&lease), if is_own { RENEWAL_SECONDS } else { LIFE_SECONDS });
        if due > now && (!is_own || renewed(&lease) <= now) {
            Plan::default().waking_at(Some(due))
        } else if is_own {
            Plan::of([Request::patch(Lease::resource(), lease.meta(), json!({"spec": spec}))])
        } else {
            let options = DeleteOptions { revision: Some(lease.meta().revision), ..DeleteOptions::default() };
            Plan::of([Request::delete(Lease::resource(), lease.meta(), options)])
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_server_renews_its_own_and_collects_an_expired_one() {
        let (gone, own, mut world) = (ServerLease::new("gone"), ServerLease::new("own"), World::new(&[]));
        world.settle(&gone, &gone.key);
        assert_eq!(world.settle(&own, &gone.key).wake_at, Some(at(3600)));
        for now in [0, 3600] {
            world.now = now;
            assert_eq!(world.settle(&own, &own.key).wake_at, Some(at(now + 10)));
        }
        world.settle(&own, &gone.key);
        assert_eq!(world.names("Lease"), [&*own.key.name]);
    }
}
