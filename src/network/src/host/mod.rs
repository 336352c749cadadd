//! Living with the machine's own network: its addresses, its settings and its firewall.

pub mod firewall;
pub mod leave;
pub mod trial;

use std::fs;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket};
use std::path::Path;

use anyhow::Context;
use coracle_host::files::{self, At};
use ipnet::IpNet;
use nix::net::if_::InterfaceFlags;
use nix::sys::socket::SockaddrStorage;

use crate::Family;

/// The names of all our links begin with it.
const OWN_LINKS: &str = "coracle";

fn address_of(socket: &SockaddrStorage) -> Option<IpAddr> {
    socket.as_sockaddr_in().map(|own| own.ip().into()).or(socket.as_sockaddr_in6().map(|own| own.ip().into()))
}

/// The addresses of the machine's own links that are up, each with its subnet and its link's name.
fn subnets() -> Vec<(IpNet, String)> {
    let links = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let is_usable = |address: &IpAddr| {
        !address.is_loopback() && !matches!(address, IpAddr::V6(address) if address.is_unicast_link_local())
    };
    links
        .filter(|link| link.flags.contains(InterfaceFlags::IFF_UP) && !link.interface_name.starts_with(OWN_LINKS))
        .filter_map(|link| {
            let address = address_of(&link.address?).filter(is_usable)?;
            Some((IpNet::with_netmask(address, address_of(&link.netmask?)?).ok()?, link.interface_name))
        })
        .collect()
}

/// The machine's addresses, those of the default routes first.
pub fn addresses() -> Vec<IpAddr> {
    // Connecting a datagram socket picks a route and sends nothing. These are reserved for documentation.
    let far_away =
        [IpAddr::from(Ipv4Addr::new(203, 0, 113, 1)), Ipv6Addr::new(0x2001, 0xdb8, 0xffff, 0, 0, 0, 0, 1).into()];
    let routed = far_away.map(|address| {
        let socket = UdpSocket::bind((Family::of(address).everything().addr(), 0)).ok()?;
        socket.connect((address, 9)).and_then(|()| socket.local_addr()).ok().map(|local| local.ip())
    });
    let mut all: Vec<_> = subnets().iter().map(|(subnet, _)| subnet.addr()).collect();
    all.sort_by_key(|address| !routed.contains(&Some(*address)));
    all
}

pub fn addresses_on(link: &str) -> Vec<IpAddr> {
    subnets().into_iter().filter(|(_, name)| name == link).map(|(subnet, _)| subnet.addr()).collect()
}

/// A subnet of the machine that `range` would cut off, and its link.
pub fn overlap(range: IpNet) -> Option<(IpNet, String)> {
    subnets().into_iter().find(|(subnet, _)| range.contains(subnet) || subnet.contains(&range))
}

/// Writes a file under `/proc/sys/net`, unless it has the value. That needs no privilege then.
pub(crate) fn set(name: &str, value: &str) -> std::io::Result<()> {
    let path = Path::new("/proc/sys/net").join(name);
    if fs::read_to_string(&path).at(&path)?.trim() == value { Ok(()) } else { fs::write(&path, value).at(&path) }
}

pub fn enable_forwarding(family: Family) -> anyhow::Result<()> {
    let name = if family == Family::V4 { "ipv4/ip_forward" } else { "ipv6/conf/all/forwarding" };
    let is = |name: &str, value: &str| {
        fs::read_to_string(Path::new("/proc/sys/net").join(name)).is_ok_and(|own| own.trim() == value)
    };
    // A link that forwards ignores router advertisements unless it is told otherwise, and would lose its default route.
    if family == Family::V6 && is(name, "0") {
        for link in files::list(Path::new("/proc/sys/net/ipv6/conf"))? {
            let setting = format!("ipv6/conf/{}/accept_ra", files::name_of(&link));
            is(&setting, "1").then(|| set(&setting, "2")).transpose()?;
        }
    }
    set(name, "1").with_context(|| format!("cannot turn on forwarding; as root, set net.{}=1", name.replace('/', ".")))
}
