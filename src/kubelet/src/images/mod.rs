//! The node's images: reporting them, and removing those that nothing needs.

mod collection;

use std::collections::{BTreeMap, BTreeSet};

pub use collection::reclaim;
pub(crate) use collection::{Collector, collect, find, pull};
use serde_json::{Value, json};

use crate::Kubelet;

const MAX_REPORTED: usize = 50;
const MAX_NAMES_REPORTED: usize = 5;

/// The Node's `status.images`: the largest first.
pub async fn node_status(kubelet: &Kubelet) -> Value {
    let records = kubelet.runtime.images().await.inspect_err(|error| tracing::warn!("cannot list images: {error:#}"));
    let mut by_id = BTreeMap::<String, (u64, BTreeSet<String>)>::new();
    for record in records.unwrap_or_default() {
        let (size, names) = by_id.entry(record.id).or_default();
        *size = record.size;
        names.extend(record.origin.into_iter().chain([record.name]));
    }
    let mut images: Vec<_> = by_id.into_values().collect();
    images.sort_by_key(|(size, _)| std::cmp::Reverse(*size));
    let describe = |(size, names): (u64, BTreeSet<String>)| {
        let names: Vec<_> = names.into_iter().take(MAX_NAMES_REPORTED).collect();
        json!({"names": names, "sizeBytes": size})
    };
    images.into_iter().take(MAX_REPORTED).map(describe).collect()
}
