//! Cluster DNS, over UDP and TCP. It listens on a high port, to which the proxy sends the DNS Service.

mod answers;
mod cache;
mod udp;
mod upstream;
mod zone;

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use answers::Answers;
use anyhow::Context;
use coracle_api::Typed;
use coracle_api::types::core::v1::Service;
use coracle_api::types::discovery::v1::EndpointSlice;
use coracle_client::Caches;
use coracle_host::tasks::Tasks;
use coracle_keeper::Keeper;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
pub use upstream::{ResolvConf, Servers, Upstream};
use zone::Zone;

pub const PORT: u16 = 10053;
/// Of queries over UDP that wait for a server outside, and of TCP connections.
const MAX_AT_ONCE: usize = 512;
const IDLE_LIMIT: Duration = Duration::from_secs(10);

pub struct Config {
    pub address: SocketAddr,
    pub domain: String,
    pub upstream: Arc<dyn Upstream>,
    /// Domains that have servers of their own.
    pub stub_domains: Vec<(String, Arc<dyn Upstream>)>,
    pub hosts: Vec<(String, IpAddr)>,
}

pub async fn start(config: Config, keeper: &Keeper, caches: &Caches, tasks: &Tasks) -> anyhow::Result<()> {
    let address = config.address;
    let busy = || format!("cluster DNS cannot listen on {address}; stop the other server that runs on this network");
    let udp = Arc::new(keeper.udp(address).with_context(busy)?);
    let tcp = Arc::new(keeper.tcp(address).with_context(busy)?);
    let (services, slices) = (caches.of(Service::resource()), caches.of(EndpointSlice::resource()));
    services.synced().await;
    slices.synced().await;
    let zone = Zone { domain: config.domain.clone(), services, slices };
    let answers = Arc::new(Answers::new(config, zone)?);
    let for_udp = answers.clone();
    tasks.spawn("dns", move || udp::serve(for_udp.clone(), udp.clone()));
    tasks.spawn("dns-tcp", move || serve_tcp(answers.clone(), tcp.clone()));
    Ok(())
}

async fn read_message(stream: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

async fn write_message(stream: &mut TcpStream, message: &[u8]) -> std::io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).await
}

async fn serve_tcp(answers: Arc<Answers>, listener: Arc<TcpListener>) -> anyhow::Result<()> {
    let room = Arc::new(Semaphore::new(MAX_AT_ONCE));
    loop {
        let permit = room.clone().acquire_owned().await?;
        let ((mut stream, _), answers) = (listener.accept().await?, answers.clone());
        tokio::spawn(async move {
            while let Ok(Some(())) = tokio::time::timeout(IDLE_LIMIT, answer_on(&answers, &mut stream)).await {}
            drop(permit);
        });
    }
}

async fn answer_on(answers: &Answers, stream: &mut TcpStream) -> Option<()> {
    let answer = answers.answer(&read_message(stream).await.ok()?, true).await?;
    write_message(stream, &answer.bytes).await.ok()
}
