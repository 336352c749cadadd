//! The [`Client`] over HTTPS. It knows the built-in kinds only.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use coracle_api::json::Json;
use coracle_api::{Change, Key, Object, Resource, Revision, Status};
use coracle_client::{Changes, Client, Collections, DeleteOptions, Request, Verb};
use coracle_host::tasks::Tasks;
use coracle_host::tls::{Trust, client_config};
use futures::StreamExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::{Method, Response};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::connection::{Connection, body_of, lost, refusal};
use crate::kubeconfig::{self, Token};
use crate::protocol;

const REQUEST_LIMIT: Duration = Duration::from_secs(60);
/// Short enough to try another server before the node counts as dead.
const RENEWAL_LIMIT: Duration = Duration::from_secs(10);
const MAX_EVENT_BYTES: usize = 8 << 20;

pub struct Remote {
    /// Absent while no server answers. Requests then fail at once.
    pub(crate) connection: watch::Sender<Option<Connection>>,
    token: Option<Token>,
    /// It sees the cluster's network through the views that nodes have.
    is_agent: bool,
    collections: watch::Sender<Collections>,
}

#[derive(serde::Deserialize)]
struct List<'a> {
    metadata: Value,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

fn delete_body(options: &DeleteOptions) -> Value {
    let preconditions = json!({"uid": options.uid, "resourceVersion": options.revision.map(|it| it.to_string())});
    let policy = options.propagation.map(|policy| format!("{policy:?}"));
    json!({"gracePeriodSeconds": options.grace_seconds, "propagationPolicy": policy, "preconditions": preconditions})
}

fn with_query<'a>(path: &str, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    format!("{path}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
}

fn path_of(resource: &Resource, key: &Key, subresource: &str) -> String {
    let (root, scope) = (
        if resource.group.is_empty() { "api" } else { "apis" },
        if key.namespace.is_empty() { "" } else { "namespaces" },
    );
    let [namespace, name] = [&key.namespace, &key.name].map(|it| utf8_percent_encode(it, NON_ALPHANUMERIC).to_string());
    let steps = [root, &resource.group, &resource.version, scope, &namespace, &resource.plural, &name, subresource];
    steps.iter().filter(|step| !step.is_empty()).map(|step| format!("/{step}")).collect()
}

/// A node may list one named object, but only within its namespace.
fn collection_path(resource: &Resource, fields: &str) -> String {
    let namespace = fields.split(',').find_map(|term| term.strip_prefix("metadata.namespace=")).unwrap_or_default();
    path_of(resource, &Key::new(namespace, ""), "")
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

/// Takes the whole lines out of `pending`.
fn changes(pending: &mut Vec<u8>) -> Result<Vec<Change>, Status> {
    let rest = pending.split_off(pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1));
    if rest.len() > MAX_EVENT_BYTES {
        return Err(lost(format!("an event is larger than {MAX_EVENT_BYTES} bytes")));
    }
    let whole = std::mem::replace(pending, rest);
    whole
        .split(|byte| *byte == b'\n')
        .filter(|line| !line.is_empty())
        .filter_map(|line| change(line).transpose())
        .collect()
}

impl Remote {
    pub(crate) fn new(token: Option<Token>, is_agent: bool) -> Arc<Self> {
        let mut seen = std::collections::HashSet::new();
        let watchable = Resource::builtin().iter().filter(|it| it.allows("watch") && seen.insert(it.to_string()));
        let collections = watch::Sender::new(watchable.cloned().collect());
        Arc::new(Self { connection: watch::Sender::default(), token, is_agent, collections })
    }

    /// Returns once it is connected, and connects again whenever that ends.
    pub async fn from_kubeconfig(path: &Path, tasks: &Tasks) -> anyhow::Result<Arc<Self>> {
        let unusable = || format!("cannot use the kubeconfig {}", path.display());
        let (remote, path) = (Self::new(kubeconfig::read(path).with_context(unusable)?.token, false), path.to_owned());
        remote.connect(&path).await.with_context(unusable)?;
        let own = remote.clone();
        tasks.spawn("api-connection", move || {
            let (remote, path) = (own.clone(), path.clone());
            async move {
                loop {
                    if let Ok(connection) = remote.current() {
                        connection.ended.cancelled().await;
                    }
                    remote.connect(&path).await?;
                }
            }
        });
        Ok(remote)
    }

    /// The file is read each time, since its certificate is renewed.
    async fn connect(&self, path: &Path) -> anyhow::Result<()> {
        let config = kubeconfig::read(path)?;
        let identity = config.identity.as_ref().map(|(chain, key)| (&chain[..], &key[..]));
        let tls = client_config(config.authority.as_deref().map_or(Trust::Authorities(None), Trust::Only), identity)?;
        let connection = Connection::open(&config.server, tls).await.with_context(|| config.server.clone())?;
        self.connection.send_replace(Some(connection));
        Ok(())
    }

    pub(crate) fn current(&self) -> Result<Connection, Status> {
        let alive = self.connection.borrow().clone().filter(|connection| !connection.ended.is_cancelled());
        alive.ok_or_else(|| lost("no server answers"))
    }

