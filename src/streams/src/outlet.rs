use bytes::Bytes;
use tokio::sync::mpsc;

use crate::{channels, spdy};

/// One stream towards the client. The methods return `None` once the client has gone.
pub struct Outlet {
    outgoing: mpsc::Sender<Bytes>,
    address: Address,
}

enum Address {
    Channel { number: u8, base64: bool },
    Spdy(spdy::StreamId),
}

impl Outlet {
    pub fn channel(outgoing: &mpsc::Sender<Bytes>, number: u8, base64: bool) -> Self {
        Self { outgoing: outgoing.clone(), address: Address::Channel { number, base64 } }
    }

    pub fn spdy(outgoing: &mpsc::Sender<Bytes>, stream: spdy::StreamId) -> Self {
        Self { outgoing: outgoing.clone(), address: Address::Spdy(stream) }
    }

    pub async fn send(&self, payload: &[u8]) -> Option<()> {
        let frame = match self.address {
            Address::Channel { number, base64 } => channels::encode(number, payload, base64),
            Address::Spdy(stream) => spdy::data(stream, payload),
        };
        self.outgoing.send(frame).await.ok()
    }

    /// A channel has no end of its own: it lasts as long as the connection.
    pub async fn finish(&self) -> Option<()> {
        match self.address {
            Address::Channel { .. } => Some(()),
            Address::Spdy(stream) => self.outgoing.send(spdy::finish(stream)).await.ok(),
        }
    }
}
