//! Serves DNS over UDP. One system call takes in, and one sends out, all the datagrams that wait.

use std::collections::HashMap;
use std::io::{self, IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::task::Poll;

use nix::sys::socket::{MsgFlags, MultiHeaders, SockaddrStorage, recvmmsg, sendmmsg};
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::Semaphore;

use super::MAX_AT_ONCE;
use super::answers::{Answer, Answers, MAX_DATAGRAM};

const BATCH: usize = 32;
const MAX_READY_ANSWERS: usize = 4096;
const MAX_READY_BYTES: usize = 512;

/// Encoded answers from the cluster's zone, by all of a query but its id. Any change of the zone drops them all.
#[derive(Default)]
struct Ready {
    version: [u64; 2],
    answers: HashMap<Box<[u8]>, Box<[u8]>>,
}

impl Ready {
    fn follow(&mut self, version: [u64; 2]) {
        if self.version != version || self.answers.len() >= MAX_READY_ANSWERS {
            *self = Self { version, answers: HashMap::new() };
        }
    }

    fn get(&self, query: &[u8]) -> Option<Vec<u8>> {
        let (id, rest) = query.split_at_checked(2)?;
        Some([id, self.answers.get(rest)?].concat())
    }

    fn keep(&mut self, query: &[u8], answer: &Answer) {
        if let (Some(query), Some(bytes)) = (query.get(2..), answer.bytes.get(2..))
            && answer.is_repeatable
            && query.len() + bytes.len() <= MAX_READY_BYTES
        {
            self.answers.insert(query.into(), bytes.into());
        }
    }
}

pub async fn serve(answers: Arc<Answers>, socket: Arc<UdpSocket>) -> anyhow::Result<()> {
    let (room, mut ready) = (Arc::new(Semaphore::new(MAX_AT_ONCE)), Ready::default());
    let mut buffer = vec![0; BATCH * usize::from(MAX_DATAGRAM)];
    loop {
        let received = socket.async_io(Interest::READABLE, || receive(&socket, &mut buffer)).await?;
        ready.follow(answers.zone_version());
        let mut replies = Vec::with_capacity(received.len());
        for ((length, client), slot) in received.into_iter().zip(buffer.chunks(MAX_DATAGRAM.into())) {
            let query = &slot[..length];
            if let Some(bytes) = ready.get(query) {
                replies.push((bytes, client));
                continue;
            }
            let (answers, owned) = (answers.clone(), query.to_vec());
            let mut work = Box::pin(async move { answers.answer(&owned, false).await });
            // Only a query that has to wait gets a task, so slow servers outside never hold up the cluster's names.
            match std::future::poll_fn(|context| Poll::Ready(work.as_mut().poll(context))).await {
                Poll::Ready(answer) => {
                    replies.extend(answer.inspect(|it| ready.keep(query, it)).map(|it| (it.bytes, client)));
                }
                Poll::Pending => {
                    let (Ok(permit), socket) = (room.clone().try_acquire_owned(), socket.clone()) else { continue };
                    tokio::spawn(async move {
                        let _permit = permit;
                        socket.send_to(&work.await?.bytes, address(client?)?).await.ok()
                    });
                }
            }
        }
        send(&socket, &replies);
    }
}

fn address(client: SockaddrStorage) -> Option<SocketAddr> {
    let v4 = client.as_sockaddr_in().map(|own| SocketAddr::V4((*own).into()));
    v4.or(client.as_sockaddr_in6().map(|own| SocketAddr::V6((*own).into())))
}

/// Returns the length and the sender of the datagram in each slot of `buffer`.
fn receive(socket: &UdpSocket, buffer: &mut [u8]) -> io::Result<Vec<(usize, Option<SockaddrStorage>)>> {
    let mut slots: Vec<_> = buffer.chunks_mut(MAX_DATAGRAM.into()).map(|slot| [IoSliceMut::new(slot)]).collect();
    let mut headers = MultiHeaders::preallocate(BATCH, None);
    let messages = recvmmsg(socket.as_raw_fd(), &mut headers, &mut slots, MsgFlags::empty(), None)?;
    Ok(messages.map(|message| (message.bytes, message.address)).collect())
}

/// What the kernel does not take is lost, as any datagram may be.
fn send(socket: &UdpSocket, replies: &[(Vec<u8>, Option<SockaddrStorage>)]) {
    let (payloads, clients): (Vec<_>, Vec<_>) =
        replies.iter().map(|(bytes, client)| ([IoSlice::new(bytes)], *client)).unzip();
    let mut next = 0;
    while next < payloads.len() {
        let mut headers = MultiHeaders::preallocate(payloads.len() - next, None);
        let sent =
            sendmmsg(socket.as_raw_fd(), &mut headers, &payloads[next..], &clients[next..], [], MsgFlags::empty());
        next += sent.map_or(1, |messages| messages.count().max(1));
    }
}
