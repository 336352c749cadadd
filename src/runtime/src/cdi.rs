//! The Container Device Interface: files in which a vendor says what a container needs to use a device.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use coracle_host::files;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{ContainerConfig, Device, Mount};

/// The second is for what drivers write while they run, and wins.
const FOLDERS: [&str; 2] = ["/etc/cdi", "/var/run/cdi"];
const MAX_FILE: u64 = 4 << 20;
const HOOKS: [&str; 5] = ["prestart", "createRuntime", "createContainer", "startContainer", "poststart"];

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct Edits {
    env: Vec<String>,
    device_nodes: Vec<Node>,
    mounts: Vec<Bind>,
    hooks: Vec<Map<String, Value>>,
    additional_gids: Vec<u32>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Node {
    path: PathBuf,
    host_path: Option<PathBuf>,
    permissions: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Bind {
    host_path: PathBuf,
    container_path: PathBuf,
    options: Vec<String>,
    r#type: String,
}

/// Files that cannot be read are passed over, so that one vendor's mistake stops no other's devices.
fn read_all(problems: &mut String) -> Vec<Value> {
    let read = |path: &Path| {
        ensure!(path.metadata()?.len() <= MAX_FILE, "it is larger than {MAX_FILE} bytes");
        Ok(serde_saphyr::from_slice::<Value>(&std::fs::read(path)?)?)
    };
    let paths = FOLDERS.iter().rev().flat_map(|folder| files::list(folder.as_ref()).unwrap_or_default());
    let paths = paths.filter(|path| path.extension().is_some_and(|end| end == "json" || end == "yaml"));
    paths
        .filter_map(|path| read(&path).inspect_err(|why| *problems += &format!("; {}: {why}", path.display())).ok())
        .collect()
}

/// Turns the container's CDI devices into variables, mounts, device nodes and groups. Returns the OCI hooks that
/// they ask for. This blocks.
pub fn resolve(config: &mut ContainerConfig) -> anyhow::Result<Map<String, Value>> {
    let (names, mut hooks, mut problems) = (std::mem::take(&mut config.cdi_devices), Map::new(), String::new());
    let (specs, mut used) = (if names.is_empty() { Vec::new() } else { read_all(&mut problems) }, HashSet::new());
    for name in names {
        let (kind, own) = name.split_once('=').unwrap_or_default();
        let found = specs.iter().enumerate().filter(|(_, spec)| spec["kind"] == kind).find_map(|(index, spec)| {
            Some((index, spec, spec["devices"].as_array()?.iter().find(|device| device["name"] == own)?))
        });
        let (index, spec, device) = found
            .with_context(|| format!("no file in {} has the CDI device {name}{problems}", FOLDERS.join(" or ")))?;
        // What a file says for all of its devices counts once.
        for owner in used.insert(index).then_some(spec).into_iter().chain([device]) {
            let edits = owner.get("containerEdits").map_or(Ok(Edits::default()), Edits::deserialize);
            edits
                .map_err(Into::into)
                .and_then(|edits| apply(edits, config, &mut hooks))
                .with_context(|| format!("cannot apply the CDI device {name}"))?;
        }
    }
    Ok(hooks)
}

fn apply(edits: Edits, config: &mut ContainerConfig, hooks: &mut Map<String, Value>) -> anyhow::Result<()> {
    for variable in edits.env {
        let (name, value) = variable.split_once('=').with_context(|| format!("{variable:?} is not NAME=VALUE"))?;
        config.env.push((name.into(), value.into()));
    }
    for Node { path, host_path, permissions } in edits.device_nodes {
        let read_only = !permissions.is_empty() && !permissions.contains('w');
        config.devices.push(Device { host: host_path.unwrap_or(path.clone()), container: path, read_only });
    }
    for Bind { host_path, container_path, options, r#type } in edits.mounts {
        ensure!(["", "bind", "none"].contains(&&*r#type), "only bind mounts are supported, not {type}");
        let read_only = options.iter().any(|option| option == "ro");
        config.mounts.push(Mount { host: host_path, container: container_path, read_only, ..Mount::default() });
    }
    for mut hook in edits.hooks {
        let stage = hook.remove("hookName").unwrap_or_default();
        let stage = HOOKS
            .into_iter()
            .find(|name| stage == *name)
            .with_context(|| format!("the hook {stage} is not supported"))?;
        hooks
            .entry(stage)
            .or_insert(json!([]))
            .as_array_mut()
            .into_iter()
            .for_each(|all| all.push(hook.clone().into()));
    }
    config.security.extra_groups.extend(edits.additional_gids.into_iter().filter(|id| *id != 0));
    Ok(())
}
