use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use coracle_api::Status;
use coracle_client::{LogOptions, NodeApi};
use coracle_host::session::{Session, Socket, Streams};
use futures::StreamExt;
use futures::stream::BoxStream;
use http_body_util::Empty;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use serde_json::Value;
use tokio::io::AsyncReadExt;
use tokio::sync::watch;

use super::{CONNECTION_WINDOW, Call, Outcome, STREAM_WINDOW, Services, frames};
use crate::connection::{PING_AFTER, PING_LIMIT};

const CALL_LIMIT: Duration = Duration::from_secs(45);
const PROBE_LIMIT: Duration = Duration::from_secs(3);
/// An agent or a server that has just restarted has its tunnel again within this time.
const RETURN_LIMIT: Duration = Duration::from_secs(5);
/// An agent may reach one server under two names.
const MAX_TUNNELS: usize = 4;

#[derive(Clone)]
pub struct Tunnel {
    instance: String,
    sender: http2::SendRequest<Empty<Bytes>>,
}

impl Tunnel {
    pub async fn over(socket: Socket, instance: String) -> anyhow::Result<Self> {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        // The node pings sooner, so this one does only when the node has gone.
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_AFTER + PING_LIMIT).keep_alive_timeout(PING_LIMIT);
        builder
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        let (sender, work) = builder.handshake(TokioIo::new(socket)).await?;
        tokio::spawn(work);
        Ok(Self { instance, sender })
    }

    async fn call(mut self, call: &Call, limit: Duration) -> Result<(Socket, Value), Status> {
        let exchange = async {
            let response = self.sender.send_request(hyper::Request::connect("node:0").body(Empty::new())?).await?;
            let mut socket: Socket = Box::new(TokioIo::new(hyper::upgrade::on(response).await?));
            frames::send(&mut socket, call).await?;
            anyhow::Ok((frames::receive::<Outcome>(&mut socket).await?, socket))
        };
        let exchanged = tokio::time::timeout(limit, exchange).await.unwrap_or_else(|late| Err(late.into()));
        let (outcome, socket) =
            exchanged.map_err(|why| Status::unavailable(format!("the node does not answer: {why:#}")))?;
        let refusal =
            |(code, reason, message): (u16, String, String)| Status::new(code.clamp(400, 599), &reason, message);
        Ok((socket, outcome.map_err(refusal)?))
    }
}

/// A node, through the newest of its tunnels.
pub struct Link {
    name: String,
    tunnels: watch::Sender<Vec<Tunnel>>,
}

impl Link {
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), tunnels: watch::Sender::default() }
    }

    /// Those of an earlier run of the agent go.
    pub fn add(&self, tunnel: Tunnel) {
        self.tunnels.send_modify(|all| {
            all.retain(|old| old.instance == tunnel.instance && !old.sender.is_closed());
            all.insert(0, tunnel);
            all.truncate(MAX_TUNNELS);
        });
    }

    fn newest(&self) -> Option<Tunnel> {
        self.tunnels.borrow().iter().find(|tunnel| !tunnel.sender.is_closed()).cloned()
    }

    pub fn is_connected(&self) -> bool {
        self.newest().is_some()
    }

    /// Whether another agent than `instance` is this node, and answers just now.
    pub async fn has_rival_of(&self, instance: &str) -> bool {
        let Some(rival) = self.newest().filter(|tunnel| tunnel.instance != instance) else { return false };
        rival.call(&Call::Ping, PROBE_LIMIT).await.is_ok()
    }

    async fn call(&self, call: Call) -> Result<(Socket, Value), Status> {
        let mut changes = self.tunnels.subscribe();
        if !self.is_connected() {
            tokio::time::timeout(RETURN_LIMIT, changes.changed()).await.ok();
        }
        let absent = || Status::unavailable(format!("node {:?} is not connected to this server", self.name));
        self.newest().ok_or_else(absent)?.call(&call, CALL_LIMIT).await
    }

    async fn run(
        &self,
        pod: &str,
        container: &str,
        command: Option<Vec<String>>,
        streams: Streams,
    ) -> Result<Session, Status> {
        let streams = [streams.stdin, streams.stdout, streams.stderr, streams.tty];
        Ok(frames::session(
            self.call(Call::Run { pod: pod.into(), container: container.into(), command, streams }).await?.0,
        ))
    }
}

#[async_trait::async_trait]
impl Services for Link {
    async fn ask(&self, service: &str, request: Value) -> Result<Value, Status> {
        Ok(self.call(Call::Ask { service: service.into(), request }).await?.1)
    }
}

#[async_trait::async_trait]
impl NodeApi for Link {
    async fn logs(&self, pod: &str, container: &str, options: LogOptions) -> Result<BoxStream<'static, Bytes>, Status> {
        let LogOptions { follow, previous, timestamps, since, tail_lines, limit_bytes } = options;
        let (switches, limits) = ([follow, previous, timestamps], [tail_lines, limit_bytes]);
        let (socket, _) =
            self.call(Call::Logs { pod: pod.into(), container: container.into(), switches, since, limits }).await?;
        let next = |mut socket: Socket| async move {
            let mut chunk = Vec::with_capacity(16 << 10);
            socket.read_buf(&mut chunk).await.ok().filter(|length| *length > 0).map(|_| (chunk.into(), socket))
        };
        Ok(futures::stream::unfold(socket, next).boxed())
    }

    async fn exec(
        &self,
        pod: &str,
        container: &str,
        command: Vec<String>,
        streams: Streams,
    ) -> Result<Session, Status> {
        self.run(pod, container, Some(command), streams).await
    }

    async fn attach(&self, pod: &str, container: &str, streams: Streams) -> Result<Session, Status> {
        self.run(pod, container, None, streams).await
    }

    async fn dial_pod(&self, pod: &str, port: u16) -> Result<Socket, Status> {
        Ok(self.call(Call::DialPod { pod: pod.into(), port }).await?.0)
    }

    async fn dial(&self, address: SocketAddr) -> Result<Socket, Status> {
        Ok(self.call(Call::Dial(address)).await?.0)
    }

    async fn dial_kubelet(&self) -> Result<Socket, Status> {
        Ok(self.call(Call::DialKubelet).await?.0)
    }
}
