//! The [`Client`] of a component in another process than the server's. It knows the built-in kinds only.

mod kubeconfig;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use coracle_api::json::Json;
use coracle_api::{Change, Key, Object, Resource, Revision, Status};
use coracle_client::{Changes, Client, Collections, DeleteOptions, Request, Verb};
use coracle_host::tls::{Trust, client_config};
use futures::StreamExt;
use kubeconfig::Token;
use reqwest::{Method, RequestBuilder, Response, Url};
use serde_json::{Value, json};
use tokio::sync::watch;

const REQUEST_LIMIT: Duration = Duration::from_secs(60);
/// The server sends a bookmark every minute, so a longer silence means that the connection is dead.
const SILENCE_LIMIT: Duration = Duration::from_secs(150);
const MAX_EVENT_BYTES: usize = 8 << 20;

pub struct Remote {
    http: reqwest::Client,
    server: Url,
    token: Option<Token>,
    collections: watch::Sender<Collections>,
}

fn lost(error: impl Into<anyhow::Error>) -> Status {
    Status::unavailable(format!("cannot reach the API server: {:#}", error.into()))
}

fn refusal(code: u16, body: &Value) -> Status {
    let message = body["message"].as_str().map_or_else(|| format!("the server answered {code}"), str::to_owned);
    Status { details: body["details"].clone().into(), ..Status::new(code, body["reason"].text(), message) }
}

async fn body_of(response: Response) -> Result<Value, Status> {
    serde_json::from_slice(&response.bytes().await.map_err(lost)?).map_err(lost)
}

fn revision_of(object: &Value) -> Revision {
    object["metadata"]["resourceVersion"].text().parse().unwrap_or_default()
}

fn delete_body(options: &DeleteOptions) -> Value {
    let preconditions = json!({"uid": options.uid, "resourceVersion": options.revision.map(|it| it.to_string())});
    let policy = options.propagation.map(|policy| format!("{policy:?}"));
    json!({"gracePeriodSeconds": options.grace_seconds, "propagationPolicy": policy, "preconditions": preconditions})
}

impl Remote {
    pub fn from_kubeconfig(path: &Path) -> anyhow::Result<Self> {
        let connect = || {
            let config = kubeconfig::read(path)?;
            let identity = config.identity.as_ref().map(|(chain, key)| (&chain[..], &key[..]));
            let http = reqwest::Client::builder()
                .tls_backend_preconfigured(client_config(
                    config.authority.as_deref().map_or(Trust::Authorities(None), Trust::Only),
                    identity,
                )?)
                .dns_resolver(coracle_host::resolver::ForHttp)
                .read_timeout(SILENCE_LIMIT)
                .user_agent("coracle")
                .no_proxy();
            let mut seen = std::collections::HashSet::new();
            let watchable = Resource::builtin().iter().filter(|it| it.allows("watch") && seen.insert(it.to_string()));
            let collections = watch::Sender::new(watchable.cloned().collect());
            anyhow::Ok(Self { http: http.build()?, server: config.server.parse()?, token: config.token, collections })
        };
        connect().with_context(|| format!("cannot use the kubeconfig {}", path.display()))
    }

