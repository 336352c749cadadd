//! Carries pods' packets between nodes, through VXLAN or by plain routes. A node that is alone has none of it.

mod kernel;
mod probe;
mod rules;

use std::collections::{BTreeMap, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::Node;
use coracle_api::{Typed, View};
use coracle_client::{Cache, Caches};
use coracle_host::tasks::Tasks;
use futures::FutureExt;
use futures::future::BoxFuture;
use ipnet::IpNet;
use kernel::{Kernel, PORT};
use tokio::sync::Notify;

use crate::nft::{Monitor, Part, Table};
use crate::{AddressChanges, Family, PodRanges, nth_address};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Vxlan,
    /// Every node must be on one link with every other.
    Routes,
}

pub struct Config {
    pub node_name: String,
    pub ranges: PodRanges,
    pub backend: Backend,
    /// Of the network between the nodes, if it is less than their links say.
    pub mtu: Option<u32>,
    /// Gets what is wrong with the way to another node.
    pub warn: Arc<dyn Fn(String) + Send + Sync>,
}

/// Another node.
#[derive(Clone, Debug, PartialEq)]
struct Peer {
    addresses: Vec<IpAddr>,
    ranges: Vec<IpNet>,
    is_ready: bool,
}

/// By name.
type Peers = BTreeMap<String, Peer>;

pub(crate) fn pod_ranges(node: &Node) -> impl Iterator<Item = IpNet> {
    node.spec.or_empty().pod_cidrs.or_empty().iter().filter_map(|range| range.parse().ok())
}

/// A node cannot draw to itself what is outside the cluster's ranges, or inside ours.
fn peers(nodes: &[View<Node>], config: &Config) -> Peers {
    let is_routable = |range: &IpNet| {
        config.ranges.cluster.iter().any(|all| all.contains(range))
            && !config.ranges.node.iter().any(|own| own.contains(range) || range.contains(own))
    };
    let peer = |node: &View<Node>| {
        let status = node.status.or_empty();
        let internal = status.addresses.or_empty().iter().filter(|address| address.type_ == "InternalIP");
        // A node with no network is known by its pods' gateway, which leads nowhere.
        let is_outside = |address: &IpAddr| !config.ranges.cluster.iter().any(|all| all.contains(address));
        let peer = Peer {
            addresses: internal.filter_map(|it| it.address.parse().ok()).filter(is_outside).collect(),
            ranges: pod_ranges(node).filter(is_routable).collect(),
            is_ready: status.conditions.or_empty().iter().any(|it| it.type_ == "Ready" && it.status == "True"),
        };
        (!peer.addresses.is_empty() && !peer.ranges.is_empty()).then(|| (node.meta().key.name.to_string(), peer))
    };
    nodes.iter().filter(|node| *node.meta().key.name != *config.node_name).filter_map(peer).collect()
}

pub fn start(config: Config, caches: &Caches, monitor: &Monitor, tasks: &Tasks) {
    let parts = (Arc::new(config), caches.of(Node::resource()), monitor.clone());
    tasks.spawn("node-routes", move || follow(parts.0.clone(), parts.1.clone(), parts.2.clone()));
}

struct Router {
    config: Arc<Config>,
    kernel: Kernel,
    tables: Vec<Table>,
    /// What each peer's routes were made for, and with which MTU.
    installed: HashMap<String, (Peer, u32)>,
    /// What a probe has found to get through to each peer, if less than was thought.
    probed: HashMap<String, Option<u32>>,
}

