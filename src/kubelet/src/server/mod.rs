//! The kubelet's HTTPS API.

mod access;
mod containers;
mod node_logs;
mod routes;
mod stats;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::response::{IntoResponse, Response};
use coracle_api::Status;
use coracle_client::NodeApi;
use coracle_host::session::Socket;
use coracle_pki::{ClientVerifier, Presented};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_rustls::TlsAcceptor;

use self::access::Caller;
use crate::Kubelet;
use crate::node_api::Local;

const MAX_CONNECTIONS: usize = 1000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const HEADER_TIMEOUT: Duration = Duration::from_secs(90);

/// For an API server in this process.
pub fn link(kubelet: &Arc<Kubelet>) -> Arc<dyn NodeApi> {
    Arc::new(Local(kubelet.clone()))
}

struct Front {
    kubelet: Arc<Kubelet>,
    tls: TlsAcceptor,
    clients: ClientVerifier,
    listener: TcpListener,
    room: Arc<Semaphore>,
}

/// Serves until the kubelet's tasks stop. `clients` is the authority, in PEM, whose certificates name users.
pub fn serve(
    kubelet: &Arc<Kubelet>,
    listener: TcpListener,
    certificate: &Arc<Presented>,
    clients: &str,
) -> anyhow::Result<()> {
    let front = Arc::new(Front {
        kubelet: kubelet.clone(),
        tls: certificate.server_config()?.into(),
        clients: ClientVerifier::new(clients)?,
        listener,
        room: Arc::new(Semaphore::new(MAX_CONNECTIONS)),
    });
    kubelet.tasks.spawn("kubelet-api", move || front.clone().accept());
    Ok(())
}

impl Front {
    async fn accept(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            let permit = self.room.clone().acquire_owned().await?;
            let (stream, front) = (self.listener.accept().await?.0, self.clone());
            tokio::spawn(async move {
                if let Err(error) = front.secure_and_converse(stream).await {
                    tracing::debug!("a connection to the kubelet ended: {error}");
                }
                drop(permit);
            });
        }
    }

    async fn secure_and_converse(&self, stream: TcpStream) -> Result<(), axum::BoxError> {
        stream.set_nodelay(true)?;
        let stream = tokio::time::timeout(HANDSHAKE_TIMEOUT, self.tls.accept(stream)).await??;
        let certified = stream.get_ref().1.peer_certificates().and_then(|chain| self.clients.identify(chain));
        converse(self.kubelet.clone(), Box::new(stream), Caller::Remote(certified.map(Arc::new))).await
    }
}

/// A connection for the API server, which has authorised its client itself.
pub(crate) fn connect(kubelet: &Arc<Kubelet>) -> Socket {
    let (near, far) = tokio::io::duplex(64 << 10);
    tokio::spawn(converse(kubelet.clone(), Box::new(far), Caller::ApiServer));
    Box::new(near)
}

async fn converse(kubelet: Arc<Kubelet>, socket: Socket, caller: Caller) -> Result<(), axum::BoxError> {
    let service = hyper::service::service_fn(move |request: hyper::Request<Incoming>| {
        let (kubelet, caller, (head, _)) = (kubelet.clone(), caller.clone(), request.into_parts());
        async move {
            let answer = async {
                caller.check(&kubelet, &head).await?;
                routes::answer(&kubelet, head).await
            };
            Ok::<Response<Body>, Infallible>(answer.await.unwrap_or_else(refusal))
        }
    });
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(HEADER_TIMEOUT);
    builder.serve_connection_with_upgrades(TokioIo::new(socket), service).await
}

/// Plain text, as upstream's kubelet gives.
fn refusal(status: Status) -> Response {
    let code = status.code.try_into().unwrap_or(hyper::StatusCode::INTERNAL_SERVER_ERROR);
    (code, status.message + "\n").into_response()
}
