//! Who may ask the kubelet what. The API server judges tokens and permissions.

use std::sync::Arc;

use axum::http::Method;
use axum::http::request::Parts;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::{Resource, Status, User};
use coracle_client::Request;
use serde_json::{Value, json};

use super::routes;
use crate::Kubelet;

#[derive(Clone)]
pub enum Caller {
    ApiServer,
    /// With the user that the connection's certificate proved, and until when.
    Remote(Option<Arc<(User, Timestamp)>>),
}

impl Caller {
    pub async fn check(&self, kubelet: &Kubelet, head: &Parts) -> Result<(), Status> {
        let Self::Remote(certified) = self else { return Ok(()) };
        let user = match certified.as_deref().filter(|(_, expiry)| time::now() <= *expiry) {
            Some((user, _)) => {
                json!({"username": user.name, "uid": user.uid, "groups": user.groups, "extra": user.extra})
            }
            None => bearer(kubelet, head).await?,
        };
        let (verb, subresources) = needs(head);
        for subresource in subresources {
            let node = &kubelet.config.node_name;
            let spec = json!({
                "user": user["username"], "uid": user["uid"], "groups": user["groups"], "extra": user["extra"],
                "resourceAttributes": {"verb": verb, "version": "v1", "resource": "nodes", "subresource": subresource, "name": node},
            });
            if review(kubelet, "authorization.k8s.io/v1", "subjectaccessreviews", spec).await?["allowed"].flag() {
                return Ok(());
            }
        }
        let (name, subresources) = (user["username"].text(), subresources.join(" "));
        let message = format!("Forbidden (user={name}, verb={verb}, resource=nodes, subresource(s)=[{subresources}])");
        Err(Status::new(403, "Forbidden", message))
    }
}

async fn review(kubelet: &Kubelet, api_version: &str, plural: &str, spec: Value) -> Result<Value, Status> {
    let request = Request::create(Resource::named(api_version, plural), json!({"metadata": {}, "spec": spec}));
    Ok(kubelet.client.call(request).await?.value()["status"].take())
}

async fn bearer(kubelet: &Kubelet, head: &Parts) -> Result<Value, Status> {
    let header = head.headers.get("authorization").and_then(|value| value.to_str().ok()?.trim().split_once(' '));
    let (_, token) =
        header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).ok_or_else(Status::unauthorized)?;
    let mut status = review(kubelet, "authentication.k8s.io/v1", "tokenreviews", json!({"token": token})).await?;
    if status["authenticated"].flag() { Ok(status["user"].take()) } else { Err(Status::unauthorized()) }
}

/// The verb, and the subresources of the Node of which one must be allowed.
fn needs(head: &Parts) -> (&'static str, &'static [&'static str]) {
    let first = routes::segments(&head.uri).first().copied().unwrap_or_default();
    let verb = match head.method {
        // A WebSocket opens with GET, yet those who may only read must not run commands.
        _ if matches!(first, "exec" | "attach" | "portForward") => "create",
        Method::GET | Method::HEAD => "get",
        Method::PUT => "update",
        Method::PATCH => "patch",
        Method::DELETE => "delete",
        _ => "create",
    };
    let subresources: &[&str] = match first {
        "pods" => &["pods", "proxy"],
        "healthz" => &["healthz", "proxy"],
        "configz" => &["configz", "proxy"],
        "stats" => &["stats"],
        "metrics" => &["metrics"],
        "logs" => &["log"],
        _ => &["proxy"],
    };
    (verb, subresources)
}
