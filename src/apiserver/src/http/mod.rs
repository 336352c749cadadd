//! The HTTPS front. It turns requests into calls of the pipeline, and has no code for any one kind.

mod connect;
mod documents;
mod health;
mod input;
mod listener;
mod metrics;
mod negotiate;
mod objects;
mod query;
mod render;
mod route;
mod watch;

use std::sync::Arc;

use axum::body::Body;
use axum::extract::State;
use axum::http::request::Parts;
use axum::response::Response;
use coracle_api::{Status, User};
pub use listener::serve;
use query::Query;
use route::Route;

use crate::{Api, access};

/// A request whose sender is known and allowed.
struct Exchange {
    api: Arc<Api>,
    user: Arc<User>,
    route: Route,
    query: Query,
    head: Parts,
}

impl Exchange {
    fn header(&self, name: &str) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

async fn handle(State(api): State<Arc<Api>>, request: axum::extract::Request) -> Response {
    let answer = coracle_host::tasks::catch_panic(answer(api, request)).await;
    let mut response =
        answer.unwrap_or_else(|panic| Err(Status::internal(panic))).unwrap_or_else(|status| render::failure(&status));
    response.headers_mut().entry("cache-control").or_insert(axum::http::HeaderValue::from_static("no-cache, private"));
    response
}

async fn answer(api: Arc<Api>, request: axum::extract::Request) -> Result<Response, Status> {
    let (mut head, body) = request.into_parts();
    let query = Query::parse(head.uri.query().unwrap_or_default());
    let route = Route::parse(&head.method, head.uri.path(), &query)?;
    let user = head.extensions.get::<listener::Peer>().and_then(listener::Peer::user);
    let user = match (user, access::authentication::take_bearer_token(&mut head.headers)) {
        (None, Some(token)) => {
            let bearer = api.authenticate_token(&token, &api.config.access.audiences).await;
            Some(bearer.map_err(|_| Status::unauthorized())?.user.into())
        }
        (user, _) => user,
    };
    access::authorize(user.as_deref(), &route.attributes)?;
    dispatch(Exchange { api, user: user.unwrap_or_default(), route, query, head }, body).await
}

async fn dispatch(exchange: Exchange, body: Body) -> Result<Response, Status> {
    let attributes = &exchange.route.attributes;
    if !attributes.resource.is_empty() {
        return objects::serve(exchange, body).await;
    }
    if !matches!(attributes.verb.as_str(), "get" | "head") {
        return Err(Status::method_not_allowed());
    }
    let segments: Vec<_> = attributes.path.trim_matches('/').split('/').collect();
    match segments[..] {
        ["healthz" | "livez" | "readyz" | "metrics", ..] => health::serve(&exchange, &segments),
        _ => documents::serve(&exchange, &segments).await,
    }
}
