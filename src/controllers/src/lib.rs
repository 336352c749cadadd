//! The built-in controllers. Each is a pure planner; the driver in `coracle-client` runs them.

mod aggregated;
mod autoscaler;
mod certificates;
mod conditions;
mod cron_job;
mod daemon_set;
mod deployment;
mod disruption;
mod endpoints;
mod event_expiry;
mod garbage;
mod job;
mod namespace;
mod node;
mod ownership;
mod pods;
mod replica_set;
mod resource_claims;
mod resource_quota;
mod revisions;
mod role_aggregation;
mod root_authority;
mod server_lease;
mod service_account;
mod service_addresses;
mod stateful_set;
mod storage;
#[cfg(test)]
mod testing;

use std::sync::Arc;

pub use autoscaler::Autoscalers;
use coracle_api::schedule::TimeZone;
use coracle_api::{Key, Resource};
use coracle_client::Snapshot;
use coracle_client::driver::Controller;
use coracle_pki::Authorities;
pub use node::ranges::PodRanges;

pub struct Settings {
    pub autoscalers: Autoscalers,
    pub pod_ranges: PodRanges,
    pub node_grace_seconds: i64,
    pub most_finished_pods: usize,
    pub longest_certificate_seconds: i64,
    /// For CronJobs that name none.
    pub local_zone: TimeZone,
    pub host_name: String,
}

pub fn all(settings: Settings, authorities: &Arc<Authorities>) -> Vec<Arc<dyn Controller>> {
    let root_authority = &authorities.server.certificate_pem;
    let (authorities, longest_life_seconds) = (authorities.clone(), settings.longest_certificate_seconds);
    vec![
        Arc::new(server_lease::ServerLease::new(&settings.host_name)),
        Arc::new(storage::attachments::Attachments),
        Arc::new(certificates::SigningRequests { authorities, longest_life_seconds }),
        Arc::new(role_aggregation::RoleAggregation),
        Arc::new(cron_job::CronJobs { local_zone: settings.local_zone }),
        Arc::new(daemon_set::DaemonSets),
        Arc::new(deployment::Deployments),
        Arc::new(disruption::Budgets),
        Arc::new(endpoints::legacy::LegacyEndpoints),
        Arc::new(endpoints::slices::EndpointSlices),
        Arc::new(endpoints::mirroring::Mirroring),
        Arc::new(storage::ephemeral::EphemeralClaims),
        Arc::new(event_expiry::EventExpiry),
        Arc::new(garbage::GarbageCollector),
        Arc::new(settings.autoscalers),
        Arc::new(job::Jobs),
        Arc::new(job::UntrackedPods),
        Arc::new(certificates::trust_bundle::ServingTrust(root_authority.clone())),
        Arc::new(namespace::Namespaces),
        Arc::new(settings.pod_ranges),
        Arc::new(node::health::NodeHealth { grace_seconds: settings.node_grace_seconds }),
        Arc::new(node::taints::NodeTaints),
        Arc::new(storage::claims::Claims),
        Arc::new(storage::volumes::Volumes),
        Arc::new(storage::protection::VOLUMES),
        Arc::new(storage::protection::CLAIMS),
        Arc::new(node::pod_collection::PodCollection { most_finished: settings.most_finished_pods }),
        Arc::new(replica_set::REPLICA_SETS),
        Arc::new(replica_set::REPLICATION_CONTROLLERS),
        Arc::new(resource_claims::ResourceClaims),
        Arc::new(resource_quota::ResourceQuotas),
        Arc::new(root_authority::RootAuthority(root_authority.clone())),
        Arc::new(service_account::DefaultServiceAccounts),
        Arc::new(service_addresses::ranges::ServiceRanges),
        Arc::new(service_addresses::repair::AddressRepair),
        Arc::new(stateful_set::StatefulSets),
        Arc::new(node::eviction::TaintEviction),
        Arc::new(job::FinishedJobs),
        Arc::new(storage::protection::ATTRIBUTE_CLASSES),
    ]
}

/// Of the objects of `namespace`, or of all if that is empty.
fn keys(snapshot: &Snapshot, resource: &Arc<Resource>, namespace: &str) -> Vec<Key> {
    snapshot.cache(resource).list(namespace).iter().map(|object| object.meta.key.clone()).collect()
}
