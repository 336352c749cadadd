//! Accepts TLS connections and serves HTTP/1.1 and 2 on them.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use coracle_api::User;
use coracle_api::time::{self, Timestamp};
use coracle_pki::{ClientVerifier, Presented};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;
use tower::ServiceExt;

use crate::Api;

const MAX_CONNECTIONS: usize = 10_000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HEADER_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_STREAMS_PER_CONNECTION: u32 = 1000;

#[derive(Clone)]
pub struct Peer {
    pub address: IpAddr,
    proof: Proof,
}

/// What the connection's client certificate proved, and until when.
#[derive(Clone)]
pub enum Proof {
    Absent,
    Invalid,
    Valid(Arc<User>, Timestamp),
}

impl Peer {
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
    router: Router,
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
        router: Router::new()
            .fallback(super::gate::handle)
            .layer(axum::middleware::from_fn_with_state(api.clone(), super::metrics::observe))
            .with_state(api.clone()),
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
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.tls.accept(stream)).await??;
        let (socket, session) = stream.get_ref();
        let proof = session.peer_certificates().map_or(Proof::Absent, |chain| {
            self.clients.identify(chain).map_or(Proof::Invalid, |(user, expiry)| Proof::Valid(user.into(), expiry))
        });
        let peer = Peer { address: socket.peer_addr()?.ip().to_canonical(), proof };
        let router = self.router.clone();
        let service = hyper::service::service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
            request.extensions_mut().insert(peer.clone());
            router.clone().oneshot(request)
        });
        let mut builder = auto::Builder::new(TokioExecutor::new());
        builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
        builder
            .http2()
            .timer(TokioTimer::new())
            .max_concurrent_streams(MAX_STREAMS_PER_CONNECTION)
            .keep_alive_interval(HEADER_TIMEOUT);
        builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await
    }
}
