//! What the daemon does within a sandbox's namespaces, which its supervisor holds.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr};
use std::path::Path;

use anyhow::Context;
use coracle_host::files::At;
use coracle_host::helper::on_own_thread;
use nix::sched::{CloneFlags, setns};
use tokio::net::{TcpSocket, TcpStream};

use crate::{InterfaceUsage, SandboxConfig};

/// Users other than root may bind low ports and ping, as under other runtimes.
fn usual_sysctls() -> [(&'static str, String); 2] {
    let last_group = coracle_image::ids::GROUPS.highest().min(i32::MAX as u32);
    [("net/ipv4/ip_unprivileged_port_start", "0".into()), ("net/ipv4/ping_group_range", format!("0 {last_group}"))]
}

fn enter(supervisor: u32, namespace: &str) -> io::Result<()> {
    let path = format!("/proc/{supervisor}/ns/{namespace}");
    setns(File::open(&path).at(&path)?, CloneFlags::empty()).at(&path)
}

/// The kubelet has checked that each belongs to a namespace of the pod's own.
pub fn set_sysctls(supervisor: u32, config: &SandboxConfig) -> anyhow::Result<()> {
    let root = Path::new("/proc/sys");
    on_own_thread(|| {
        enter(supervisor, "net").and_then(|()| enter(supervisor, "ipc"))?;
        for (name, value) in usual_sysctls().iter().filter(|_| !config.host_network) {
            fs::write(root.join(name), value).ok();
        }
        for (name, value) in &config.sysctls {
            fs::write(root.join(name), value)
                .with_context(|| format!("cannot set the sysctl {} to {value:?}", name.display()))?;
        }
        Ok(())
    })
}

pub async fn dial(supervisor: u32, port: u16) -> anyhow::Result<TcpStream> {
    // A socket stays in the namespace that it was made in.
    let make = move || on_own_thread(|| enter(supervisor, "net").map(|()| (TcpSocket::new_v4(), TcpSocket::new_v6())));
    let (v4, v6) = tokio::task::spawn_blocking(make).await??;
    let connected = match (v4?.connect((Ipv4Addr::LOCALHOST, port).into()).await, v6) {
        (Err(error), Ok(v6)) => v6.connect((Ipv6Addr::LOCALHOST, port).into()).await.or(Err(error)),
        (outcome, _) => outcome,
    };
    connected.with_context(|| format!("failed to connect to localhost:{port} inside the pod"))
}

/// Those of the network that the process is on.
pub fn interfaces(process: u32) -> io::Result<Vec<InterfaceUsage>> {
    let parse = |line: &str| {
        let (name, counters) = line.trim().split_once(':').filter(|(name, _)| *name != "lo")?;
        let column = |index: usize| counters.split_whitespace().nth(index)?.parse().ok();
        Some(InterfaceUsage {
            name: name.into(),
            received_bytes: column(0)?,
            receive_errors: column(2)?,
            sent_bytes: column(8)?,
            send_errors: column(10)?,
        })
    };
    let path = format!("/proc/{process}/net/dev");
    Ok(fs::read_to_string(&path).at(&path)?.lines().filter_map(parse).collect())
}
