use std::net::IpAddr;
use std::path::PathBuf;

use coracle_image::Image;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SandboxConfig {
    pub id: String,
    pub hostname: String,
    pub host_network: bool,
    pub host_pid: bool,
    pub host_ipc: bool,
    /// The pod's cgroup, relative to the root of the hierarchy. Containers get theirs beneath it.
    pub cgroup: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SandboxState {
    pub running: bool,
    /// It was set up and has not been stopped, though it may have died.
    pub needs_stopping: bool,
    /// How often it has been started.
    pub generation: u32,
    /// Absent on the host's network, and once the sandbox is stopped.
    pub address: Option<IpAddr>,
    /// Oldest first.
    pub containers: Vec<ContainerState>,
}

/// What the kubelet wants back with a container's state, even after a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerLabels {
    pub name: String,
    /// The restart count.
    pub attempt: u32,
    /// How many attempts in a row before this one ended soon after they began.
    pub quick_exits: u32,
    /// As the pod's spec wrote it.
    pub image: String,
    pub image_id: String,
}

/// Supervisors of earlier releases send and store this, so fields may be added but never changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub id: String,
    pub labels: ContainerLabels,
    pub sandbox_generation: u32,
    pub log: PathBuf,
    pub started: Timestamp,
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exit {
    pub code: i32,
    pub at: Timestamp,
    /// `Completed`, `Error`, `OOMKilled`, `StartError` or `Unknown`.
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug)]
pub struct ContainerConfig {
    pub labels: ContainerLabels,
    pub image: Image,
    /// When empty, the image's.
    pub command: Vec<String>,
    pub args: Vec<String>,
    pub working_dir: String,
    /// Added to the image's.
    pub env: Vec<(String, String)>,
    pub mounts: Vec<Mount>,
    pub limits: Limits,
    pub oom_score_adjust: i32,
    pub security: Security,
    pub stdin: bool,
    /// Close the input when the first attached client does.
    pub stdin_once: bool,
    pub tty: bool,
    pub log: PathBuf,
}

#[derive(Clone, Debug)]
pub struct Mount {
    pub host: PathBuf,
    pub container: PathBuf,
    pub read_only: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Limits {
    pub cpu_request_millis: i64,
    pub cpu_limit_millis: Option<i64>,
    pub memory_bytes: Option<i64>,
}

#[derive(Clone, Debug, Default)]
pub struct Security {
    /// When absent, the image's.
    pub user: Option<u32>,
    pub group: Option<u32>,
    pub extra_groups: Vec<u32>,
    /// Names such as `NET_ADMIN`, or `ALL`.
    pub add_capabilities: Vec<String>,
    pub drop_capabilities: Vec<String>,
    pub read_only_root: bool,
    pub no_new_privileges: bool,
}
