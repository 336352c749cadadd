//! The Service proxy: keeps an nftables table for each family in step with the Services and their endpoints.

mod conntrack;
mod health;
mod metrics;
mod model;
mod rules;

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::placement::ZONE_LABEL;
use coracle_api::types::core::v1::{Node, Service};
use coracle_api::types::discovery::v1::EndpointSlice;
use coracle_api::{Change, Key, Resource, Typed, View};
use coracle_client::{Cache, Caches, Subscription};
use coracle_host::tasks::Tasks;
use health::Health;
use ipnet::IpNet;
pub use model::usable_endpoints;
use model::{Frontend, Here};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::links::Links;
use crate::nft::{Monitor, Table};
use crate::{Family, service_of};

const HEALTH_PORT: u16 = 10256;
const METRICS_PORT: u16 = 10249;
const LEAVING_TAINT: &str = "ToBeDeletedByClusterAutoscaler";

pub struct Config {
    pub node_name: String,
    /// Of pods, one for each family that is served.
    pub cluster_ranges: Vec<IpNet>,
    /// Services that this node answers itself, on all their ports.
    pub node_services: Vec<(Key, SocketAddr)>,
}

/// The Services whose rules may be out of date.
#[derive(Default)]
struct Dirty {
    keys: Mutex<HashSet<Key>>,
    wake: Notify,
}

/// What the proxy keeps for one family.
struct Side {
    pods: IpNet,
    table: Table,
    /// The UDP ports that the rules have, by Service.
    udp: HashMap<Key, Vec<Frontend>>,
}

struct Proxy {
    config: Config,
    services: Arc<Cache>,
    slices: Arc<Cache>,
    ranges: Arc<Cache>,
    node: Arc<Cache>,
    dirty: Arc<Dirty>,
    sides: Vec<Side>,
    health: Health,
    /// Those that the rules and routes were made for.
    zone: Option<String>,
    routed: Vec<IpNet>,
    _subscriptions: Vec<Subscription>,
}

/// Returns once the first rules are in place.
pub async fn start(config: Config, caches: &Caches, monitor: &Monitor, tasks: &Tasks) -> anyhow::Result<()> {
    let mut proxy = Proxy::new(config, caches);
    for cache in [&proxy.services, &proxy.slices, &proxy.ranges, &proxy.node] {
        cache.synced().await;
    }
    proxy.sync().await?;
    if let Err(error) = proxy.health.serve_node(HEALTH_PORT).await {
        tracing::warn!("the proxy's health checks are off, since it cannot listen on port {HEALTH_PORT}: {error}");
    }
    if let Err(error) = proxy.health.serve_metrics(METRICS_PORT).await {
        tracing::warn!("the proxy's metrics are off, since it cannot listen on port {METRICS_PORT}: {error}");
    }
    let (proxy, monitor) = (Arc::new(tokio::sync::Mutex::new(proxy)), monitor.clone());
    tasks.spawn("proxy", move || {
        let (proxy, mut disturbances) = (proxy.clone(), monitor.ours.subscribe());
        async move {
            let proxy = &mut *proxy.lock().await;
            loop {
                proxy.sync().await?;
                tokio::select! {
                    () = proxy.dirty.wake.notified() => {}
                    _ = disturbances.changed() => for side in &mut proxy.sides {
                        side.table.check().await;
                    },
                }
            }
        }
    });
    Ok(())
}

impl Proxy {
    fn new(config: Config, caches: &Caches) -> Self {
        let (services, slices) = (caches.of(Service::resource()), caches.of(EndpointSlice::resource()));
        let ranges = caches.of(Resource::named("networking.k8s.io/v1", "servicecidrs"));
        let node = caches.filtered(Node::resource(), &format!("metadata.name={}", config.node_name));
        let (dirty, health) = (Arc::new(Dirty::default()), Health::default());
        let subscribe = |cache: &Cache, touched: fn(&Change) -> Vec<Key>| {
            let (dirty, state) = (dirty.clone(), health.state.clone());
            cache.subscribe(move |change| {
                dirty.keys.lock().extend(touched(change));
                state.lock().waiting_since.get_or_insert_with(Instant::now);
                dirty.wake.notify_one();
            })
        };
        let _subscriptions = vec![
            subscribe(&services, |change| vec![change.object.meta.key.clone()]),
            subscribe(&slices, |change| change.versions().filter_map(|slice| service_of(&slice.meta)).collect()),
            subscribe(&ranges, |_| Vec::new()),
            subscribe(&node, |_| Vec::new()),
        ];
        let side = |pods: &IpNet| Side {
            pods: *pods,
            table: Table::new(Family::of(pods.addr()).protocol(), "coracle"),
            udp: HashMap::new(),
        };
        let sides = config.cluster_ranges.iter().map(side).collect();
        Self {
            config,
            services,
            slices,
            ranges,
            node,
            dirty,
            sides,
            health,
            zone: None,
            routed: Vec::new(),
            _subscriptions,
        }
    }

