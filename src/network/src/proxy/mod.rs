//! The Service proxy: keeps one nftables table in step with the Services and their endpoints.

mod model;
mod rules;

use std::net::SocketAddrV4;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Context;
use coracle_api::types::core::v1::Service;
use coracle_api::types::discovery::v1::EndpointSlice;
use coracle_api::{Key, Typed};
use coracle_client::{Cache, Caches, Subscription};
use coracle_host::tasks::Tasks;
use ipnet::Ipv4Net;
use rules::Rules;
use tokio::sync::{Mutex, Notify};

pub struct Config {
    pub nft: PathBuf,
    pub node_name: String,
    pub cluster_range: Ipv4Net,
    pub service_range: Ipv4Net,
    /// Services that this node answers itself, on all their ports.
    pub node_services: Vec<(Key, SocketAddrV4)>,
}

pub fn find_nft() -> anyhow::Result<PathBuf> {
    coracle_host::helper::find_program("nft").context(
        "the program nft is missing, and Services need it. Install the nftables package: apt-get install nftables",
    )
}

/// Returns once the first rules are in place.
pub async fn start(config: Config, caches: &Caches, tasks: &Tasks) -> anyhow::Result<()> {
    let (services, slices, changed) =
        (caches.of(Service::resource()), caches.of(EndpointSlice::resource()), Arc::new(Notify::new()));
    let _subscriptions = [&services, &slices].map(|cache| {
        let changed = changed.clone();
        cache.subscribe(move |_| changed.notify_one())
    });
    services.synced().await;
    slices.synced().await;
    let mut proxy = Proxy { config, services, slices, applied: None, _subscriptions };
    proxy.sync().await?;
    let proxy = Arc::new(Mutex::new(proxy));
    tasks.spawn("proxy", move || {
        let (proxy, changed) = (proxy.clone(), changed.clone());
        async move {
            loop {
                proxy.lock().await.sync().await?;
                changed.notified().await;
            }
        }
    });
    Ok(())
}

struct Proxy {
    config: Config,
    services: Arc<Cache>,
    slices: Arc<Cache>,
    /// Absent when the table's content is not known, as after an error. It is then made anew.
    applied: Option<Rules>,
    _subscriptions: [Subscription; 2],
}

impl Proxy {
    async fn sync(&mut self) -> anyhow::Result<()> {
        let config = &self.config;
        let wanted =
            Rules::new(&model::frontends(&self.services.views(), &self.slices.views(), config), config.cluster_range);
        let commands = match self.applied.take() {
            Some(applied) => wanted.changes_from(&applied),
            None => {
                [rules::skeleton(config.cluster_range, config.service_range), wanted.changes_from(&Rules::default())]
                    .concat()
            }
        };
        crate::nft::apply(&config.nft, commands).await?;
        self.applied = Some(wanted);
        Ok(())
    }
}
