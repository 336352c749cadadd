//! Names the chains of others that drop pods' traffic. No rule of ours can overrule them, and we change none of theirs.

use std::sync::Arc;

use coracle_api::json::Json;
use coracle_host::helper::find_program;
use coracle_host::tasks::Tasks;
use ipnet::IpNet;
use serde_json::Value;

use super::OWN_LINKS;
use crate::nft::{self, Monitor};

/// The hooks that pods' packets pass, and what is lost there.
const HOOKS: [(&str, &str); 2] = [("forward", "reach each other or the outside"), ("input", "reach the API or DNS")];

/// Calls `warn` once for each finding, now and whenever the firewall changes.
pub fn watch(ranges: Vec<IpNet>, monitor: &Monitor, warn: Arc<dyn Fn(String) + Send + Sync>, tasks: &Tasks) {
    let monitor = monitor.clone();
    tasks.spawn("firewall-check", move || {
        let (mut changes, ranges, warn) = (monitor.others.subscribe(), ranges.clone(), warn.clone());
        async move {
            let mut known = Vec::new();
            loop {
                let found = findings(&ranges).await;
                found.iter().filter(|finding| !known.contains(*finding)).cloned().for_each(&*warn);
                known = found;
                changes.changed().await?;
            }
        }
    });
}

/// Each names a chain, what pods lose by it, and the cure.
pub async fn findings(ranges: &[IpNet]) -> Vec<String> {
    [of_nftables(ranges).await, of_legacy_iptables(ranges).await].concat()
}

/// A firewall that names our links or our range is taken to have been set up for us.
fn provides_for(rules: &str, ranges: &[IpNet]) -> bool {
    rules.contains(OWN_LINKS) || ranges.iter().any(|range| rules.contains(&range.to_string()))
}

fn finding(chain: &str, hook: &str, cure: String) -> Option<String> {
    let (_, loss) = HOOKS.iter().find(|(own, _)| *own == hook)?;
    Some(format!(
        "the firewall's chain {chain} drops packets by default, so pods may not {loss}. Let them pass, for example with: {cure}"
    ))
}

fn iptables_cure(program: &str, chain: &str) -> String {
    let rule = |end| format!("{program} -I {chain} -{end} {OWN_LINKS}+ -j ACCEPT");
    if chain == "FORWARD" { format!("{}; {}", rule('i'), rule('o')) } else { rule('i') }
}

async fn of_nftables(ranges: &[IpNet]) -> Vec<String> {
    let listed = nft::list(&["--json", "list", "chains"]).await.unwrap_or_default();
    let (listed, mut found) = (serde_json::from_str::<Value>(&listed).unwrap_or_default(), Vec::new());
    for chain in listed["nftables"].items().iter().map(|item| &item["chain"]).filter(|chain| chain["policy"] == "drop")
    {
        let [family, table, name, hook] = ["family", "table", "name", "hook"].map(|field| chain[field].text());
        let is_in_use =
            family == "inet" || ranges.iter().any(|range| crate::Family::of(range.addr()).protocol() == family);
        if !is_in_use
            || provides_for(
                &nft::list(&["list", "ruleset", family]).await.map(|all| table_in(&all, table)).unwrap_or_default(),
                ranges,
            )
        {
            continue;
        }
        let rule = |end| format!("nft insert rule {family} {table} {name} {end}ifname '\"{OWN_LINKS}*\"' accept");
        let cure = match name {
            "FORWARD" | "INPUT" if family != "inet" => iptables_cure(&format!("{family}tables"), name),
            _ if hook == "forward" => format!("{}; {}", rule('i'), rule('o')),
            _ => rule('i'),
        };
        found.extend(finding(&format!("{family} {table} {name}"), hook, cure));
    }
    found
}

/// Cut from the whole listing, so that the table's name is never an argument that `nft` would parse.
fn table_in(ruleset: &str, name: &str) -> String {
    format!("\n{ruleset}")
        .split("\ntable ")
        .find(|table| table.split(' ').nth(1) == Some(name))
        .unwrap_or_default()
        .into()
}

async fn of_legacy_iptables(ranges: &[IpNet]) -> Vec<String> {
    let mut found = Vec::new();
    for family in ranges.iter().map(|range| crate::Family::of(range.addr()).protocol()) {
        // Asking the program would load the table.
        let is_loaded = std::fs::read_to_string(format!("/proc/net/{family}_tables_names"))
            .is_ok_and(|names| names.contains("filter"));
        let name = format!("{family}tables-legacy");
        let Some(program) = find_program(&name).filter(|_| is_loaded) else { continue };
        let Ok(output) = tokio::process::Command::new(program).args(["-w", "5", "-S"]).output().await else { continue };
        let rules = String::from_utf8_lossy(&output.stdout);
        for chain in ["FORWARD", "INPUT"]
            .iter()
            .filter(|chain| rules.contains(&format!("-P {chain} DROP")) && !provides_for(&rules, ranges))
        {
            found.extend(finding(&format!("{chain} of {name}"), &chain.to_lowercase(), iptables_cure(&name, chain)));
        }
    }
    found
}
