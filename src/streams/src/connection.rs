//! Upgrades a request to WebSocket or SPDY, and turns either into two queues of bytes.

use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use axum::extract::{FromRequestParts, WebSocketUpgrade};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use bytes::{Bytes, BytesMut};
use coracle_api::Status;
use futures::{SinkExt, StreamExt};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Notify, Semaphore, SemaphorePermit, mpsc};
use tokio::time::{sleep, timeout};

pub const CHUNK: usize = 32 << 10;
pub const IDLE_LIMIT: Duration = Duration::from_secs(4 * 3600);
const MAX_MESSAGE: usize = 4 << 20;
const MAX_CONNECTIONS: usize = 4096;
/// Closing with input unread would reset the connection, and the client could lose the end of the output.
const LINGER: Duration = Duration::from_secs(10);

pub const SPDY: &str = "SPDY/3.1";
pub const SPDY_PROTOCOL: &str = "x-stream-protocol-version";
const WEBSOCKET_PROTOCOL: &str = "sec-websocket-protocol";

/// The items of a header that is a list.
pub fn listed<'a>(headers: &'a HeaderMap, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let items = headers.get_all(name).into_iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
    items.map(str::trim).filter(|item| !item.is_empty())
}

pub fn is_upgrade(headers: &HeaderMap) -> bool {
    headers.contains_key(header::UPGRADE) && listed(headers, "connection").any(|it| it.eq_ignore_ascii_case("upgrade"))
}

/// An upgraded connection no longer counts against its listener's limit, so these have their own.
pub fn reserve() -> Result<SemaphorePermit<'static>, Status> {
    static ROOM: Semaphore = Semaphore::const_new(MAX_CONNECTIONS);
    ROOM.try_acquire().map_err(|_| {
        Status::new(429, "TooManyRequests", format!("{MAX_CONNECTIONS} streams are open; close some and try again"))
    })
}

/// Over WebSocket each item is one message. The connection closes once every sender is dropped.
pub struct Connection {
    pub incoming: mpsc::Receiver<Bytes>,
    pub outgoing: mpsc::Sender<Bytes>,
}

impl Connection {
    /// For one that this side has asked for.
    pub fn over(socket: Upgraded) -> Result<Self, Status> {
        let ((received, incoming), (outgoing, to_send)) = (mpsc::channel(2), mpsc::channel(4));
        tokio::spawn(Pump { received, to_send, _permit: reserve()? }.over_socket(socket));
        Ok(Self { incoming, outgoing })
    }
}

enum Transport {
    WebSocket(WebSocketUpgrade),
    Spdy(OnUpgrade),
}

/// An upgrade request whose subprotocol is agreed.
pub struct Handshake {
    transport: Transport,
    /// Empty if the client offered none.
    pub protocol: &'static str,
    permit: SemaphorePermit<'static>,
}

