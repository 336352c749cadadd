//! TLS towards a backend.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::Status;
use coracle_host::session::Socket;
use coracle_host::tls::{Trust, client_config};

use super::unreachable;

const HANDSHAKE_LIMIT: Duration = Duration::from_secs(10);

/// Accepts any certificate, since no authority vouches for a pod's address.
pub async fn secure(socket: Socket, address: IpAddr) -> Result<Socket, Status> {
    let config = Arc::new(client_config(Trust::Anyone, None).map_err(Status::internal)?);
    let handshake = tokio_rustls::TlsConnector::from(config).connect(address.into(), socket);
    let secured = tokio::time::timeout(HANDSHAKE_LIMIT, handshake).await;
    Ok(Box::new(secured.map_err(|_| unreachable("the TLS handshake timed out"))?.map_err(unreachable)?))
}
