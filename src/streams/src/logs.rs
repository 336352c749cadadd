//! Sends a log as the body of the response, or over WebSocket if the client asks for that.

use std::convert::Infallible;

use axum::body::Body;
use axum::http::header;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use base64::prelude::*;
use bytes::Bytes;
use coracle_api::Status;
use futures::StreamExt;
use futures::stream::BoxStream;

use crate::connection::{Connection, Handshake, listed};

const PROTOCOLS: [&str; 2] = ["binary.k8s.io", "base64.binary.k8s.io"];

pub struct Logs(Option<Handshake>);

impl Logs {
    pub async fn negotiate(head: &mut Parts) -> Result<Self, Status> {
        if !listed(&head.headers, "upgrade").any(|name| name.eq_ignore_ascii_case("websocket")) {
            return Ok(Self(None));
        }
        Ok(Self(Some(Handshake::negotiate(head, &PROTOCOLS, &[]).await?)))
    }

    pub fn serve(self, text: BoxStream<'static, Bytes>) -> Response {
        let Some(handshake) = self.0 else {
            let body = Body::from_stream(text.map(Ok::<_, Infallible>));
            return ([(header::CONTENT_TYPE, "text/plain")], body).into_response();
        };
        let base64 = handshake.is_base64();
        handshake.accept(|connection| over_websocket(connection, base64, text))
    }
}

async fn over_websocket(connection: Connection, base64: bool, mut text: BoxStream<'static, Bytes>) -> Option<()> {
    let Connection { incoming, outgoing } = connection;
    drop(incoming);
    // Clients take an empty first message as the sign that the stream is open.
    let mut chunk = Bytes::new();
    loop {
        outgoing.send(if base64 { BASE64_STANDARD.encode(chunk).into() } else { chunk }).await.ok()?;
        chunk = tokio::select! {
            next = text.next() => next?,
            () = outgoing.closed() => return None,
        };
    }
}
