//! A dev cluster has no route out. One thread of its holder stays on the host's network, and pulls and resolves for it.

use std::os::unix::net::UnixListener;
use std::path::PathBuf;

use anyhow::anyhow;
use coracle_host::files;
use coracle_image::{ImageName, Puller, Store};
use coracle_network::dns::{ResolvConf, Upstream};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::cluster::Cluster;

const SOCKET: &str = "host-side.sock";
const MAX_MESSAGE: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
enum Request {
    Pull { image: String },
    Resolve { query: Vec<u8>, over_tcp: bool },
}

type Answer = Result<Vec<u8>, String>;

async fn send(socket: &mut UnixStream, message: &impl Serialize) -> anyhow::Result<()> {
    socket.write_all(&serde_json::to_vec(message)?).await?;
    Ok(socket.shutdown().await?)
}

async fn receive<T: serde::de::DeserializeOwned>(socket: &mut UnixStream) -> anyhow::Result<T> {
    let mut bytes = Vec::new();
    socket.take(MAX_MESSAGE).read_to_end(&mut bytes).await?;
    Ok(serde_json::from_slice(&bytes)?)
}

/// The daemon's end: the cluster's folder.
pub struct HostSide(pub PathBuf);

impl HostSide {
    async fn ask(&self, request: Request) -> anyhow::Result<Vec<u8>> {
        let (_open, path) = files::socket_path(&self.0, SOCKET)?;
        let mut socket = UnixStream::connect(path).await?;
        send(&mut socket, &request).await?;
        receive::<Answer>(&mut socket).await?.map_err(|why| anyhow!(why))
    }
}

#[async_trait::async_trait]
impl Puller for HostSide {
    async fn pull(&self, name: &ImageName) -> anyhow::Result<()> {
        self.ask(Request::Pull { image: name.to_string() }).await.map(drop)
    }
}

#[async_trait::async_trait]
impl Upstream for HostSide {
    async fn exchange(&self, query: &[u8], over_tcp: bool) -> anyhow::Result<Vec<u8>> {
        self.ask(Request::Resolve { query: query.to_vec(), over_tcp }).await
    }
}

/// Starts the thread. It keeps the network that the calling thread has now.
pub fn serve(cluster: &Cluster) -> anyhow::Result<()> {
    let (_open, path) = files::socket_path(&cluster.0, SOCKET)?;
    let (listener, store) = (UnixListener::bind(path)?, crate::server::image_store(&cluster.data_dir()));
    listener.set_nonblocking(true)?;
    let accept = async move {
        let listener = tokio::net::UnixListener::from_std(listener)?;
        loop {
            tokio::spawn(answer(listener.accept().await?.0, store.clone()));
        }
    };
    std::thread::spawn(|| {
        crate::block_on::<()>(accept)
            .inspect_err(|error| eprintln!("pulls and outside names no longer work: {error:#}"))
    });
    Ok(())
}

async fn answer(mut socket: UnixStream, store: Store) -> anyhow::Result<()> {
    let outcome = match receive(&mut socket).await? {
        Request::Pull { image } => store.pull(&image.parse()?).await.map(|()| Vec::new()),
        Request::Resolve { query, over_tcp } => ResolvConf("/etc/resolv.conf".into()).exchange(&query, over_tcp).await,
    };
    send(&mut socket, &(outcome.map_err(|error| format!("{error:#}")) as Answer)).await
}
