//! What a container runtime needs of the network.

use std::net::IpAddr;
use std::path::Path;

/// A port of the node that leads to a pod.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct HostPort {
    /// When absent, every address of the node.
    pub address: Option<IpAddr>,
    /// `tcp`, `udp` or `sctp`.
    pub protocol: String,
    pub port: u16,
    pub container_port: u16,
}

#[async_trait::async_trait]
pub trait PodNetwork: Send + Sync {
    /// Connects the network namespace at `namespace`, and returns its address.
    async fn attach(&self, namespace: &Path, ports: &[HostPort]) -> anyhow::Result<IpAddr>;

    /// Marks the address of a pod from an earlier run as taken.
    async fn adopt(&self, address: IpAddr, ports: &[HostPort]) -> anyhow::Result<()>;

    async fn detach(&self, address: IpAddr) -> anyhow::Result<()>;
}
