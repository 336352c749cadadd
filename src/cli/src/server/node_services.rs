//! The built-in services that need a hand on every node: local volumes and metrics.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use coracle_addons::local_folders;
use coracle_addons::local_path::Folders;
use coracle_addons::metrics::{self, Metrics};
use coracle_agents::Agents;
use coracle_api::Status;
use coracle_api::json::Json;
use coracle_apiserver::Provider;
use coracle_remote::tunnel::Services;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;

/// A node that takes longer is left out of the figures.
const METRICS_LIMIT: Duration = Duration::from_secs(5);

/// One node's side.
pub struct NodeServices {
    pub metrics: Metrics,
    pub volumes: PathBuf,
}

#[async_trait::async_trait]
impl Services for NodeServices {
    async fn ask(&self, service: &str, request: Value) -> Result<Value, Status> {
        let root = self.volumes.clone();
        let work = match service {
            "metrics" => return self.metrics.answer(request["path"].text(), request["query"].text()).await,
            "make-volume" => {
                spawn_blocking(move || Ok(serde_json::to_value(local_folders::make(&root, request["name"].text())?)?))
            }
            "remove-volume" => spawn_blocking(move || {
                local_folders::remove(&root, request["volume"].text(), request["path"].text().as_ref())
                    .map(|()| Value::Null)
            }),
            _ => return Err(Status::bad_request(format!("this node has no service {service:?}; upgrade it"))),
        };
        work.await.map_err(Status::internal)?.map_err(|why| Status::new(500, "InternalError", format!("{why:#}")))
    }
}

/// A server's side.
pub struct AllNodes {
    pub own: Option<(String, Arc<NodeServices>)>,
    pub agents: Arc<Agents>,
}

impl AllNodes {
    fn by_name(&self) -> BTreeMap<String, Arc<dyn Services>> {
        let others = self.agents.connected().into_iter().map(|(name, link)| (name, link as Arc<dyn Services>));
        others.chain(self.own.clone().map(|(name, own)| (name, own as _))).collect()
    }

    async fn ask(&self, node: &str, service: &str, request: Value) -> anyhow::Result<Value> {
        let found = self.by_name().remove(node).with_context(|| format!("the node {node} is not connected"))?;
        Ok(found.ask(service, request).await?)
    }
}

#[async_trait::async_trait]
impl Folders for AllNodes {
    async fn make(&self, node: &str, name: &str) -> anyhow::Result<PathBuf> {
        Ok(self.ask(node, "make-volume", json!({"name": name})).await?.text().into())
    }

    async fn remove(&self, node: &str, volume: &str, path: &Path) -> anyhow::Result<()> {
        self.ask(node, "remove-volume", json!({"volume": volume, "path": path.to_string_lossy()})).await.map(drop)
    }
}

#[async_trait::async_trait]
impl Provider for AllNodes {
    fn discovery(&self) -> Value {
        metrics::discovery()
    }

    /// Every node answers for itself and its pods.
    async fn answer(&self, path: &str, query: &str) -> Result<Value, Status> {
        if path.trim_matches('/').is_empty() {
            return Ok(metrics::discovery());
        }
        let nodes = self.by_name();
        let asked = nodes.values().map(|node| {
            tokio::time::timeout(METRICS_LIMIT, node.ask("metrics", json!({"path": path, "query": query})))
        });
        let mut answers: Vec<_> = futures::future::join_all(asked).await.into_iter().flatten().collect();
        answers.sort_by_key(|answer| answer.as_ref().err().map(|error| error.code));
        let mut answers = answers.into_iter();
        let mut merged = answers.next().unwrap_or_else(|| Err(Status::unavailable("no node answers")))?;
        if let Some(Value::Array(items)) = merged.get_mut("items") {
            items.extend(answers.flatten().flat_map(|other| other["items"].items().to_vec()));
            items.sort_by_cached_key(|item| ["namespace", "name"].map(|part| item["metadata"][part].text().to_owned()));
        }
        Ok(merged)
    }
}
