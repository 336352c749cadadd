//! Runs the pods that are bound to a node, and reports on them and on the node.

mod admission;
mod eviction;
mod halt;
pub mod images;
mod logs;
mod machine;
mod node;
mod node_api;
mod pod;
mod pods;
mod qos;
pub mod server;
mod settings;
mod static_pods;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use coracle_api::View;
use coracle_api::types::core::v1::{Node, Pod};
use coracle_client::{Caches, Client, Recorder};
use coracle_host::tasks::Tasks;
use coracle_plugins::Plugins;
use coracle_runtime::{Features, Runtime};
pub use eviction::{Level, Signal, Threshold};
pub use machine::Space;
use parking_lot::Mutex;
pub use pod::{VolumeUsage, is_namespaced_sysctl};
pub use qos::CgroupDriver;
pub use settings::Settings;
use tokio::sync::watch;

pub struct Config {
    pub node_name: String,
    /// These two have an entry for each family, the main one first.
    pub node_addresses: watch::Receiver<Vec<IpAddr>>,
    pub pod_ranges: Vec<String>,
    pub external_addresses: Vec<IpAddr>,
    /// An agent's Node is made when it joins, and stays gone once it is deleted.
    pub creates_node: bool,
    /// Whether the API answers at the start. If not, static pods start without waiting for it.
    pub has_api: bool,
    pub cluster_dns: IpAddr,
    pub cluster_domain: String,
    /// For pods that use the host's resolvers.
    pub resolv_conf: PathBuf,
    /// Holds each pod's files, and the seccomp profiles.
    pub root: PathBuf,
    /// Gets the folders `pods` and `containers`.
    pub log_root: PathBuf,
    pub settings: Settings,
}

impl Config {
    fn addresses(&self) -> Vec<IpAddr> {
        self.node_addresses.borrow().clone()
    }
}

pub struct Kubelet {
    config: Config,
    client: Arc<dyn Client>,
    caches: Caches,
    runtime: Arc<dyn Runtime>,
    /// The runtime's, as they were at the start.
    features: Features,
    plugins: Arc<Plugins>,
    recorder: Recorder,
    tasks: Tasks,
    /// As last seen.
    node: Mutex<Option<View<Node>>>,
    pressure: Mutex<eviction::Pressure>,
    collector: images::Collector,
    static_pods: watch::Sender<Vec<View<Pod>>>,
    /// By the pod's UID.
    workers: Mutex<HashMap<String, pods::Handle>>,
    /// Changes when a pod has given up resources.
    freed: watch::Sender<()>,
    halt: halt::Halt,
}

impl Kubelet {
    /// Returns once the node is registered and Ready.
    pub async fn start(
        config: Config,
        client: Arc<dyn Client>,
        caches: &Caches,
        runtime: Arc<dyn Runtime>,
        tasks: &Tasks,
    ) -> anyhow::Result<Arc<Self>> {
        let recorder = Recorder::start(client.clone(), "kubelet", &config.node_name, tasks);
        coracle_host::files::create_folder(&config.root, 0o700)?;
        let for_plugins = coracle_plugins::Config {
            node_name: config.node_name.clone(),
            root: config.settings.plugin_root.clone(),
            state: config.root.clone(),
            pinning: config.settings.pinning.clone(),
        };
        let kubelet = Arc::new(Self {
            plugins: Plugins::load(for_plugins, client.clone(), tasks)?,
            features: runtime.features(),
            config,
            client,
            caches: caches.clone(),
            runtime,
            recorder,
            tasks: tasks.clone(),
            node: Mutex::default(),
            pressure: Mutex::default(),
            collector: images::Collector::default(),
            static_pods: watch::Sender::default(),
            workers: Mutex::default(),
            freed: watch::Sender::default(),
            halt: halt::Halt::default(),
        });
        node::register(&kubelet).await?;
        static_pods::start(&kubelet);
        let cache = pods::adopt(&kubelet).await;
        let (for_node, for_pods, for_eviction) = (kubelet.clone(), kubelet.clone(), kubelet.clone());
        tasks.spawn("node-status", move || node::keep_alive(for_node.clone()));
        tasks.spawn("kubelet", move || pods::run(for_pods.clone(), cache.clone()));
        let for_clock = kubelet.clone();
        tasks.spawn("clock", move || {
            let kubelet = for_clock.clone();
            async move { Ok(coracle_client::driver::clock::on_each_jump(|| kubelet.wake_workers()).await?) }
        });
        tasks.spawn_using_files("eviction", move || eviction::run(for_eviction.clone()));
        let (for_images, for_plugins) = (kubelet.clone(), kubelet.clone());
        kubelet.plugins.serve(move || for_plugins.holding_pods());
        tasks.spawn_using_files("image-collection", move || images::collect(for_images.clone()));
        Ok(kubelet)
    }
}
