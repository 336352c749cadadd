use axum::body::Body;
use axum::http::request::Parts;
use axum::response::Response;
use coracle_api::{Status, User};

/// Paths that are not Kubernetes'. Their requests are audited, and the door itself decides who may pass.
#[async_trait::async_trait]
pub trait Door: Send + Sync {
    fn leads_to(&self, path: &str) -> bool;

    /// `user` is absent unless the request's credentials prove someone.
    async fn answer(&self, user: Option<&User>, head: Parts, body: Body) -> Result<Response, Status>;
}
