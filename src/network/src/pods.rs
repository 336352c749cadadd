//! Pods are routed: each has one veth and one host route, and there is no bridge.

use std::collections::HashSet;
use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr};
use std::path::Path;

use anyhow::Context;
use coracle_host::files::At;
use coracle_host::pod_network::{HostPort, PodNetwork};
use ipnet::Ipv4Net;
use parking_lot::Mutex;

use crate::host_ports::HostPorts;
use crate::links::Links;

/// Holds the gateway's address and the route to the Services, so that neither needs a default route.
const NODE_LINK: &str = "coracle0";

pub struct RoutedPods {
    links: Links,
    range: Ipv4Net,
    leases: Mutex<Leases>,
    host_ports: HostPorts,
}

#[derive(Default)]
struct Leases {
    taken: HashSet<Ipv4Addr>,
    /// Addresses are handed out in turn, so that traffic for a pod that has gone does not reach a new one.
    last: Option<Ipv4Addr>,
}

fn link_of(address: Ipv4Addr) -> String {
    format!("pod{:08x}", address.to_bits())
}

impl RoutedPods {
    /// The node's own address in `range`, which is its first.
    pub fn gateway(range: Ipv4Net) -> Ipv4Addr {
        Ipv4Addr::from_bits(range.network().to_bits() + 1)
    }

    /// `range` is this node's share of the cluster's.
    pub async fn start(range: Ipv4Net, services: Ipv4Net) -> anyhow::Result<Self> {
        const FORWARDING: &str = "/proc/sys/net/ipv4/ip_forward";
        if fs::read_to_string(FORWARDING).at(FORWARDING)?.trim() != "1" {
            fs::write(FORWARDING, "1")
                .at(FORWARDING)
                .context("cannot turn on forwarding; set net.ipv4.ip_forward=1")?;
        }
        let links = Links::connect()?;
        let index = links.add_dead_end(NODE_LINK, Ipv4Net::new(Self::gateway(range), range.prefix_len())?).await?;
        links.add_route(index, services, None).await?;
        Ok(Self { links, range, leases: Mutex::default(), host_ports: HostPorts::default() })
    }

    fn lease(&self) -> anyhow::Result<Ipv4Addr> {
        let mut leases = self.leases.lock();
        let free = self.range.hosts().skip(1).filter(|address| !leases.taken.contains(address));
        let address = free.clone().find(|address| Some(*address) > leases.last).or(free.clone().next());
        let address =
            address.with_context(|| format!("every address of the node's pod range {} is in use", self.range))?;
        leases.taken.insert(address);
        leases.last = Some(address);
        Ok(address)
    }

    async fn connect(&self, namespace: &File, address: Ipv4Addr, ports: &[HostPort]) -> anyhow::Result<()> {
        let (name, gateway) = (link_of(address), Self::gateway(self.range));
        // One may be left from a set-up that a crash cut short.
        self.links.delete(&name).await?;
        self.links.add_veth(&name, "eth0", Some(namespace)).await?;
        let outer = self.links.set_up(&name).await?;
        self.links.add_address(outer, gateway.into()).await?;
        self.links.add_route(outer, address.into(), None).await?;

        self.host_ports.set(address, ports).await?;
        if !ports.is_empty() {
            // Lets the node's own connections to 127.0.0.1 leave by this link.
            let switch = format!("/proc/sys/net/ipv4/conf/{name}/route_localnet");
            fs::write(&switch, "1").at(&switch)?;
        }

        let inside = Links::connect_in(namespace)?;
        inside.set_up("lo").await?;
        let inner = inside.set_up("eth0").await?;
        inside.add_address(inner, address.into()).await?;
        inside.add_route(inner, Ipv4Net::default(), Some(gateway)).await
    }
}

#[async_trait::async_trait]
impl PodNetwork for RoutedPods {
    async fn attach(&self, namespace: &Path, ports: &[HostPort]) -> anyhow::Result<IpAddr> {
        let (namespace, address) = (File::open(namespace).at(namespace)?, self.lease()?);
        match self.connect(&namespace, address, ports).await {
            Ok(()) => Ok(address.into()),
            Err(error) => self.detach(address.into()).await.and(Err(error)),
        }
    }

    async fn adopt(&self, address: IpAddr, ports: &[HostPort]) -> anyhow::Result<()> {
        if let IpAddr::V4(address) = address {
            self.host_ports.set(address, ports).await?;
            let mut leases = self.leases.lock();
            leases.taken.insert(address);
            leases.last = leases.last.max(Some(address));
        }
        Ok(())
    }

    async fn detach(&self, address: IpAddr) -> anyhow::Result<()> {
        if let IpAddr::V4(address) = address {
            self.links.delete(&link_of(address)).await?;
            self.host_ports.set(address, &[]).await?;
            self.leases.lock().taken.remove(&address);
        }
        Ok(())
    }
}
