//! A message is one byte, the version, and carries the whole set of sockets. The keeper sends one to a server that
//! connects, and the server one at each change. A keeper outlives upgrades, so servers must go on speaking version 1.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, getsockopt, recvmsg, sendmsg, sockopt};

const VERSION: u8 = 1;
const MAX_SOCKETS: usize = 64;
pub const PATIENCE: Duration = Duration::from_secs(20);

/// An abstract name belongs to the network namespace, as the ports do.
pub fn address() -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(crate::process::NAME)
}

/// Anybody on the node's network can use the name, so this keeps out other users, and pods with `hostNetwork`.
pub fn check_peer(peer: &UnixStream) -> io::Result<()> {
    let credentials = getsockopt(peer, sockopt::PeerCredentials)?;
    let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/pid")).ok();
    let is_ours = credentials.uid() == nix::unistd::geteuid().as_raw()
        && namespace(&credentials.pid().to_string()).is_some_and(|theirs| Some(theirs) == namespace("self"));
    if is_ours { Ok(()) } else { Err(io::Error::other("the other end belongs to another user or to a container")) }
}

pub fn connect() -> io::Result<(UnixStream, Vec<OwnedFd>)> {
    use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
    let keeper = UnixStream::from(socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC, None)?);
    // Set first, since it also limits the wait for room in the keeper's queue.
    keeper.set_write_timeout(Some(PATIENCE))?;
    keeper.set_read_timeout(Some(PATIENCE))?;
    connect(keeper.as_raw_fd(), &UnixAddr::new_abstract(crate::process::NAME.as_bytes())?)?;
    check_peer(&keeper)?;
    receive(&keeper).map(|sockets| (keeper, sockets))
}

pub fn send<'a>(peer: &UnixStream, sockets: impl Iterator<Item = &'a OwnedFd>) -> io::Result<()> {
    let numbers: Vec<_> = sockets.map(AsRawFd::as_raw_fd).collect();
    let (byte, rights) = ([IoSlice::new(&[VERSION])], [ControlMessage::ScmRights(&numbers)]);
    Ok(sendmsg::<()>(peer.as_raw_fd(), &byte, &rights, MsgFlags::MSG_NOSIGNAL, None).map(drop)?)
}

pub fn receive(peer: &UnixStream) -> io::Result<Vec<OwnedFd>> {
    let (mut version, mut space, mut sockets) = ([0], nix::cmsg_space!([RawFd; MAX_SOCKETS]), Vec::new());
    let mut byte = [IoSliceMut::new(&mut version)];
    let message = match recvmsg::<()>(peer.as_raw_fd(), &mut byte, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC) {
        Err(Errno::EINTR) => return receive(peer),
        other => other?,
    };
    for part in message.cmsgs()? {
        if let ControlMessageOwned::ScmRights(numbers) = part {
            // SAFETY: the kernel has just made these descriptors, and nothing else owns them.
            sockets.extend(numbers.into_iter().map(|number| unsafe { OwnedFd::from_raw_fd(number) }));
        }
    }
    if version == [VERSION] { Ok(sockets) } else { Err(io::Error::other("the other end has gone, or is too new")) }
}
