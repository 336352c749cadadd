//! The daemon's end of a connection to a supervisor.

use anyhow::{Context, bail, ensure};
use coracle_host::files;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use crate::supervisor::folder::SandboxFolder;
use crate::supervisor::protocol::{self, MAX_FRAME, Report, Request, SOCKET, VERSION};

/// Sends `request` on a new connection, and returns that with the first report.
pub async fn ask(folder: &SandboxFolder, request: &Request) -> anyhow::Result<(UnixStream, Report)> {
    let exchange = async {
        let (_open, path) = files::socket_path(&folder.0, SOCKET)?;
        let mut socket = UnixStream::connect(path).await?;
        socket.write_all(&protocol::control_frame(request)).await?;
        let (_, payload) = read_frame(&mut socket).await?;
        anyhow::Ok((socket, serde_json::from_slice::<Report>(&payload)?))
    };
    let answer = tokio::time::timeout(std::time::Duration::from_secs(300), exchange)
        .await
        .unwrap_or_else(|late| Err(late.into()));
    let (socket, report) = answer.context("the pod's supervisor does not answer")?;
    ensure!(
        report.version <= VERSION,
        "the pod was started by a newer release, with supervisor protocol {}",
        report.version
    );
    if let Some(error) = report.error {
        bail!(error);
    }
    Ok((socket, report))
}

pub async fn read_frame(socket: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<(u8, Vec<u8>)> {
    let (channel, length) = (socket.read_u8().await?, socket.read_u32().await? as usize);
    ensure!(length <= MAX_FRAME, "a frame of {length} bytes");
    let mut payload = vec![0; length];
    socket.read_exact(&mut payload).await?;
    Ok((channel, payload))
}
