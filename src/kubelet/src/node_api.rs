//! What the API server asks of the kubelet.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use coracle_api::Status;
use coracle_api::json::Json;
use coracle_client::{LogOptions, NodeApi};
use coracle_host::session::{Input, Output, Session, Socket, Streams};
use coracle_runtime::{ContainerState, SandboxState};
use futures::stream::BoxStream;
use serde_json::Value;
use tokio::net::TcpStream;
use tokio::sync::watch;

use crate::pod::CONTAINER_LISTS;
use crate::{Kubelet, logs, server};

const CONNECT_LIMIT: Duration = Duration::from_secs(30);
const STATUS_LISTS: [&str; 3] = ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"];

pub struct Local(pub Arc<Kubelet>);

/// One container of a pod on this node.
struct Found {
    sandbox_id: String,
    sandbox: Option<watch::Receiver<SandboxState>>,
    /// Newest first.
    attempts: Vec<ContainerState>,
}

impl Local {
    fn find(&self, pod: &str, container: &str) -> Found {
        let sandbox_id = self.0.own_uid(pod);
        let sandbox = self.0.workers.lock().get(&sandbox_id).map(|worker| worker.sandbox.clone());
        let all = sandbox.as_ref().map(|sandbox| sandbox.borrow().containers.clone()).unwrap_or_default();
        Found {
            sandbox_id,
            sandbox,
            attempts: all.into_iter().rev().filter(|it| it.labels.name == container).collect(),
        }
    }

    /// The ids of the sandbox and the container.
    fn running(&self, pod: &str, container: &str) -> Result<(String, String), Status> {
        let Found { sandbox_id, attempts, .. } = self.find(pod, container);
        let running = attempts.into_iter().find(|state| state.exit.is_none()).map(|state| (sandbox_id, state.id));
        running.ok_or_else(|| Status::bad_request(format!("container not found ({container:?}): it is not running")))
    }

    /// Null if the pod is gone.
    fn pod(&self, sandbox_id: &str) -> Value {
        self.0.pods().iter().find(|pod| pod.meta().uid == sandbox_id).map(|pod| pod.object.value()).unwrap_or_default()
    }
}

/// The item of that name in one of the `lists` of `parent`.
fn named<'a>(parent: &'a Value, lists: [&str; 3], name: &str) -> &'a Value {
    lists.into_iter().flat_map(|list| parent[list].items()).find(|item| item["name"] == name).unwrap_or(&Value::Null)
}

pub fn failure(error: anyhow::Error) -> Status {
    Status::internal(format!("{error:#}"))
}

fn why_no_log(pod: &Value, container: &str, previous: bool) -> String {
    let which = format!("container {container:?} in pod {:?}", pod["metadata"]["name"].text());
    match named(&pod["status"], STATUS_LISTS, container)["state"]["waiting"]["reason"].text() {
        _ if previous => format!("previous terminated {which} not found"),
        "" => format!("{which} is not available"),
        "ErrImagePull" => format!("{which} is waiting to start: image can't be pulled"),
        "ImagePullBackOff" => format!("{which} is waiting to start: trying and failing to pull image"),
        reason => format!("{which} is waiting to start: {reason}"),
    }
}

async fn connect(attempt: impl Future<Output = anyhow::Result<Socket>>) -> Result<Socket, Status> {
    let timed_out = |_| Status::unavailable(format!("no answer within {CONNECT_LIMIT:?}"));
    let socket = tokio::time::timeout(CONNECT_LIMIT, attempt).await.map_err(timed_out)?;
    socket.map_err(|error| Status::unavailable(format!("{error:#}")))
}

/// A client that sends input gives it up when it closes it or goes. It is then detached, unless it `awaits_output`.
fn holding_input(Session { input, mut output }: Session, awaits_output: bool) -> Session {
    let (session, mut from_client, to_client) = Session::new();
    tokio::spawn(async move {
        let feed = async {
            while let Some(next) = from_client.recv().await.filter(|next| !matches!(next, Input::CloseStdin)) {
                input.send(next).await.ok();
            }
            input.send(Input::CloseStdin).await.ok();
            if awaits_output {
                to_client.closed().await;
            }
            to_client.send(Output::End(Ok(0))).await.ok();
        };
        let drain = async {
            while let Some(next) = output.recv().await {
                to_client.send(next).await.ok();
            }
        };
        tokio::select! {
            () = feed => {}
            () = drain => {}
        }
    });
    session
}

#[async_trait::async_trait]
impl NodeApi for Local {
    async fn logs(&self, pod: &str, container: &str, options: LogOptions) -> Result<BoxStream<'static, Bytes>, Status> {
        let Found { sandbox_id, sandbox, attempts } = self.find(pod, container);
        let pod = self.pod(&sandbox_id);
        // One that has exited and waits to restart is both the current and the previous.
        let current = named(&pod["status"], STATUS_LISTS, container)["state"]["terminated"]["containerID"].text();
        let is_previous = |state: &ContainerState| state.exit.is_some() && !current.ends_with(&state.id);
        match attempts.into_iter().find(|state| !options.previous || is_previous(state)).zip(sandbox) {
            Some((state, sandbox)) => logs::stream(state, sandbox, options).await.map_err(failure),
            None => Err(Status::bad_request(why_no_log(&pod, container, options.previous))),
        }
    }

    async fn exec(
        &self,
        pod: &str,
        container: &str,
        command: Vec<String>,
        streams: Streams,
    ) -> Result<Session, Status> {
        let (sandbox, id) = self.running(pod, container)?;
        self.0.runtime.exec(&sandbox, &id, command, streams).await.map_err(failure)
    }

    async fn attach(&self, pod: &str, container: &str, streams: Streams) -> Result<Session, Status> {
        let (sandbox, id) = self.running(pod, container)?;
        let (session, pod) =
            (self.0.runtime.attach(&sandbox, &id, streams).await.map_err(failure)?, self.pod(&sandbox));
        let spec = named(&pod["spec"], CONTAINER_LISTS, container);
        Ok(if streams.stdin && spec["stdin"].flag() {
            holding_input(session, spec["stdinOnce"].flag())
        } else {
            session
        })
    }

    async fn dial_pod(&self, pod: &str, port: u16) -> Result<Socket, Status> {
        connect(self.0.runtime.dial(&self.0.own_uid(pod), port)).await
    }

    async fn dial(&self, address: SocketAddr) -> Result<Socket, Status> {
        connect(async {
            let stream = TcpStream::connect(address).await.map_err(|error| anyhow::anyhow!("{address}: {error}"))?;
            stream.set_nodelay(true).ok();
            Ok(Box::new(stream) as Socket)
        })
        .await
    }

    async fn dial_kubelet(&self) -> Result<Socket, Status> {
        Ok(server::connect(&self.0))
    }
}
