//! Looks up names as the node does. A static binary cannot use the C library's modules for that.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Context;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::ResolverConfig;

/// IPv4 if the name has both.
pub async fn resolve(host: &str) -> anyhow::Result<IpAddr> {
    resolve_all(host).await?.into_iter().min_by_key(IpAddr::is_ipv6).with_context(|| format!("{host:?} has no address"))
}

async fn resolve_all(host: &str) -> anyhow::Result<Vec<IpAddr>> {
    if let Some(address) = host.parse().ok().or((host == "localhost").then_some(Ipv4Addr::LOCALHOST.into())) {
        return Ok(vec![address]);
    }
    let hosts_file_alone = |_| {
        TokioResolver::builder_with_config(ResolverConfig::from_parts(None, Vec::new(), Vec::new()), Default::default())
    };
    let resolver = TokioResolver::builder_tokio().unwrap_or_else(hosts_file_alone).build()?;
    let found = resolver.lookup_ip(host).await.with_context(|| format!("cannot resolve {host:?}"))?;
    Ok(found.iter().collect())
}

/// reqwest's own would ask a public server on a machine that names none.
pub struct ForHttp;

impl reqwest::dns::Resolve for ForHttp {
    fn resolve(&self, name: reqwest::dns::Name) -> reqwest::dns::Resolving {
        Box::pin(async move {
            let addresses = resolve_all(name.as_str()).await?.into_iter().map(|address| SocketAddr::new(address, 0));
            Ok(Box::new(addresses) as reqwest::dns::Addrs)
        })
    }
}
