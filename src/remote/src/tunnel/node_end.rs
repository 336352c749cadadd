use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use coracle_api::Status;
use coracle_client::{LogOptions, NodeApi};
use coracle_host::session::{Session, Socket, Streams};
use coracle_host::tasks::back_off;
use futures::StreamExt;
use futures::stream::BoxStream;
use http_body_util::Empty;
use hyper::{Request, Response, StatusCode};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ClientConfig;
use serde_json::Value;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::{CONNECTION_WINDOW, Call, MAX_STREAMS, Outcome, STREAM_WINDOW, Services, frames};
use crate::connection::{PING_AFTER, PING_LIMIT, dial, failure};
use crate::protocol;

#[derive(Clone)]
pub struct Credentials {
    /// With the node's certificate.
    pub tls: ClientConfig,
    pub instance: String,
    pub password: String,
}

pub struct NodeEnd {
    pub node: Arc<dyn NodeApi>,
    pub services: Arc<dyn Services>,
    pub credentials: watch::Receiver<Option<Credentials>>,
}

/// What follows the outcome of a call.
enum Cargo {
    Answer(Value),
    Logs(BoxStream<'static, Bytes>),
    Session(Session),
    Socket(Socket),
}

impl NodeEnd {
    /// Keeps a tunnel open to each of `servers`.
    pub async fn serve(self: Arc<Self>, mut servers: watch::Receiver<Vec<String>>) -> anyhow::Result<()> {
        let mut open = HashMap::<String, JoinSet<()>>::new();
        loop {
            let wanted = servers.borrow_and_update().clone();
            open.retain(|url, _| wanted.contains(url));
            for url in wanted {
                open.entry(url.clone()).or_insert_with(|| JoinSet::from_iter([self.clone().keep_open(url)]));
            }
            servers.changed().await?;
        }
    }

    async fn keep_open(self: Arc<Self>, url: String) {
        let (mut credentials, mut failures) = (self.credentials.clone(), 0);
        loop {
            let current = credentials.borrow_and_update().clone();
            match self.open(&url, current).await {
                Ok(()) => failures = 1,
                Err(why) => {
                    failures += 1;
                    if failures == 8 {
                        tracing::warn!("logs and exec through {url} do not work: {why:#}");
                    }
                }
            }
            // New credentials mean that a server has just come back.
            let pause = back_off(failures, Duration::from_millis(100), Duration::from_secs(4));
            tokio::time::timeout(pause, credentials.changed()).await.ok();
        }
    }

    /// Returns when the tunnel has ended.
    async fn open(self: &Arc<Self>, url: &str, credentials: Option<Credentials>) -> anyhow::Result<()> {
        let Credentials { tls, instance, password } = anyhow::Context::context(credentials, "the node has not joined")?;
        let (mut sender, work) =
            hyper::client::conn::http1::handshake(TokioIo::new(dial(url, tls, "http/1.1").await?)).await?;
        tokio::spawn(work.with_upgrades());
        let request = Request::get(protocol::TUNNEL)
            .header("host", url.trim_start_matches("https://"))
            .header("connection", "upgrade")
            .header("upgrade", protocol::TUNNEL_PROTOCOL)
            .header(protocol::INSTANCE_HEADER, instance)
            .header(protocol::PASSWORD_HEADER, password);
        let response =
            tokio::time::timeout(PING_AFTER, sender.send_request(request.body(Empty::<Bytes>::new())?)).await??;
        if response.status() != StatusCode::SWITCHING_PROTOCOLS {
            return Err(failure(response).await.into());
        }
        let own = self.clone();
        let service = hyper::service::service_fn(move |request| {
            let (own, stream) = (own.clone(), hyper::upgrade::on(request));
            tokio::spawn(async move { own.answer(Box::new(TokioIo::new(stream.await.ok()?))).await.ok() });
            std::future::ready(Ok::<_, Infallible>(Response::new(Empty::<Bytes>::new())))
        });
        let mut builder = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_AFTER).keep_alive_timeout(PING_LIMIT);
        builder
            .max_concurrent_streams(MAX_STREAMS)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW);
        builder.serve_connection(hyper::upgrade::on(response).await?, service).await.ok();
        Ok(())
    }

    async fn answer(&self, mut socket: Socket) -> std::io::Result<()> {
        let cargo = match frames::receive(&mut socket).await {
            Ok(call) => self.perform(call).await,
            Err(why) => Err(Status::bad_request(format!("the agent cannot read the call; upgrade it: {why}"))),
        };
        let outcome: Outcome = match &cargo {
            Ok(Cargo::Answer(value)) => Ok(value.clone()),
            Ok(_) => Ok(Value::Null),
            Err(status) => Err((status.code, status.reason.clone(), status.message.clone())),
        };
        frames::send(&mut socket, &outcome).await?;
        match cargo {
            Ok(Cargo::Session(session)) => frames::carry(socket, session).await,
            Ok(Cargo::Socket(mut other)) => _ = tokio::io::copy_bidirectional(&mut socket, &mut other).await?,
            Ok(Cargo::Logs(mut chunks)) => loop {
                // The server sends nothing more, so a read returns when it has gone.
                tokio::select! {
                    chunk = chunks.next() => match chunk {
                        Some(chunk) => socket.write_all(&chunk).await?,
                        None => break socket.shutdown().await?,
                    },
                    _ = socket.read_u8() => break,
                }
            },
            _ => socket.shutdown().await?,
        }
        Ok(())
    }

    async fn perform(&self, call: Call) -> Result<Cargo, Status> {
        let node = &self.node;
        Ok(match call {
            Call::Ping => Cargo::Answer(Value::Null),
            Call::Ask { service, request } => Cargo::Answer(self.services.ask(&service, request).await?),
            Call::Logs {
                pod,
                container,
                switches: [follow, previous, timestamps],
                since,
                limits: [tail_lines, limit_bytes],
            } => {
                let options = LogOptions { follow, previous, timestamps, since, tail_lines, limit_bytes };
                Cargo::Logs(node.logs(&pod, &container, options).await?)
            }
            Call::Run { pod, container, command, streams: [stdin, stdout, stderr, tty] } => {
                let streams = Streams { stdin, stdout, stderr, tty };
                Cargo::Session(match command {
                    Some(command) => node.exec(&pod, &container, command, streams).await?,
                    None => node.attach(&pod, &container, streams).await?,
                })
            }
            Call::DialPod { pod, port } => Cargo::Socket(node.dial_pod(&pod, port).await?),
            Call::Dial(address) => Cargo::Socket(node.dial(address).await?),
            Call::DialKubelet => Cargo::Socket(node.dial_kubelet().await?),
        })
    }
}
