//! The protocols of `kubectl exec`, `attach`, `port-forward` and `logs`, and a reverse proxy.
//!
//! Each protocol has two steps. `negotiate` checks the request, so that nothing is started for one that is refused.
//! `serve` gives the response, and carries the streams once the connection has been upgraded.

mod channels;
pub mod client;
mod command;
mod connection;
mod logs;
mod outlet;
mod port_forward;
pub mod proxy;
mod spdy;

pub use command::Command;
pub use connection::is_upgrade;
pub use logs::Logs;
pub use port_forward::PortForward;
