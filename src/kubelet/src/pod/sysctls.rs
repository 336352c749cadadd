//! The kernel parameters that a pod may set.

use std::path::PathBuf;

use anyhow::{bail, ensure};
use coracle_api::access::OrEmpty;
use coracle_api::types::core::v1::Pod;

/// They affect no other pod.
const SAFE: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];
const OF_IPC: [&str; 4] = ["kernel.shm", "kernel.msg", "kernel.sem", "fs.mqueue."];

fn swap_separators(name: &str) -> String {
    let swap = |letter| match letter {
        '.' => '/',
        '/' => '.',
        other => other,
    };
    name.chars().map(swap).collect()
}

/// A name may be written with either separator; the first one in it tells which.
fn dotted(name: &str) -> String {
    if name.matches(['.', '/']).next() == Some("/") { swap_separators(name) } else { name.to_owned() }
}

/// Whether a name, or every name that a pattern matches, belongs to a namespace that a pod can have to itself.
pub fn is_namespaced(name: &str) -> bool {
    OF_IPC.iter().chain(&["net."]).any(|prefix| dotted(name).starts_with(prefix))
}

/// By their paths under `/proc/sys`.
pub fn of(pod: &Pod, allowed_unsafe: &[String]) -> anyhow::Result<Vec<(PathBuf, String)>> {
    let (spec, mut all) = (pod.spec.or_empty(), Vec::new());
    for sysctl in spec.security_context.or_empty().sysctls.or_empty() {
        let name = dotted(&sysctl.name);
        let matches =
            |pattern: String| pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start));
        if !SAFE.contains(&&*name) && !allowed_unsafe.iter().map(|pattern| dotted(pattern)).any(matches) {
            bail!(
                "forbidden sysctl: {name:?} not allowlisted; the node needs --kubelet-arg allowed-unsafe-sysctls={name}"
            );
        }
        let (is_hosts, what) =
            if name.starts_with("net.") { (spec.host_network, "net") } else { (spec.host_ipc, "ipc") };
        ensure!(is_hosts != Some(true), "forbidden sysctl: {name:?} not allowed with host {what} enabled");
        all.push((swap_separators(&name).into(), sysctl.value.clone()));
    }
    Ok(all)
}
