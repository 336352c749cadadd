//! A connection that a node opens and a server then uses, so that nodes need no address that servers can reach.
//!
//! After an HTTP upgrade it carries HTTP/2 with the server as the client. Each CONNECT stream is one call of the
//! [`NodeApi`](coracle_client::NodeApi): a frame with the call, a frame with its outcome, and then what it carries.

mod frames;
mod node_end;
mod server_end;

use std::net::SocketAddr;

use coracle_api::Status;
use coracle_api::time::Timestamp;
pub use node_end::{Credentials, NodeEnd};
use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use server_end::{Link, Tunnel};

const MAX_STREAMS: u32 = 1000;
const STREAM_WINDOW: u32 = 256 << 10;
/// Many streams may stall before the others notice.
const CONNECTION_WINDOW: u32 = 64 << 20;

#[derive(Serialize, Deserialize)]
enum Call {
    Ping,
    Logs {
        pod: String,
        container: String,
        switches: [bool; 3],
        since: Option<Timestamp>,
        limits: [Option<usize>; 2],
    },
    /// With no command it attaches.
    Run {
        pod: String,
        container: String,
        command: Option<Vec<String>>,
        streams: [bool; 4],
    },
    DialPod {
        pod: String,
        port: u16,
    },
    Dial(SocketAddr),
    DialKubelet,
    Ask {
        service: String,
        request: Value,
    },
}

/// The error is a status's code, reason and message.
type Outcome = Result<Value, (u16, String, String)>;

/// What a node does for its servers beside the kubelet's work.
#[async_trait::async_trait]
pub trait Services: Send + Sync {
    async fn ask(&self, service: &str, request: Value) -> Result<Value, Status>;
}
