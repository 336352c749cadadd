//! Runs the pods that are bound to a node, and reports on them and on the node.

pub mod images;
mod logs;
mod node;
mod node_api;
mod pod;
mod pods;
mod qos;
pub mod server;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use coracle_client::{Caches, Client, Recorder};
use coracle_host::tasks::Tasks;
use coracle_runtime::Runtime;
use parking_lot::Mutex;

pub struct Config {
    pub node_name: String,
    pub node_address: IpAddr,
    pub pod_range: String,
    pub cluster_dns: IpAddr,
    pub cluster_domain: String,
    /// For pods that use the host's resolvers.
    pub resolv_conf: PathBuf,
    /// Holds each pod's files and logs.
    pub root: PathBuf,
}

pub struct Kubelet {
    config: Config,
    client: Arc<dyn Client>,
    caches: Caches,
    runtime: Arc<dyn Runtime>,
    recorder: Recorder,
    tasks: Tasks,
    /// By the pod's UID.
    workers: Mutex<HashMap<String, pods::Handle>>,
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
        let kubelet = Arc::new(Self {
            config,
            client,
            caches: caches.clone(),
            runtime,
            recorder,
            tasks: tasks.clone(),
            workers: Mutex::default(),
        });
        node::register(&kubelet).await?;
        let (for_node, for_pods, cache) = (kubelet.clone(), kubelet.clone(), pods::adopt(&kubelet).await);
        tasks.spawn("node-status", move || node::keep_alive(for_node.clone()));
        tasks.spawn("kubelet", move || pods::run(for_pods.clone(), cache.clone()));
        Ok(kubelet)
    }
}
