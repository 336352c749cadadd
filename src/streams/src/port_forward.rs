//! Carries TCP connections to a pod's ports, as `kubectl port-forward` and the client libraries expect.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::request::Parts;
use axum::response::Response;
use bytes::Bytes;
use coracle_api::Status;
use coracle_host::session::Socket;
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::channels;
use crate::connection::{CHUNK, Connection, Handshake};
use crate::outlet::Outlet;
use crate::spdy::{self, Event, StreamId};

const TUNNELLED_SPDY: &str = "SPDY/3.1+portforward.k8s.io";
const OVER_WEBSOCKET: [&str; 3] = [TUNNELLED_SPDY, "v4.channel.k8s.io", "v4.base64.channel.k8s.io"];
const OVER_SPDY: [&str; 1] = ["portforward.k8s.io"];

/// Each port takes two channels, and in base64 a channel is one ASCII character from `0` on.
const MAX_PORTS: usize = 40;
const MAX_CONNECTIONS: usize = 1024;
/// kubectl does not say whether its user still reads, so an answer cannot be passed on for ever.
const AFTER_CLIENT_ENDS: Duration = Duration::from_secs(60);
const AFTER_POD_ENDS: Duration = Duration::from_secs(1);

type Dial = Arc<dyn Fn(u16) -> BoxFuture<'static, Result<Socket, Status>> + Send + Sync>;

pub struct PortForward {
    handshake: Handshake,
    /// Those that the request named. Over SPDY each connection names its own, and any is allowed if this is empty.
    pub ports: Vec<u16>,
}

fn parse_port(text: &str) -> Option<u16> {
    text.parse().ok().filter(|port| *port > 0)
}

fn speaks_spdy(handshake: &Handshake) -> bool {
    handshake.is_spdy() || handshake.protocol == TUNNELLED_SPDY
}

impl PortForward {
    /// `ports` are the values of the query parameter, each a list with commas.
    pub async fn negotiate(head: &mut Parts, ports: &[&str]) -> Result<Self, Status> {
        let refusal = |text| Status::bad_request(format!("{text:?} is not a port; give a number from 1 to 65535"));
        let ports =
            ports.iter().flat_map(|list| list.split(',')).map(|text| parse_port(text).ok_or_else(|| refusal(text)));
        let ports = ports.collect::<Result<Vec<_>, _>>()?;
        let handshake = Handshake::negotiate(head, &OVER_WEBSOCKET, &OVER_SPDY).await?;
        if !speaks_spdy(&handshake) && !(1..=MAX_PORTS).contains(&ports.len()) {
            return Err(Status::bad_request(format!("name from 1 to {MAX_PORTS} ports in the query")));
        }
        Ok(Self { handshake, ports })
    }

