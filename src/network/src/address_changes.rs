//! Tells when the machine's addresses or routes may have changed.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

use nix::errno::Errno;
use nix::libc::{RTMGRP_IPV4_IFADDR, RTMGRP_IPV4_ROUTE, RTMGRP_IPV6_IFADDR, RTMGRP_IPV6_ROUTE};
use nix::sys::socket::{AddressFamily, MsgFlags, NetlinkAddr, SockFlag, SockProtocol, SockType, bind, recv, socket};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

/// An address and its routes come one after the other, and a lease's renewal may remove and add them.
const SETTLING: Duration = Duration::from_secs(1);

pub struct AddressChanges(AsyncFd<OwnedFd>);

impl AddressChanges {
    pub fn subscribe() -> io::Result<Self> {
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let socket = socket(AddressFamily::Netlink, SockType::Raw, flags, SockProtocol::NetlinkRoute)?;
        let groups = RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR | RTMGRP_IPV4_ROUTE | RTMGRP_IPV6_ROUTE;
        bind(socket.as_raw_fd(), &NetlinkAddr::new(0, groups as u32))?;
        coracle_host::files::readiness(socket).map(Self)
    }

    pub async fn next(&self) -> io::Result<()> {
        // What a message says does not matter, nor that some were lost.
        let discard = |socket: &OwnedFd| match recv(socket.as_raw_fd(), &mut [0], MsgFlags::empty()) {
            Ok(_) | Err(Errno::ENOBUFS) => Ok(()),
            Err(error) => Err(io::Error::from(error)),
        };
        self.0.async_io(Interest::READABLE, discard).await?;
        tokio::time::sleep(SETTLING).await;
        while discard(self.0.get_ref()).is_ok() {}
        Ok(())
    }
}
