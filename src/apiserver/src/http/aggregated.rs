//! Passes requests on to the servers and components that provide other group versions.

use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::response::Response;
use coracle_api::{Status, User};
use coracle_streams::proxy::{Forward, unreachable};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::listener::Peer;
use super::{Exchange, render};
use crate::extensions::aggregation::{ApiService, Provider};

const CONNECT_LIMIT: Duration = Duration::from_secs(10);
/// Until the head of the answer has come.
const ANSWER_LIMIT: Duration = Duration::from_secs(60);

pub(super) async fn forward(exchange: Exchange, service: &ApiService, body: Body) -> Result<Response, Status> {
    let Exchange { api, user, head, .. } = exchange;
    let socket = tokio::time::timeout(CONNECT_LIMIT, service.available()?.connect(&api)).await.map_err(unreachable)?;
    let socket = socket.map_err(|why| unreachable(format_args!("{why:#}")))?;
    let (path, client) = (head.uri.path().to_owned(), head.extensions.get::<Peer>().map(|peer| peer.address));
    let mut forward = Forward::new(head, body, &path, client)?;
    vouch(forward.request.headers_mut(), &user)
        .map_err(|why| Status::bad_request(format!("cannot pass the user on: {why}")))?;
    let response = tokio::time::timeout(ANSWER_LIMIT, forward.send(Box::new(socket))).await.map_err(unreachable)??;
    // A client would follow it with its credentials.
    if response.status().is_redirection() && response.headers().contains_key("location") {
        return Err(Status::new(502, "", "the backend attempted to redirect this request, which is not permitted"));
    }
    Ok(response)
}

/// Names the user, in place of whatever the client claimed.
fn vouch(headers: &mut HeaderMap, user: &User) -> Result<(), axum::http::Error> {
    for claimed in headers.keys().filter(|name| name.as_str().starts_with("x-remote-")).cloned().collect::<Vec<_>>() {
        headers.remove(claimed);
    }
    let extra = user.extra.iter().flat_map(|(key, values)| {
        values
            .iter()
            .map(move |value| (format!("x-remote-extra-{}", utf8_percent_encode(key, NON_ALPHANUMERIC)), value))
    });
    let groups = user.groups.iter().map(|group| ("x-remote-group".to_owned(), group));
    for (name, value) in [("x-remote-user".to_owned(), &user.name)].into_iter().chain(groups).chain(extra) {
        headers.append(HeaderName::try_from(name)?, HeaderValue::try_from(value)?);
    }
    Ok(())
}

pub(super) async fn provide(exchange: &Exchange, provider: &dyn Provider, path: &str) -> Result<Response, Status> {
    // An escaped slash would make the provider read the path otherwise than authorisation did.
    if exchange.head.uri.path().contains('%') {
        return Err(Status::no_such_path());
    } else if !matches!(exchange.route.attributes.verb.as_str(), "get" | "list") {
        return Err(Status::method_not_allowed());
    }
    Ok(render::json(200, &provider.answer(path, exchange.head.uri.query().unwrap_or_default()).await?))
}
