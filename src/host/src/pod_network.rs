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
    /// Connects the network namespace of the pod with this UID. Returns an address for each family, the main one first.
    async fn attach(&self, uid: &str, namespace: &Path, ports: &[HostPort]) -> anyhow::Result<Vec<IpAddr>>;

    /// Marks the addresses of a pod from an earlier run as taken.
    fn adopt(&self, uid: &str, addresses: &[IpAddr], ports: &[HostPort]);

    async fn detach(&self, addresses: &[IpAddr]) -> anyhow::Result<()>;
}
