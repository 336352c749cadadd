//! One HTTP/2 connection to a server, which notices within seconds that the server has gone.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use coracle_api::Status;
use coracle_api::json::Json;
use coracle_host::resolver::resolve;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper::{Method, Request, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::ClientConfig;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_util::sync::CancellationToken;

const CONNECT_LIMIT: Duration = Duration::from_secs(5);
/// A little longer than between two renewals of a node's lease, so that a healthy connection needs no ping.
pub const PING_AFTER: Duration = Duration::from_secs(11);
pub const PING_LIMIT: Duration = Duration::from_secs(8);
const MAX_BODY: usize = 1 << 30;

/// `url` is `https://HOST[:PORT]`, perhaps with a path.
pub async fn dial(url: &str, mut tls: ClientConfig, protocol: &str) -> anyhow::Result<TlsStream<TcpStream>> {
    let uri: Uri = url.parse()?;
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    tls.alpn_protocols = vec![protocol.into()];
    let connect = async {
        let socket = TcpStream::connect((resolve(&host).await?, uri.port_u16().unwrap_or(443))).await?;
        socket.set_nodelay(true)?;
        Ok(TlsConnector::from(Arc::new(tls)).connect(host.try_into()?, socket).await?)
    };
    tokio::time::timeout(CONNECT_LIMIT, connect).await.context("no answer")?
}

pub fn lost(error: impl std::fmt::Display) -> Status {
    Status::unavailable(format!("cannot reach the API server: {error:#}"))
}

pub fn refusal(code: u16, body: &Value) -> Status {
    let message = body["message"].as_str().map_or_else(|| format!("the server answered {code}"), str::to_owned);
    Status { details: body["details"].clone().into(), ..Status::new(code, body["reason"].text(), message) }
}

pub async fn body_of(response: Response<Incoming>, most: usize) -> Result<Bytes, Status> {
    Ok(Limited::new(response.into_body(), most.min(MAX_BODY)).collect().await.map_err(lost)?.to_bytes())
}

pub async fn failure(response: Response<Incoming>) -> Status {
    let code = response.status().as_u16();
    refusal(code, &serde_json::from_slice(&body_of(response, 1 << 20).await.unwrap_or_default()).unwrap_or_default())
}

#[derive(Clone)]
pub struct Connection {
    pub url: Arc<str>,
    sender: http2::SendRequest<Full<Bytes>>,
    /// Cancelled when the connection fails, and to give it up.
    pub ended: CancellationToken,
}

impl Connection {
    pub async fn open(url: &str, tls: ClientConfig) -> anyhow::Result<Self> {
        let socket = TokioIo::new(dial(url, tls, "h2").await?);
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.timer(TokioTimer::new()).keep_alive_interval(PING_AFTER).keep_alive_timeout(PING_LIMIT);
        let ((sender, work), ended) =
            (builder.keep_alive_while_idle(true).handshake(socket).await?, CancellationToken::new());
        let guard = ended.clone().drop_guard();
        tokio::spawn(ended.clone().run_until_cancelled_owned(async move { (work.await, guard) }));
        Ok(Self { url: url.into(), sender, ended })
    }

    pub fn request(&self, method: Method, path: &str) -> hyper::http::request::Builder {
        Request::builder().method(method).uri(format!("{}{path}", self.url)).header("user-agent", "coracle")
    }

    /// Anything but success is an error.
    pub async fn send(&self, head: hyper::http::request::Builder, body: String) -> Result<Response<Incoming>, Status> {
        let sent = self.sender.clone().send_request(head.body(body.into()).map_err(Status::internal)?);
        let response = self.ended.run_until_cancelled(sent).await.ok_or_else(|| lost("the connection has ended"))?;
        match response.map_err(lost)? {
            response if response.status().is_success() => Ok(response),
            response => Err(failure(response).await),
        }
    }
}
