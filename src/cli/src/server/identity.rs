//! This machine's name and addresses in the cluster. The addresses follow the machine's network.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use coracle_host::tasks::Tasks;
use coracle_network::{AddressChanges, host};
use tokio::sync::watch;

use super::Options;

#[derive(Clone)]
pub struct Identity {
    pub name: String,
    /// The node's: one for each of the cluster's families.
    pub addresses: watch::Sender<Vec<IpAddr>>,
    /// Where pods reach the API.
    pub advertised: watch::Sender<SocketAddr>,
    /// Every address by which the machine may be called. It changes after the other two.
    pub all: watch::Sender<Vec<IpAddr>>,
}

fn set<T: PartialEq>(sender: &watch::Sender<T>, value: T) -> bool {
    sender.send_if_modified(|old| std::mem::replace(old, value) != *old)
}

impl Identity {
    pub fn follow(options: &Arc<Options>, tasks: &Tasks) -> anyhow::Result<Self> {
        let changes = Arc::new(AddressChanges::subscribe()?);
        let identity = Self {
            name: options.resolve_node_name()?,
            addresses: watch::Sender::default(),
            advertised: watch::Sender::new(SocketAddr::new(options.bind_address(), 0)),
            all: watch::Sender::default(),
        };
        identity.look(options);
        let parts = (identity.clone(), options.clone(), changes);
        tasks.spawn("addresses", move || {
            let (identity, options, changes) = parts.clone();
            async move {
                loop {
                    changes.next().await?;
                    if identity.look(&options) {
                        tracing::info!("the node's addresses are now {:?}", *identity.addresses.borrow());
                    }
                }
            }
        });
        Ok(identity)
    }

    /// Returns whether the node's addresses have changed.
    fn look(&self, options: &Options) -> bool {
        let (network, mut all) = (&options.network, host::addresses());
        let (own, bound) = (network.node_addresses(&all), options.bound_address());
        let advertised = options.advertise_address.or(bound.filter(|address| !address.is_loopback())).unwrap_or(own[0]);
        all.extend(own.iter().chain(&network.node_external_ip).chain(&bound).chain([&advertised]));
        all.sort();
        all.dedup();
        set(&self.advertised, SocketAddr::new(advertised, options.advertise_port.unwrap_or(options.https_listen_port)));
        let has_changed = set(&self.addresses, own);
        set(&self.all, all);
        has_changed
    }
}
