//! Keeps the IPAddress records in line with the Services, whoever has edited them.

use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::Service;
use coracle_api::{Change, Key, Object, Resource, Typed, View};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{DeleteOptions, Event, Request, Snapshot};
use serde_json::json;

use super::{MANAGED_BY, is_managed, range_objects, ranges_of, records};

/// A record is written before its Service is.
const GRACE_SECONDS: i64 = 60;

/// A key with a namespace names a Service; one without, a record.
pub struct AddressRepair;

fn addresses(service: &Service) -> impl Iterator<Item = IpAddr> {
    service.spec.or_empty().cluster_ips.or_empty().iter().filter_map(|text| text.parse().ok())
}

fn parent(record: &Object) -> Option<Key> {
    let parent = record.value()["spec"]["parentRef"].take();
    let is_service = parent["resource"] == "services" && parent["group"].text().is_empty();
    is_service.then(|| Key::new(parent["namespace"].text(), parent["name"].text()))
}

fn holder(record: &Object, snapshot: &Snapshot) -> Option<View<Service>> {
    let service = snapshot.get::<Service>(&parent(record)?)?;
    let holds_it = addresses(&service).any(|address| address.to_string() == *record.meta.key.name);
    holds_it.then_some(service)
}

fn deletion(record: &Object) -> Request {
    Request::delete(records(), &record.meta, DeleteOptions::default())
}

fn plan_record(record: &Object, snapshot: &Snapshot, now: Timestamp) -> Plan {
    let due = time::after(record.meta.created, GRACE_SECONDS);
    if !is_managed(record) || record.meta.deleted.is_some() || holder(record, snapshot).is_some() {
        return Plan::default();
    } else if now < due {
        return Plan::default().waking_at(Some(due));
    }
    let has_parent = parent(record).is_some_and(|key| snapshot.get::<Service>(&key).is_some());
    let reason = if has_parent { "IPAddressWrongReference" } else { "IPAddressNotAllocated" };
    Plan::of([deletion(record).announced(Event::warning(
        records(),
        &record.meta,
        reason,
        "no Service has this address; freeing it",
    ))])
}

fn plan_service(service: &View<Service>, snapshot: &Snapshot) -> Plan {
    let (key, mut plan) = (&service.meta().key, Plan::default());
    let ranges: Vec<_> = snapshot.cache(range_objects()).list("").iter().flat_map(ranges_of).collect();
    for address in addresses(service) {
        let warning = |reason: &'static str, what: &str| {
            Event::warning(Service::resource(), service.meta(), reason, format!("Cluster IP {address} {what}"))
        };
        let record = snapshot.cache(records()).get(&Key::cluster(&address.to_string()));
        match record.as_ref().map(|record| (record, holder(record, snapshot))) {
            _ if !ranges.iter().any(|range| range.contains(&address)) => {
                plan.events
                    .push(warning("ClusterIPOutOfRange", "is not within any ServiceCIDR; please recreate the Service"));
            }
            Some((_, Some(other))) if other.meta().key != *key => {
                plan.events.push(warning(
                    "ClusterIPAlreadyAllocated",
                    "was assigned to several Services; please recreate one",
                ));
            }
            Some((record, None)) if record.meta.deleted.is_none() => plan = plan.then([deletion(record)]),
            Some(_) => {}
            None => {
                let labels = json!({"ipaddress.kubernetes.io/ip-family": if address.is_ipv4() { "IPv4" } else { "IPv6" }, MANAGED_BY.0: MANAGED_BY.1});
                let parent = json!({"resource": "services", "namespace": *key.namespace, "name": *key.name});
                let create = Request::create(
                    records(),
                    json!({"metadata": {"name": address, "labels": labels}, "spec": {"parentRef": parent}}),
                );
                plan = plan.then([create.announced(warning("ClusterIPNotAllocated", "is not allocated; repairing"))]);
            }
        }
    }
    plan
}

impl Controller for AddressRepair {
    fn name(&self) -> &'static str {
        "ipallocator-repair-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Service::resource(), records(), range_objects()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let own = change.object.meta.key.clone();
        match &*resource.plural {
            "services" => {
                let held =
                    change.versions().filter_map(View::<Service>::of).flat_map(|it| Vec::from_iter(addresses(&it)));
                held.map(|address| Key::cluster(&address.to_string())).chain([own]).collect()
            }
            // Its parent need not be the Service that has the address.
            "ipaddresses" if change.deleted => {
                let all = snapshot.list::<Service>("").into_iter();
                all.filter(|it| it.spec.or_empty().cluster_ips.or_empty().iter().any(|text| *text == *own.name))
                    .map(|it| it.meta().key.clone())
                    .collect()
            }
            "ipaddresses" => vec![own],
            _ if change.deleted => crate::keys(snapshot, Service::resource(), ""),
            _ => Vec::new(),
        }
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        if key.namespace.is_empty() {
            snapshot.cache(records()).get(key).map(|record| plan_record(&record, snapshot, now)).unwrap_or_default()
        } else {
            snapshot.get(key).map(|service| plan_service(&service, snapshot)).unwrap_or_default()
        }
    }
}
