//! The client's side, for the streaming server of a CRI runtime. It speaks SPDY, since there only that can close stdin.

use std::io;
use std::time::Duration;

use axum::body::Body;
use axum::http::{Request, StatusCode, Uri, header};
use bytes::BytesMut;
use coracle_api::Status;
use coracle_api::json::Json;
use coracle_host::session::{Input, Output, Session, Socket, Streams};
use futures::FutureExt;
use futures::future::join;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::time::sleep;
use tokio_util::io::StreamReader;

use crate::connection::{CHUNK, Connection, SPDY, SPDY_PROTOCOL};
use crate::spdy::{self, End, Event, StreamId};

const ERROR: StreamId = 1;
const STDIN: StreamId = 3;
const STDOUT: StreamId = 5;
const STDERR: StreamId = 7;
const RESIZE: StreamId = 9;
const DATA: StreamId = 3;
const MAX_REPORT: usize = 64 << 10;
const LAST_INPUT_LIMIT: Duration = Duration::from_secs(30);

fn failure(why: impl std::fmt::Display) -> Status {
    Status::unavailable(format!("cannot reach the runtime's streaming server: {why}"))
}

async fn connect(url: &str, protocol: &str) -> Result<End, Status> {
    let url: Uri = url.parse().map_err(failure)?;
    if url.scheme_str() != Some("http") {
        return Err(failure("it must speak plain HTTP; turn its TLS off, and have it listen on loopback"));
    }
    let address = coracle_host::resolver::resolve(url.host().unwrap_or_default().trim_matches(['[', ']']))
        .await
        .map_err(failure)?;
    let socket = tokio::net::TcpStream::connect((address, url.port_u16().unwrap_or(80))).await.map_err(failure)?;
    socket.set_nodelay(true).ok();
    let (mut sender, work) = hyper::client::conn::http1::handshake(TokioIo::new(socket)).await.map_err(failure)?;
    tokio::spawn(work.with_upgrades());
    let head = Request::post(url.path()).header(header::HOST, "localhost").header(SPDY_PROTOCOL, protocol);
    let request = head.header(header::CONNECTION, "Upgrade").header(header::UPGRADE, SPDY).body(Body::empty());
    let answer = sender.send_request(request.map_err(failure)?).await.map_err(failure)?;
    if answer.status() != StatusCode::SWITCHING_PROTOCOLS {
        return Err(failure(answer.status()));
    }
    Ok(End::new(Connection::over(hyper::upgrade::on(answer).await.map_err(failure)?)?))
}

/// Go's server drops what comes for a stream before it has accepted it. Returns what it has sent meanwhile.
async fn open(end: &mut End, streams: &[(StreamId, &str)], more: &[(&str, &str)]) -> Result<Vec<Event>, Status> {
    let mut early = Vec::new();
    for (stream, kind) in streams {
        end.open(*stream, &[&[("streamtype", *kind)], more].concat()).await;
        loop {
            match end.next().await.ok_or_else(|| failure("it hung up"))? {
                Event::Accepted => break,
                Event::Reset(_) => return Err(failure(format!("it refused the stream {kind}"))),
                other => early.push(other),
            }
        }
    }
    Ok(early)
}

/// What came during [`open`] goes first.
async fn next_event(early: &mut std::vec::IntoIter<Event>, end: &mut End) -> Option<Event> {
    match early.next() {
        None => end.next().await,
        some => some,
    }
}

fn outcome(report: &[u8]) -> Result<i32, String> {
    let status: Value = serde_json::from_slice(report).or(Err("the runtime ended the stream"))?;
    match status["details"]["causes"][0]["message"].text().parse() {
        _ if status["status"] == "Success" => Ok(0),
        Ok(code) if status["reason"] == "NonZeroExitCode" => Ok(code),
        _ => Err(status["message"].text().into()),
    }
}

