//! Carries a [`Session`], as `kubectl exec` and `attach` expect.

use std::collections::HashMap;
use std::time::Duration;

use axum::http::request::Parts;
use axum::response::Response;
use bytes::Bytes;
use coracle_api::Status;
use coracle_api::json::Json;
use coracle_host::session::{Input, Output, Session, Streams};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::channels;
use crate::connection::{Connection, Handshake};
use crate::outlet::Outlet;
use crate::spdy::{self, Event};

const OVER_WEBSOCKET: [&str; 7] = [
    "v5.channel.k8s.io",
    "v4.channel.k8s.io",
    "v3.channel.k8s.io",
    "v2.channel.k8s.io",
    "channel.k8s.io",
    "v4.base64.channel.k8s.io",
    "base64.channel.k8s.io",
];
const OVER_SPDY: [&str; 4] = ["v4.channel.k8s.io", "v3.channel.k8s.io", "v2.channel.k8s.io", "channel.k8s.io"];
/// How long a SPDY client may take to open its streams.
const OPEN_LIMIT: Duration = Duration::from_secs(30);
const MAX_RESIZE_TEXT: usize = 1024;

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STDERR: u8 = 2;
const STATUS: u8 = 3;
const RESIZE: u8 = 4;
const CLOSE: u8 = 255;
/// SPDY names its streams. These are in the order of the channels.
const STREAM_TYPES: [&str; 5] = ["stdin", "stdout", "stderr", "error", "resize"];

pub struct Command {
    handshake: Handshake,
    /// What the session is to be opened with.
    pub streams: Streams,
}

impl Command {
    pub async fn negotiate(head: &mut Parts, mut streams: Streams) -> Result<Self, Status> {
        // A terminal has one output.
        streams.stderr &= !streams.tty;
        if !(streams.stdin || streams.stdout || streams.stderr) {
            return Err(Status::bad_request("you must specify at least 1 of stdin, stdout, stderr"));
        }
        Ok(Self { handshake: Handshake::negotiate(head, &OVER_WEBSOCKET, &OVER_SPDY).await?, streams })
    }

    pub fn serve(self, Session { input, output }: Session) -> Response {
        let Self { handshake, streams } = self;
        let version = match handshake.protocol.as_bytes() {
            [b'v', digit, ..] => digit - b'0',
            _ => 1,
        };
        let (feed, drain) = (Feed { input, streams, sizes: Vec::new() }, Drain { output, streams, version });
        let base64 = handshake.is_base64();
        match handshake.is_spdy() {
            true => handshake.accept(|connection| over_spdy(connection, feed, drain)),
            false => handshake.accept(|connection| over_websocket(connection, base64, feed, drain)),
        }
    }
}

async fn over_websocket(connection: Connection, base64: bool, mut feed: Feed, drain: Drain) -> Option<()> {
    let Connection { mut incoming, outgoing } = connection;
    let outlets = [STDOUT, STDERR, STATUS].map(|channel| (channel, Outlet::channel(&outgoing, channel, base64)));
    let outlets = HashMap::from(outlets);
    // Clients take an empty first message as the sign that the streams are open.
    let first =
        [(drain.streams.stdout, STDOUT), (drain.streams.stderr, STDERR)].into_iter().find(|(wanted, _)| *wanted);
    outlets[&first.map_or(STATUS, |(_, channel)| channel)].send(&[]).await?;
    let can_close = drain.version >= 5;
    let inbound = async {
        while let Some(message) = incoming.recv().await {
            match channels::decode(&message, base64) {
                Some((CLOSE, which)) if can_close && *which == [STDIN] => feed.close_stdin().await,
                Some((channel, payload)) => feed.take(channel, payload).await,
                None => {}
            }
        }
    };
    tokio::select! {
        () = inbound => None,
        sent = drain.run(&outlets) => sent,
    }
}

async fn over_spdy(connection: Connection, mut feed: Feed, drain: Drain) -> Option<()> {
    let (mut server, streams) = (spdy::End::new(connection), drain.streams);
    let wanted = [streams.stdin, streams.stdout, streams.stderr, true, streams.tty && drain.version >= 3];
    let (mut channel_of, mut outlets) = (HashMap::new(), HashMap::new());
    let open_all = async {
        while (0..).zip(wanted).any(|(channel, wanted)| wanted && !outlets.contains_key(&channel)) {
            match server.next().await? {
                Event::Open(stream, headers) => {
                    let named = (0..)
                        .zip(STREAM_TYPES)
                        .find(|(_, name)| headers.get("streamtype").is_some_and(|own| own == name));
                    match named.filter(|(channel, _)| !outlets.contains_key(channel)) {
                        Some((channel, _)) => {
                            channel_of.insert(stream, channel);
                            outlets.insert(channel, Outlet::spdy(&server.outgoing, stream));
                            server.accept(stream).await?;
                        }
                        None => server.refuse(stream).await?,
                    }
                }
                event => feed.take_event(event, &channel_of).await,
            }
        }
        Some(())
    };
    tokio::time::timeout(OPEN_LIMIT, open_all).await.ok()??;
    let inbound = async {
        loop {
            match server.next().await? {
                Event::Open(stream, _) => server.refuse(stream).await?,
                event => feed.take_event(event, &channel_of).await,
            }
        }
    };
    tokio::select! {
        gone = inbound => gone,
        sent = drain.run(&outlets) => sent,
    }
}

