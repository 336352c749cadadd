//! Hands a body to a client piece by piece, and hangs up on one that stops reading.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::Exchange;
use super::budget::{Budget, Share};
use super::listener::Peer;

pub const PIECE: usize = 64 << 10;
/// A client that takes no piece for this long is cut off.
pub const STALL_LIMIT: Duration = Duration::from_secs(30);
/// In its place, for one that holds memory for which others wait.
const STALL_LIMIT_IN_NEED: Duration = Duration::from_secs(2);

/// Its sender is dropped once the connection has done with the bytes.
struct Piece {
    bytes: Bytes,
    _taken: oneshot::Sender<()>,
}

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

pub struct Outflow {
    sender: mpsc::Sender<Bytes>,
    peer: Option<Peer>,
    pub budget: Budget,
}

pub fn body_of(mut pieces: mpsc::Receiver<Bytes>) -> Body {
    Body::from_stream(futures::stream::poll_fn(move |context| {
        pieces.poll_recv(context).map(|piece| piece.map(Ok::<Bytes, Infallible>))
    }))
}

/// The methods return `None` once the client is gone.
impl Outflow {
    pub(super) fn new(exchange: &Exchange, budget: &Budget) -> (Self, mpsc::Receiver<Bytes>) {
        let (sender, receiver) = mpsc::channel(1);
        (Self { sender, peer: exchange.head.extensions.get().cloned(), budget: budget.clone() }, receiver)
    }

    pub async fn closed(&self) {
        self.sender.closed().await;
    }

    /// Returns once the bytes have left memory, so that `share` can be given back.
    pub async fn send(&self, mut bytes: Bytes, share: &Share) -> Option<()> {
        while !bytes.is_empty() {
            self.send_whole(bytes.split_to(bytes.len().min(PIECE)), share).await?;
        }
        Some(())
    }

    pub async fn send_whole(&self, bytes: Bytes, share: &Share) -> Option<()> {
        let (_taken, taken) = oneshot::channel();
        let delivered = async {
            self.sender.send(Bytes::from_owner(Piece { bytes, _taken })).await.ok()?;
            taken.await.ok();
            Some(())
        };
        let is_in_the_way = async {
            sleep(STALL_LIMIT_IN_NEED).await;
            self.budget.wanted().await;
        };
        tokio::select! {
            biased;
            outcome = delivered => return outcome,
            () = is_in_the_way, if share.bytes() > super::budget::FREE_BYTES => {}
            () = sleep(STALL_LIMIT) => {}
        }
        // Ending the body would not do: the connection keeps what it cannot send.
        self.peer.iter().for_each(Peer::hang_up);
        None
    }
}
