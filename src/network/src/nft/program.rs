//! Runs `nft`, and finds out what the kernel lacks when that fails.

use std::ffi::OsStr;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::Context;
use nftables::helper::{NftablesError, apply_ruleset_raw_async};
use tokio::process::Command;

/// A rule of a hook, and the kernel option that it needs. `FAMILY` is `IPV4` or `IPV6`.
const NEEDS: [(&str, &str, &str); 8] = [
    ("filter hook input", "accept", "CONFIG_NF_TABLES and CONFIG_NF_TABLES_FAMILY"),
    ("filter hook input", "ct state new accept", "CONFIG_NFT_CT"),
    ("filter hook input", "reject", "CONFIG_NFT_REJECT"),
    ("filter hook input", "numgen random mod 2 0 accept", "CONFIG_NFT_NUMGEN"),
    ("filter hook input", "fib daddr type local accept", "CONFIG_NFT_FIB_FAMILY"),
    ("nat hook postrouting", "accept", "CONFIG_NF_NAT and CONFIG_NFT_NAT"),
    ("nat hook postrouting", "masquerade", "CONFIG_NFT_MASQ"),
    ("nat hook prerouting", "meta l4proto tcp dnat to :1", "CONFIG_NFT_NAT"),
];

pub fn find_program() -> anyhow::Result<PathBuf> {
    coracle_host::helper::find_program("nft").context(
        "the program nft is missing, and Services need it. Install the nftables package: apt-get install nftables",
    )
}

/// What `nft ARGUMENTS` prints, if it succeeds.
pub async fn list(arguments: &[&str]) -> Option<String> {
    let output =
        Command::new(find_program().ok()?).args(arguments).stdin(Stdio::null()).kill_on_drop(true).output().await;
    output.ok().filter(|output| output.status.success()).map(|output| String::from_utf8_lossy(&output.stdout).into())
}

/// All of the commands take effect, or none.
pub async fn apply(family: &str, commands: &[String]) -> anyhow::Result<()> {
    let document = format!(r#"{{"nftables": [{}]}}"#, commands.join(","));
    let cause = match apply_ruleset_raw_async(&document, Some(&find_program()?), Vec::<&OsStr>::new()).await {
        Ok(_) => return Ok(()),
        Err(NftablesError::NftFailed { stderr, .. }) => stderr.lines().next().unwrap_or_default().to_owned(),
        Err(other) => other.to_string(),
    };
    if cause.contains("not permitted") {
        anyhow::bail!("nft refused the rules ({cause}); it needs root, or CAP_NET_ADMIN as an ambient capability");
    }
    match missing_option(family).await {
        Some(option) => anyhow::bail!(
            "nft refused the rules ({cause}); load the modules of {option}, or use a kernel that has them"
        ),
        None => anyhow::bail!("nft refused the rules: {cause}"),
    }
}

/// Each trial is a dry run.
pub async fn missing_option(family: &str) -> Option<String> {
    for (hook, rule, option) in NEEDS {
        let trial = format!("table {family} coracle-trial {{ chain trial {{ type {hook} priority 0; {rule}; }}; }}");
        if list(&["--check", &trial]).await.is_none() {
            let name =
                [("ip", "IPV4"), ("ip6", "IPV6")].iter().find(|(own, _)| *own == family).map_or("INET", |it| it.1);
            return Some(option.replace("FAMILY", name));
        }
    }
    None
}
