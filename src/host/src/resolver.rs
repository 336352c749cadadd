//! Looks up names as the node does. A static binary cannot use the C library's modules for that.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use anyhow::Context;
use hickory_resolver::TokioResolver;
use hickory_resolver::config::ResolverConfig;

pub async fn resolve(host: &str) -> anyhow::Result<IpAddr> {
    if host == "localhost" {
        return Ok(Ipv4Addr::LOCALHOST.into());
    }
    if let Ok(address) = host.parse() {
        return Ok(address);
    }
    let hosts_file_alone = |_| {
        TokioResolver::builder_with_config(ResolverConfig::from_parts(None, Vec::new(), Vec::new()), Default::default())
    };
    let resolver = TokioResolver::builder_tokio().unwrap_or_else(hosts_file_alone).build()?;
    let found = resolver.lookup_ip(host).await.with_context(|| format!("cannot resolve {host:?}"))?;
    found.iter().min_by_key(IpAddr::is_ipv6).with_context(|| format!("{host:?} has no address"))
}

/// reqwest's own would ask a public server on a machine that names none.
pub struct ForHttp;

impl reqwest::dns::Resolve for ForHttp {
    fn resolve(&self, name: reqwest::dns::Name) -> reqwest::dns::Resolving {
        Box::pin(async move {
            let address = SocketAddr::new(resolve(name.as_str()).await?, 0);
            Ok(Box::new(std::iter::once(address)) as reqwest::dns::Addrs)
        })
    }
}
