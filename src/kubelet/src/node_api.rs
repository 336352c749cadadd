//! What the API server asks of the kubelet.

use bytes::Bytes;
use coracle_api::Status;
use coracle_client::{LogOptions, NodeApi};
use coracle_host::session::{Session, Streams};
use coracle_runtime::{ContainerState, SandboxState};
use futures::stream::BoxStream;
use tokio::sync::watch;

use crate::{Kubelet, logs};

impl Kubelet {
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
