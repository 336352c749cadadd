//! Finds out whether the kernel has what a node's network needs.

use anyhow::Context;
use ipnet::IpNet;

use crate::links::Links;
use crate::{Family, nft};

/// Leaves a link behind, so this thread must be in a network namespace of its own.
pub async fn links(ranges: &[IpNet]) -> anyhow::Result<()> {
    let links = Links::connect()?;
    let link = links.add_dead_end("trial", &[]).await?;
    for range in ranges {
        let added = links.add_address(link, IpNet::from(crate::nth_address(*range, 1))).await;
        added.with_context(|| {
            format!("the kernel takes no address of {range}; turn IPv6 on, or use only IPv4 ranges")
        })?;
    }
    Ok(())
}

pub async fn rules(ranges: &[IpNet]) -> anyhow::Result<()> {
    nft::find_program()?;
    for range in ranges {
        if let Some(option) = nft::missing_option(Family::of(range.addr()).protocol()).await {
            anyhow::bail!("the kernel refuses our rules; load the modules of {option}, or use a kernel that has them");
        }
    }
    Ok(())
}
