//! What an operator may change about the kubelet.

use std::path::PathBuf;
use std::time::Duration;

use coracle_api::Labels;
use coracle_api::pod::Amounts;
use coracle_runtime::Rotation;
use serde_json::Value;

use crate::eviction::Threshold;
use crate::qos::CgroupDriver;

#[derive(Clone)]
pub struct Settings {
    /// Of its HTTPS API.
    pub port: u16,
    pub cgroup_driver: CgroupDriver,
    pub max_pods: i64,
    pub pod_max_pids: Option<i64>,
    /// What pods cannot have.
    pub reserved: Amounts,
    pub eviction_thresholds: Vec<Threshold>,
    /// The most that a pod gets to stop when a soft threshold evicts it.
    pub soft_eviction_grace_seconds: i64,
    /// How long a pressure condition outlasts its cause.
    pub pressure_transition: Duration,
    /// Percentages of the disk.
    pub image_gc_high_threshold: u32,
    pub image_gc_low_threshold: u32,
    pub log_rotation: Rotation,
    /// Where plug-ins find the kubelet.
    pub plugin_root: PathBuf,
    /// For the `static` CPU policy.
    pub pinning: Option<coracle_plugins::cpus::Settings>,
    /// Names, or prefixes that end in `*`.
    pub allowed_unsafe_sysctls: Vec<String>,
    /// Whether a pod that names no profile gets the runtime's.
    pub seccomp_default: bool,
    pub apparmor_default: bool,
    pub manifest_folder: PathBuf,
    pub manifest_url: Option<String>,
    pub manifest_url_headers: Vec<(String, String)>,
    pub manifest_url_period: Duration,
    /// These two are set when the node is first registered.
    pub node_labels: Labels,
    pub node_taints: Vec<Value>,
}

impl Settings {
    /// That a new Node gets.
    pub fn labels_of(&self, node: &str) -> Labels {
        let mut labels = self.node_labels.clone();
        labels.insert("kubernetes.io/hostname".into(), node.into());
        for prefix in ["kubernetes.io", "beta.kubernetes.io"] {
            labels.insert(format!("{prefix}/os"), "linux".into());
            labels.insert(format!("{prefix}/arch"), coracle_api::architecture().into());
        }
        labels
    }

    pub fn new(manifest_folder: PathBuf) -> Self {
        Self {
            port: 10250,
            cgroup_driver: CgroupDriver::Cgroupfs,
            max_pods: 110,
            soft_eviction_grace_seconds: 0,
            pod_max_pids: None,
            reserved: Amounts::new(),
            eviction_thresholds: Threshold::usual(),
            pressure_transition: Duration::from_secs(300),
            image_gc_high_threshold: 85,
            image_gc_low_threshold: 80,
            log_rotation: Rotation { max_bytes: 10 << 20, max_files: 5 },
            plugin_root: coracle_plugins::USUAL_ROOT.into(),
            pinning: None,
            allowed_unsafe_sysctls: Vec::new(),
            seccomp_default: false,
            apparmor_default: true,
            manifest_folder,
            manifest_url: None,
            manifest_url_headers: Vec::new(),
            manifest_url_period: Duration::from_secs(20),
            node_labels: Labels::new(),
            node_taints: Vec::new(),
        }
    }
}
