//! What a container runtime needs of the network.

use std::net::IpAddr;
use std::path::Path;

#[async_trait::async_trait]
pub trait PodNetwork: Send + Sync {
    /// Connects the network namespace at `namespace`, and returns its address.
    async fn attach(&self, namespace: &Path) -> anyhow::Result<IpAddr>;

    /// Marks the address of a pod from an earlier run as taken.
    fn adopt(&self, address: IpAddr);

    async fn detach(&self, address: IpAddr) -> anyhow::Result<()>;
}
