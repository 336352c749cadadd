use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::placement::ZONE_LABEL;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::{Node, Pod, Service};
use coracle_api::types::discovery::v1::EndpointSlice;
use coracle_api::{Change, Key, Resource, Typed, View, pod};
use coracle_client::Snapshot;
use coracle_client::driver::{Controller, Plan};
use serde_json::{Value, json};

use super::writing::{self, Group};
use super::{Backend, backends, hints, labels_of, selector, services_of_pod};
use crate::node;

pub struct EndpointSlices;

impl Controller for EndpointSlices {
    fn name(&self) -> &'static str {
        "endpointslice-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Service::resource(), Pod::resource(), EndpointSlice::resource(), Node::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let has_zone = || change.versions().any(|node| node.meta.labels.contains_key(ZONE_LABEL));
        match resource.kind.as_str() {
            "Service" => vec![change.object.meta.key.clone()],
            "Pod" => services_of_pod(change, snapshot),
            "Node" if has_zone() && node::is_relabelled_or_tainted(change) => {
                crate::keys(snapshot, Service::resource(), "")
            }
            "Node" => Vec::new(),
            _ => writing::service_of_slice(change),
        }
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        // The garbage collector takes the slices of a Service that has gone.
        let Some(service) = snapshot.get::<Service>(key).filter(|service| service.meta().deleted.is_none()) else {
            return Plan::default();
        };
        let families = service.spec.or_empty().ip_families.or_empty().iter().filter(|_| selector(&service).is_some());
        let groups: Vec<_> = families.flat_map(|family| groups(&service, family, snapshot)).collect();
        let owner = (&**Service::resource(), service.meta());
        writing::slices(owner, "endpointslice-controller.k8s.io", labels_of(&service), &groups, snapshot)
    }
}

/// A Service with no pods has one empty slice.
fn groups<'a>(service: &View<Service>, family: &'a str, snapshot: &Snapshot) -> Vec<Group<'a>> {
    let describe = |backend: &Backend| {
        let node = &backend.pod.spec.or_empty().node_name;
        let zone = snapshot
            .cache(Node::resource())
            .get(&Key::cluster(node.or_empty()))
            .and_then(|it| it.meta.labels.get(ZONE_LABEL).cloned());
        let (serving, terminating) = (pod::is_ready(&backend.pod), backend.pod.meta().deleted.is_some());
        json!({
            "addresses": [backend.address], "hostname": backend.hostname, "nodeName": node, "zone": zone,
            "conditions": {"ready": backend.is_ready, "serving": serving, "terminating": terminating},
            "targetRef": backend.reference(),
        })
    };
    let group = |(ports, members): (Value, Vec<Backend>)| Group {
        family,
        ports,
        endpoints: members.iter().map(describe).collect(),
    };
    let mut groups: Vec<_> = backends(service, family, snapshot).into_iter().map(group).collect();
    if groups.is_empty() {
        groups.push(group((Value::Null, Vec::new())));
    }
    let endpoints = groups.iter_mut().flat_map(|group| &mut group.endpoints);
    hints::add(service, endpoints.filter(|endpoint| endpoint["conditions"]["ready"] == true).collect(), snapshot);
    groups
}
