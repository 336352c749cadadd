//! The subresources that a node answers: logs, exec, attach, port-forward and the proxies.

mod pod;
mod proxy;

use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use coracle_api::json::Json;
use coracle_api::{Key, Status};
use coracle_client::NodeApi;
use serde_json::Value;

use super::Exchange;
use crate::Api;
use crate::admission::Operation;
use crate::pipeline::{Call, Caller};
use crate::registry::Kind;

pub(super) fn is_stream(subresource: &str) -> bool {
    matches!(subresource, "log" | "exec" | "attach" | "portforward" | "proxy")
}

pub(super) async fn serve(exchange: Exchange, kind: &Kind, body: Body) -> Result<Response, Status> {
    let attributes = &exchange.route.attributes;
    if attributes.subresource == "proxy" && attributes.verb != "watch" {
        proxy::serve(exchange, kind, body).await
    } else if kind.resource.subresource(&attributes.subresource).is_some_and(|it| it.verbs.contains(&attributes.verb)) {
        pod::serve(exchange, kind).await
    } else {
        Err(Status::method_not_allowed())
    }
}

async fn read(exchange: &Exchange, kind: &Kind, key: Key) -> Result<Value, Status> {
    let call = Call { api: &exchange.api, caller: &Caller::server(), kind, key, subresource: "" };
    Ok(call.read().await?.value())
}

/// `options` are those of the subresource, such as `PodExecOptions`.
async fn admit(exchange: &Exchange, kind: &Kind, mut options: Value) -> Result<(), Status> {
    let Exchange { api, user, route, .. } = exchange;
    let caller = Caller { user: user.clone(), ..Caller::default() };
    let call = Call { api, caller: &caller, kind, key: route.key(), subresource: &route.attributes.subresource };
    call.review(Operation::Connect, None).admit(&mut options).await
}

fn node_named(api: &Api, name: &str) -> Result<Arc<dyn NodeApi>, Status> {
    let node = api.nodes.read().get(name).cloned();
    node.ok_or_else(|| Status::unavailable(format!("node {name:?} is not connected to this server")))
}

fn node_of(api: &Api, pod: &Value) -> Result<Arc<dyn NodeApi>, Status> {
    let unassigned =
        || Status::bad_request(format!("pod {} does not have a host assigned", pod["metadata"]["name"].text()));
    node_named(api, pod["spec"]["nodeName"].as_str().ok_or_else(unassigned)?)
}
