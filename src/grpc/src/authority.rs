//! Go's and C's gRPC clients send a Unix socket's path as `:authority`, for which h2 refuses the request.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::UnixStream;

const PREFACE_LENGTH: usize = 24;
/// HTTP/2's default, which the server does not raise. It bounds a request's headers too.
const MAX_FRAME: usize = 16 << 10;
const HEADERS: u8 = 1;
const CONTINUATION: u8 = 9;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
const PADDED: u8 = 8;
const PRIORITY: u8 = 32;

/// The same connection, with that header taken out of each request.
pub fn without(socket: UnixStream) -> DuplexStream {
    let (near, far) = tokio::io::duplex(MAX_FRAME);
    tokio::spawn(async move {
        let ((from_client, mut to_client), (mut from_server, to_server)) = (socket.into_split(), tokio::io::split(far));
        tokio::select! {
            _ = rewrite(from_client, to_server) => {}
            _ = tokio::io::copy(&mut from_server, &mut to_client) => {}
        }
    });
    near
}

async fn rewrite(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
    let (mut preface, mut head) = ([0; PREFACE_LENGTH], [0; 9]);
    from.read_exact(&mut preface).await?;
    to.write_all(&preface).await?;
    let (mut decoder, mut block, mut ends_stream) = (loona_hpack::Decoder::new(), Vec::new(), 0);
    decoder.set_max_allowed_table_size(4096);
    loop {
        from.read_exact(&mut head).await?;
        let (length, kind, flags) = (u32::from_be_bytes([0, head[0], head[1], head[2]]) as usize, head[3], head[4]);
        if length.max(block.len()) > MAX_FRAME {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let mut payload = vec![0; length];
        from.read_exact(&mut payload).await?;
        match kind {
            HEADERS => {
                (block, ends_stream) =
                    (fragment(&payload, flags).ok_or(io::ErrorKind::InvalidData)?.into(), flags & END_STREAM)
            }
            CONTINUATION => block.extend(payload),
            _ => {
                to.write_all(&[&head[..], &payload].concat()).await?;
                continue;
            }
        }
        if flags & END_HEADERS != 0 {
            let mut plain = Vec::new();
            let keep = |name: std::borrow::Cow<[u8]>, value: std::borrow::Cow<[u8]>| {
                if *name != *b":authority" && plain.len() <= MAX_FRAME {
                    plain.extend([&[0][..], &literal(&name), &literal(&value)].concat());
                }
            };
            decoder.decode_with_cb(&std::mem::take(&mut block), keep).or(Err(io::ErrorKind::InvalidData))?;
            let start = [&(plain.len() as u32).to_be_bytes()[1..], &[HEADERS, END_HEADERS | ends_stream], &head[5..]];
            to.write_all(&[start.concat(), plain].concat()).await?;
        }
    }
}

fn fragment(payload: &[u8], flags: u8) -> Option<&[u8]> {
    let (padding, rest) = if flags & PADDED == 0 { (&0, payload) } else { payload.split_first()? };
    rest.get(if flags & PRIORITY == 0 { 0 } else { 5 }..rest.len().checked_sub((*padding).into())?)
}

fn literal(text: &[u8]) -> Vec<u8> {
    [&loona_hpack::encoder::encode_integer(text.len(), 7), text].concat()
}
