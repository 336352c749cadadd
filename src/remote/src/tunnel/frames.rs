//! A frame is a kind, a length of 32 bits, and that many bytes.

use std::io;

use bytes::Bytes;
use coracle_host::session::{Input, Output, Session, Socket};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;

const MAX_FRAME: u32 = 4 << 20;

async fn read(from: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Bytes)> {
    let (kind, length) = (from.read_u8().await?, from.read_u32().await?);
    if length > MAX_FRAME {
        return Err(io::Error::other("a frame is too large"));
    }
    let mut payload = vec![0; length as usize];
    from.read_exact(&mut payload).await.map(|_| (kind, payload.into()))
}

async fn write(to: &mut (impl AsyncWrite + Unpin), (kind, payload): (u8, Bytes)) -> io::Result<()> {
    to.write_all(&[&[kind][..], &(payload.len() as u32).to_be_bytes(), &payload].concat()).await
}

fn json(value: &impl Serialize) -> Bytes {
    serde_json::to_vec(value).unwrap_or_default().into()
}

pub async fn send(socket: &mut Socket, value: &impl Serialize) -> io::Result<()> {
    write(socket, (0, json(value))).await
}

pub async fn receive<T: DeserializeOwned>(socket: &mut Socket) -> io::Result<T> {
    Ok(serde_json::from_slice(&read(socket).await?.1)?)
}

trait Message: Sized {
    fn encode(self) -> (u8, Bytes);
    fn decode(kind: u8, payload: Bytes) -> Option<Self>;
}

impl Message for Input {
    fn encode(self) -> (u8, Bytes) {
        match self {
            Self::Stdin(bytes) => (1, bytes),
            Self::CloseStdin => (2, Bytes::new()),
            Self::Kill => (3, Bytes::new()),
            Self::Resize { columns, rows } => (4, json(&(columns, rows))),
        }
    }

    fn decode(kind: u8, payload: Bytes) -> Option<Self> {
        match kind {
            1 => Some(Self::Stdin(payload)),
            2 => Some(Self::CloseStdin),
            3 => Some(Self::Kill),
            4 => serde_json::from_slice(&payload).ok().map(|(columns, rows)| Self::Resize { columns, rows }),
            _ => None,
        }
    }
}

impl Message for Output {
    fn encode(self) -> (u8, Bytes) {
        match self {
            Self::Stdout(bytes) => (1, bytes),
            Self::Stderr(bytes) => (2, bytes),
            Self::End(outcome) => (3, json(&outcome)),
        }
    }

    fn decode(kind: u8, payload: Bytes) -> Option<Self> {
        match kind {
            1 => Some(Self::Stdout(payload)),
            2 => Some(Self::Stderr(payload)),
            3 => serde_json::from_slice(&payload).ok().map(Self::End),
            _ => None,
        }
    }
}

/// Until the channel closes. The peer then sees the end.
async fn forward<M: Message>(mut from: mpsc::Receiver<M>, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    while let Some(message) = from.recv().await {
        write(&mut to, message.encode()).await?;
    }
    to.shutdown().await
}

/// Until the socket ends.
async fn deliver<M: Message>(mut from: impl AsyncRead + Unpin, to: &mpsc::Sender<M>) {
    while let Ok((kind, payload)) = read(&mut from).await {
        if let Some(message) = M::decode(kind, payload) {
            to.send(message).await.ok();
        }
    }
}

/// On the node. It ends with the process's output, or when the caller has gone.
pub async fn carry(socket: Socket, session: Session) {
    let (reader, writer) = tokio::io::split(socket);
    tokio::select! {
        _ = forward(session.output, writer) => {}
        () = deliver(reader, &session.input) => {}
    }
}

/// On the server.
pub fn session(socket: Socket) -> Session {
    let ((session, input, output), (reader, mut writer)) = (Session::new(), tokio::io::split(socket));
    tokio::spawn(async move {
        // A caller that has no more to say may still listen, and what it said last, such as a kill, must get there.
        let feed = async {
            let mut input = input;
            while let Some(message) = input.recv().await {
                write(&mut writer, message.encode()).await.ok();
            }
            output.closed().await;
            writer.shutdown().await.ok();
        };
        tokio::select! {
            () = feed => {}
            () = deliver(reader, &output) => {}
        }
    });
    session
}
