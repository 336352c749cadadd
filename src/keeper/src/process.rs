//! The process that holds the sockets. It sleeps in `recvmsg` while a server runs, and in `poll` between servers.

use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use crate::protocol;

pub const NAME: &str = "coracle-sockets";
/// A server that is away for longer was stopped for good, and others may have its ports.
const LINGER: Duration = Duration::from_secs(600);

/// Standard input is the connection to the first server.
pub fn main() -> anyhow::Result<i32> {
    nix::unistd::setsid()?;
    let listener = UnixListener::bind_addr(&protocol::address()?)?;
    let (mut server, mut held) = (UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?), Vec::new());
    loop {
        while let Ok(sockets) = protocol::receive(&server) {
            held = sockets;
        }
        match next_server(&listener, &held)? {
            Some(next) => server = next,
            None => return Ok(0),
        }
    }
}

fn next_server(listener: &UnixListener, held: &[OwnedFd]) -> anyhow::Result<Option<UnixStream>> {
    let deadline = Instant::now() + LINGER;
    while let Some(left) = deadline.checked_duration_since(Instant::now()).filter(|_| !held.is_empty()) {
        if poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], PollTimeout::try_from(left)?) == Ok(1)
            && let Ok((server, _)) = listener.accept()
            && protocol::check_peer(&server).and_then(|()| protocol::send(&server, held.iter())).is_ok()
        {
            return Ok(Some(server));
        }
    }
    Ok(None)
}
