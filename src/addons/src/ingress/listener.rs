//! Accepts clients' connections.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use coracle_host::session::Socket;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use nix::sys::socket::{setsockopt, sockopt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use super::forward::{Forwarder, Peer};

/// On each port.
const MAX_CONNECTIONS: usize = 10_000;
/// For the handshake, for a request's head, and between requests.
const HEAD_LIMIT: Duration = Duration::from_secs(60);
const MAX_HEAD_BYTES: usize = 64 << 10;

/// Connections outlive this, so that they end in their own time when the port is given up.
pub async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, forwarder: Arc<Forwarder>) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = room.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, from)) => {
                let peer = Peer { address: from.ip().to_canonical(), is_tls: tls.is_some(), permit: Arc::new(permit) };
                tokio::spawn(converse(stream, tls.clone(), peer, forwarder.clone()));
            }
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn converse(stream: TcpStream, tls: Option<TlsAcceptor>, peer: Peer, forwarder: Arc<Forwarder>) -> Option<()> {
    stream.set_nodelay(true).ok()?;
    setsockopt(&stream, sockopt::KeepAlive, &true).ok()?;
    let socket: Socket = match tls {
        Some(tls) => Box::new(timeout(HEAD_LIMIT, tls.accept(stream)).await.ok()?.ok()?),
        None => Box::new(stream),
    };
    let has_asked = Arc::new(tokio::sync::Notify::new());
    let first_request = has_asked.clone();
    let service = hyper::service::service_fn(move |request| {
        let (forwarder, peer) = (forwarder.clone(), peer.clone());
        first_request.notify_one();
        async move { Ok::<_, Infallible>(forwarder.answer(request, peer).await) }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_LIMIT).max_buf_size(MAX_HEAD_BYTES);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(HEAD_LIMIT);
    tokio::select! {
        outcome = builder.serve_connection_with_upgrades(TokioIo::new(socket), service) => outcome.ok(),
        // hyper's own limit begins only once it knows the protocol.
        Err(_) = timeout(HEAD_LIMIT, has_asked.notified()) => None,
    }
}