async fn follow(config: Arc<Config>, nodes: Arc<Cache>, monitor: Monitor) -> anyhow::Result<()> {
    let (changed, mut disturbances) = (Arc::new(Notify::new()), monitor.ours.subscribe());
    let (notifier, address_changes) = (changed.clone(), AddressChanges::subscribe()?);
    let _subscription = nodes.subscribe(move |_| notifier.notify_one());
    nodes.synced().await;
    let tables =
        config.ranges.cluster.iter().map(|range| Table::new(Family::of(range.addr()).protocol(), "coracle-nodes"));
    let (kernel, tables) = (Kernel::connect(&config)?, tables.collect());
    let mut router = Router { config, kernel, tables, installed: HashMap::new(), probed: HashMap::new() };
    let (mut known, mut probe) = (None, None);
    loop {
        let now = peers(&nodes.views(), &router.config);
        if known.as_ref() != Some(&now) {
            router.sync(&now).await?;
        }
        let has_peers = !known.insert(now).is_empty();
        probe = probe.or_else(|| router.next_probe());
        tokio::select! {
            () = changed.notified() => {}
            // A link that goes down takes its routes with it.
            outcome = address_changes.next(), if has_peers => known = outcome.map(|()| None)?,
            _ = disturbances.changed(), if has_peers => {
                for table in &mut router.tables {
                    table.check().await;
                }
                known = None;
            }
            Some((name, most)) = async { Some(probe.as_mut()?.await) } => {
                probe = None;
                known = known.filter(|_| most.is_none());
                router.probed.insert(name, most);
            }
        }
    }
}

impl Router {
    async fn sync(&mut self, peers: &Peers) -> anyhow::Result<()> {
        let wanted = Vec::from_iter(peers.values().flat_map(|peer| peer.ranges.clone()));
        let routed = self.kernel.keep_only(&wanted).await?;
        self.probed
            .retain(|name, _| peers.get(name).zip(self.installed.get(name)).is_some_and(|(now, old)| *now == old.0));
        self.installed.retain(|name, _| peers.contains_key(name));
        // Only a node that has had peers has anything to remove.
        if !peers.is_empty() || self.kernel.has_link().await? || self.tables.iter().any(Table::is_known) {
            for ((table, cluster), own) in
                self.tables.iter_mut().zip(&self.config.ranges.cluster).zip(&self.config.ranges.node)
            {
                let part = if peers.is_empty() { Part::default() } else { rules::of(*cluster, *own) };
                table.update(vec![(String::new(), part)]).await?;
            }
        }
        let link = self.kernel.settle_link(!peers.is_empty()).await?;
        for (name, peer) in peers {
            let mtu = self.kernel.mtu_towards(peer).min(self.probed.get(name).copied().flatten().unwrap_or(u32::MAX));
            let is_new = self.installed.get(name).is_none_or(|old| (&old.0, old.1) != (peer, mtu));
            if is_new || !peer.ranges.iter().all(|range| routed.contains(range)) {
                match self.kernel.route(peer, link, mtu).await {
                    Err(why) if is_new => {
                        (self.config.warn)(format!("cannot route to the pods of the node {name}: {why:#}"))
                    }
                    _ => {}
                }
                self.installed.insert(name.clone(), (peer.clone(), mtu));
            }
        }
        Ok(())
    }

    /// Tries the way to one more peer. It gives the largest packet that gets there, if that is less than the route says.
    fn next_probe(&self) -> Option<BoxFuture<'static, (String, Option<u32>)>> {
        let (name, (peer, mtu)) =
            self.installed.iter().find(|(name, (peer, _))| peer.is_ready && !self.probed.contains_key(*name))?;
        let (name, gateway, mtu, config) = (name.clone(), nth_address(peer.ranges[0], 1), *mtu, self.config.clone());
        let work = async move {
            let found = probe::largest_packet(gateway, mtu).await.unwrap_or(Some(mtu));
            match found {
                None => (config.warn)(format!(
                    "the pod network of the node {name} does not answer a ping to {gateway}; let the firewalls between the nodes pass {}",
                    if config.backend == Backend::Vxlan {
                        format!("UDP port {PORT}")
                    } else {
                        "the pods' addresses".into()
                    }
                )),
                Some(most) if most < mtu => (config.warn)(format!(
                    "the network to the node {name} silently drops large packets, so pods' packets to it are held to {most} bytes instead of {mtu}; set the links' MTU, or --node-mtu"
                )),
                Some(_) => {}
            }
            (name, found.filter(|most| *most < mtu))
        };
        Some(work.boxed())
    }
}
