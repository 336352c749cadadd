//! One request and one answer, in JSON, over a Unix socket in a folder that only its owner can enter.

use std::path::Path;

use anyhow::anyhow;
use coracle_host::files;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

const MAX_MESSAGE: u64 = 1 << 20;

async fn send(socket: &mut UnixStream, message: &impl Serialize) -> anyhow::Result<()> {
    socket.write_all(&serde_json::to_vec(message)?).await?;
    Ok(socket.shutdown().await?)
}

async fn receive<T: DeserializeOwned>(socket: &mut UnixStream) -> anyhow::Result<T> {
    let mut bytes = Vec::new();
    socket.take(MAX_MESSAGE).read_to_end(&mut bytes).await?;
    Ok(serde_json::from_slice(&bytes)?)
}

pub async fn connect(folder: &Path, name: &str) -> std::io::Result<UnixStream> {
    let (_open, path) = files::socket_path(folder, name)?;
    UnixStream::connect(path).await
}

pub async fn ask<A: DeserializeOwned>(mut socket: UnixStream, request: &impl Serialize) -> anyhow::Result<A> {
    send(&mut socket, request).await?;
    receive::<Result<A, String>>(&mut socket).await?.map_err(|why| anyhow!(why))
}

/// Replaces a socket that an earlier run left.
pub fn listen(folder: &Path, name: &str) -> std::io::Result<std::os::unix::net::UnixListener> {
    let (_open, path) = files::socket_path(folder, name)?;
    files::optional(std::fs::remove_file(&path))?;
    let listener = std::os::unix::net::UnixListener::bind(path)?;
    listener.set_nonblocking(true).map(|()| listener)
}

/// Answers each connection on a task of its own.
pub async fn serve<R, A, F>(
    listener: std::os::unix::net::UnixListener,
    answer: impl Fn(R) -> F + Clone + Send + 'static,
) -> anyhow::Result<()>
where
    R: DeserializeOwned + Send,
    A: Serialize + Send + Sync,
    F: Future<Output = anyhow::Result<A>> + Send,
{
    let listener = tokio::net::UnixListener::from_std(listener)?;
    loop {
        let ((mut socket, _), answer) = (listener.accept().await?, answer.clone());
        tokio::spawn(async move {
            let request = receive(&mut socket).await?;
            let outcome = answer(request).await.map_err(|error| format!("{error:#}"));
            send(&mut socket, &outcome).await
        });
    }
}
