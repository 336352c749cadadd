//! What the daemon and a supervisor say to each other. A supervisor outlives upgrades of the daemon,
//! so a daemon must speak every [`VERSION`] that has been released.
//!
//! A frame is a channel byte, a big-endian 32-bit length and the payload. A connection starts with one [`Request`].

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{ContainerState, Propagation, Rotation, SandboxConfig};

pub const VERSION: u32 = 1;
pub const SOCKET: &str = "supervisor.sock";
pub const MAX_FRAME: usize = 1 << 20;

/// Carries a [`Request`] or a [`Report`] in JSON.
pub const CONTROL: u8 = 3;
/// An empty frame closes the input.
pub const STDIN: u8 = 0;
pub const STDOUT: u8 = 1;
pub const STDERR: u8 = 2;
/// Columns and rows, big-endian 16 bits each.
pub const RESIZE: u8 = 4;

/// The supervisor's argument.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub config: SandboxConfig,
    /// The host's id for the pod's root, if it has users of its own.
    pub first_id: Option<u32>,
    pub holder_cgroup: String,
}

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Answered with a report now and after every change.
    Watch,
    Start(Box<Start>),
    Stop {
        container: String,
        kill: bool,
    },
    Forget {
        container: String,
    },
    /// The connection then carries the container's streams, and a last report when it exits.
    Attach {
        container: String,
    },
}

/// The container's folder has its OCI `config.json`.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub state: ContainerState,
    /// Lowest first.
    pub layers: Vec<PathBuf>,
    /// Made if the image lacks it.
    pub working_dir: PathBuf,
    /// The mounts that are the pod's volumes, by their place in the container.
    pub volumes: Vec<(PathBuf, Propagation)>,
    /// Its folder in one hierarchy.
    pub cgroup: PathBuf,
    pub rotation: Rotation,
    pub oom_file: PathBuf,
    pub oom_score_adjust: i32,
    pub stop_signal: i32,
    pub stdin: bool,
    pub stdin_once: bool,
    pub tty: bool,
}

/// The answer to every request.
#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub version: u32,
    pub pid: u32,
    /// The process that has the pod's PID and user namespaces, if it has either.
    pub holder: Option<i32>,
    /// Rises with every change, so that reports from different connections can be put in order.
    pub sequence: u64,
    pub error: Option<String>,
    pub containers: Vec<ContainerState>,
}

pub fn frame(channel: u8, payload: &[u8]) -> Vec<u8> {
    [&[channel][..], &(payload.len() as u32).to_be_bytes(), payload].concat()
}

pub fn control_frame(message: &impl Serialize) -> Vec<u8> {
    frame(CONTROL, &serde_json::to_vec(message).unwrap_or_default())
}

/// Takes the first frame out of `buffer`, once all of it is there.
pub fn take_frame(buffer: &mut Vec<u8>) -> Option<(u8, Vec<u8>)> {
    let ([channel, length @ ..], rest) = buffer.split_first_chunk::<5>()?;
    let (channel, payload) = (*channel, rest.get(..u32::from_be_bytes(*length) as usize)?.to_vec());
    buffer.drain(..5 + payload.len());
    Some((channel, payload))
}
