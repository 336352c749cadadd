//! Gives each node a block of pod addresses in each family. The nodes are the only record of what is taken.

use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::Node;
use coracle_api::{Change, Key, Resource, Typed};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Event, Request, Snapshot};
use ipnet::IpNet;
use serde_json::json;

/// Only so many blocks of one range are used.
const MAX_BLOCKS: usize = 1 << 16;

#[derive(Clone)]
pub struct PodRanges {
    /// Used up in this order. The family of the first is the primary one.
    pub ranges: Vec<IpNet>,
    pub ipv4_block_prefix: u8,
    pub ipv6_block_prefix: u8,
    /// No block overlaps these.
    pub reserved: Vec<IpNet>,
}

impl PodRanges {
    fn free_blocks<'a>(&'a self, ipv4: bool, taken: &'a [IpNet]) -> impl Iterator<Item = IpNet> + 'a {
        let prefix = if ipv4 { self.ipv4_block_prefix } else { self.ipv6_block_prefix };
        let ranges = self.ranges.iter().filter(move |range| range.addr().is_ipv4() == ipv4);
        let blocks = ranges.flat_map(move |range| {
            range.subnets(prefix.max(range.prefix_len())).into_iter().flatten().take(MAX_BLOCKS)
        });
        blocks.filter(|block| !taken.iter().any(|other| other.contains(block) || block.contains(other)))
    }
}

impl Controller for PodRanges {
    fn name(&self) -> &'static str {
        "node-ipam-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Node::resource()]
    }

    /// One plan serves all nodes, so that no two are given the same block.
    fn wakes(&self, _: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        Vec::from_iter((change.before.is_none() || change.deleted).then(Key::default))
    }

    fn plan(&self, _: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        let (nodes, mut taken) = (snapshot.list::<Node>(""), self.reserved.clone());
        taken.extend(
            nodes.iter().flat_map(|node| node.spec.or_empty().pod_cidrs.or_empty()).flat_map(|it| it.parse::<IpNet>()),
        );
        let Some(primary) = self.ranges.first().map(|range| range.addr().is_ipv4()) else { return Plan::default() };
        let families =
            [primary, !primary].into_iter().filter(|ipv4| self.ranges.iter().any(|it| it.addr().is_ipv4() == *ipv4));
        let mut supplies: Vec<_> = families.map(|ipv4| self.free_blocks(ipv4, &taken)).collect();
        let (mut patches, mut events) = (Vec::new(), Vec::new());
        for node in nodes.iter().filter(|node| node.spec.or_empty().pod_cidrs.is_none()) {
            match supplies.iter_mut().map(|supply| Some(supply.next()?.to_string())).collect::<Option<Vec<_>>>() {
                Some(blocks) => {
                    let patch = json!({"spec": {"podCIDR": blocks[0], "podCIDRs": blocks}});
                    patches.push(Request::patch(Node::resource(), node.meta(), patch));
                }
                None => {
                    let message =
                        "every pod range is used up; add one with --kube-controller-manager-arg cluster-cidr=RANGE";
                    events.push(Event::warning(Node::resource(), node.meta(), "CIDRNotAvailable", message));
                }
            }
        }
        Plan::of(patches).noting(events)
    }
}
