//! `kubectl get componentstatuses`, answered from the health of this process's own tasks.

use std::sync::Arc;

use axum::http::HeaderValue;
use axum::response::Response;
use coracle_api::{Object, Status};
use serde_json::json;

use super::render::Renderer;
use super::{Exchange, objects};
use crate::Api;
use crate::pipeline::Listing;

const DEPRECATION: &str = "299 - \"v1 ComponentStatus is deprecated in v1.19+\"";

pub(super) async fn serve(exchange: &Exchange) -> Result<Response, Status> {
    let (api, attributes) = (&exchange.api, &exchange.route.attributes);
    if !attributes.namespace.is_empty() || !attributes.subresource.is_empty() {
        return Err(Status::no_such_path());
    }
    let kind = api.registry.find("v1", "componentstatuses")?;
    let (renderer, filter) = (Renderer::new(exchange, &kind)?, objects::filter(exchange, &kind)?);
    let objects: Vec<_> = statuses(api).await.into_iter().filter(|status| filter.matches(status)).collect();
    let body = match attributes.verb.as_str() {
        "list" => renderer.list(&Listing {
            objects,
            revision: api.store.mirror.revision(),
            continue_token: None,
            remaining: None,
        }),
        "get" => renderer.object(objects.first().ok_or_else(|| Status::not_found(&kind.resource, &attributes.name))?),
        _ => return Err(Status::method_not_allowed()),
    };
    let mut response = renderer.pack(body).respond(200, exchange, Default::default());
    response.headers_mut().insert("warning", HeaderValue::from_static(DEPRECATION));
    Ok(response)
}

async fn statuses(api: &Api) -> [Arc<Object>; 3] {
    let tasks = api.tasks.health();
    // `leading` is a task that runs exactly when the component does.
    let problem = |leading: &str, suffix: &str| {
        if !tasks.iter().any(|(name, _)| name == leading) {
            return Some("it is not running in this server".to_owned());
        }
        let mut own = tasks.iter().filter(|(name, _)| name.ends_with(suffix));
        own.find_map(|(name, problem)| Some(format!("{name}: {}", problem.as_ref()?)))
    };
    let problems = [
        ("controller-manager", problem("deployment-controller", "-controller")),
        ("scheduler", problem("default-scheduler", "-scheduler")),
        ("etcd-0", api.store.backend.catch_up().await.err().map(|error| error.to_string())),
    ];
    problems.map(|(name, problem)| {
        let status = if problem.is_none() { "True" } else { "False" };
        let condition = json!({"type": "Healthy", "status": status, "message": problem.as_deref().unwrap_or("ok")});
        Object::from_value(&json!({"apiVersion": "v1", "kind": "ComponentStatus", "metadata": {"name": name}, "conditions": [condition]}))
    })
}
