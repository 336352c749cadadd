//! Sockets that stay open while the server restarts. A small process holds a copy of each, and hands them to the next
//! server; meanwhile the kernel queues connections and datagrams.

pub mod process;
mod protocol;

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use nix::sys::socket::{self, Backlog, Shutdown, SockType, SockaddrStorage, sockopt};
use parking_lot::Mutex;
use tokio::net::{TcpListener, UdpSocket};

/// The server's side. Should the process fail, sockets still work; they only close with the server.
pub struct Keeper {
    /// Gets the id of a new process, to move it out of the server's cgroup. It may block.
    set_apart: fn(u32) -> anyhow::Result<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    process: Option<UnixStream>,
    sockets: Vec<Kept>,
}

struct Kept {
    kind: SockType,
    address: SocketAddr,
    socket: OwnedFd,
}

impl Kept {
    fn describe(socket: OwnedFd) -> Option<Self> {
        let kind = socket::getsockopt(&socket, sockopt::SockType).ok()?;
        let name: SockaddrStorage = socket::getsockname(socket.as_raw_fd()).ok()?;
        let v4 = name.as_sockaddr_in().map(|own| SocketAddr::V4((*own).into()));
        let address = v4.or(name.as_sockaddr_in6().map(|own| SocketAddr::V6((*own).into())))?;
        let is_open = kind != SockType::Stream || socket::getsockopt(&socket, sockopt::AcceptConn).ok()?;
        is_open.then_some(Self { kind, address, socket })
    }
}

impl Keeper {
    /// Takes over what an earlier server on this network left.
    pub fn adopt(set_apart: fn(u32) -> anyhow::Result<()>) -> Self {
        let state = match protocol::connect() {
            Ok((process, sockets)) => {
                State { process: Some(process), sockets: sockets.into_iter().filter_map(Kept::describe).collect() }
            }
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused => State::default(),
            Err(error) => {
                tracing::warn!("cannot take over the sockets that {} holds: {error}", process::NAME);
                State::default()
            }
        };
        Self { set_apart, state: Mutex::new(state) }
    }

    pub fn tcp(&self, address: SocketAddr) -> io::Result<TcpListener> {
        let socket = self.open(SockType::Stream, address, || {
            let listener = std::net::TcpListener::bind(address)?;
            // Room for those who arrive during a restart.
            socket::listen(&listener, Backlog::MAXCONN)?;
            listener.set_nonblocking(true).map(|()| listener.into())
        })?;
        TcpListener::from_std(socket.into())
    }

    pub fn udp(&self, address: SocketAddr) -> io::Result<UdpSocket> {
        let socket = self.open(SockType::Datagram, address, || {
            let socket = std::net::UdpSocket::bind(address)?;
            socket.set_nonblocking(true).map(|()| socket.into())
        })?;
        UdpSocket::from_std(socket.into())
    }

    /// Gives the ports up, also those of an earlier server.
    pub fn release(&self, ports: &[u16]) {
        let mut state = self.state.lock();
        if state.close(|kept| ports.contains(&kept.address.port())) {
            self.publish(&mut state);
        }
    }

    fn open(
        &self,
        kind: SockType,
        address: SocketAddr,
        bind: impl FnOnce() -> io::Result<OwnedFd>,
    ) -> io::Result<OwnedFd> {
        let mut state = self.state.lock();
        if let Some(kept) = state.sockets.iter().find(|kept| (kept.kind, kept.address) == (kind, address)) {
            return kept.socket.try_clone();
        }
        // The address has changed with the server's settings.
        if state.close(|kept| (kept.kind, kept.address.port()) == (kind, address.port())) {
            self.publish(&mut state);
        }
        let socket = bind()?;
        state.sockets.push(Kept { kind, address, socket: socket.try_clone()? });
        self.publish(&mut state);
        Ok(socket)
    }

    fn publish(&self, state: &mut State) {
        let send = |process: &UnixStream| protocol::send(process, state.sockets.iter().map(|kept| &kept.socket));
        if state.process.as_ref().is_none_or(|process| send(process).is_err()) {
            let started = self.start_process().and_then(|process| send(&process).map(|()| process));
            state.process = started.inspect_err(|error| warn_of(error)).ok();
        }
    }

    fn start_process(&self) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_write_timeout(Some(protocol::PATIENCE))?;
        let mut command = tokio::process::Command::new("/proc/self/exe");
        command.arg0(process::NAME).env_clear().current_dir("/");
        let mut child = command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        let (set_apart, id) = (self.set_apart, child.id());
        tokio::task::spawn_blocking(move || {
            if let Some(Err(error)) = id.map(set_apart) {
                tracing::debug!("{} stays in the server's cgroup: {error:#}", process::NAME);
            }
        });
        tokio::spawn(async move { child.wait().await.map(|status| warn_of(&status)) });
        Ok(ours)
    }
}

fn warn_of(cause: &dyn std::fmt::Display) {
    tracing::warn!(
        "{} does not run ({cause}), so the next restart will close the DNS and ingress ports",
        process::NAME
    );
}

impl State {
    /// Returns whether there was any.
    fn close(&mut self, is_unwanted: impl Fn(&Kept) -> bool) -> bool {
        let closed: Vec<_> = self.sockets.extract_if(.., |kept| is_unwanted(kept)).collect();
        // This frees a TCP port at once, whoever else still has a copy of the socket.
        closed.iter().for_each(|kept| _ = socket::shutdown(kept.socket.as_raw_fd(), Shutdown::Both));
        !closed.is_empty()
    }
}
