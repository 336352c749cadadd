//! What a planner needs and no cache holds.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Key, Resource, Status};
use serde_json::{Value, json};

use crate::{Client, Request, Verb};

const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub enum Question {
    /// The `scale` subresource of an object of any kind.
    Scale(Arc<Resource>, Key),
    /// A GET of a path and query in an API that another server provides, such as `metrics.k8s.io`.
    Aggregated(String),
    /// The `spec` of a SubjectAccessReview.
    Access(Value),
}

impl Question {
    /// Tells one question from another.
    pub fn path(&self) -> String {
        match self {
            Self::Scale(resource, key) => format!("{resource}/{key}/scale"),
            Self::Aggregated(path) => path.clone(),
            Self::Access(spec) => spec.to_string(),
        }
    }

    pub(super) async fn ask(&self, client: &dyn Client) -> Result<Value, Status> {
        let answer = async {
            match self {
                Self::Scale(resource, key) => {
                    Ok(client.call(Request::new(resource, key, Verb::Get).at("scale")).await?.value())
                }
                Self::Aggregated(path) => client.get_aggregated(path).await,
                Self::Access(spec) => {
                    let reviews = Resource::named("authorization.k8s.io/v1", "subjectaccessreviews");
                    Ok(client.call(Request::create(reviews, json!({"spec": spec}))).await?.value())
                }
            }
        };
        let late = |_| Err(Status::unavailable(format!("no answer within {PATIENCE:?}")));
        tokio::time::timeout(PATIENCE, answer).await.unwrap_or_else(late)
    }
}