/// `streams` must be those that the URL was asked for with.
pub async fn command(url: &str, streams: Streams) -> Result<Session, Status> {
    let mut end = connect(url, "v4.channel.k8s.io").await?;
    let all = [(ERROR, "error"), (STDIN, "stdin"), (STDOUT, "stdout"), (STDERR, "stderr"), (RESIZE, "resize")];
    let wanted = all.into_iter().zip([true, streams.stdin, streams.stdout, streams.stderr, streams.tty]);
    let early =
        open(&mut end, &Vec::from_iter(wanted.filter_map(|(stream, is_wanted)| is_wanted.then_some(stream))), &[])
            .await?;
    let ((session, mut input, output), outgoing) = (Session::new(), end.outgoing.clone());
    let feed = async move {
        while let Some(next) = input.recv().await {
            let frames = match next {
                Input::Stdin(data) if streams.stdin => {
                    data.chunks(CHUNK).map(|chunk| spdy::data(STDIN, chunk)).collect()
                }
                Input::CloseStdin if streams.stdin => vec![spdy::finish(STDIN)],
                Input::Resize { columns, rows } if streams.tty => {
                    vec![spdy::data(RESIZE, json!({"Width": columns, "Height": rows}).to_string().as_bytes())]
                }
                _ => Vec::new(),
            };
            for frame in frames {
                outgoing.send(frame).await.ok();
            }
        }
    };
    tokio::spawn(async move {
        let drain = async {
            let (mut early, mut report) = (early.into_iter(), Vec::new());
            while let Some(event) = next_event(&mut early, &mut end).await {
                match event {
                    Event::Data(STDOUT, data) => _ = output.send(Output::Stdout(data)).await,
                    Event::Data(STDERR, data) => _ = output.send(Output::Stderr(data)).await,
                    Event::Data(ERROR, data) if report.len() < MAX_REPORT => report.extend(data),
                    Event::Finish(ERROR) | Event::Reset(ERROR) => break,
                    _ => {}
                }
            }
            output.send(Output::End(outcome(&report))).await.ok();
        };
        // A caller that detaches has gone before its last input is sent.
        tokio::select! {
            () = drain => {}
            _ = join(feed, output.closed()) => {}
            () = output.closed().then(|()| sleep(LAST_INPUT_LIMIT)) => {}
        }
    });
    Ok(session)
}

/// A port that refuses shows only later, as an error of the first read.
pub async fn forward(url: &str, port: u16) -> Result<Socket, Status> {
    let mut end = connect(url, "portforward.k8s.io").await?;
    let mut early =
        open(&mut end, &[(ERROR, "error"), (DATA, "data")], &[("port", &port.to_string()), ("requestid", "0")])
            .await?
            .into_iter();
    let ((upload, mut source), outgoing) = (tokio::io::duplex(CHUNK), end.outgoing.clone());
    let (sink, mut download) = tokio::sync::mpsc::channel(1);
    let feed = async move {
        let mut buffer = BytesMut::with_capacity(CHUNK);
        while matches!(source.read_buf(&mut buffer).await, Ok(1..))
            && outgoing.send(spdy::data(DATA, &buffer)).await.is_ok()
        {
            buffer.clear();
        }
        outgoing.send(spdy::finish(DATA)).await.ok();
        std::future::pending::<()>().await
    };
    let closed = sink.clone();
    let drain = async move {
        let mut has_answered = false;
        while let Some(event) = next_event(&mut early, &mut end).await {
            match event {
                Event::Data(DATA, data) => has_answered = sink.send(Ok(data)).await.is_ok(),
                Event::Data(ERROR, why) if !has_answered => {
                    let why = String::from_utf8_lossy(&why).into_owned();
                    sink.send(Err(io::Error::new(io::ErrorKind::ConnectionRefused, why))).await.ok();
                }
                // A runtime may end the data before it says why there was none.
                Event::Finish(DATA) if !has_answered => {}
                Event::Finish(DATA) | Event::Reset(_) => break,
                Event::Finish(ERROR) if !has_answered => break,
                _ => {}
            }
        }
    };
    tokio::spawn(async move {
        tokio::select! {
            () = drain => {}
            () = feed => {}
            () = closed.closed() => {}
        }
    });
    let download = StreamReader::new(futures::stream::poll_fn(move |context| download.poll_recv(context)));
    Ok(Box::new(tokio::io::join(download, upload)))
}
