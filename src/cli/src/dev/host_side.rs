//! A dev cluster has no route out. One thread of its holder stays on the host's network, and pulls, resolves and
//! listens for it.

use std::path::PathBuf;

use coracle_image::{Credential, Downloader, ImageName, PullSettings, Puller, Store};
use coracle_network::dns::{ResolvConf, Upstream};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;

use super::cluster::Cluster;
use super::{host_loopback, ports};
use crate::ipc;

const SOCKET: &str = "host-side.sock";

#[derive(Serialize, Deserialize)]
enum Request {
    Pull { image: String, logins: Vec<Credential>, settings: PullSettings },
    Resolve { query: Vec<u8>, over_tcp: bool },
}

/// The daemon's end: the cluster's folder.
pub struct HostSide(pub PathBuf);

impl HostSide {
    async fn ask(&self, request: Request) -> anyhow::Result<Vec<u8>> {
        ipc::ask(ipc::connect(&self.0, SOCKET).await?, &request).await
    }
}

pub struct HostPuller(pub HostSide, pub PullSettings);

#[async_trait::async_trait]
impl Puller for HostPuller {
    async fn pull(&self, name: &ImageName, logins: &[Credential]) -> anyhow::Result<()> {
        let request = Request::Pull { image: name.to_string(), logins: logins.to_vec(), settings: self.1.clone() };
        self.0.ask(request).await.map(drop)
    }
}

#[async_trait::async_trait]
impl Upstream for HostSide {
    async fn exchange(&self, query: &[u8], over_tcp: bool) -> anyhow::Result<Vec<u8>> {
        self.ask(Request::Resolve { query: query.to_vec(), over_tcp }).await
    }
}

/// Starts the thread. It keeps the network that the calling thread has now, whose runtime must be the holder's.
pub fn serve(cluster: &Cluster, offline: bool) -> anyhow::Result<()> {
    coracle_pki::install_tls_provider();
    let (store, ports) = (crate::server::image_store(&cluster.data_dir()), ports::serve(cluster, Handle::current())?);
    let listen = |name| (!offline).then(|| ipc::listen(&cluster.0, name)).transpose();
    let listeners = listen(SOCKET)?.zip(listen(coracle_apiserver::host_loopback::SOCKET)?);
    let requests = async move {
        let Some((own, webhooks)) = listeners else { return Ok(()) };
        let own = ipc::serve(own, move |request| answer(request, store.clone()));
        tokio::try_join!(own, host_loopback::serve(webhooks)).map(drop)
    };
    std::thread::spawn(|| {
        crate::block_on(async { tokio::try_join!(ports, requests) })
            .inspect_err(|error| eprintln!("pulls, outside names and new ports no longer work: {error:#}"))
    });
    Ok(())
}

async fn answer(request: Request, store: Store) -> anyhow::Result<Vec<u8>> {
    match request {
        Request::Pull { image, logins, settings } => {
            Downloader { store, settings }.pull(&image.parse()?, &logins).await.map(|()| Vec::new())
        }
        Request::Resolve { query, over_tcp } => ResolvConf("/etc/resolv.conf".into()).exchange(&query, over_tcp).await,
    }
}
