//! Links, addresses and routes, by netlink.

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::AsRawFd;

use anyhow::Context;
use futures::TryStreamExt;
use ipnet::IpNet;
use rtnetlink::packet_route::address::AddressHeaderFlags;
use rtnetlink::packet_route::link::{InfoData, InfoVeth};
use rtnetlink::packet_route::route::RouteScope;
use rtnetlink::{Handle, LinkBridge, LinkUnspec, LinkVeth, RouteMessageBuilder};

/// A connection to one network namespace.
pub struct Links(Handle);

/// Whether the kernel refused with this error number.
fn is(error: &rtnetlink::Error, number: nix::Error) -> bool {
    matches!(error, rtnetlink::Error::NetlinkError(message) if message.raw_code() == -(number as i32))
}

fn route(link: u32, to: IpNet) -> anyhow::Result<RouteMessageBuilder<IpAddr>> {
    Ok(RouteMessageBuilder::<IpAddr>::new().destination_prefix(to.network(), to.prefix_len())?.output_interface(link))
}

impl Links {
    /// For this thread's namespace.
    pub fn connect() -> anyhow::Result<Self> {
        let (connection, handle, _) = rtnetlink::new_connection().context("cannot open a netlink socket")?;
        tokio::spawn(connection);
        Ok(Self(handle))
    }

    pub fn connect_in(namespace: &File) -> anyhow::Result<Self> {
        let runtime = tokio::runtime::Handle::current();
        coracle_host::helper::on_own_thread(|| {
            let _entered = runtime.enter();
            nix::sched::setns(namespace, nix::sched::CloneFlags::CLONE_NEWNET)?;
            Self::connect()
        })
    }

    pub async fn index(&self, name: &str) -> anyhow::Result<Option<u32>> {
        match self.0.link().get().match_name(name.to_owned()).execute().try_next().await {
            Err(error) if is(&error, nix::Error::ENODEV) => Ok(None),
            other => Ok(other?.map(|link| link.header.index)),
        }
    }

    /// Returns the link's index.
    pub async fn set_up(&self, name: &str) -> anyhow::Result<u32> {
        let index = self.index(name).await?.with_context(|| format!("the link {name} is missing"))?;
        self.0.link().set(LinkUnspec::new_with_index(index).up().build()).execute().await?;
        Ok(index)
    }

    pub async fn delete(&self, name: &str) -> anyhow::Result<()> {
        let Some(index) = self.index(name).await? else { return Ok(()) };
        match self.0.link().del(index).execute().await {
            Err(error) if is(&error, nix::Error::ENODEV) => Ok(()),
            other => other.with_context(|| format!("cannot delete the link {name}")),
        }
    }

    /// The peer is made in `namespace`, if one is given.
    pub async fn add_veth(&self, name: &str, peer: &str, namespace: Option<&File>) -> anyhow::Result<()> {
        let mut other_end = LinkUnspec::new_with_name(peer);
        if let Some(namespace) = namespace {
            other_end = other_end.setns_by_fd(namespace.as_raw_fd());
        }
        let pair = LinkVeth::new(name, peer).set_info_data(InfoData::Veth(InfoVeth::Peer(other_end.build())));
        let added = self.0.link().add(pair.build()).execute().await;
        added.with_context(|| format!("cannot create the link {name} (the kernel needs CONFIG_VETH)"))
    }

    /// A bridge that only passes frames on, unless one of that name is there.
    pub async fn add_switch(&self, name: &str) -> anyhow::Result<()> {
        // Snooping would hold back neighbour discovery until someone asks who listens.
        match self.0.link().add(LinkBridge::new(name).mcast_snooping(false).arp(false).up().build()).execute().await {
            Err(error) if is(&error, nix::Error::EEXIST) => Ok(()),
            other => other.with_context(|| format!("cannot create the bridge {name} (the kernel needs CONFIG_BRIDGE)")),
        }
    }

    pub async fn attach(&self, name: &str, bridge: &str) -> anyhow::Result<()> {
        let (port, bridge) = (self.set_up(name).await?, self.set_up(bridge).await?);
        Ok(self.0.link().set(LinkUnspec::new_with_index(port).controller(bridge).build()).execute().await?)
    }

    /// Nobody else can have the address, so IPv6 need not spend a second asking.
    pub async fn add_address(&self, link: u32, address: IpNet) -> anyhow::Result<()> {
        let mut request = self.0.address().add(link, address.addr(), address.prefix_len()).replace();
        request.message_mut().header.flags.set(AddressHeaderFlags::Nodad, address.addr().is_ipv6());
        request.execute().await.with_context(|| format!("cannot add the address {address}"))
    }

    pub async fn delete_address(&self, link: u32, address: IpAddr) -> anyhow::Result<()> {
        let listed = self.0.address().get().set_link_index_filter(link).set_address_filter(address).execute();
        for message in listed.try_collect::<Vec<_>>().await? {
            self.0
                .address()
                .del(message)
                .execute()
                .await
                .with_context(|| format!("cannot delete the address {address}"))?;
        }
        Ok(())
    }

    /// Routes `to` straight out of `link`, or through `gateway` on it.
    pub async fn add_route(&self, link: u32, to: IpNet, gateway: Option<IpAddr>) -> anyhow::Result<()> {
        let route = route(link, to)?;
        let route = match gateway {
            Some(gateway) => route.gateway(gateway)?.onlink(),
            None => route.scope(RouteScope::Link),
        };
        self.0
            .route()
            .add(route.build())
            .replace()
            .execute()
            .await
            .with_context(|| format!("cannot add the route to {to}"))
    }

    pub async fn delete_route(&self, link: u32, to: IpNet) -> anyhow::Result<()> {
        match self.0.route().del(route(link, to)?.scope(RouteScope::Link).build()).execute().await {
            Err(error) if is(&error, nix::Error::ESRCH) => Ok(()),
            other => other.with_context(|| format!("cannot delete the route to {to}")),
        }
    }

    /// A link that holds addresses and leads nowhere. It is a veth pair, since not every kernel has dummy links.
    pub async fn add_dead_end(&self, name: &str, addresses: &[IpNet]) -> anyhow::Result<u32> {
        let peer = format!("{name}-end");
        if self.index(name).await?.is_none() {
            self.add_veth(name, &peer, None).await?;
        }
        self.set_up(&peer).await?;
        let index = self.set_up(name).await?;
        for address in addresses {
            self.add_address(index, *address).await?;
        }
        Ok(index)
    }
}
