//! The VXLAN link, and the routes to other nodes' pods.

use std::net::{IpAddr, Ipv6Addr, UdpSocket};
use std::sync::Arc;

use anyhow::Context;
use futures::TryStreamExt;
use ipnet::IpNet;
use nix::libc;
use rtnetlink::packet_route::neighbour::NeighbourFlags;
use rtnetlink::packet_route::route::{RouteAddress, RouteAttribute, RouteMessage, RouteMetric, RouteProtocol};
use rtnetlink::{Handle, LinkUnspec, LinkVxlan, RouteMessageBuilder};

use super::{Backend, Config, Peer};
use crate::links::Links;
use crate::{Family, nth_address};

const LINK: &str = "coracle-vx";
/// k3s's, so that firewall recipes carry over.
pub const PORT: u16 = 8472;
const NETWORK_ID: u32 = 42;
/// Marks our routes to other nodes, in `ip route show proto 77`.
const PROTOCOL: RouteProtocol = RouteProtocol::Other(77);
/// Each route has its own MTU, so the link's need only be as large as any.
const LINK_MTU: u32 = 9000;
const LEAST_IPV6_MTU: u32 = 1280;

pub struct Kernel {
    config: Arc<Config>,
    handle: Handle,
    links: Links,
}

/// A node's end of the VXLAN follows from its first range, so nodes need not tell each other.
fn hardware_address(range: IpNet) -> Vec<u8> {
    let bytes = match range.network() {
        IpAddr::V4(address) => [&[0][..], &address.octets()].concat(),
        IpAddr::V6(address) => address.octets()[..(usize::from(range.prefix_len()).div_ceil(8)).max(5)].to_vec(),
    };
    [&[0x62][..], &bytes[bytes.len() - 5..]].concat()
}

fn destination(route: &RouteMessage) -> Option<IpNet> {
    let address = route.attributes.iter().find_map(|attribute| match attribute {
        RouteAttribute::Destination(RouteAddress::Inet(address)) => Some(IpAddr::from(*address)),
        RouteAttribute::Destination(RouteAddress::Inet6(address)) => Some((*address).into()),
        _ => None,
    });
    IpNet::new(address?, route.header.destination_prefix_length).ok()
}

/// Connecting a datagram socket picks a route and sends nothing.
fn path_mtu(address: IpAddr) -> Option<u32> {
    let socket = UdpSocket::bind((Family::of(address).everything().addr(), 0)).ok()?;
    socket.connect((address, PORT)).ok()?;
    let (level, name) =
        if address.is_ipv4() { (libc::IPPROTO_IP, libc::IP_MTU) } else { (libc::IPPROTO_IPV6, libc::IPV6_MTU) };
    let (mut mtu, mut length, descriptor) = (0_u32, 4, std::os::fd::AsRawFd::as_raw_fd(&socket));
    // SAFETY: the kernel writes at most `length` bytes, which `mtu` has.
    (unsafe { libc::getsockopt(descriptor, level, name, (&raw mut mtu).cast(), &mut length) } == 0).then_some(mtu)
}

