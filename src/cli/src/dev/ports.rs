//! Ports of the host's loopback that lead to the node: the commands, and the holder's end of them.

use std::collections::HashMap;
use std::fmt;
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::task::JoinHandle;

use super::cluster::Cluster;
use super::relay;
use crate::ipc;

pub const FORM: &str = "[HOST_PORT:]NODE_PORT[/udp]";
const SOCKET: &str = "ports.sock";
const MAX_PORTS: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    /// Any free one if it is 0.
    host: u16,
    node: u16,
    udp: bool,
}

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (numbers, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let (host, node) = numbers.split_once(':').unwrap_or((numbers, numbers));
        let udp = protocol.eq_ignore_ascii_case("udp");
        match (host.parse(), node.parse()) {
            (Ok(host), Ok(node @ 1..)) if udp || protocol.eq_ignore_ascii_case("tcp") => Ok(Self { host, node, udp }),
            _ => Err(format!("write {FORM}, such as 8080:80; the host's end is always on 127.0.0.1")),
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}/{}", self.host, self.node, if self.udp { "udp" } else { "tcp" })
    }
}

impl Port {
    fn host_end(&self) -> (u16, bool) {
        (self.host, self.udp)
    }

    /// So that no pod starts in a cluster that is about to fail.
    pub fn check_free(&self) -> anyhow::Result<()> {
        let address = (Ipv4Addr::LOCALHOST, self.host);
        let bound = if self.udp { UdpSocket::bind(address).map(drop) } else { TcpListener::bind(address).map(drop) };
        bound.map_err(|error| self.explain(error)).with_context(|| format!("cannot publish {self}"))
    }

    fn explain(&self, error: std::io::Error) -> anyhow::Error {
        match error.kind() {
            ErrorKind::AddrInUse => anyhow!("port {} is in use; free it, or take another (0 is any)", self.host),
            ErrorKind::PermissionDenied => anyhow!("only root may take port {}; take one above 1023", self.host),
            _ => error.into(),
        }
    }
}

pub fn table(ports: &[Port]) -> String {
    let row =
        |Port { host, node, udp }: &Port| format!("127.0.0.1:{host} -> {node}/{}\n", if *udp { "udp" } else { "tcp" });
    ports.iter().map(row).collect()
}

#[derive(Serialize, Deserialize)]
enum Request {
    Open(Port),
    Close(Port),
}

fn ask(cluster: &Cluster, request: Request) -> anyhow::Result<Port> {
    let name = cluster.name();
    crate::block_on(async {
        let socket = ipc::connect(&cluster.0, SOCKET).await.with_context(|| {
            format!(
                "an earlier release started this cluster; run `coracle dev stop {name}` and `coracle dev start {name}`"
            )
        })?;
        ipc::ask(socket, &request).await
    })
}

/// Returns it with the host's port filled in.
pub fn open(cluster: &Cluster, port: Port) -> anyhow::Result<Port> {
    ask(cluster, Request::Open(port)).with_context(|| format!("cannot publish {port}"))
}

/// Publishes all or none, and prints them. With none given, it prints those that there are.
pub fn publish(cluster: &Cluster, wanted: Vec<Port>) -> anyhow::Result<()> {
    let (_turn, mut settings) = cluster.take_turn()?;
    if wanted.is_empty() {
        return crate::print(table(&settings.ports));
    }
    cluster.holder()?;
    let (before, mut shown) = (settings.ports.len(), Vec::new());
    let opened = wanted.into_iter().try_for_each(|mut port| {
        if !settings.ports.contains(&port) {
            port = open(cluster, port)?;
            settings.ports.push(port);
        }
        shown.push(port);
        Ok(())
    });
    let undo = |_: &_| settings.ports[before..].iter().for_each(|port| _ = ask(cluster, Request::Close(*port)));
    opened.and_then(|()| cluster.save(&settings)).inspect_err(undo)?;
    crate::print(table(&shown))
}

/// Only the host's end of each counts.
pub fn unpublish(cluster: &Cluster, unwanted: Vec<Port>) -> anyhow::Result<()> {
    let ((_turn, mut settings), name) = (cluster.take_turn()?, cluster.name());
    for port in &unwanted {
        let is_known = settings.ports.iter().any(|own| own.host_end() == port.host_end());
        ensure!(is_known, "port {} is not published; `coracle dev publish {name}` shows those that are", port.host);
    }
    if cluster.holder().is_ok() {
        unwanted.iter().try_for_each(|port| ask(cluster, Request::Close(*port)).map(drop))?;
    }
    settings.ports.retain(|own| unwanted.iter().all(|port| port.host_end() != own.host_end()));
    cluster.save(&settings)
}

type Relays = Mutex<HashMap<(u16, bool), JoinHandle<()>>>;

/// The future must run on the host's network, where it binds. The relays run on `inside`, and connect from there.
pub fn serve(cluster: &Cluster, inside: Handle) -> anyhow::Result<impl Future<Output = anyhow::Result<()>> + use<>> {
    let relays = Arc::new(Relays::default());
    Ok(ipc::serve(ipc::listen(&cluster.0, SOCKET)?, move |request| answer(request, relays.clone(), inside.clone())))
}

async fn answer(request: Request, relays: Arc<Relays>, inside: Handle) -> anyhow::Result<Port> {
    let mut relays = relays.lock().await;
    match request {
        Request::Open(port) => {
            ensure!(relays.len() < MAX_PORTS, "a cluster publishes at most {MAX_PORTS} ports; unpublish one");
            let started = if port.udp { relay::udp } else { relay::tcp }(port.host, port.node, &inside);
            let (host, task) = started.map_err(|error| port.explain(error))?;
            relays.insert((host, port.udp), task);
            Ok(Port { host, ..port })
        }
        Request::Close(port) => {
            if let Some(task) = relays.remove(&port.host_end()) {
                task.abort();
                task.await.ok();
            }
            Ok(port)
        }
    }
}
