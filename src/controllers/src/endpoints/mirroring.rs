use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::Service;
use coracle_api::types::discovery::v1::EndpointSlice;
use coracle_api::{Change, Key, Resource, Typed};
use coracle_client::Snapshot;
use coracle_client::driver::{Controller, Plan};
use serde_json::{Value, json};

use super::endpoints;
use super::writing::{self, Group};

const MAX_PER_SUBSET: usize = 1000;

/// Copies the Endpoints of a Service without a selector to EndpointSlices, which are all that proxies and DNS read.
pub struct Mirroring;

impl Controller for Mirroring {
    fn name(&self) -> &'static str {
        "endpointslicemirroring-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![endpoints(), Service::resource(), EndpointSlice::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        if resource.kind == "EndpointSlice" {
            writing::service_of_slice(change)
        } else {
            vec![change.object.meta.key.clone()]
        }
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        let Some(source) = snapshot.cache(endpoints()).get(key).filter(|it| it.meta.deleted.is_none()) else {
            return Plan::default();
        };
        let is_mirrored =
            snapshot.get::<Service>(key).is_some_and(|service| service.spec.or_empty().selector.is_none())
                && source.meta.labels.get("endpointslice.kubernetes.io/skip-mirror").is_none_or(|skip| skip != "true");
        let value = if is_mirrored { source.value() } else { Value::Null };
        let groups =
            value["subsets"].items().iter().flat_map(|subset| ["IPv4", "IPv6"].map(|family| group(subset, family)));
        let groups: Vec<_> = groups.filter(|group| !group.endpoints.is_empty()).collect();
        let labels = source.meta.labels.clone();
        writing::slices(
            (endpoints(), &source.meta),
            "endpointslicemirroring-controller.k8s.io",
            labels,
            &groups,
            snapshot,
        )
    }
}

fn group<'a>(subset: &Value, family: &'a str) -> Group<'a> {
    let lists = [("addresses", true), ("notReadyAddresses", false)];
    let all =
        lists.into_iter().flat_map(|(list, ready)| subset[list].items().iter().map(move |address| (address, ready)));
    let describe = |(given, ready): (&Value, bool)| {
        let address =
            given["ip"].text().parse::<IpAddr>().ok().filter(|address| address.is_ipv4() == (family == "IPv4"))?;
        Some(json!({
            "addresses": [address], "conditions": {"ready": ready},
            "hostname": given["hostname"], "nodeName": given["nodeName"], "targetRef": given["targetRef"],
        }))
    };
    let mut ports = subset["ports"].items().to_vec();
    ports.iter_mut().for_each(|port| port.or_set("name", ""));
    Group { family, ports: ports.into(), endpoints: all.take(MAX_PER_SUBSET).filter_map(describe).collect() }
}
