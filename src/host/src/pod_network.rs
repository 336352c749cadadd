//! What a container runtime needs of the network.

use std::collections::BTreeMap;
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

/// A pod that is to be connected.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Guest {
    pub uid: String,
    pub namespace: String,
    pub name: String,
    pub annotations: BTreeMap<String, String>,
    pub ports: Vec<HostPort>,
    /// Those of its last sandbox, by which others may still know it.
    pub former_addresses: Vec<IpAddr>,
}

#[async_trait::async_trait]
pub trait PodNetwork: Send + Sync {
    /// Connects a network namespace. Returns an address for each family, the main one first.
    async fn attach(&self, guest: &Guest, namespace: &Path) -> anyhow::Result<Vec<IpAddr>>;

    /// Marks the addresses of a pod from an earlier run as taken.
    fn adopt(&self, uid: &str, addresses: &[IpAddr], ports: &[HostPort]);

    /// It may be repeated.
    async fn detach(&self, uid: &str) -> anyhow::Result<()>;

    /// Why no pod can be connected just now.
    fn problem(&self) -> Option<String> {
        None
    }
}