    pub fn serve<F>(self, dial: impl Fn(u16) -> F + Send + Sync + 'static) -> Response
    where
        F: Future<Output = Result<Socket, Status>> + Send + 'static,
    {
        let (Self { handshake, ports }, dial): (_, Dial) = (self, Arc::new(move |port| dial(port).boxed()));
        let base64 = handshake.is_base64();
        match speaks_spdy(&handshake) {
            true => handshake.accept(|connection| over_spdy(connection, ports, dial)),
            false => handshake.accept(|connection| over_websocket(connection, base64, ports, dial)),
        }
    }
}

/// One connection for each port, with a channel for data and one for errors.
async fn over_websocket(connection: Connection, base64: bool, ports: Vec<u16>, dial: Dial) -> Option<()> {
    let Connection { mut incoming, outgoing } = connection;
    let (mut uploads, mut carriers) = (HashMap::new(), JoinSet::new());
    for (channel, port) in (0..).step_by(2).zip(ports) {
        let [data, errors] = [channel, channel + 1].map(|number| Outlet::channel(&outgoing, number, base64));
        data.send(&port.to_le_bytes()).await?;
        errors.send(&port.to_le_bytes()).await?;
        let (sender, upload) = mpsc::channel(4);
        uploads.insert(channel, sender);
        let dial = dial.clone();
        carriers.spawn(async move { carry(&dial, port, upload, &data, &errors).await });
    }
    let inbound = async {
        while let Some(message) = incoming.recv().await {
            if let Some((channel, payload)) = channels::decode(&message, base64)
                && let Some(upload) = uploads.get(&channel)
            {
                upload.send(payload).await.ok();
            }
        }
    };
    tokio::select! {
        () = inbound => None,
        _ = carriers.join_all() => Some(()),
    }
}

/// The two streams of one connection, while one of them is still to be opened.
#[derive(Default)]
struct Pair {
    data: Option<(StreamId, u16, mpsc::Receiver<Bytes>, oneshot::Receiver<()>)>,
    errors: Option<StreamId>,
}

/// The client's hold on a data stream. Dropping it cuts the connection.
struct Upload {
    sender: Option<mpsc::Sender<Bytes>>,
    _open: oneshot::Sender<()>,
}

async fn over_spdy(connection: Connection, allowed: Vec<u16>, dial: Dial) -> Option<()> {
    let (mut server, mut carriers) = (spdy::End::new(connection), JoinSet::new());
    let (mut pairs, mut uploads) = (HashMap::<String, Pair>::new(), HashMap::<StreamId, Upload>::new());
    loop {
        let event = server.next().await?;
        while let Some(Ok(finished)) = carriers.try_join_next() {
            uploads.remove(&finished);
        }
        let (stream, headers) = match event {
            Event::Open(stream, headers) => (stream, headers),
            Event::Accepted => continue,
            Event::Data(stream, payload) => {
                if let Some(sender) = uploads.get(&stream).and_then(|upload| upload.sender.as_ref()) {
                    sender.send(payload).await.ok();
                }
                continue;
            }
            Event::Finish(stream) => {
                uploads.entry(stream).and_modify(|upload| upload.sender = None);
                continue;
            }
            Event::Reset(stream) => {
                uploads.remove(&stream);
                continue;
            }
        };
        let header = |name: &str| headers.get(name).map(String::as_str);
        let is_data = header("streamtype") == Some("data");
        // The oldest clients send no id, and open the error stream just before the data stream.
        let id =
            header("requestid").map_or_else(|| stream.wrapping_sub(2 * u32::from(is_data)).to_string(), String::from);
        let port = header("port").and_then(parse_port).filter(|port| allowed.is_empty() || allowed.contains(port));
        let has_room = pairs.contains_key(&id) || pairs.len() + carriers.len() < MAX_CONNECTIONS;
        let is_new =
            pairs.get(&id).is_none_or(|pair| if is_data { pair.data.is_none() } else { pair.errors.is_none() });
        let Some(port) = port.filter(|_| has_room && is_new && (is_data || header("streamtype") == Some("error")))
        else {
            server.refuse(stream).await?;
            continue;
        };
        server.accept(stream).await?;
        let mut pair = pairs.remove(&id).unwrap_or_default();
        if is_data {
            let ((sender, upload), (open, cut)) = (mpsc::channel(4), oneshot::channel());
            uploads.insert(stream, Upload { sender: Some(sender), _open: open });
            pair.data = Some((stream, port, upload, cut));
        } else {
            pair.errors = Some(stream);
        }
        let Pair { data: Some((stream, port, upload, cut)), errors: Some(errors) } = pair else {
            pairs.insert(id, pair);
            continue;
        };
        let ([data, errors], dial) = ([stream, errors].map(|id| Outlet::spdy(&server.outgoing, id)), dial.clone());
        carriers.spawn(async move {
            tokio::select! {
                _ = carry(&dial, port, upload, &data, &errors) => {}
                _ = cut => {}
            }
            errors.finish().await;
            stream
        });
    }
}

/// Only a failure to connect is reported, since kubectl gives up all its connections at any report.
async fn carry(
    dial: &Dial,
    port: u16,
    mut upload: mpsc::Receiver<Bytes>,
    data: &Outlet,
    errors: &Outlet,
) -> Option<()> {
    let refuse = async |why: String| {
        errors.send(format!("error forwarding port {port}: {why}").as_bytes()).await?;
        data.finish().await
    };
    let (mut source, mut sink) = match dial(port).await {
        Ok(socket) => tokio::io::split(socket),
        Err(why) => return refuse(why.message.to_string()).await,
    };
    let to_pod = async {
        while let Some(payload) = upload.recv().await {
            // A pod that has stopped reading may still have an answer to give.
            sink.write_all(&payload).await.ok();
        }
        sink.shutdown().await.ok();
        sleep(AFTER_CLIENT_ENDS).await;
        data.finish().await
    };
    let to_client = async {
        let mut buffer = vec![0; CHUNK];
        loop {
            match source.read(&mut buffer).await {
                Ok(count @ 1..) => data.send(&buffer[..count]).await?,
                Err(why) if why.kind() == std::io::ErrorKind::ConnectionRefused => {
                    return refuse(why.to_string()).await;
                }
                _ => break,
            }
        }
        data.finish().await?;
        sleep(AFTER_POD_ENDS).await;
        Some(())
    };
    tokio::select! {
        ended = to_pod => ended,
        ended = to_client => ended,
    }
}
