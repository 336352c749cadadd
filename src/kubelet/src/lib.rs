//! Runs the pods that are bound to a node, and reports on them and on the node.

mod logs;
mod node;
mod pod;
mod pods;
mod qos;

use std::collections::HashMap;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use coracle_api::Status;
use coracle_client::{Caches, Client, LogOptions, NodeApi, Recorder};
use coracle_host::session::{Session, Streams};
use coracle_host::tasks::Tasks;
use coracle_runtime::{ContainerState, Runtime, SandboxState};
use futures::stream::BoxStream;
use parking_lot::Mutex;
use tokio::sync::watch;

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

    /// The attempts of one container, newest first, and the sandbox that they are in.
    fn attempts(&self, pod: &str, container: &str) -> (Vec<ContainerState>, Option<watch::Receiver<SandboxState>>) {
        let sandbox = self.workers.lock().get(pod).map(|worker| worker.sandbox.clone());
        let all = sandbox.as_ref().map(|sandbox| sandbox.borrow().containers.clone()).unwrap_or_default();
        (all.into_iter().rev().filter(|state| state.labels.name == container).collect(), sandbox)
    }

    fn running(&self, pod: &str, container: &str) -> Result<String, Status> {
        let running = self.attempts(pod, container).0.into_iter().find(|state| state.exit.is_none());
        running
            .map(|state| state.id)
            .ok_or_else(|| Status::bad_request(format!("container not found ({container:?}): it is not running")))
    }
}

fn failure(error: anyhow::Error) -> Status {
    Status::internal(format!("{error:#}"))
}

#[async_trait::async_trait]
impl NodeApi for Kubelet {
    async fn logs(&self, pod: &str, container: &str, options: LogOptions) -> Result<BoxStream<'static, Bytes>, Status> {
        let (mut attempts, sandbox) = self.attempts(pod, container);
        // One that has exited and waits to restart is both the current and the previous.
        if options.previous {
            attempts.retain(|state| state.exit.is_some());
        }
        match attempts.into_iter().next().zip(sandbox) {
            Some((state, sandbox)) => logs::stream(state, sandbox, options).await.map_err(failure),
            None if options.previous => {
                Err(Status::bad_request(format!("previous terminated container {container:?} not found")))
            }
            None => Err(Status::bad_request(format!(
                "container {container:?} is waiting to start; `kubectl describe pod` tells why"
            ))),
        }
    }

    async fn exec(
        &self,
        pod: &str,
        container: &str,
        command: Vec<String>,
        streams: Streams,
    ) -> Result<Session, Status> {
        self.runtime.exec(pod, &self.running(pod, container)?, command, streams).await.map_err(failure)
    }

    async fn attach(&self, pod: &str, container: &str, _: Streams) -> Result<Session, Status> {
        self.runtime.attach(pod, &self.running(pod, container)?).await.map_err(failure)
    }
}
