//! The device nodes of a container, and its right to open them.

use std::fs::Metadata;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::Path;

use anyhow::ensure;
use coracle_host::files::{self, At};
use serde_json::{Value, json};

use crate::cgroups::devices::{Rule, usual};
use crate::{ContainerConfig, Device};

/// Each container has its own of these.
const NOT_SHARED: [&str; 7] = ["pts", "ptmx", "shm", "fd", "mqueue", "console", "hugepages"];

pub struct Devices {
    /// As an OCI configuration lists them.
    pub nodes: Vec<Value>,
    /// With none, every device may be opened.
    pub rules: Option<Vec<Rule>>,
}

fn is_device(found: &Metadata) -> bool {
    found.file_type().is_block_device() || found.file_type().is_char_device()
}

fn rule(found: &Metadata, read_only: bool) -> Rule {
    let (major, minor) = (libc::major(found.rdev()) as i32, Some(libc::minor(found.rdev()) as i32));
    Rule { is_block: found.file_type().is_block_device(), major, minor, read_only }
}

fn node(at: &Path, found: &Metadata) -> Value {
    let Rule { is_block, major, minor, .. } = rule(found, false);
    json!({
        "path": at, "type": if is_block { "b" } else { "c" }, "major": major, "minor": minor,
        "fileMode": found.mode() & 0o777, "uid": found.uid(), "gid": found.gid(),
    })
}

fn add_host_nodes(folder: &Path, nodes: &mut Vec<Value>) {
    for path in
        files::list(folder).unwrap_or_default().iter().filter(|path| !NOT_SHARED.contains(&files::name_of(path)))
    {
        match path.symlink_metadata() {
            Ok(found) if found.is_dir() => add_host_nodes(path, nodes),
            Ok(found) if is_device(&found) && path.to_str().is_some() => nodes.push(node(path, &found)),
            _ => {}
        }
    }
}

impl Devices {
    /// libcontainer makes nodes only under /dev, and none in a user namespace. Any other device is bound, as a mount.
    pub fn gets_node(device: &Device) -> bool {
        device.container.starts_with("/dev") && !coracle_image::ids::in_user_namespace()
    }

    /// A pod with `own_users` is privileged only among those.
    pub fn of(config: &ContainerConfig, own_users: bool) -> anyhow::Result<Self> {
        let (mut nodes, mut rules) = (Vec::new(), Vec::from_iter(usual()));
        let has_all = config.security.privileged && !own_users;
        if has_all {
            add_host_nodes(Path::new("/dev"), &mut nodes);
        }
        for device in &config.devices {
            let found = device.host.metadata().at(&device.host)?;
            ensure!(is_device(&found), "{} is not a device", device.host.display());
            nodes.retain(|other| other["path"].as_str() != device.container.to_str());
            nodes.extend(Self::gets_node(device).then(|| node(&device.container, &found)));
            rules.push(rule(&found, device.read_only));
        }
        Ok(Self { nodes, rules: (!has_all).then_some(rules) })
    }

    /// For cgroup v1.
    pub fn oci_rules(&self) -> Vec<Value> {
        let allow = |rule: &Rule| {
            let (kind, access) = (if rule.is_block { "b" } else { "c" }, if rule.read_only { "rm" } else { "rwm" });
            json!({"allow": true, "type": kind, "major": rule.major, "minor": rule.minor, "access": access})
        };
        let rest = json!({"allow": self.rules.is_none(), "access": "rwm"});
        [rest].into_iter().chain(self.rules.iter().flatten().map(allow)).collect()
    }
}
