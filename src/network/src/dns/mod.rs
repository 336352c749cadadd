//! Cluster DNS, over UDP and TCP. It listens on a high port, to which the proxy sends the DNS Service.

mod upstream;
mod zone;

use std::net::SocketAddrV4;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use coracle_api::Typed;
use coracle_api::types::core::v1::Service;
use coracle_api::types::discovery::v1::EndpointSlice;
use coracle_client::Caches;
use coracle_host::tasks::Tasks;
use hickory_proto::op::{Message, MessageType, OpCode, Query, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;
pub use upstream::{ResolvConf, Upstream};
use zone::{Lookup, Zone};

pub const PORT: u16 = 10053;
const TTL_SECONDS: u32 = 5;
/// Of queries over UDP, and of TCP connections.
const MAX_AT_ONCE: usize = 512;
const IDLE_LIMIT: Duration = Duration::from_secs(10);
const MAX_ALIASES: usize = 8;

struct Server {
    zone: Zone,
    upstream: Arc<dyn Upstream>,
}

pub async fn start(
    address: SocketAddrV4,
    domain: &str,
    upstream: Arc<dyn Upstream>,
    caches: &Caches,
    tasks: &Tasks,
) -> anyhow::Result<()> {
    let busy = || format!("cluster DNS cannot listen on {address}; stop the other server that runs on this network");
    let (udp, tcp) = (
        Arc::new(UdpSocket::bind(address).await.with_context(busy)?),
        Arc::new(TcpListener::bind(address).await.with_context(busy)?),
    );
    let zone = Zone {
        domain: domain.to_owned(),
        services: caches.of(Service::resource()),
        slices: caches.of(EndpointSlice::resource()),
    };
    zone.services.synced().await;
    zone.slices.synced().await;
    let server = Arc::new(Server { zone, upstream });
    let for_udp = server.clone();
    tasks.spawn("dns", move || for_udp.clone().serve_udp(udp.clone()));
    tasks.spawn("dns", move || server.clone().serve_tcp(tcp.clone()));
    Ok(())
}

async fn read_message(stream: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut message = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut message).await.map(|_| message)
}

async fn write_message(stream: &mut TcpStream, message: &[u8]) -> std::io::Result<()> {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).await
}

impl Server {
    async fn serve_udp(self: Arc<Self>, socket: Arc<UdpSocket>) -> anyhow::Result<()> {
        let (room, mut buffer) = (Arc::new(Semaphore::new(MAX_AT_ONCE)), vec![0; 4096]);
        loop {
            let (length, client) = socket.recv_from(&mut buffer).await?;
            let Ok(permit) = room.clone().try_acquire_owned() else { continue };
            let (server, socket, query) = (self.clone(), socket.clone(), buffer[..length].to_vec());
            tokio::spawn(async move {
                if let Some(answer) = server.answer(&query, false).await {
                    socket.send_to(&answer, client).await.ok();
                }
                drop(permit);
            });
        }
    }

    async fn serve_tcp(self: Arc<Self>, listener: Arc<TcpListener>) -> anyhow::Result<()> {
        let room = Arc::new(Semaphore::new(MAX_AT_ONCE));
        loop {
            let permit = room.clone().acquire_owned().await?;
            let ((mut stream, _), server) = (listener.accept().await?, self.clone());
            tokio::spawn(async move {
                while let Ok(Some(())) = tokio::time::timeout(IDLE_LIMIT, server.answer_on(&mut stream)).await {}
                drop(permit);
            });
        }
    }

    async fn answer_on(&self, stream: &mut TcpStream) -> Option<()> {
        let answer = self.answer(&read_message(stream).await.ok()?, true).await?;
        write_message(stream, &answer).await.ok()
    }

    /// What is not a query gets no answer.
    async fn answer(&self, bytes: &[u8], over_tcp: bool) -> Option<Vec<u8>> {
        let request =
            Message::from_vec(bytes).ok().filter(|request| request.metadata.message_type == MessageType::Query)?;
        let mut response = Message::response(request.metadata.id, request.metadata.op_code);
        (response.metadata.recursion_desired, response.metadata.recursion_available) =
            (request.metadata.recursion_desired, true);
        response.queries.clone_from(&request.queries);
        response.metadata.response_code = match (&request.queries[..], request.metadata.op_code) {
            ([query], OpCode::Query) => match self.zone.lookup(&query.name) {
                Lookup::Outside => match self.upstream.exchange(bytes, over_tcp).await {
                    Ok(answer) => return Some(answer),
                    Err(_) => ResponseCode::ServFail,
                },
                Lookup::NoSuchName => ResponseCode::NXDomain,
                Lookup::Found(records) => {
                    response.metadata.authoritative = true;
                    response.answers = self.follow_aliases(query.clone(), records).await;
                    ResponseCode::NoError
                }
            },
            (_, OpCode::Query) => ResponseCode::FormErr,
            _ => ResponseCode::NotImp,
        };
        let whole = response.to_vec().ok()?;
        if over_tcp || whole.len() <= request.max_payload().into() {
            Some(whole)
        } else {
            response.truncate().to_vec().ok()
        }
    }

    /// Stub resolvers expect the target's records to come with an alias.
    async fn follow_aliases(&self, mut query: Query, mut records: Vec<RData>) -> Vec<Record> {
        let mut answers = Vec::new();
        for _ in 0..MAX_ALIASES {
            let alias = if let [RData::CNAME(target)] = &records[..] { Some(target.0.clone()) } else { None };
            let wanted = records.into_iter().filter(|data| alias.is_some() || data.record_type() == query.query_type);
            answers.extend(wanted.map(|data| Record::from_rdata(query.name.clone(), TTL_SECONDS, data)));
            let Some(target) = alias.filter(|_| query.query_type != RecordType::CNAME) else { break };
            query.name = target;
            records = match self.zone.lookup(&query.name) {
                Lookup::Found(records) => records,
                Lookup::NoSuchName => break,
                Lookup::Outside => {
                    answers.extend(self.resolve_outside(query).await.unwrap_or_default());
                    break;
                }
            };
        }
        answers
    }

    async fn resolve_outside(&self, query: Query) -> Option<Vec<Record>> {
        let mut request = Message::query();
        request.metadata.recursion_desired = true;
        request.add_query(query);
        Some(Message::from_vec(&self.upstream.exchange(&request.to_vec().ok()?, false).await.ok()?).ok()?.answers)
    }
}
