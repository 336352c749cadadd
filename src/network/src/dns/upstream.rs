//! Where names outside the cluster are resolved.

use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use tokio::net::{TcpStream, UdpSocket};

use super::{read_message, write_message};

const PATIENCE: Duration = Duration::from_secs(2);

#[async_trait::async_trait]
pub trait Upstream: Send + Sync {
    /// Passes a query on as it is, and returns the answer as it came.
    async fn exchange(&self, query: &[u8], over_tcp: bool) -> anyhow::Result<Vec<u8>>;
}

/// The servers that a `resolv.conf` names at the time of each query, and no others.
pub struct ResolvConf(pub PathBuf);

#[async_trait::async_trait]
impl Upstream for ResolvConf {
    async fn exchange(&self, query: &[u8], over_tcp: bool) -> anyhow::Result<Vec<u8>> {
        let (config, _) = resolv_conf::Config::parse_with_errors(&std::fs::read(&self.0)?);
        let servers = config.nameservers.iter().take(3).map(|server| SocketAddr::new(server.into(), 53));
        Servers(servers.collect()).exchange(query, over_tcp).await.with_context(|| self.0.display().to_string())
    }
}

/// They are tried in turn.
pub struct Servers(pub Vec<SocketAddr>);

#[async_trait::async_trait]
impl Upstream for Servers {
    async fn exchange(&self, query: &[u8], over_tcp: bool) -> anyhow::Result<Vec<u8>> {
        for server in &self.0 {
            if let Ok(Ok(answer)) = tokio::time::timeout(PATIENCE, ask(*server, query, over_tcp)).await {
                return Ok(answer);
            }
        }
        anyhow::bail!("no server answers")
    }
}

async fn ask(server: SocketAddr, query: &[u8], over_tcp: bool) -> std::io::Result<Vec<u8>> {
    if over_tcp {
        let mut stream = TcpStream::connect(server).await?;
        write_message(&mut stream, query).await?;
        return read_message(&mut stream).await;
    }
    let any = if server.is_ipv4() { IpAddr::from([0; 4]) } else { IpAddr::from([0_u8; 16]) };
    let socket = UdpSocket::bind((any, 0)).await?;
    socket.connect(server).await?;
    socket.send(query).await?;
    loop {
        let mut answer = Vec::with_capacity(4096);
        socket.recv_buf(&mut answer).await?;
        if answer.get(..2) == query.get(..2) {
            return Ok(answer);
        }
    }
}
