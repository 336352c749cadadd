//! A node's network: links for pods, Services and policies in nftables, and cluster DNS.

mod address_changes;
pub mod cni;
pub mod dns;
mod family;
pub mod host;
pub mod links;
pub mod nft;
pub mod nodes;
mod pods;
pub mod policy;
pub mod proxy;

pub use address_changes::AddressChanges;
use coracle_api::{Key, Meta};
pub use family::{Family, nth_address};
pub use pods::{PodRanges, RoutedPods};

/// The Service whose endpoints a slice lists.
fn service_of(slice: &Meta) -> Option<Key> {
    Some(slice.key.sibling(slice.labels.get("kubernetes.io/service-name")?))
}
