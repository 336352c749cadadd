//! Pooled connections to backends.

use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use coracle_host::session::Socket;
use coracle_host::tls::{Trust, client_config};
use coracle_network::policy::INGRESS_MARK;
use futures::future::BoxFuture;
use hyper::Uri;
use hyper::body::{Body, Bytes, Frame, Incoming, SizeHint};
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use nix::sys::socket::{setsockopt, sockopt};
use parking_lot::Mutex;
use tokio::net::TcpSocket;
use tokio_rustls::TlsConnector;

const CONNECT_LIMIT: Duration = Duration::from_secs(3);
const IDLE_LIMIT: Duration = Duration::from_secs(60);
const MAX_IDLE_PER_ENDPOINT: usize = 64;

pub type Pool = Client<Connector, Shared>;

/// Pods have no certificate that could be checked.
pub fn pool(is_http2: bool) -> anyhow::Result<Pool> {
    let mut tls = client_config(Trust::Anyone, None)?;
    tls.alpn_protocols = Vec::from_iter(is_http2.then(|| b"h2".to_vec()));
    let mut builder = Client::builder(TokioExecutor::new());
    builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_LIMIT).pool_max_idle_per_host(MAX_IDLE_PER_ENDPOINT);
    Ok(builder.http2_only(is_http2).set_host(false).build(Connector(Arc::new(tls).into())))
}

#[derive(Clone)]
pub struct Connector(TlsConnector);

/// The endpoint is the URI's authority.
impl tower::Service<Uri> for Connector {
    type Response = Stream;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Stream>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        let tls = self.0.clone();
        let connect = async move {
            let address: SocketAddr = uri.authority().map_or("", |it| it.as_str()).parse().map_err(io::Error::other)?;
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            setsockopt(&socket, sockopt::Mark, &INGRESS_MARK)?;
            socket.set_nodelay(true)?;
            let stream = socket.connect(address).await?;
            let is_tls = uri.scheme_str() == Some("https");
            Ok(Stream(TokioIo::new(if is_tls {
                Box::new(tls.connect(address.ip().into(), stream).await?)
            } else {
                Box::new(stream)
            })))
        };
        Box::pin(async move { tokio::time::timeout(CONNECT_LIMIT, connect).await? })
    }
}

pub struct Stream(TokioIo<Socket>);

impl Connection for Stream {
    fn connected(&self) -> Connected {
        Connected::new()
    }
}

impl Read for Stream {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl Write for Stream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

/// A request's body, which another endpoint can be given for as long as none of it has been read.
#[derive(Clone)]
pub struct Shared(Arc<Mutex<(Incoming, bool)>>);

impl Shared {
    pub fn new(body: Incoming) -> Self {
        Self(Arc::new(Mutex::new((body, false))))
    }

    pub fn is_touched(&self) -> bool {
        self.0.lock().1
    }
}

impl Body for Shared {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let (body, is_touched) = &mut *self.0.lock();
        *is_touched = true;
        Pin::new(body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().0.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().0.size_hint()
    }
}
