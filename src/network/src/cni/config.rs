//! Finds the network that the user has configured.

use std::path::Path;

use anyhow::{Context, ensure};
use coracle_api::json::Json;
use coracle_host::files::{self, At};
use serde_json::{Value, json};

const MAX_BYTES: u64 = 1 << 20;

/// The first by name, as a list of plug-ins.
pub fn find(folder: &Path) -> anyhow::Result<Value> {
    let is_config = |path: &&std::path::PathBuf| {
        path.extension().is_some_and(|end| ["conf", "conflist", "json"].iter().any(|it| end == *it))
    };
    let all = files::list(folder)?;
    let first = all.iter().filter(is_config).min();
    let path =
        first.with_context(|| format!("{} has no network configuration; install a CNI plug-in", folder.display()))?;
    read(path).with_context(|| format!("cannot use {}", path.display()))
}

fn read(path: &Path) -> anyhow::Result<Value> {
    ensure!(path.metadata().at(path)?.len() <= MAX_BYTES, "it is larger than {MAX_BYTES} bytes");
    let mut list: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    if list.get("plugins").is_none() {
        list = json!({"name": list["name"], "cniVersion": list["cniVersion"], "plugins": [list]});
    }
    ensure!(
        !list["name"].text().is_empty() && !list["plugins"].items().is_empty(),
        "it needs a name and at least one plug-in"
    );
    let is_plain = |plugin: &Value| plugin["type"].as_str().is_some_and(|name| !name.is_empty() && !name.contains('/'));
    ensure!(
        list["plugins"].items().iter().all(is_plain),
        "each plug-in needs a type, which is a program's name without a folder"
    );
    Ok(list)
}
