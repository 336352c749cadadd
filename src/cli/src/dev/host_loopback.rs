//! Connects the API server to webhooks on the host's loopback.

use std::io::IoSlice;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use anyhow::ensure;
use nix::sys::socket::{ControlMessage, MsgFlags, sendmsg};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpStream, UnixListener, UnixStream};

const MAX_REQUEST: u64 = 64;
const CONNECT_LIMIT: Duration = Duration::from_secs(30);

/// It must run on the host's network.
pub async fn serve(listener: std::os::unix::net::UnixListener) -> anyhow::Result<()> {
    let listener = UnixListener::from_std(listener)?;
    loop {
        tokio::spawn(tokio::time::timeout(CONNECT_LIMIT, answer(listener.accept().await?.0)));
    }
}

async fn answer(mut server: UnixStream) -> anyhow::Result<()> {
    let mut request = String::new();
    (&mut server).take(MAX_REQUEST).read_to_string(&mut request).await?;
    let address: SocketAddr = request.parse()?;
    ensure!(address.ip().is_loopback());
    let connection = TcpStream::connect(address).await?;
    let rights = [ControlMessage::ScmRights(&[connection.as_raw_fd()])];
    sendmsg::<()>(server.as_raw_fd(), &[IoSlice::new(&[0])], &rights, MsgFlags::MSG_NOSIGNAL, None)?;
    Ok(())
}
