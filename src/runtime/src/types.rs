use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use coracle_host::files::DiskUsage;
use coracle_host::pod_network::HostPort;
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
    /// The containers see each other's processes.
    pub shared_pid: bool,
    /// The pod's users are none of the host's.
    pub own_users: bool,
    pub host_ports: Vec<HostPort>,
    /// By their paths under `/proc/sys`.
    pub sysctls: Vec<(PathBuf, String)>,
    /// The pod's cgroup, relative to the root of the hierarchy. Containers get theirs beneath it.
    pub cgroup: String,
    /// That of its RuntimeClass. Empty for the default.
    pub handler: String,
    #[serde(skip)]
    pub details: SandboxDetails,
}

/// What is needed only while a sandbox or a container is started.
#[derive(Clone, Debug, Default)]
pub struct SandboxDetails {
    pub namespace: String,
    pub name: String,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub former_addresses: Vec<IpAddr>,
    /// It holds the containers' logs.
    pub log_folder: PathBuf,
    pub resolv_conf: String,
    /// Whether a container is.
    pub privileged: bool,
    pub selinux: Option<SeLinux>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SeLinux {
    pub user: String,
    pub role: String,
    pub kind: String,
    pub level: String,
}

/// What not every runtime can do.
#[derive(Clone, Debug, Default)]
pub struct Features {
    /// The names that RuntimeClasses may have, if the runtime tells them.
    pub handlers: Vec<String>,
    pub recursive_read_only: bool,
    pub own_users: bool,
    pub only_given_groups: bool,
    pub selinux: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SandboxState {
    pub running: bool,
    /// It was set up and has not been stopped, though it may have died.
    pub needs_stopping: bool,
    /// How often it has been started.
    pub generation: u32,
    pub handler: String,
    /// One for each family. None on the host's network, and once the sandbox is stopped.
    pub addresses: Vec<IpAddr>,
    /// Oldest first.
    pub containers: Vec<ContainerState>,
}

impl SandboxState {
    /// The container with this id, unless it has exited.
    pub fn running_container(&self, id: &str) -> Option<&ContainerState> {
        self.containers.iter().find(|container| container.id == id && container.exit.is_none())
    }

    pub fn runs(&self, container: &str) -> bool {
        self.running_container(container).is_some()
    }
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
    /// As the daemon sees it.
    pub pid: i32,
    /// Absent if the runtime does not tell.
    pub user: Option<User>,
    pub exit: Option<Exit>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Exit {
    pub code: i32,
    pub at: Timestamp,
    /// Such as `Completed`, `Error`, `OOMKilled` or `StartError`.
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
    pub devices: Vec<Device>,
    /// Such as `vendor.example/gpu=0`.
    pub cdi_devices: Vec<String>,
    /// For the OCI runtime.
    pub annotations: BTreeMap<String, String>,
    /// The id of a container whose processes this one sees.
    pub target: Option<String>,
    pub limits: Limits,
    pub oom_score_adjust: i32,
    pub security: Security,
    pub stdin: bool,
    /// Close the input when the first attached client does.
    pub stdin_once: bool,
    pub tty: bool,
    pub log: PathBuf,
    pub rotation: Rotation,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rotation {
    pub max_bytes: u64,
    /// The current one included.
    pub max_files: u32,
}

#[derive(Clone, Debug, Default)]
pub struct Mount {
    pub host: PathBuf,
    pub container: PathBuf,
    pub read_only: bool,
    /// So is whatever is mounted beneath it.
    pub all_read_only: bool,
    pub propagation: Propagation,
    /// Its files get the container's SELinux label.
    pub relabel: bool,
}

/// Which way later mounts beneath a mount are passed on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Propagation {
    #[default]
    None,
    HostToContainer,
    Bidirectional,
}

#[derive(Clone, Debug)]
pub struct Device {
    pub host: PathBuf,
    pub container: PathBuf,
    pub read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub cpu_request_millis: i64,
    pub cpu_limit_millis: Option<i64>,
    pub memory_bytes: Option<i64>,
    pub pids: Option<i64>,
    /// A list such as `0-2,5`.
    pub cpus: Option<String>,
    /// Bytes by the size of a page. A size that is not listed gets none.
    pub huge_pages: Option<BTreeMap<i64, i64>>,
}

#[derive(Clone, Debug, Default)]
pub struct Security {
    /// When absent, the image's.
    pub user: Option<u32>,
    pub group: Option<u32>,
    pub extra_groups: Vec<u32>,
    /// The memberships in the image's `/etc/group` do not count.
    pub only_given_groups: bool,
    /// Names such as `NET_ADMIN`, or `ALL`.
    pub add_capabilities: Vec<String>,
    pub drop_capabilities: Vec<String>,
    pub privileged: bool,
    pub unmasked_proc: bool,
    pub read_only_root: bool,
    pub no_new_privileges: bool,
    /// A local profile is named by its file.
    pub seccomp: Profile,
    pub apparmor: Profile,
    pub selinux: Option<SeLinux>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Profile {
    #[default]
    Unconfined,
    RuntimeDefault,
    Local(String),
}

/// What a cgroup has consumed so far, or holds now.
#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu_nanos: u64,
    pub memory_bytes: u64,
    /// Without the cache that the kernel can readily drop.
    pub working_set_bytes: u64,
    pub rss_bytes: u64,
    pub cache_bytes: u64,
    /// Of a CPU limit: the periods so far, and those in which the limit was met.
    pub cpu_periods: u64,
    pub throttled_periods: u64,
    pub throttled_nanos: u64,
    pub page_faults: u64,
    pub major_page_faults: u64,
    pub processes: u64,
}

#[derive(Clone, Debug, Default)]
pub struct SandboxUsage {
    pub pod: Usage,
    /// Without loopback.
    pub interfaces: Vec<InterfaceUsage>,
    /// Those that run.
    pub containers: Vec<ContainerUsage>,
}

#[derive(Clone, Debug, Default)]
pub struct InterfaceUsage {
    pub name: String,
    pub received_bytes: u64,
    pub receive_errors: u64,
    pub sent_bytes: u64,
    pub send_errors: u64,
}

#[derive(Clone, Debug, Default)]
pub struct ContainerUsage {
    pub state: ContainerState,
    pub usage: Usage,
    /// What it has written to its root. Zero unless asked for.
    pub layer: DiskUsage,
}
