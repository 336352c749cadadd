//! A node's network: links for pods, Services in nftables, and cluster DNS.

pub mod dns;
mod host_ports;
pub mod links;
mod nft;
mod pods;
pub mod proxy;

pub use pods::RoutedPods;

use coracle_api::types::discovery::v1::EndpointSlice;
use coracle_api::{Key, View};

/// The Service whose endpoints a slice lists.
fn service_of(slice: &View<EndpointSlice>) -> Option<Key> {
    Some(slice.meta().key.sibling(slice.meta().labels.get("kubernetes.io/service-name")?))
}
