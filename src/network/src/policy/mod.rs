//! Enforces NetworkPolicies on the node's pods. With no policy there is no table.

mod rules;

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::Context;
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::{Namespace, Node, Pod};
use coracle_api::{Resource, Typed, View, pod};
use coracle_client::{Cache, Caches, Subscription};
use rules::{Member, World};
use tokio::sync::{Mutex, Notify};

use crate::nft::{Part, Table, syntax};
use crate::pods::{Lease, Leases};

/// The built-in ingress sets this mark on its connections, by which policies know it.
pub const INGRESS_MARK: u32 = 0x2000;
const MIRROR: &str = "kubernetes.io/config.mirror";

const SERVER_ROLE: &str = "node-role.kubernetes.io/control-plane";
const CATCH_UP_LIMIT: Duration = Duration::from_secs(30);

/// The built-in DNS server.
#[derive(Clone, Copy)]
pub struct Dns {
    pub service: IpAddr,
    pub listener: SocketAddr,
}

pub struct Enforcer {
    node_name: String,
    dns: Option<Dns>,
    caches: Caches,
    policies: Followed,
    /// Pods, namespaces and nodes. An agent fetches them only once there is a policy.
    world: OnceLock<Followed>,
    changed: Arc<Notify>,
    table: Mutex<Table>,
}

struct Followed {
    caches: Arc<[Arc<Cache>]>,
    _subscriptions: Vec<Subscription>,
}

impl Followed {
    fn new(caches: Arc<[Arc<Cache>]>, listener: impl Fn() + Clone + Send + Sync + 'static) -> Self {
        let subscribe = |cache: &Arc<Cache>| {
            let listener = listener.clone();
            cache.subscribe(move |_| listener())
        };
        Self { _subscriptions: caches.iter().map(subscribe).collect(), caches }
    }
}

impl Enforcer {
    pub fn new(node_name: &str, dns: Option<Dns>, caches: &Caches) -> Self {
        let (policies, changed) =
            (caches.of(Resource::named("networking.k8s.io/v1", "networkpolicies")), Arc::new(Notify::new()));
        let notifier = changed.clone();
        Self {
            node_name: node_name.to_owned(),
            dns,
            caches: caches.clone(),
            policies: Followed::new([policies].into(), move || notifier.notify_one()),
            world: OnceLock::new(),
            changed,
            table: Table::new("inet", "coracle-policy").into(),
        }
    }

    fn world(&self) -> &Followed {
        self.world.get_or_init(|| {
            let caches = [Pod::resource(), Namespace::resource(), Node::resource()].map(|it| self.caches.of(it));
            let (changed, policies) = (self.changed.clone(), self.policies.caches[0].clone());
            Followed::new(caches.into(), move || _ = (policies.count() > 0).then(|| changed.notify_one()))
        })
    }

    async fn caught_up<'a>(&self, followed: &'a Followed) -> anyhow::Result<&'a [Arc<Cache>]> {
        let waited = tokio::time::timeout(CATCH_UP_LIMIT, self.caches.caught_up(&followed.caches)).await;
        waited.context("the network policies cannot be applied until a server answers")??;
        Ok(&followed.caches)
    }

    pub(crate) async fn changed(&self) {
        self.changed.notified().await;
    }

    pub(crate) fn wake(&self) {
        self.changed.notify_one();
    }

    pub(crate) async fn check(&self) {
        self.table.lock().await.check().await;
    }

    /// When this returns, the rules hold for every lease and every write so far.
    pub(crate) async fn sync(&self, leases: &parking_lot::Mutex<Leases>) -> anyhow::Result<()> {
        let mut table = self.table.lock().await;
        let policies: Vec<_> =
            self.caught_up(&self.policies).await?[0].list("").iter().map(|policy| policy.value()).collect();
        if policies.is_empty() {
            // A kernel that has no tables of both families needs none removed.
            let was_known = table.is_known();
            return table
                .update(vec![(String::new(), Part::default())])
                .await
                .or_else(|it| if was_known { Err(it) } else { Ok(()) });
        }
        let known = self.caught_up(self.world()).await?;
        let (leases, pods, namespaces) = (leases.lock().all(), known[0].views::<Pod>(), known[1].list(""));
        let mut servers = known[2].views::<Node>();
        servers.retain(|node| node.meta().labels.contains_key(SERVER_ROLE));
        let members: Vec<_> = pods.iter().filter_map(|pod| self.member(pod, &leases)).collect();
        let is_known = |lease: &&Lease| members.iter().any(|member| member.link == Some(&lease.link));
        let world = World {
            strangers: leases.iter().filter(|lease| !is_known(lease)).map(|lease| &*lease.link).collect(),
            namespaces: namespaces.iter().map(|it| (&*it.meta.key.name, &it.meta.labels)).collect(),
            members,
            dns: self.dns,
            ingresses: servers.iter().flat_map(|node| crate::nodes::pod_ranges(node)).map(|it| it.network()).collect(),
        };
        table.update(vec![(String::new(), rules::of(&policies, &world))]).await
    }

    /// A pod of this node has its addresses before its status tells of them.
    fn member<'a>(&self, pod: &'a View<Pod>, leases: &'a [Lease]) -> Option<Member<'a>> {
        let spec = pod.spec.or_empty();
        let (link, addresses) = if spec.node_name.as_ref() == Some(&self.node_name) {
            let uid = pod.metadata.annotations.or_empty().get(MIRROR).unwrap_or(&pod.meta().uid);
            leases.iter().find(|lease| lease.uid == *uid).map(|lease| (Some(&*lease.link), lease.addresses.clone()))?
        } else {
            let reported =
                pod.status.or_empty().pod_ips.or_empty().iter().filter_map(|address| address.ip.parse().ok());
            (spec.host_network != Some(true) && !pod::is_finished(pod)).then(|| (None, reported.collect()))?
        };
        let ports = spec.containers.iter().chain(spec.init_containers.or_empty()).flat_map(|it| it.ports.or_empty());
        let named = ports.filter_map(|port| {
            Some((port.name.as_deref()?, syntax::transport(port.protocol.or_empty())?, port.container_port))
        });
        Some(Member {
            namespace: &pod.meta().key.namespace,
            labels: &pod.meta().labels,
            named_ports: named.collect(),
            link,
            addresses,
        })
    }
}
