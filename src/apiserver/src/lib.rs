//! The API server: one request pipeline for every kind, reached over HTTPS or from within the process.

mod access;
mod admission;
mod audit;
mod bootstrap;
mod discovery;
mod extensions;
mod flow;
pub mod host_loopback;
mod http;
mod local;
mod openapi;
mod pipeline;
mod registry;
mod services;

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};

pub use access::Settings;
pub use access::authentication::{OidcSettings, TokenFile};
pub use audit::{Audit, AuditFile, AuditPolicy};
use coracle_api::{Status, User};
use coracle_client::driver::Controller;
use coracle_client::{Client, NodeApi};
use coracle_host::tasks::Tasks;
use coracle_pki::Authorities;
use coracle_store::Store;
pub use extensions::aggregation::Provider;
pub use flow::FlowSettings;
pub use http::{Door, serve};
use ipnet::IpNet;
use parking_lot::RwLock;
use tokio::sync::watch;

pub struct Config {
    /// One for each family, the main one first.
    pub service_ranges: Vec<IpNet>,
    pub node_ports: RangeInclusive<u16>,
    /// Where pods reach this server.
    pub advertised: watch::Receiver<SocketAddr>,
    /// With several servers: the addresses of the live ones while this one leads, and otherwise none.
    pub servers: Option<watch::Receiver<Vec<IpAddr>>>,
    /// How long a pod stays by default on a node that is not ready, and on one that is unreachable.
    pub toleration_seconds: [u32; 2],
    pub access: Settings,
    pub flow: FlowSettings,
    pub audit: Option<Arc<Audit>>,
}

pub struct Api {
    config: Config,
    store: Store,
    access: access::Access,
    flow: flow::FlowControl,
    budgets: http::Budgets,
    authorities: Arc<Authorities>,
    registry: registry::Registry,
    admission: Vec<Box<dyn admission::Plugin>>,
    configured: admission::Configured,
    aggregation: extensions::aggregation::Aggregation,
    quota_turns: admission::QuotaTurns,
    node_ports: services::NodePorts,
    nodes: RwLock<HashMap<String, Arc<dyn NodeApi>>>,
    door: OnceLock<Arc<dyn Door>>,
    tasks: Tasks,
}

impl Api {
    /// Returns once the objects that every cluster has exist.
    pub async fn start(
        config: Config,
        store: Store,
        authorities: Arc<Authorities>,
        tasks: &Tasks,
    ) -> Result<Arc<Self>, Status> {
        let api = Arc::new(Self {
            registry: registry::Registry::new(store.mirror.clone()),
            configured: Default::default(),
            aggregation: Default::default(),
            admission: admission::plugins().into_iter().chain(access::plugins()).collect(),
            quota_turns: admission::QuotaTurns::default(),
            node_ports: services::NodePorts::default(),
            nodes: RwLock::default(),
            door: OnceLock::new(),
            access: access::Access::default(),
            flow: flow::FlowControl::new(config.flow),
            budgets: http::Budgets::default(),
            tasks: tasks.clone(),
            config,
            store,
            authorities,
        });
        bootstrap::start(&api).await?;
        flow::start(&api);
        extensions::start(&api);
        Ok(api)
    }

    /// A client for a component of this process. It passes admission as `user`, and needs no authorisation.
    pub fn client(self: &Arc<Self>, user: User, field_manager: &str) -> Arc<dyn Client> {
        Arc::new(local::LocalClient::new(self.clone(), User { in_process: true, ..user }, field_manager))
    }

    /// The controllers that need this server's keys.
    pub fn controllers(&self) -> Vec<Arc<dyn Controller>> {
        vec![Arc::new(access::authentication::legacy_token::TokenSecrets(self.authorities.clone()))]
    }

    fn advertised(&self) -> SocketAddr {
        *self.config.advertised.borrow()
    }

    /// Those of the `kubernetes` endpoints. Empty while another server keeps them.
    fn server_addresses(&self) -> Vec<IpAddr> {
        self.config.servers.as_ref().map_or_else(|| vec![self.advertised().ip()], |live| live.borrow().clone())
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    pub fn authorities(&self) -> &Arc<Authorities> {
        &self.authorities
    }

    pub fn open_door(&self, door: Arc<dyn Door>) {
        self.door.get_or_init(|| door);
    }

    /// Sends requests for the logs and streams of that node's pods to `node`.
    pub fn connect_node(&self, name: &str, node: Arc<dyn NodeApi>) {
        self.nodes.write().insert(name.to_owned(), node);
    }

    /// Writes out what is only in memory. Later writes are refused.
    pub async fn close(&self) -> Result<(), coracle_store::Error> {
        self.store.backend.close().await
    }
}