    async fn sync(&mut self) -> anyhow::Result<()> {
        let began = Instant::now();
        let mut keys = std::mem::take(&mut *self.dirty.keys.lock());
        if self.follow_node() || self.sides.iter().any(|side| !side.table.is_known()) {
            keys.extend(self.services.list("").iter().map(|service| service.meta.key.clone()));
        }
        let outcome = self.sync_services(&keys).await;
        let mut state = self.health.state.lock();
        if outcome.is_ok() {
            let waited = state.waiting_since.filter(|_| !keys.is_empty()).map(|since| since.elapsed());
            state.last_updated = state.metrics.note_sync(began.elapsed(), waited);
            state.waiting_since = (!self.dirty.keys.lock().is_empty()).then_some(began);
        } else {
            state.metrics.note_failure();
            state.waiting_since.get_or_insert(began);
            self.dirty.keys.lock().extend(keys);
        }
        outcome
    }

    /// Returns whether the zone has changed.
    fn follow_node(&mut self) -> bool {
        let node = self.node.views::<Node>().pop();
        self.health.state.lock().is_leaving = node.as_ref().is_some_and(|node| {
            node.meta().deleted.is_some()
                || node.spec.or_empty().taints.or_empty().iter().any(|taint| taint.key == LEAVING_TAINT)
        });
        let zone = node.and_then(|node| node.meta().labels.get(ZONE_LABEL).cloned());
        std::mem::replace(&mut self.zone, zone) != self.zone
    }

    async fn sync_services(&mut self, keys: &HashSet<Key>) -> anyhow::Result<()> {
        let mut slices = HashMap::<Key, Vec<View<EndpointSlice>>>::new();
        for slice in self.slices.list("") {
            if let Some(service) = service_of(&slice.meta).filter(|service| keys.contains(service)) {
                slices.entry(service).or_default().extend(View::of(&slice));
            }
        }
        let look_up = |key: &'_ Key| {
            let service = self.services.get(key).as_ref().and_then(View::<Service>::of).filter(model::is_ours);
            (key.clone(), service, slices.remove(key).unwrap_or_default())
        };
        let mut changed: Vec<_> = keys.iter().map(look_up).collect();
        let ranges = self.service_ranges();
        for side in &mut self.sides {
            let (family, mut flows, mut udp) =
                (Family::of(side.pods.addr()), conntrack::Allowed::default(), Vec::new());
            let mut parts = vec![(String::new(), rules::base(family, &ranges))];
            for (key, service, slices) in &changed {
                let own_server =
                    self.config.node_services.iter().find(|(own, _)| own == key).map(|(_, address)| *address);
                let here = Here { node: &self.config.node_name, zone: self.zone.as_deref(), own_server };
                let mut frontends =
                    service.as_ref().map(|it| model::frontends(it, slices, family, &here)).unwrap_or_default();
                parts.push((key.to_string(), rules::of(key, &frontends, side.pods)));
                frontends.retain(|frontend| frontend.protocol == "udp");
                let before = side.udp.get(key).map_or(&[][..], Vec::as_slice);
                if before != frontends || !side.table.is_known() {
                    flows.note(before, &frontends);
                    udp.push((key.clone(), frontends));
                }
            }
            side.table.update(parts).await?;
            side.udp.extend(udp);
            side.udp.retain(|_, frontends| !frontends.is_empty());
            if !flows.is_empty()
                && let Err(error) = tokio::task::spawn_blocking(move || flows.remove_others(family)).await?
            {
                tracing::warn!(
                    "old UDP flows may go unanswered, since conntrack refused (it needs CONFIG_NF_CT_NETLINK): {error}"
                );
            }
        }
        // Those that go give up their ports first.
        changed.sort_by_key(|(_, service, _)| service.is_some());
        for (key, service, slices) in changed {
            let port = service.and_then(|service| u16::try_from(service.spec.or_empty().health_check_node_port?).ok());
            let check = port.map(|port| (port, model::ready_on_node(&slices, &self.config.node_name)));
            if let Err(error) = self.health.serve_service(&key, check).await {
                tracing::warn!(
                    "cannot listen on the healthCheckNodePort of the Service {key}; free that port: {error}"
                );
            }
        }
        self.route(ranges).await
    }

    fn service_ranges(&self) -> Vec<IpNet> {
        let parsed = |spec: serde_json::Value| {
            Vec::from_iter(spec["cidrs"].texts().filter_map(|text| text.parse::<IpNet>().ok()))
        };
        let all = self.ranges.list("").into_iter().flat_map(|object| parsed(object.value()["spec"].take()));
        let is_served = |range: &IpNet| self.sides.iter().any(|side| Family::of(side.pods.addr()).has(&range.addr()));
        // Dropping what goes to a range that covers the machine's own network would cut the machine off.
        all.filter(|range| is_served(range) && (self.routed.contains(range) || crate::host::overlap(*range).is_none()))
            .collect()
    }

    /// The node reaches Services with no default route if it has the pod network's link.
    async fn route(&mut self, ranges: Vec<IpNet>) -> anyhow::Result<()> {
        if ranges == self.routed {
            return Ok(());
        }
        let links = Links::connect()?;
        if let Some(link) = links.index(crate::pods::NODE_LINK).await? {
            for range in self.routed.iter().filter(|range| !ranges.contains(range)) {
                links.delete_route(link, *range).await?;
            }
            for range in &ranges {
                links.add_route(link, *range, None).await?;
            }
        }
        self.routed = ranges;
        Ok(())
    }
}
