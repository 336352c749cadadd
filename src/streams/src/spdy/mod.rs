//! SPDY/3.1, as Kubernetes uses it: the client opens every stream, and neither side keeps
//! flow-control windows.

mod dictionary;
mod headers;

use bytes::{Buf, Bytes, BytesMut};
pub use headers::Headers;
use tokio::sync::mpsc;

use crate::connection::Connection;

pub type StreamId = u32;

const CONTROL: u32 = 1 << 31;
const VERSION: u32 = 3;
const FIN: u8 = 1;
const MAX_CONTROL_FRAME: usize = 64 << 10;

const SYN_STREAM: u16 = 1;
const SYN_REPLY: u16 = 2;
const RST_STREAM: u16 = 3;
const PING: u16 = 6;
const HEADERS: u16 = 8;
const REFUSED_STREAM: u32 = 3;

#[derive(Debug, PartialEq)]
pub enum Event {
    /// To be answered with [`End::accept`] or [`End::refuse`].
    Open(StreamId, Headers),
    /// The server has taken a stream that this end opened.
    Accepted,
    Data(StreamId, Bytes),
    /// The peer will send no more.
    Finish(StreamId),
    /// The peer will neither send nor read more.
    Reset(StreamId),
}

fn frame(first_word: u32, flags: u8, payload: &[u8]) -> Bytes {
    let second_word = u32::from(flags) << 24 | payload.len() as u32;
    [&first_word.to_be_bytes()[..], &second_word.to_be_bytes(), payload].concat().into()
}

fn control(kind: u16, payload: &[u8]) -> Bytes {
    frame(CONTROL | VERSION << 16 | u32::from(kind), 0, payload)
}

/// `payload` must be shorter than 16 MiB.
pub fn data(stream: StreamId, payload: &[u8]) -> Bytes {
    frame(stream, 0, payload)
}

pub fn finish(stream: StreamId) -> Bytes {
    frame(stream, FIN, &[])
}

/// One end of a connection. The methods return `None` once the peer has gone or has broken the protocol.
pub struct End {
    incoming: mpsc::Receiver<Bytes>,
    pub outgoing: mpsc::Sender<Bytes>,
    buffer: BytesMut,
    decoder: headers::Decoder,
    encoder: headers::Encoder,
    frame: Unread,
}

/// What is left of the present frame.
#[derive(Clone, Copy, Default)]
struct Unread {
    stream: StreamId,
    remaining: usize,
    /// The stream ends with this frame.
    is_last: bool,
}

impl End {
    pub fn new(Connection { incoming, outgoing }: Connection) -> Self {
        let (buffer, decoder, encoder, frame) = Default::default();
        Self { incoming, outgoing, buffer, decoder, encoder, frame }
    }

    /// For a client. Its streams have odd numbers.
    pub async fn open(&mut self, stream: StreamId, headers: &[(&str, &str)]) -> Option<()> {
        let payload = [&stream.to_be_bytes()[..], &[0; 6], &self.encoder.encode(headers)].concat();
        self.outgoing.send(control(SYN_STREAM, &payload)).await.ok()
    }

    pub async fn accept(&mut self, stream: StreamId) -> Option<()> {
        let payload = [&stream.to_be_bytes()[..], &self.encoder.encode(&[])].concat();
        self.outgoing.send(control(SYN_REPLY, &payload)).await.ok()
    }

    pub async fn refuse(&self, stream: StreamId) -> Option<()> {
        let payload = [stream.to_be_bytes(), REFUSED_STREAM.to_be_bytes()].concat();
        self.outgoing.send(control(RST_STREAM, &payload)).await.ok()
    }

    async fn fill(&mut self, length: usize) -> Option<()> {
        while self.buffer.len() < length {
            self.buffer.extend_from_slice(&self.incoming.recv().await?);
        }
        Some(())
    }

    pub async fn next(&mut self) -> Option<Event> {
        loop {
            // Data is passed on as it arrives, so a long frame takes no memory.
            let Unread { stream, remaining, is_last } = self.frame;
            if remaining > 0 {
                self.fill(1).await?;
                let part = self.buffer.split_to(remaining.min(self.buffer.len()));
                self.frame.remaining -= part.len();
                return Some(Event::Data(stream, part.freeze()));
            } else if is_last {
                self.frame.is_last = false;
                return Some(Event::Finish(stream));
            }
            self.fill(8).await?;
            let (first_word, flags) = (self.buffer.get_u32(), self.buffer.get_u8());
            let (length, is_last) = (self.buffer.get_uint(3) as usize, flags & FIN != 0);
            if first_word & CONTROL == 0 {
                self.frame = Unread { stream: first_word, remaining: length, is_last };
                continue;
            } else if (first_word & !CONTROL) >> 16 != VERSION || length > MAX_CONTROL_FRAME {
                return None;
            }
            self.fill(length).await?;
            let payload = self.buffer.split_to(length);
            let stream = u32::from_be_bytes(*payload.first_chunk()?) & !CONTROL;
            match first_word as u16 {
                SYN_STREAM => {
                    self.frame = Unread { stream, remaining: 0, is_last };
                    return Some(Event::Open(stream, self.decoder.decode(payload.get(10..)?)?));
                }
                // The headers are unused, but part of the compressed stream.
                kind @ (SYN_REPLY | HEADERS) => {
                    self.decoder.decode(&payload[4..])?;
                    self.frame = Unread { stream, remaining: 0, is_last };
                    if kind == SYN_REPLY {
                        return Some(Event::Accepted);
                    }
                }
                RST_STREAM => return Some(Event::Reset(stream)),
                PING => self.outgoing.send(control(PING, &payload)).await.ok()?,
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn conversation() -> Vec<u8> {
        let block = headers::Encoder::default().encode(&[("streamType", "stdin")]);
        let open = control(SYN_STREAM, &[&[0, 0, 0, 1, 0, 0, 0, 0, 0, 0], &block[..]].concat());
        [open, control(PING, &[0, 0, 0, 7]), frame(1, FIN, b"x"), control(RST_STREAM, &[0, 0, 0, 1, 0, 0, 0, 5])]
            .concat()
    }

    /// Delivers one byte at a time.
    async fn events_of(bytes: &[u8]) -> (Vec<Event>, Option<Bytes>) {
        let ((received, incoming), (outgoing, mut sent)) =
            (mpsc::channel(bytes.len() + 1), mpsc::channel(bytes.len() + 1));
        bytes.iter().for_each(|byte| received.try_send(vec![*byte].into()).unwrap());
        drop(received);
        let (mut server, mut events) = (End::new(Connection { incoming, outgoing }), Vec::new());
        while let Some(event) = server.next().await {
            events.push(event);
        }
        (events, sent.try_recv().ok())
    }

    #[tokio::test]
    async fn frames_may_arrive_in_pieces_and_pings_are_answered() {
        let (events, answer) = events_of(&conversation()).await;
        let open = Event::Open(1, [("streamtype".into(), "stdin".into())].into());
        assert_eq!(events, [open, Event::Data(1, "x".into()), Event::Finish(1), Event::Reset(1)]);
        assert_eq!(answer, Some(control(PING, &[0, 0, 0, 7])));
    }

    #[test]
    fn fuzz_frames_yield_no_more_data_than_was_sent() {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        coracle_fuzz::bytes(1500, vec![conversation()], |bytes| {
            let size = |event: &Event| if let Event::Data(_, data) = event { data.len() } else { 0 };
            let (events, _) = runtime.block_on(events_of(bytes));
            assert!(events.iter().map(size).sum::<usize>() <= bytes.len());
            !events.is_empty()
        });
    }
}
