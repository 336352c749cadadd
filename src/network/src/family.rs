//! IPv4 and IPv6.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub fn has(self, address: &IpAddr) -> bool {
        Self::of(*address) == self
    }

    /// The range of all its addresses.
    pub fn everything(self) -> IpNet {
        IpNet::new_assert(if self == Self::V4 { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }, 0)
    }

    pub fn loopback(self) -> IpNet {
        match self {
            Self::V4 => IpNet::new_assert(Ipv4Addr::LOCALHOST.into(), 8),
            Self::V6 => IpAddr::from(Ipv6Addr::LOCALHOST).into(),
        }
    }

    /// As nftables names the protocol and its tables.
    pub(crate) fn protocol(self) -> &'static str {
        ["ip", "ip6"][self as usize]
    }

    pub(crate) fn address_type(self) -> &'static str {
        ["ipv4_addr", "ipv6_addr"][self as usize]
    }
}

/// The address `offset` places after the start of `range`.
pub fn nth_address(range: IpNet, offset: u32) -> IpAddr {
    match range.network() {
        IpAddr::V4(start) => Ipv4Addr::from_bits(start.to_bits().wrapping_add(offset)).into(),
        IpAddr::V6(start) => Ipv6Addr::from_bits(start.to_bits().wrapping_add(offset.into())).into(),
    }
}