impl Handshake {
    pub async fn negotiate(
        head: &mut Parts,
        over_websocket: &[&'static str],
        over_spdy: &[&'static str],
    ) -> Result<Self, Status> {
        let asks_for = |name: &str| {
            is_upgrade(&head.headers) && listed(&head.headers, "upgrade").any(|own| own.eq_ignore_ascii_case(name))
        };
        let (transport, protocol) = if asks_for("websocket") {
            let protocol = choose(&head.headers, WEBSOCKET_PROTOCOL, over_websocket)?;
            let upgrade = WebSocketUpgrade::from_request_parts(head, &()).await;
            let upgrade = upgrade.map_err(|why| Status::bad_request(format!("invalid WebSocket request: {why}")))?;
            (Transport::WebSocket(upgrade.max_message_size(MAX_MESSAGE).read_buffer_size(CHUNK / 2)), protocol)
        } else if asks_for(SPDY)
            && !over_spdy.is_empty()
            && let Some(upgrade) = head.extensions.remove()
        {
            (Transport::Spdy(upgrade), choose(&head.headers, SPDY_PROTOCOL, over_spdy)?)
        } else {
            let choices = if over_spdy.is_empty() { "WebSocket" } else { "WebSocket or SPDY/3.1" };
            return Err(Status::bad_request(format!("Upgrade request required: use {choices}, over HTTP/1.1")));
        };
        Ok(Self { transport, protocol, permit: reserve()? })
    }

    pub fn is_spdy(&self) -> bool {
        matches!(self.transport, Transport::Spdy(_))
    }

    pub fn is_base64(&self) -> bool {
        self.protocol.contains("base64.")
    }

    pub fn accept<F>(self, converse: impl FnOnce(Connection) -> F) -> Response
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let ((received, incoming), (outgoing, to_send)) = (mpsc::channel(2), mpsc::channel(4));
        let (as_text, permit) = (self.is_base64(), self.permit);
        let pump = Pump { received, to_send, _permit: permit };
        // If the upgrade fails the pump is dropped, which ends the conversation.
        let conversation = converse(Connection { incoming, outgoing });
        tokio::spawn(async { drop(conversation.await) });
        let (mut response, protocol_header) = match self.transport {
            Transport::WebSocket(upgrade) => {
                (upgrade.on_upgrade(move |socket| pump.over_websocket(socket, as_text)), WEBSOCKET_PROTOCOL)
            }
            Transport::Spdy(upgrade) => {
                tokio::spawn(async {
                    if let Ok(socket) = upgrade.await {
                        pump.over_socket(socket).await;
                    }
                });
                let headers = [(header::CONNECTION, "Upgrade"), (header::UPGRADE, SPDY)];
                ((StatusCode::SWITCHING_PROTOCOLS, headers).into_response(), SPDY_PROTOCOL)
            }
        };
        if !self.protocol.is_empty() {
            response.headers_mut().insert(protocol_header, HeaderValue::from_static(self.protocol));
        }
        response
    }
}

/// The client's order of preference counts.
fn choose(headers: &HeaderMap, name: &str, supported: &[&'static str]) -> Result<&'static str, Status> {
    if listed(headers, name).next().is_none() {
        return Ok("");
    }
    listed(headers, name).find_map(|offer| supported.iter().copied().find(|own| *own == offer)).ok_or_else(|| {
        Status::bad_request(format!("unable to upgrade: offer one of the protocols {}", supported.join(", ")))
    })
}

struct Pump {
    received: mpsc::Sender<Bytes>,
    to_send: mpsc::Receiver<Bytes>,
    _permit: SemaphorePermit<'static>,
}

impl Pump {
    async fn over_websocket(mut self, socket: WebSocket, as_text: bool) {
        let ((mut sink, mut source), activity) = (socket.split(), Notify::new());
        let read = async {
            while let Some(Ok(message)) = source.next().await {
                activity.notify_one();
                if matches!(message, Message::Binary(_) | Message::Text(_)) {
                    self.received.send(message.into_data()).await.ok();
                }
            }
        };
        let write = async {
            while let Some(data) = self.to_send.recv().await {
                activity.notify_one();
                let message =
                    if as_text { Message::text(&*String::from_utf8_lossy(&data)) } else { Message::Binary(data) };
                sink.send(message).await.ok()?;
            }
            sink.send(Message::Close(Some(CloseFrame { code: close_code::NORMAL, reason: "".into() }))).await.ok()
        };
        until_either_ends(read, write, &activity).await;
    }

    async fn over_socket(mut self, socket: Upgraded) {
        let ((mut source, mut sink), activity) = (tokio::io::split(TokioIo::new(socket)), Notify::new());
        let read = async {
            let mut buffer = BytesMut::with_capacity(CHUNK);
            while let Ok(1..) = source.read_buf(&mut buffer).await {
                activity.notify_one();
                self.received.send(buffer.split().freeze()).await.ok();
                buffer.reserve(CHUNK / 2);
            }
        };
        let write = async {
            while let Some(data) = self.to_send.recv().await {
                activity.notify_one();
                sink.write_all(&data).await.ok()?;
                sink.flush().await.ok()?;
            }
            sink.shutdown().await.ok()
        };
        until_either_ends(read, write, &activity).await;
    }
}

async fn until_either_ends(read: impl Future, write: impl Future<Output = Option<()>>, activity: &Notify) {
    let write_and_linger = async {
        if write.await.is_some() {
            sleep(LINGER).await;
        }
    };
    tokio::select! {
        _ = read => {}
        () = write_and_linger => {}
        () = async { while timeout(IDLE_LIMIT, activity.notified()).await.is_ok() {} } => {}
    }
}
