//! Pods are routed: each has one veth and one host route in each family, and there is no bridge.

mod leases;
mod rules;

use std::fs::File;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::Path;
use std::sync::Arc;

use coracle_host::files::{self, At};
use coracle_host::pod_network::{Guest, HostPort, PodNetwork};
use coracle_host::tasks::Tasks;
use ipnet::IpNet;
pub use leases::{LINK_PREFIX, Lease, Leases};
use parking_lot::Mutex;

use crate::links::Links;
use crate::nft::{Monitor, Table};
use crate::policy::Enforcer;
use crate::{Family, host, nth_address};

/// Holds the gateway's addresses and the routes to the Services, so that neither needs a default route.
pub const NODE_LINK: &str = "coracle0";
/// IPv6 looks for no neighbour from a link without such an address, and the kernel's own takes a second to be ready.
const LINK_LOCAL: IpNet = IpNet::new_assert(IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1)), 64);

/// Each list has one range for each family, in the same order.
#[derive(Clone)]
pub struct PodRanges {
    pub cluster: Vec<IpNet>,
    pub node: Vec<IpNet>,
    /// The user's CNI plug-ins hand out the addresses, and may take any of them.
    pub is_foreign: bool,
}

impl PodRanges {
    /// The node's own addresses among its pods.
    pub fn gateways(&self) -> Vec<IpAddr> {
        const APART: [IpAddr; 2] = [
            IpAddr::V4(Ipv4Addr::new(169, 254, 42, 1)),
            IpAddr::V6(Ipv6Addr::new(0xfd42, 0xc04a, 0xc1e, 0, 0, 0, 0, 1)),
        ];
        let of = |range: &IpNet| {
            if self.is_foreign { APART[usize::from(range.addr().is_ipv6())] } else { nth_address(*range, 1) }
        };
        self.node.iter().map(of).collect()
    }

    /// Makes the node's own link, and has the node forward packets.
    pub async fn add_node_link(&self, links: &Links) -> anyhow::Result<()> {
        let mut own = Vec::new();
        for (range, gateway) in self.node.iter().zip(self.gateways()) {
            host::enable_forwarding(Family::of(gateway))?;
            own.push(if self.is_foreign { gateway.into() } else { IpNet::new(gateway, range.prefix_len())? });
        }
        let link = links.add_dead_end(NODE_LINK, &own).await?;
        // One that is left from the built-in network would hide the plug-ins' route.
        for range in self.node.iter().filter(|_| self.is_foreign) {
            links.delete_address(link, nth_address(*range, 1)).await?;
        }
        Ok(())
    }
}

pub struct RoutedPods {
    links: Links,
    ranges: PodRanges,
    leases: Mutex<Leases>,
    /// By family, as the ranges are.
    tables: tokio::sync::Mutex<Vec<Table>>,
    policies: Option<Enforcer>,
}

impl RoutedPods {
    /// Makes the node's own link. Call [`Self::keep_rules`] once the pods of an earlier run are adopted.
    pub async fn new(ranges: PodRanges, policies: Option<Enforcer>) -> anyhow::Result<Arc<Self>> {
        let links = Links::connect()?;
        ranges.add_node_link(&links).await?;
        let tables = Vec::from_iter(
            ranges.gateways().into_iter().map(|it| Table::new(Family::of(it).protocol(), "coracle-pods")),
        );
        let leases = Mutex::new(Leases::new(&ranges.node));
        Ok(Arc::new(Self { links, ranges, leases, tables: tables.into(), policies }))
    }

    /// Returns once the rules are in place; those of policies only if the API `is_at_hand`.
    pub async fn keep_rules(
        self: &Arc<Self>,
        is_at_hand: bool,
        monitor: &Monitor,
        tasks: &Tasks,
    ) -> anyhow::Result<()> {
        tokio::try_join!(self.sync_tables(), async { if is_at_hand { self.sync_policies().await } else { Ok(()) } })?;
        let (pods, monitor) = (self.clone(), monitor.clone());
        tasks.spawn("pod-network", move || pods.clone().follow(monitor.clone()));
        Ok(())
    }

