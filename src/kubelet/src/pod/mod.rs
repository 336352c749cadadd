//! One pod's life on the node. `plan` and `status` are pure; `worker` does what they say.

mod actions;
mod container;
mod environment;
mod files;
mod plan;
mod probes;
mod situation;
mod status;
mod support;
#[cfg(test)]
mod tests;
mod volumes;
mod worker;

use coracle_api::View;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::Pod;
pub use files::Files;
pub use worker::{remove, work};

#[derive(Clone)]
pub struct Desired {
    pub pod: View<Pod>,
    /// The object is gone from the API.
    pub removed: bool,
}

/// Why a container, or under the empty name the sandbox, could not be started.
#[derive(Clone)]
pub struct Setback {
    reason: &'static str,
    message: String,
    failures: u32,
    retry_at: Timestamp,
}
