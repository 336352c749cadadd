//! Logs, exec, attach and port-forward. A pod is named by its namespace, its name and perhaps its UID.

use std::sync::Arc;

use axum::http::request::Parts;
use axum::response::Response;
use coracle_api::Status;
use coracle_client::LogOptions;
use coracle_host::session::Streams;
use coracle_streams::{Command, Logs, PortForward};

use super::link;
use super::routes::Query;
use crate::Kubelet;

fn uid_of(kubelet: &Kubelet, path: &[&str]) -> Result<String, Status> {
    let ([namespace, name] | [namespace, name, _]) = path else { return Err(Status::no_such_path()) };
    let pods = kubelet.pods();
    let mut named =
        pods.iter().map(|pod| pod.meta()).filter(|it| (&*it.key.namespace, &*it.key.name) == (namespace, name));
    let found = named.find(|meta| path.get(2).is_none_or(|uid| *uid == meta.uid));
    found
        .map(|meta| meta.uid.clone())
        .ok_or_else(|| Status::new(404, "NotFound", format!("pod {name:?} does not exist")))
}

pub async fn logs(
    kubelet: &Arc<Kubelet>,
    mut head: Parts,
    query: &Query,
    pod: &[&str],
    container: &str,
) -> Result<Response, Status> {
    let (uid, options) = (uid_of(kubelet, pod)?, LogOptions::parse(|name| query.first(name))?);
    let logs = Logs::negotiate(&mut head).await?;
    Ok(logs.serve(link(kubelet).logs(&uid, container, options).await?))
}

pub async fn command(
    kubelet: &Arc<Kubelet>,
    mut head: Parts,
    query: &Query,
    pod: &[&str],
    container: &str,
    is_exec: bool,
) -> Result<Response, Status> {
    let (uid, words) = (uid_of(kubelet, pod)?, Vec::from_iter(query.all("command").into_iter().map(String::from)));
    if is_exec && words.is_empty() {
        return Err(Status::bad_request("you must specify at least one command for the container"));
    }
    let [stdin, stdout, stderr, tty] = ["input", "output", "error", "tty"].map(|name| query.flag(name));
    let command = Command::negotiate(&mut head, Streams { stdin, stdout, stderr, tty }).await?;
    let session = match is_exec {
        true => link(kubelet).exec(&uid, container, words, command.streams).await?,
        false => link(kubelet).attach(&uid, container, command.streams).await?,
    };
    Ok(command.serve(session))
}

pub async fn port_forward(
    kubelet: &Arc<Kubelet>,
    mut head: Parts,
    query: &Query,
    pod: &[&str],
) -> Result<Response, Status> {
    let (node, uid) = (link(kubelet), uid_of(kubelet, pod)?);
    Ok(PortForward::negotiate(&mut head, &query.all("port")).await?.serve(move |port| {
        let (node, uid) = (node.clone(), uid.clone());
        async move { node.dial_pod(&uid, port).await }
    }))
}