    fn url(&self, resource: &Resource, key: &Key, subresource: &str, query: &[(&str, &str)]) -> Url {
        let (mut url, root) = (self.server.clone(), if resource.group.is_empty() { "api" } else { "apis" });
        let scope = if key.namespace.is_empty() { "" } else { "namespaces" };
        let steps =
            [root, &resource.group, &resource.version, scope, &key.namespace, &resource.plural, &key.name, subresource];
        url.path_segments_mut()
            .map(|mut path| _ = path.pop_if_empty().extend(steps.iter().filter(|step| !step.is_empty())))
            .ok();
        url.query_pairs_mut().extend_pairs(query);
        url
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Status> {
        let request = match &self.token {
            Some(Token::Given(token)) => request.bearer_auth(token),
            Some(Token::File(path)) => request.bearer_auth(std::fs::read_to_string(path).map_err(lost)?.trim()),
            None => request,
        };
        let response = request.send().await.map_err(lost)?;
        match response.status().as_u16() {
            200..300 => Ok(response),
            code => Err(refusal(code, &body_of(response).await.unwrap_or_default())),
        }
    }

    async fn get(&self, url: Url) -> Result<Value, Status> {
        body_of(self.send(self.http.get(url).timeout(REQUEST_LIMIT)).await?).await
    }
}

/// `None` for a bookmark.
fn change(line: &[u8]) -> Result<Option<Change>, Status> {
    let event: Value = serde_json::from_slice(line).map_err(lost)?;
    match event["type"].text() {
        "BOOKMARK" => Ok(None),
        "ERROR" => Err(refusal(event["object"]["code"].int() as u16, &event["object"])),
        kind => {
            Ok(Some(Change { before: None, object: Object::from_value(&event["object"]), deleted: kind == "DELETED" }))
        }
    }
}

#[async_trait::async_trait]
impl Client for Remote {
    async fn call(&self, request: Request) -> Result<Arc<Object>, Status> {
        const JSON: &str = "application/json";
        let (mut key, mut query) = (request.key, Vec::new());
        let (method, body) = match request.verb {
            Verb::Get => (Method::GET, None),
            Verb::Create(object) => {
                if request.subresource.is_empty() {
                    key = key.sibling("");
                }
                (Method::POST, Some((JSON, object)))
            }
            Verb::Update(object) => (Method::PUT, Some((JSON, object))),
            Verb::Patch(kind, patch) => (Method::PATCH, Some((kind.media_type(), patch))),
            Verb::Apply { configuration, force } => {
                query.extend([("fieldManager", "coracle"), ("force", if force { "true" } else { "false" })]);
                (Method::PATCH, Some(("application/apply-patch+yaml", configuration)))
            }
            Verb::Delete(options) => (Method::DELETE, Some((JSON, delete_body(&options)))),
        };
        let mut builder = self.http.request(method, self.url(&request.resource, &key, &request.subresource, &query));
        if let Some((media_type, body)) = body {
            builder = builder.header("content-type", media_type).body(body.to_string());
        }
        Ok(Object::from_value(&body_of(self.send(builder.timeout(REQUEST_LIMIT)).await?).await?))
    }

    async fn list(&self, resource: &Arc<Resource>, fields: &str) -> Result<(Vec<Arc<Object>>, Revision), Status> {
        let mut list = self.get(self.url(resource, &Key::cluster(""), "", &[("fieldSelector", fields)])).await?;
        let complete = |item: &mut Value| {
            item.or_set("apiVersion", &*resource.api_version);
            item.or_set("kind", &*resource.kind);
            Object::from_value(item)
        };
        Ok((list.items_mut("items").iter_mut().map(complete).collect(), revision_of(&list)))
    }

    async fn watch(&self, resource: &Arc<Resource>, fields: &str, after: Revision) -> Result<Changes, Status> {
        let query = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("fieldSelector", fields),
            ("resourceVersion", &after.to_string()),
        ];
        let response = self.send(self.http.get(self.url(resource, &Key::cluster(""), "", &query))).await?;
        let next = |(mut response, mut pending): (Response, Vec<u8>)| async move {
            pending.extend(
                response.chunk().await.map_err(lost)?.ok_or_else(|| lost(anyhow::anyhow!("the watch has ended")))?,
            );
            let rest = pending.split_off(pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
            if rest.len() > MAX_EVENT_BYTES {
                return Err(lost(anyhow::anyhow!("an event is larger than {MAX_EVENT_BYTES} bytes")));
            }
            let lines = pending.split(|byte| *byte == b'\n').filter(|line| !line.is_empty());
            let changes = lines.filter_map(|line| change(line).transpose()).collect::<Result<_, _>>()?;
            Ok(Some((changes, (response, rest))))
        };
        Ok(futures::stream::try_unfold((response, Vec::new()), next).boxed())
    }

    async fn last_changes(&self, _: &[&Arc<Resource>]) -> Result<(Revision, Vec<Revision>), Status> {
        Err(Status::internal("only a component in the server's process can ask which writes it has yet to see"))
    }

    fn collections(&self) -> watch::Receiver<Collections> {
        self.collections.subscribe()
    }

    async fn get_aggregated(&self, path_and_query: &str) -> Result<Value, Status> {
        self.get(format!("{}{path_and_query}", self.server.as_str().trim_end_matches('/')).parse().map_err(lost)?).await
    }
}
