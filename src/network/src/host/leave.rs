//! Takes our links and tables off the machine. Their addresses and routes go with the links.

use std::collections::BTreeSet;

use anyhow::Context;
use coracle_api::json::Json;
use serde_json::Value;

use super::OWN_LINKS;
use crate::links::Links;
use crate::nft;

const OWN_TABLES: [&str; 4] = ["coracle", "coracle-nodes", "coracle-pods", "coracle-policy"];

pub async fn remove_links() -> anyhow::Result<()> {
    let (links, all) = (Links::connect()?, nix::ifaddrs::getifaddrs()?);
    let names: BTreeSet<_> = all.map(|link| link.interface_name).filter(|name| name.starts_with(OWN_LINKS)).collect();
    for name in names {
        links.delete(&name).await?;
    }
    Ok(())
}

/// Where `nft` is missing or does not work, no server has made any.
pub async fn remove_tables() -> anyhow::Result<()> {
    let listed = nft::list(&["--json", "list", "tables"]).await.unwrap_or_default();
    for item in serde_json::from_str::<Value>(&listed).unwrap_or_default()["nftables"].items() {
        let [family, name] = ["family", "name"].map(|field| item["table"][field].text());
        if OWN_TABLES.contains(&name) {
            nft::list(&["delete", "table", family, name]).await.with_context(|| {
                format!("cannot delete a table; `nft delete table {family} {name}` shows the reason")
            })?;
        }
    }
    Ok(())
}
