//! The ranges that Services get their addresses from, and the IPAddress records of those that are taken.

pub mod ranges;
pub mod repair;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Object, Resource};
use ipnet::IpNet;

const MANAGED_BY: (&str, &str) = ("ipaddress.kubernetes.io/managed-by", "ipallocator.k8s.io");

fn range_objects() -> &'static Arc<Resource> {
    Resource::named("networking.k8s.io/v1", "servicecidrs")
}

fn records() -> &'static Arc<Resource> {
    Resource::named("networking.k8s.io/v1", "ipaddresses")
}

fn is_managed(record: &Object) -> bool {
    record.meta.labels.get(MANAGED_BY.0).is_some_and(|manager| manager == MANAGED_BY.1)
}

fn ranges_of(object: &Arc<Object>) -> Vec<IpNet> {
    object.value()["spec"]["cidrs"].texts().filter_map(|text| text.parse().ok()).collect()
}
