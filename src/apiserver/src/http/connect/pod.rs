//! A pod's logs, exec, attach and port-forward.

use axum::response::Response;
use coracle_api::Status;
use coracle_api::json::Json;
use coracle_client::LogOptions;
use coracle_host::session::Streams;
use coracle_streams::{Command, Logs, PortForward};
use futures::StreamExt;
use serde_json::{Value, json};

use super::{admit, node_of, read};
use crate::http::Exchange;
use crate::registry::Kind;

pub(super) async fn serve(exchange: Exchange, kind: &Kind) -> Result<Response, Status> {
    let pod = read(&exchange, kind, exchange.route.key()).await?;
    match exchange.route.attributes.subresource.as_str() {
        "log" => logs(exchange, &pod).await,
        "portforward" => port_forward(exchange, kind, &pod).await,
        _ => command(exchange, kind, &pod).await,
    }
}

async fn logs(Exchange { api, query, mut head, .. }: Exchange, pod: &Value) -> Result<Response, Status> {
    let options = LogOptions::parse(|name| query.all(name).next())?;
    let (container, logs) = (container(pod, query.text("container"))?, Logs::negotiate(&mut head).await?);
    Ok(logs.serve(match pod["spec"].get("nodeName") {
        Some(_) => node_of(&api, pod)?.logs(pod["metadata"]["uid"].text(), container, options).await?,
        None => futures::stream::empty().boxed(),
    }))
}

async fn port_forward(mut exchange: Exchange, kind: &Kind, pod: &Value) -> Result<Response, Status> {
    let forward = PortForward::negotiate(&mut exchange.head, &exchange.query.all("ports").collect::<Vec<_>>()).await?;
    admit(&exchange, kind, json!({"ports": forward.ports})).await?;
    let (node, uid) = (node_of(&exchange.api, pod)?, pod["metadata"]["uid"].text().to_owned());
    Ok(forward.serve(move |port| {
        let (node, uid) = (node.clone(), uid.clone());
        async move { node.dial_pod(&uid, port).await }
    }))
}

async fn command(mut exchange: Exchange, kind: &Kind, pod: &Value) -> Result<Response, Status> {
    let (query, is_exec) = (&exchange.query, exchange.route.attributes.subresource == "exec");
    let (uid, container) = (pod["metadata"]["uid"].text(), container(pod, query.text("container"))?);
    let [stdin, stdout, stderr, tty] = ["stdin", "stdout", "stderr", "tty"].map(|name| query.flag(name));
    let words: Vec<_> = query.all("command").map(str::to_owned).collect();
    let mut options = json!({"container": container, "stdin": stdin, "stdout": stdout, "stderr": stderr, "tty": tty});
    if is_exec && words.is_empty() {
        return Err(Status::bad_request("you must specify at least one command for the container"));
    } else if is_exec {
        options.put("command", json!(words));
    }
    admit(&exchange, kind, options).await?;
    let node = node_of(&exchange.api, pod)?;
    let command = Command::negotiate(&mut exchange.head, Streams { stdin, stdout, stderr, tty }).await?;
    let session = match is_exec {
        true => node.exec(uid, container, words, command.streams).await?,
        false => node.attach(uid, container, command.streams).await?,
    };
    Ok(command.serve(session))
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