    pub(crate) async fn connected(&self) {
        let is_alive = |now: &Option<Connection>| now.as_ref().is_some_and(|it| !it.ended.is_cancelled());
        self.connection.subscribe().wait_for(is_alive).await.ok();
    }

    async fn send(
        &self,
        via: &Connection,
        method: Method,
        path: &str,
        body: Option<(&str, Value)>,
    ) -> Result<Response<Incoming>, Status> {
        let token = match &self.token {
            Some(Token::Given(token)) => Some(token.clone()),
            Some(Token::File(path)) => Some(std::fs::read_to_string(path).map_err(lost)?),
            None => None,
        };
        let headers = token.map(|token| ("authorization", format!("Bearer {}", token.trim()))).into_iter();
        let headers = headers.chain(body.as_ref().map(|(kind, _)| ("content-type", (*kind).to_owned())));
        let head = headers.fold(via.request(method, path), |head, (name, value)| head.header(name, value));
        let outcome = via.send(head, body.map(|(_, body)| body.to_string()).unwrap_or_default()).await;
        // The certificate has expired or lost its authority. Connecting again brings a new one.
        outcome.inspect_err(|error| _ = (error.code == 401).then(|| via.ended.cancel()))
    }

    async fn exchange(&self, method: Method, path: &str, body: Option<(&str, Value)>) -> Result<bytes::Bytes, Status> {
        let (via, is_renewal) = (self.current()?, path.starts_with("/apis/coordination.k8s.io/"));
        let whole = async { body_of(self.send(&via, method, path, body).await?, usize::MAX).await };
        let outcome = tokio::time::timeout(if is_renewal { RENEWAL_LIMIT } else { REQUEST_LIMIT }, whole).await;
        let outcome = outcome.unwrap_or_else(|late| Err(lost(late)));
        // A server that answers but cannot write, such as one cut off from etcd, is no better than none.
        outcome.inspect_err(|error| _ = (is_renewal && error.code >= 500).then(|| via.ended.cancel()))
    }

    fn view_of(&self, resource: &Resource, fields: &str) -> Option<String> {
        let name = resource.to_string();
        (self.is_agent && fields.is_empty() && protocol::VIEWS.contains(&&*name))
            .then(|| format!("{}{name}", protocol::VIEW))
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
        let path = with_query(&path_of(&request.resource, &key, &request.subresource), query);
        Ok(Object::from_value(&serde_json::from_slice(&self.exchange(method, &path, body).await?).map_err(lost)?))
    }

    async fn list(&self, resource: &Arc<Resource>, fields: &str) -> Result<(Vec<Arc<Object>>, Revision), Status> {
        let plain = || with_query(&collection_path(resource, fields), [("fieldSelector", fields)]);
        let body = self.exchange(Method::GET, &self.view_of(resource, fields).unwrap_or_else(plain), None).await?;
        let list: List = serde_json::from_slice(&body).map_err(lost)?;
        // One at a time, since a whole list as a tree would take ten times its size.
        let complete = |item: &RawValue| {
            let mut item: Value = serde_json::from_str(item.get()).map_err(lost)?;
            item.or_set("apiVersion", &*resource.api_version);
            item.or_set("kind", &*resource.kind);
            Ok(Object::from_value(&item))
        };
        let objects = list.items.into_iter().flatten().map(complete).collect::<Result<_, Status>>()?;
        Ok((objects, list.metadata["resourceVersion"].text().parse().unwrap_or_default()))
    }

    async fn watch(&self, resource: &Arc<Resource>, fields: &str, after: Revision) -> Result<Changes, Status> {
        let (via, after) = (self.current()?, after.to_string());
        let path = match self.view_of(resource, fields) {
            Some(view) => with_query(&view, [("after", &*after)]),
            None => {
                let query = [("watch", "true"), ("fieldSelector", fields), ("resourceVersion", &after)];
                with_query(&collection_path(resource, fields), query)
            }
        };
        let (frames, mut pending) = (self.send(&via, Method::GET, &path, None).await?.into_data_stream(), Vec::new());
        let batches = frames.take_until(via.ended.cancelled_owned()).map(move |frame| {
            pending.extend(frame.map_err(lost)?);
            changes(&mut pending)
        });
        Ok(batches.chain(futures::stream::once(async { Err(lost("the watch has ended")) })).boxed())
    }

    async fn last_changes(&self, resources: &[&Arc<Resource>]) -> Result<(Revision, Vec<Revision>), Status> {
        let names = Vec::from_iter(resources.iter().map(ToString::to_string));
        let path = with_query(protocol::LAST_CHANGES, names.iter().map(|name| ("of", &**name)));
        serde_json::from_slice(&self.exchange(Method::GET, &path, None).await?).map_err(lost)
    }

    fn collections(&self) -> watch::Receiver<Collections> {
        self.collections.subscribe()
    }

    async fn get_aggregated(&self, path_and_query: &str) -> Result<Value, Status> {
        serde_json::from_slice(&self.exchange(Method::GET, path_and_query, None).await?).map_err(lost)
    }
}