/// From the client to the process.
struct Feed {
    input: mpsc::Sender<Input>,
    streams: Streams,
    /// Terminal sizes are a stream of JSON objects, which frames may cut anywhere.
    sizes: Vec<u8>,
}

/// A process that has stopped reading may still have output to give, so failures to send are ignored.
impl Feed {
    async fn take(&mut self, channel: u8, payload: Bytes) {
        match channel {
            STDIN if self.streams.stdin && !payload.is_empty() => drop(self.input.send(Input::Stdin(payload)).await),
            RESIZE if self.streams.tty => {
                if let Some(resize) = self.last_size(&payload) {
                    self.input.send(resize).await.ok();
                }
            }
            _ => {}
        }
    }

    async fn take_event(&mut self, event: Event, channel_of: &HashMap<spdy::StreamId, u8>) {
        match event {
            Event::Data(stream, payload) => {
                self.take(channel_of.get(&stream).copied().unwrap_or(STATUS), payload).await
            }
            Event::Finish(stream) | Event::Reset(stream) if channel_of.get(&stream) == Some(&STDIN) => {
                self.close_stdin().await;
            }
            _ => {}
        }
    }

    async fn close_stdin(&mut self) {
        if std::mem::take(&mut self.streams.stdin) {
            self.input.send(Input::CloseStdin).await.ok();
        }
    }

    fn last_size(&mut self, text: &[u8]) -> Option<Input> {
        self.sizes.extend(text);
        let (mut values, mut last, mut used) =
            (serde_json::Deserializer::from_slice(&self.sizes).into_iter::<Value>(), None, 0);
        while let Some(value) = values.next() {
            match value {
                Ok(size) => (last, used) = (Some(size), values.byte_offset()),
                Err(error) if error.is_eof() && self.sizes.len() - used <= MAX_RESIZE_TEXT => break,
                Err(_) => used = self.sizes.len(),
            }
        }
        self.sizes = self.sizes[used..].trim_ascii_start().to_vec();
        // Go reads field names in any case.
        let size = last?;
        let side =
            |name| u16::try_from(size.entries().find(|(own, _)| own.eq_ignore_ascii_case(name))?.1.as_u64()?).ok();
        Some(Input::Resize { columns: side("width")?, rows: side("height")? })
    }
}

/// From the process to the client.
struct Drain {
    output: mpsc::Receiver<Output>,
    streams: Streams,
    version: u8,
}

impl Drain {
    async fn run(mut self, outlets: &HashMap<u8, Outlet>) -> Option<()> {
        let end = loop {
            match self.output.recv().await {
                Some(Output::Stdout(data)) if self.streams.stdout => outlets.get(&STDOUT)?.send(&data).await?,
                Some(Output::Stderr(data)) if self.streams.stderr => outlets.get(&STDERR)?.send(&data).await?,
                Some(Output::Stdout(_) | Output::Stderr(_)) => {}
                Some(Output::End(end)) => break end,
                None => break Err("the container's streams ended with no exit code".into()),
            }
        };
        // Before version 4 the report is the bare message, and success has none.
        let status = final_status(end);
        let report = if self.version >= 4 { status.to_string() } else { status["message"].text().to_owned() };
        if !report.is_empty() {
            outlets.get(&STATUS)?.send(report.as_bytes()).await?;
        }
        for outlet in outlets.values() {
            outlet.finish().await?;
        }
        Some(())
    }
}

fn final_status(end: Result<i32, String>) -> Value {
    match end {
        Ok(0) => json!({"metadata": {}, "status": "Success"}),
        Ok(code) => json!({
            "metadata": {}, "status": "Failure", "reason": "NonZeroExitCode",
            "message": format!("command terminated with non-zero exit code: {code}"),
            "details": {"causes": [{"reason": "ExitCode", "message": code.to_string()}]},
        }),
        Err(why) => Status::internal(why).to_json(),
    }
}
