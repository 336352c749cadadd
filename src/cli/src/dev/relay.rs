//! Carries connections and datagrams from the host's loopback to the node.
//!
//! Each function binds on the caller's network, and returns the port with a task that runs on `inside`.

use std::collections::HashMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::runtime::Handle;
use tokio::task::{AbortHandle, JoinHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::isolate::NODE_ADDRESSES;

/// For each port.
const MAX_CONNECTIONS: usize = 1024;
const MAX_UDP_CLIENTS: usize = 256;
const CONNECT_LIMIT: Duration = Duration::from_secs(10);
const UDP_IDLE_LIMIT: Duration = Duration::from_secs(120);
const MAX_DATAGRAM: usize = 1 << 16;

pub fn tcp(host_port: u16, node_port: u16, inside: &Handle) -> io::Result<(u16, JoinHandle<()>)> {
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, host_port))?;
    listener.set_nonblocking(true)?;
    let _entered = inside.enter();
    Ok((listener.local_addr()?.port(), inside.spawn(accept(TcpListener::from_std(listener)?, node_port))))
}

async fn accept(listener: TcpListener, port: u16) {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((client, _)) => drop(connections.spawn(carry(client, port))),
                // Out of descriptors, most likely.
                Err(_) => sleep(Duration::from_secs(1)).await,
            },
            Some(_) = connections.join_next() => {}
        }
    }
}

async fn carry(mut client: TcpStream, port: u16) -> io::Result<()> {
    let addresses = NODE_ADDRESSES.map(|address| SocketAddr::new(address.addr(), port));
    let mut node = timeout(CONNECT_LIMIT, TcpStream::connect(&addresses[..])).await??;
    client.set_nodelay(true).and_then(|()| node.set_nodelay(true))?;
    tokio::io::copy_bidirectional(&mut client, &mut node).await.map(drop)
}

pub fn udp(host_port: u16, node_port: u16, inside: &Handle) -> io::Result<(u16, JoinHandle<()>)> {
    let socket = std::net::UdpSocket::bind((Ipv4Addr::LOCALHOST, host_port))?;
    socket.set_nonblocking(true)?;
    let _entered = inside.enter();
    Ok((socket.local_addr()?.port(), inside.spawn(receive(Arc::new(UdpSocket::from_std(socket)?), node_port))))
}

/// One client's own socket to the node, by which the answers find it.
struct Flow {
    to_node: Arc<UdpSocket>,
    answers: AbortHandle,
    last_used: u64,
}

/// A new client beyond the limit takes the place of the one that has been silent longest.
async fn receive(outside: Arc<UdpSocket>, port: u16) {
    let (mut flows, mut tasks) = (HashMap::<SocketAddr, Flow>::new(), JoinSet::new());
    let mut datagram = vec![0; MAX_DATAGRAM];
    for turn in 0.. {
        let Ok((size, client)) = outside.recv_from(&mut datagram).await else { continue };
        while tasks.try_join_next().is_some() {}
        if flows.get(&client).is_none_or(|flow| flow.answers.is_finished()) {
            flows.retain(|_, flow| !flow.answers.is_finished());
            let oldest = flows.iter().min_by_key(|(_, flow)| flow.last_used).map(|(client, _)| *client);
            if let Some(flow) = oldest.filter(|_| flows.len() >= MAX_UDP_CLIENTS).and_then(|it| flows.remove(&it)) {
                flow.answers.abort();
            }
            let Ok(to_node) = connect_udp(port).await.map(Arc::new) else { continue };
            let answers = tasks.spawn(return_answers(to_node.clone(), outside.clone(), client));
            flows.insert(client, Flow { to_node, answers, last_used: turn });
        }
        if let Some(flow) = flows.get_mut(&client) {
            flow.last_used = turn;
            // A refusal of an earlier datagram. A new socket is also a new flow for the node's address translation.
            if flow.to_node.send(&datagram[..size]).await.is_err() {
                flow.answers.abort();
            }
        }
    }
}

async fn connect_udp(port: u16) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
    socket.connect((NODE_ADDRESSES[0].addr(), port)).await.map(|()| socket)
}

async fn return_answers(from_node: Arc<UdpSocket>, outside: Arc<UdpSocket>, client: SocketAddr) -> io::Result<()> {
    let mut datagram = vec![0; MAX_DATAGRAM];
    loop {
        let size = timeout(UDP_IDLE_LIMIT, from_node.recv(&mut datagram)).await??;
        outside.send_to(&datagram[..size], client).await?;
    }
}
