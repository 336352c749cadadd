//! gRPC's health check, which is one call with a one-field message each way.

use std::net::SocketAddr;

use anyhow::{Context, bail, ensure};
use bytes::{BufMut, Bytes};
use hyper::http::{HeaderMap, Request};

const STATES: [&str; 4] = ["UNKNOWN", "SERVING", "NOT_SERVING", "SERVICE_UNKNOWN"];
const MAX_ANSWER: usize = 4096;

/// A frame that holds the name as field 1.
fn question(service: &str) -> Bytes {
    let (mut message, mut length) = (vec![0x0a], service.len());
    while length >= 0x80 {
        message.push(length as u8 | 0x80);
        length >>= 7;
    }
    message.push(length as u8);
    message.extend(service.bytes());
    let mut frame = vec![0];
    frame.put_u32(message.len() as u32);
    [frame, message].concat().into()
}

pub async fn check(address: SocketAddr, service: &str) -> anyhow::Result<()> {
    let socket = tokio::net::TcpStream::connect(address)
        .await
        .with_context(|| format!("failed to connect service {address}"))?;
    let (client, connection) = h2::client::handshake(socket).await?;
    let mut asking = std::pin::pin!(ask(client, address, service));
    tokio::select! {
        outcome = &mut asking => outcome,
        _ = connection => asking.await,
    }
}

async fn ask(client: h2::client::SendRequest<Bytes>, address: SocketAddr, service: &str) -> anyhow::Result<()> {
    let request = Request::post(format!("http://{address}/grpc.health.v1.Health/Check"))
        .header("content-type", "application/grpc")
        .header("te", "trailers")
        .header("user-agent", super::actions::USER_AGENT);
    let (response, mut body) = client.ready().await?.send_request(request.body(())?, false)?;
    body.send_data(question(service), true)?;
    let ((head, mut body), mut answer) = (response.await?.into_parts(), Vec::new());
    while let Some(part) = body.data().await {
        answer.extend(part?);
        ensure!(answer.len() <= MAX_ANSWER, "the answer is larger than {MAX_ANSWER} bytes");
    }
    // A call that fails at once has its outcome in the headers.
    let outcome: HeaderMap = body.trailers().await?.unwrap_or(head.headers);
    let text = |name| outcome.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    match (text("grpc-status"), answer.get(5..)) {
        ("0", Some([0x08, 1, ..])) => Ok(()),
        ("0", message) => {
            let state = message.and_then(|message| STATES.get(usize::from(*message.get(1)?)));
            bail!("service unhealthy (responded with {:?})", state.unwrap_or(&STATES[0]))
        }
        ("12", _) => bail!("this server does not implement the grpc health protocol (grpc.health.v1.Health)"),
        (code, _) => bail!("the health check failed with gRPC status {code}: {}", text("grpc-message")),
    }
}