impl Kernel {
    pub fn connect(config: &Arc<Config>) -> anyhow::Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
        tokio::spawn(connection);
        Ok(Self { config: config.clone(), handle, links: Links::connect()? })
    }

    /// In which VXLAN travels.
    fn main_family(&self) -> Family {
        Family::of(self.config.ranges.node[0].addr())
    }

    pub async fn has_link(&self) -> anyhow::Result<bool> {
        Ok(self.links.index(LINK).await?.is_some())
    }

    /// Returns the link's index, if there is to be one.
    pub async fn settle_link(&self, has_peers: bool) -> anyhow::Result<Option<u32>> {
        if !has_peers || self.config.backend != Backend::Vxlan {
            return self.links.delete(LINK).await.map(|()| None);
        }
        if !self.has_link().await? {
            let link = LinkVxlan::new(LINK, NETWORK_ID).port(PORT).learning(false).mtu(LINK_MTU);
            let link = if self.main_family() == Family::V6 { link.local6(Ipv6Addr::UNSPECIFIED) } else { link };
            let added = self
                .handle
                .link()
                .add(link.address(hardware_address(self.config.ranges.node[0])).build())
                .execute()
                .await;
            added.context(
                "cannot create the VXLAN link; the kernel needs CONFIG_VXLAN, or the server --flannel-backend=host-gw",
            )?;
        }
        let index = self.links.index(LINK).await?.context("the VXLAN link is missing")?;
        let own = hardware_address(self.config.ranges.node[0]);
        let is_set = |link: &rtnetlink::packet_route::link::LinkMessage| {
            link.header.flags.contains(rtnetlink::packet_route::link::LinkFlags::Up)
                && link.attributes.contains(&rtnetlink::packet_route::link::LinkAttribute::Address(own.clone()))
        };
        // Setting it again would empty its table of neighbours.
        if !self.handle.link().get().match_index(index).execute().try_next().await?.as_ref().is_some_and(is_set) {
            let raised =
                self.handle.link().set(LinkUnspec::new_with_index(index).address(own).up().build()).execute().await;
            raised.with_context(|| format!("cannot bring up {LINK}; another VXLAN may have UDP port {PORT}"))?;
            for gateway in self.config.ranges.gateways() {
                self.links.add_address(index, gateway.into()).await?;
            }
        }
        Ok(Some(index))
    }

    /// Removes our routes to other ranges, and returns the ranges that are left.
    pub async fn keep_only(&self, wanted: &[IpNet]) -> anyhow::Result<Vec<IpNet>> {
        let mut left = Vec::new();
        for range in &self.config.ranges.cluster {
            let query = RouteMessageBuilder::<IpAddr>::new()
                .destination_prefix(Family::of(range.addr()).everything().addr(), 0)?;
            let mut query = query.build();
            query.attributes.clear();
            let all: Vec<_> = self.handle.route().get(query).execute().try_collect().await?;
            for route in all.into_iter().filter(|route| route.header.protocol == PROTOCOL) {
                match destination(&route) {
                    Some(range) if wanted.contains(&range) => left.push(range),
                    _ => _ = self.handle.route().del(route).execute().await,
                }
            }
        }
        Ok(left)
    }

    /// For pods' packets.
    pub fn mtu_towards(&self, peer: &Peer) -> u32 {
        let outer = path_mtu(peer.addresses[0]).unwrap_or(1500).min(self.config.mtu.unwrap_or(LINK_MTU));
        outer.saturating_sub(match (self.config.backend, self.main_family()) {
            (Backend::Routes, _) => 0,
            (Backend::Vxlan, Family::V4) => 50,
            (Backend::Vxlan, Family::V6) => 70,
        })
    }

    pub async fn route(&self, peer: &Peer, link: Option<u32>, mtu: u32) -> anyhow::Result<()> {
        let address_in = |family: Family| {
            let own = peer.addresses.iter().copied().find(|address| family.has(address));
            own.with_context(|| format!("it has no {family:?} address; give it one, or --node-ip"))
        };
        let (far_end, neighbours) = (hardware_address(peer.ranges[0]), self.handle.neighbours());
        if let Some(link) = link {
            let entry = neighbours.add_bridge(link, &far_end).destination(address_in(self.main_family())?);
            entry.flags(NeighbourFlags::Own).replace().execute().await?;
        }
        for range in &peer.ranges {
            let (family, gateway) = (Family::of(range.addr()), nth_address(*range, 1));
            let route = RouteMessageBuilder::<IpAddr>::new().destination_prefix(range.network(), range.prefix_len())?;
            let route = match link {
                Some(link) => {
                    neighbours.add(link, gateway).link_layer_address(&far_end).replace().execute().await?;
                    route.output_interface(link).gateway(gateway)?.onlink()
                }
                None => route.gateway(address_in(family)?)?,
            };
            let (mut route, least) =
                (route.protocol(PROTOCOL).build(), if family == Family::V6 { LEAST_IPV6_MTU } else { 0 });
            route.attributes.push(RouteAttribute::Metrics(vec![RouteMetric::Mtu(mtu.max(least))]));
            let added = self.handle.route().add(route).replace().execute().await;
            added.context(if link.is_some() {
                "the kernel refuses"
            } else {
                "host-gw needs all nodes on one link; use vxlan"
            })?;
        }
        Ok(())
    }
}

#[test]
fn neighbouring_ranges_have_different_hardware_addresses() {
    for pair in [["10.42.0.0/24", "10.42.1.0/24"], ["fd42::/64", "fd42:0:0:1::/64"], ["fd42::/120", "fd42::100/120"]] {
        let [one, other] = pair.map(|range| hardware_address(range.parse().unwrap()));
        assert!(one != other && one.len() == 6, "{pair:?}");
    }
}
