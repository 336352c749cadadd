//! The API server of a dev cluster has a loopback of its own, while a webhook under test listens on the host's.
//!
//! A request is the address as text. The answer is one byte, which carries the connected socket if there is one.

use std::io::{self, ErrorKind, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::path::Path;

use coracle_host::files;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::{TcpStream, UnixStream};

/// Names the folder that has [`SOCKET`].
pub const VARIABLE: &str = "CORACLE_HOST_LOOPBACK";
pub const SOCKET: &str = "host-loopback.sock";

/// What listens on this process's own network comes first.
pub(crate) async fn connect(address: SocketAddr) -> io::Result<TcpStream> {
    match (TcpStream::connect(address).await, std::env::var_os(VARIABLE)) {
        (Err(error), Some(folder)) if error.kind() == ErrorKind::ConnectionRefused && address.ip().is_loopback() => {
            connect_on_host(Path::new(&folder), address).await.or(Err(error))
        }
        (outcome, _) => outcome,
    }
}

async fn connect_on_host(folder: &Path, address: SocketAddr) -> io::Result<TcpStream> {
    let (_open, path) = files::socket_path(folder, SOCKET)?;
    let mut holder = UnixStream::connect(path).await?;
    holder.write_all(address.to_string().as_bytes()).await?;
    holder.shutdown().await?;
    TcpStream::from_std(holder.async_io(Interest::READABLE, || receive(holder.as_raw_fd())).await?)
}

fn receive(holder: RawFd) -> io::Result<std::net::TcpStream> {
    let (mut byte, mut space) = ([0], nix::cmsg_space!([RawFd; 1]));
    let mut buffers = [IoSliceMut::new(&mut byte)];
    match recvmsg::<()>(holder, &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?.cmsgs()?.next() {
        Some(ControlMessageOwned::ScmRights(received)) if received.len() == 1 => {
            // SAFETY: the descriptor has just arrived, and nothing else owns it.
            Ok(unsafe { std::net::TcpStream::from_raw_fd(received[0]) })
        }
        _ => Err(ErrorKind::ConnectionRefused.into()),
    }
}
