//! gRPC over tonic: a [`Link`] to any server, a [`Channel`] to one on a Unix socket, and a server on such a socket.

mod authority;
mod channel;
mod link;
mod raw;
mod server;

pub use channel::{Channel, Error};
pub use link::Link;
pub use prost::Message;
pub use server::{Answer, decode, listen, serve};
pub use tonic::{Code, Status};

const MAX_MESSAGE: usize = 16 << 20;
