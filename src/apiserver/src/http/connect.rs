//! The subresources that the pod's node answers: logs, exec and attach.

use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{FromRequestParts, WebSocketUpgrade};
use axum::response::Response;
use coracle_api::json::Json;
use coracle_api::{Status, time};
use coracle_client::{LogOptions, NodeApi};
use coracle_host::session::{Session, Streams};
use coracle_streams::Channels;
use futures::StreamExt;
use serde_json::{Value, json};

use super::{Exchange, Query, render};
use crate::admission::Operation;
use crate::pipeline::{Call, Caller, not_supported};
use crate::registry::Kind;

pub(super) fn is_stream(subresource: &str) -> bool {
    matches!(subresource, "log" | "exec" | "attach" | "portforward" | "proxy")
}

pub(super) async fn serve(mut exchange: Exchange, kind: &Kind) -> Result<Response, Status> {
    let upgrade = WebSocketUpgrade::from_request_parts(&mut exchange.head, &()).await;
    let Exchange { api, query, route, user, .. } = &exchange;
    let subresource = route.attributes.subresource.as_str();
    if matches!(subresource, "portforward" | "proxy") {
        return Err(not_supported(&format!("{}/{subresource}", kind.resource)));
    } else if !kind.resource.subresource(subresource).is_some_and(|part| part.verbs.contains(&route.attributes.verb)) {
        return Err(Status::method_not_allowed());
    }
    let caller = Caller { user: user.clone(), ..Caller::default() };
    let call = Call { api, caller: &caller, kind, key: route.key(), subresource };
    let pod = call.read().await?.value();
    let (uid, container) = (pod["metadata"]["uid"].text(), container(&pod, query.text("container"))?);

    if subresource == "log" {
        let options = log_options(query)?;
        let lines = match pod["spec"].get("nodeName") {
            Some(_) => node_of(&exchange, &pod)?.logs(uid, container, options).await?,
            None => futures::stream::empty().boxed(),
        };
        return Ok(render::response(200, "text/plain", Body::from_stream(lines.map(Ok::<_, Infallible>))));
    }
    let streams = Streams {
        stdin: query.flag("stdin"),
        stdout: query.flag("stdout"),
        stderr: query.flag("stderr"),
        tty: query.flag("tty"),
    };
    let command: Vec<_> = query.all("command").map(str::to_owned).collect();
    if !(streams.stdin || streams.stdout || streams.stderr) {
        return Err(Status::bad_request("you must specify at least 1 of stdin, stdout, stderr"));
    } else if subresource == "exec" && command.is_empty() {
        return Err(Status::bad_request("you must specify at least one command for the container"));
    }
    let mut options = json!({"container": container, "command": command, "stdin": streams.stdin, "stdout": streams.stdout, "stderr": streams.stderr, "tty": streams.tty});
    call.review(Operation::Connect, None).admit(&mut options).await?;
    let node = node_of(&exchange, &pod)?;
    let refusal = |_| {
        Status::bad_request(
            "Upgrade request required: use WebSocket, as kubectl 1.30 and later do; SPDY is not supported",
        )
    };
    let channels = Channels::negotiate(upgrade.map_err(refusal)?)?;
    let session = match subresource {
        "exec" => node.exec(uid, container, command, streams).await,
        _ => node.attach(uid, container, streams).await,
    };
    // kubectl takes a refused upgrade for an old server and hides the cause, so the failure goes through the stream.
    Ok(channels.serve(session.unwrap_or_else(|refusal| Session::failed(refusal.message)), streams))
}

fn container<'a>(pod: &'a Value, asked: &str) -> Result<&'a str, Status> {
    let (spec, pod_name) = (&pod["spec"], pod["metadata"]["name"].text());
    let all = ["containers", "initContainers", "ephemeralContainers"].into_iter().flat_map(|list| spec[list].items());
    let names: Vec<_> = all.map(|container| container["name"].text()).collect();
    match asked {
        "" if spec["containers"].items().len() == 1 => Ok(names[0]),
        "" => Err(Status::bad_request(format!(
            "a container name must be specified for pod {pod_name}, choose one of: [{}]",
            names.join(" ")
        ))),
        _ => names
            .into_iter()
            .find(|name| *name == asked)
            .ok_or_else(|| Status::bad_request(format!("container {asked} is not valid for pod {pod_name}"))),
    }
}

fn node_of(exchange: &Exchange, pod: &Value) -> Result<Arc<dyn NodeApi>, Status> {
    let unassigned =
        || Status::bad_request(format!("pod {} does not have a host assigned", pod["metadata"]["name"].text()));
    let name = pod["spec"]["nodeName"].as_str().ok_or_else(unassigned)?;
    exchange
        .api
        .nodes
        .read()
        .get(name)
        .cloned()
        .ok_or_else(|| Status::unavailable(format!("node {name:?} is not connected to this server")))
}

fn log_options(query: &Query) -> Result<LogOptions, Status> {
    let since = match (query.number::<u32>("sinceSeconds")?, query.text("sinceTime")) {
        (seconds, "") => seconds.map(|seconds| time::after(time::now(), -i64::from(seconds))),
        (None, text) => {
            Some(time::parse(text).ok_or_else(|| Status::bad_request("sinceTime must be an RFC 3339 time"))?)
        }
        _ => return Err(Status::bad_request("at most one of `sinceTime` or `sinceSeconds` may be specified")),
    };
    Ok(LogOptions {
        follow: query.flag("follow"),
        previous: query.flag("previous"),
        timestamps: query.flag("timestamps"),
        tail_lines: query.number("tailLines")?,
        limit_bytes: query.number("limitBytes")?,
        since,
    })
}
