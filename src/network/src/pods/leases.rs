//! Which pod has which place in the node's ranges. A pod has the same place in each family.

use std::collections::BTreeMap;
use std::net::IpAddr;

use anyhow::Context;
use coracle_host::pod_network::{Guest, HostPort};
use ipnet::IpNet;

use crate::nth_address;

/// The range's own address and the gateway's come before.
const FIRST_PLACE: u32 = 2;
const MAX_PLACES_LOG2: u8 = 16;
/// The names of pods' links begin with it.
pub const LINK_PREFIX: &str = "coracle-";

#[derive(Clone)]
pub struct Lease {
    pub uid: String,
    pub link: String,
    pub addresses: Vec<IpAddr>,
    pub ports: Vec<HostPort>,
}

pub struct Leases {
    ranges: Vec<IpNet>,
    taken: BTreeMap<u32, Lease>,
    /// Places are handed out in turn, so that traffic for a pod that has gone does not reach a new one.
    last: u32,
}

impl Leases {
    pub fn new(ranges: &[IpNet]) -> Self {
        Self { ranges: ranges.to_vec(), taken: BTreeMap::new(), last: 0 }
    }

    fn places(&self) -> std::ops::Range<u32> {
        let bits = self.ranges.iter().map(|range| range.max_prefix_len() - range.prefix_len());
        FIRST_PLACE..(1 << bits.fold(MAX_PLACES_LOG2, u8::min)) - 1
    }

    fn place_of(&self, addresses: &[IpAddr]) -> Option<u32> {
        let first = addresses.first()?;
        self.places().find(|place| *first == nth_address(self.ranges[0], *place))
    }

    fn grant(&mut self, place: u32, uid: &str, ports: &[HostPort]) -> Lease {
        let addresses = self.ranges.iter().map(|range| nth_address(*range, place)).collect();
        let lease =
            Lease { uid: uid.to_owned(), link: format!("{LINK_PREFIX}{place}"), addresses, ports: ports.to_vec() };
        self.taken.insert(place, lease.clone());
        lease
    }

    pub fn take(&mut self, Guest { uid, ports, former_addresses, .. }: &Guest) -> anyhow::Result<Lease> {
        if let Some(place) = self.place_of(former_addresses).filter(|place| !self.taken.contains_key(place)) {
            return Ok(self.grant(place, uid, ports));
        }
        let mut free = self.places().filter(|place| !self.taken.contains_key(place));
        let place = free.clone().find(|place| *place > self.last).or(free.next());
        self.last =
            place.with_context(|| format!("every address of the node's pod range {} is in use", self.ranges[0]))?;
        Ok(self.grant(self.last, uid, ports))
    }

    pub fn adopt(&mut self, uid: &str, addresses: &[IpAddr], ports: &[HostPort]) {
        if let Some(place) = self.place_of(addresses) {
            self.grant(place, uid, ports);
            self.last = self.last.max(place);
        }
    }

    pub fn find(&self, uid: &str) -> Option<&Lease> {
        self.taken.values().find(|lease| lease.uid == uid)
    }

    pub fn release(&mut self, link: &str) {
        self.taken.retain(|_, lease| lease.link != link);
    }

    pub fn all(&self) -> Vec<Lease> {
        self.taken.values().cloned().collect()
    }
}
