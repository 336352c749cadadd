//! Commands for `nft`. They are JSON, so no name of a user's is ever parsed as a rule.

use std::ffi::OsStr;
use std::path::Path;

use anyhow::Context;
use ipnet::Ipv4Net;
use serde_json::{Value, json};

pub fn payload(protocol: &str, field: &str) -> Value {
    json!({"payload": {"protocol": protocol, "field": field}})
}

pub fn meta(key: &str) -> Value {
    json!({"meta": {"key": key}})
}

pub fn test(left: Value, operator: &str, right: Value) -> Value {
    json!({"match": {"op": operator, "left": left, "right": right}})
}

pub fn prefix(range: Ipv4Net) -> Value {
    json!({"prefix": {"addr": range.network(), "len": range.prefix_len()}})
}

/// By its name.
pub struct Table(pub &'static str);

impl Table {
    pub fn command(&self, verb: &str, object: &str, mut body: Value) -> Value {
        body["family"] = "ip".into();
        body[if object == "table" { "name" } else { "table" }] = self.0.into();
        json!({verb: {object: body}})
    }

    pub fn add_rule(&self, chain: &str, statements: &Value) -> Value {
        self.command("add", "rule", json!({"chain": chain, "expr": statements}))
    }

    pub fn base_chain(&self, kind: &str, hook: &str, priority: i32, rules: &[Value]) -> Vec<Value> {
        let name = format!("{kind}-{hook}");
        let chain = json!({"name": name, "type": kind, "hook": hook, "prio": priority, "policy": "accept"});
        [self.command("add", "chain", chain)]
            .into_iter()
            .chain(rules.iter().map(|rule| self.add_rule(&name, rule)))
            .collect()
    }
}

/// All of the commands take effect, or none.
pub async fn apply(program: &Path, commands: Vec<Value>) -> anyhow::Result<()> {
    if !commands.is_empty() {
        let document = json!({"nftables": commands}).to_string();
        let applied = nftables::helper::apply_ruleset_raw_async(&document, Some(program), Vec::<&OsStr>::new()).await;
        applied.context("nft refused the rules; the kernel needs nf_tables with NAT, fib, numgen and reject")?;
    }
    Ok(())
}
