//! Accepts TLS connections and serves HTTP/1.1 and 2 on them.

use std::convert::Infallible;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use coracle_api::User;
use coracle_api::time::{self, Timestamp};
use coracle_pki::{ClientVerifier, Presented};
use futures::FutureExt;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, Semaphore};
use tokio_rustls::TlsAcceptor;

use crate::Api;

const MAX_CONNECTIONS: usize = 10_000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HEADER_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_STREAMS_PER_CONNECTION: u32 = 1000;
/// Of a request's head over HTTP/1.1.
const MAX_HEAD_BYTES: usize = 64 << 10;
/// What the kernel queues for a client that does not read.
const MAX_UNSENT_BYTES: nix::libc::c_int = 128 << 10;

#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    proof: Proof,
    unwanted: Arc<Notify>,
}

/// What the connection's client certificate proved, and until when.
#[derive(Clone)]
pub enum Proof {
    Absent,
    Invalid,
    Valid(Arc<User>, Timestamp),
}

impl Peer {
    /// Closes the connection, with every request on it.
    pub fn hang_up(&self) {
        self.unwanted.notify_one();
    }

    pub fn proof(&self) -> Proof {
        match &self.proof {
            Proof::Valid(_, expiry) if time::now() > *expiry => Proof::Invalid,
            proof => proof.clone(),
        }
    }
}

struct Front {
    tls: TlsAcceptor,
    clients: ClientVerifier,
    api: Arc<Api>,
    room: Arc<Semaphore>,
}

/// Serves the API on `listeners` until the server's tasks stop.
pub fn serve(
    api: &Arc<Api>,
    listeners: Vec<std::net::TcpListener>,
    certificate: &Arc<Presented>,
) -> anyhow::Result<()> {
    let front = Arc::new(Front {
        tls: certificate.server_config()?.into(),
        clients: ClientVerifier::new(&api.authorities.client.certificate_pem)?,
        api: api.clone(),
        room: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
    });
    for listener in listeners {
        listener.set_nonblocking(true)?;
        let (listener, front) = (Arc::new(TcpListener::from_std(listener)?), front.clone());
        api.tasks.spawn("https", move || accept(listener.clone(), front.clone()));
    }
    Ok(())
}

async fn accept(listener: Arc<TcpListener>, front: Arc<Front>) -> anyhow::Result<()> {
    loop {
        let permit = front.room.clone().acquire_owned().await?;
        let (stream, front) = (listener.accept().await?.0, front.clone());
        tokio::spawn(async move {
            if let Err(error) = front.converse(stream).await {
                tracing::debug!("a connection ended: {error}");
            }
            drop(permit);
        });
    }
}

impl Front {
    async fn converse(&self, stream: TcpStream) -> Result<(), axum::BoxError> {
        stream.set_nodelay(true)?;
        limit_unsent_bytes(&stream);
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.tls.accept(stream)).await??;
        let (socket, session) = stream.get_ref();
        let proof = session.peer_certificates().map_or(Proof::Absent, |chain| {
            self.clients.identify(chain).map_or(Proof::Invalid, |(user, expiry)| Proof::Valid(user.into(), expiry))
        });
        let [unwanted, has_asked]: [Arc<Notify>; 2] = Default::default();
        let peer = Peer { address: socket.peer_addr()?.ip().to_canonical(), proof, unwanted: unwanted.clone() };
        let (api, asked) = (self.api.clone(), has_asked.clone());
        let service = hyper::service::service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            asked.notify_one();
            request.extensions_mut().insert(peer.clone());
            // Boxed, or every idle connection would have room for it.
            super::gate::handle(api.clone(), request.map(Body::new)).map(Ok::<_, Infallible>).boxed()
        });
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEAD_BYTES);
        builder
            .http2()
            .timer(TokioTimer::new())
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            .keep_alive_interval(HEADER_TIMEOUT);
        tokio::select! {
            outcome = builder.serve_connection_with_upgrades(TokioIo::new(stream), service) => outcome,
            // hyper's own limit begins only once it knows the protocol.
            Err(_) = tokio::time::timeout(HEADER_TIMEOUT, has_asked.notified()) => Err("it asked for nothing".into()),
            () = unwanted.notified() => Err("it stopped reading".into()),
        }
    }
}

fn limit_unsent_bytes(stream: &TcpStream) {
    use nix::libc::{IPPROTO_TCP, TCP_NOTSENT_LOWAT, setsockopt};
    let (socket, limit) = (std::os::fd::AsRawFd::as_raw_fd(stream), MAX_UNSENT_BYTES);
    // SAFETY: the pointer and the size are those of `limit`, which outlives the call.
    unsafe { setsockopt(socket, IPPROTO_TCP, TCP_NOTSENT_LOWAT, (&raw const limit).cast(), size_of_val(&limit) as _) };
}
