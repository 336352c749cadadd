//! The Endpoints object of each Service, for clients that predate EndpointSlices.

use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::{Pod, Service};
use coracle_api::{Change, Key, Object, Resource, Typed, View};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{DeleteOptions, Request, Snapshot};
use serde_json::{Value, json};

use super::{backends, endpoints, labels_of, selector, services_of_pod, writing};

const MANAGED_BY: (&str, &str) = ("endpoints.kubernetes.io/managed-by", "endpoint-controller");
const MAX_ADDRESSES: usize = 1000;

pub struct LegacyEndpoints;

/// Endpoints that a user wrote go with their Service too, but may exist before it.
struct HadService;

impl Controller for LegacyEndpoints {
    fn name(&self) -> &'static str {
        MANAGED_BY.1
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Service::resource(), Pod::resource(), endpoints()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        if resource.kind == "Pod" { services_of_pod(change, snapshot) } else { vec![change.object.meta.key.clone()] }
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        let stored = snapshot.cache(endpoints()).get(key);
        let Some(service) = snapshot.get::<Service>(key) else {
            let is_ours = |it: &Object| it.meta.labels.get(MANAGED_BY.0).is_some_and(|own| own == MANAGED_BY.1);
            let stale = stored
                .filter(|it| it.meta.deleted.is_none() && (is_ours(it) || snapshot.recall::<HadService>().is_some()));
            // The memo must outlast a deletion that fails.
            let delete = |it: Arc<Object>| Request::delete(endpoints(), &it.meta, DeleteOptions::default());
            return stale.map_or_else(Plan::default, |it| Plan::of([delete(it)]).remembering(HadService));
        };
        let edit = |object: &mut Value| {
            let ((subsets, is_truncated), mut labels) = (subsets(&service, snapshot), labels_of(&service));
            labels.insert(MANAGED_BY.0.into(), MANAGED_BY.1.into());
            (object["subsets"], object["metadata"]["labels"]) = (subsets.into(), json!(labels));
            object["metadata"]["annotations"]
                .put("endpoints.kubernetes.io/over-capacity", is_truncated.then_some("truncated").into());
        };
        let is_wanted = selector(&service).is_some() && service.meta().deleted.is_none();
        Plan::of(is_wanted.then(|| writing::write(endpoints(), key, stored, edit)).flatten()).remembering(HadService)
    }
}

/// And whether some addresses had to be left out. Those that are not ready are the first to be.
fn subsets(service: &View<Service>, snapshot: &Snapshot) -> (Vec<Value>, bool) {
    let spec = service.spec.or_empty();
    let mut groups = backends(service, spec.ip_families.or_empty().first().map_or("IPv4", String::as_str), snapshot);
    groups.retain(|(ports, _)| !ports.items().is_empty() || spec.ports.is_none());
    let (mut subsets, mut count) = (Vec::from_iter(groups.iter().map(|(ports, _)| json!({"ports": ports}))), 0);
    for (list, is_ready) in [("addresses", true), ("notReadyAddresses", false)] {
        for (subset, (_, members)) in subsets.iter_mut().zip(&groups) {
            for it in
                members.iter().filter(|it| it.is_ready == is_ready && (is_ready || it.pod.meta().deleted.is_none()))
            {
                count += 1;
                if count <= MAX_ADDRESSES {
                    let node = &it.pod.spec.or_empty().node_name;
                    subset.push(list, json!({"ip": it.address, "hostname": it.hostname, "nodeName": node, "targetRef": it.reference()}));
                }
            }
        }
    }
    subsets.retain(|subset| subset.entries().count() > 1);
    (subsets, count > MAX_ADDRESSES)
}
