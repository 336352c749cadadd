//! The HTTPS front. It turns requests into calls of the pipeline, which are alike for every stored kind.

mod aggregated;
mod audited;
mod budget;
mod component_status;
mod connect;
mod documents;
mod door;
mod gate;
mod health;
mod input;
mod listener;
mod metrics;
mod negotiate;
mod objects;
mod outflow;
mod query;
mod render;
mod request_counts;
mod route;
mod watch;

use std::sync::Arc;

use axum::body::Body;
use axum::http::HeaderName;
use axum::http::request::Parts;
use axum::response::Response;
pub use budget::Budgets;
use coracle_api::{Status, User};
pub use door::Door;
pub use listener::serve;
use query::Query;
use route::Route;

use crate::Api;
use crate::access::authentication::service_account;

/// A request whose sender is known and allowed.
struct Exchange {
    api: Arc<Api>,
    user: Arc<User>,
    route: Route,
    query: Query,
    head: Parts,
}

impl Exchange {
    fn header(&self, name: HeaderName) -> &str {
        self.head.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

/// The rare routes are boxed, since every request pays for copying the largest.
async fn dispatch(exchange: Exchange, body: Body) -> Result<Response, Status> {
    let attributes = &exchange.route.attributes;
    // As it was sent: escapes could make a path that was not authorised as one about objects into one that is.
    let path = exchange.head.uri.path();
    if let Some(service) = exchange.api.remote_for(path.strip_prefix("/openapi/v3").unwrap_or(path)) {
        return Box::pin(aggregated::forward(exchange, &service, body)).await;
    } else if let Some((provider, rest)) = exchange.api.provider_for(&attributes.path) {
        return Box::pin(aggregated::provide(&exchange, &*provider, rest)).await;
    } else if exchange.route.api_version == "v1" && attributes.resource == "componentstatuses" {
        return Box::pin(component_status::serve(&exchange)).await;
    } else if !attributes.resource.is_empty() {
        return objects::serve(exchange, body).await;
    }
    if !matches!(attributes.verb.as_str(), "get" | "head") {
        return Err(Status::method_not_allowed());
    }
    let segments: Vec<_> = attributes.path.trim_matches('/').split('/').collect();
    match segments[..] {
        ["healthz" | "livez" | "readyz" | "metrics", ..] => health::serve(&exchange, &segments),
        [".well-known", "openid-configuration"] => {
            Ok(render::json(200, &service_account::issuer_document(&exchange.api)))
        }
        ["openid", "v1", "jwks"] => Ok(render::response(
            200,
            "application/jwk-set+json",
            service_account::key_set(&exchange.api).to_string().into(),
        )),
        _ => Box::pin(documents::serve(&exchange, &segments)).await,
    }
}