    async fn follow(self: Arc<Self>, monitor: Monitor) -> anyhow::Result<()> {
        let mut disturbances = monitor.ours.subscribe();
        self.sync_tables().await?;
        loop {
            self.sync_policies().await?;
            tokio::select! {
                Some(()) = async { self.policies.as_ref()?.changed().await; Some(()) } => {}
                _ = disturbances.changed() => {
                    for table in self.tables.lock().await.iter_mut() {
                        table.check().await;
                    }
                    self.sync_tables().await?;
                    if let Some(policies) = &self.policies {
                        policies.check().await;
                    }
                }
            }
        }
    }

    async fn sync_tables(&self) -> anyhow::Result<()> {
        let mut tables = self.tables.lock().await;
        let leases = self.leases.lock().all();
        for (index, (table, range)) in tables.iter_mut().zip(&self.ranges.cluster).enumerate() {
            let with_ports = leases.iter().filter(|lease| !lease.ports.is_empty());
            let pods: Vec<_> = with_ports.map(|lease| (lease.addresses[index], &lease.ports[..])).collect();
            table.update(vec![(String::new(), rules::of(*range, &pods))]).await?;
        }
        Ok(())
    }

    async fn sync_policies(&self) -> anyhow::Result<()> {
        match &self.policies {
            Some(policies) => policies.sync(&self.leases).await,
            None => Ok(()),
        }
    }

    async fn connect(&self, namespace: &File, lease: &Lease) -> anyhow::Result<()> {
        let (name, has_v6) = (&lease.link, lease.addresses.iter().any(IpAddr::is_ipv6));
        // One may be left from a set-up that a crash cut short.
        self.links.delete(name).await?;
        self.links.add_veth(name, "eth0", Some(namespace)).await?;
        // No pod may become the node's router, or reach it by a family that the cluster has no rules for.
        let (setting, value) = if has_v6 { ("accept_ra", "0") } else { ("disable_ipv6", "1") };
        files::optional(host::set(&format!("ipv6/conf/{name}/{setting}"), value))?;
        if !lease.ports.is_empty() {
            self.sync_tables().await?;
            // Lets the node's own connections to 127.0.0.1 leave by this link.
            host::set(&format!("ipv4/conf/{name}/route_localnet"), "1")?;
        }
        self.sync_policies().await?;

        let (inside, outer) = (Links::connect_in(namespace)?, self.links.set_up(name).await?);
        inside.set_up("lo").await?;
        let inner = inside.set_up("eth0").await?;
        if has_v6 {
            self.links.add_address(outer, LINK_LOCAL).await?;
        }
        for (address, gateway) in lease.addresses.iter().copied().zip(self.ranges.gateways()) {
            self.links.add_address(outer, gateway.into()).await?;
            self.links.add_route(outer, address.into(), None).await?;
            inside.add_address(inner, address.into()).await?;
            inside.add_route(inner, Family::of(address).everything(), Some(gateway)).await?;
        }
        Ok(())
    }
}

#[async_trait::async_trait]
impl PodNetwork for RoutedPods {
    async fn attach(&self, guest: &Guest, namespace: &Path) -> anyhow::Result<Vec<IpAddr>> {
        let namespace = File::open(namespace).at(namespace)?;
        self.detach(&guest.uid).await?;
        let lease = self.leases.lock().take(guest)?;
        match self.connect(&namespace, &lease).await {
            Ok(()) => Ok(lease.addresses),
            Err(error) => self.detach(&guest.uid).await.and(Err(error)),
        }
    }

    fn adopt(&self, uid: &str, addresses: &[IpAddr], ports: &[HostPort]) {
        self.leases.lock().adopt(uid, addresses, ports);
    }

    async fn detach(&self, uid: &str) -> anyhow::Result<()> {
        let Some(lease) = self.leases.lock().find(uid).cloned() else { return Ok(()) };
        self.links.delete(&lease.link).await?;
        self.leases.lock().release(&lease.link);
        self.policies.iter().for_each(Enforcer::wake);
        if lease.ports.is_empty() { Ok(()) } else { self.sync_tables().await }
    }
}
