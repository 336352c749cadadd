//! The built-in controllers. Each is a pure planner; the driver in `coracle-client` runs them.

mod deployment;
mod endpoint_slice;
mod event_expiry;
mod garbage;
mod namespace;
mod node_taint;
mod ownership;
mod replica_set;
mod resource_quota;
mod role_aggregation;
mod root_authority;
mod service_account;
mod storage_protection;
#[cfg(test)]
mod testing;

use std::sync::Arc;

use coracle_api::Resource;
use coracle_client::driver::Controller;

/// `root_authority` is the certificate, in PEM, that pods need to trust the API.
pub fn all(root_authority: &str) -> Vec<Arc<dyn Controller>> {
    vec![
        Arc::new(deployment::Deployments),
        Arc::new(endpoint_slice::EndpointSlices),
        Arc::new(event_expiry::EventExpiry),
        Arc::new(garbage::GarbageCollector),
        Arc::new(namespace::Namespaces),
        Arc::new(node_taint::ReadyNodes),
        Arc::new(replica_set::ReplicaSets),
        Arc::new(role_aggregation::RoleAggregation),
        Arc::new(resource_quota::ResourceQuotas),
        Arc::new(root_authority::RootAuthority(root_authority.to_owned())),
        Arc::new(service_account::DefaultServiceAccounts),
        Arc::new(storage_protection::ATTRIBUTE_CLASSES),
        Arc::new(storage_protection::CLAIMS),
        Arc::new(storage_protection::VOLUMES),
    ]
}

/// Every stored collection, once: in the first version that discovery lists, and Events in the core group.
fn stored_collections() -> impl Iterator<Item = &'static Arc<Resource>> {
    let all = Resource::builtin();
    let is_first = |resource: &Arc<Resource>| {
        all.iter().find(|other| other.plural == resource.plural).is_some_and(|first| Arc::ptr_eq(first, resource))
    };
    all.iter().filter(move |resource| resource.allows("watch") && is_first(resource))
}
