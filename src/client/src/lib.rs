//! How components reach the API: the [`Client`] trait, the caches that they share, and the controller driver.

mod cache;
pub mod driver;
mod events;
mod node_api;
mod request;
mod snapshot;

use std::sync::Arc;

pub use cache::{Cache, Caches, Subscription};
use coracle_api::{Change, Object, Resource, Revision, Status};
pub use events::{Event, Recorder};
use futures::stream::BoxStream;
pub use node_api::{LogOptions, NodeApi};
pub use request::{DeleteOptions, Propagation, Request, Verb};
use serde_json::Value;
pub use snapshot::Snapshot;
use tokio::sync::watch;

/// Batches of changes. It ends with an error when the watcher has to list again.
pub type Changes = BoxStream<'static, Result<Vec<Change>, Status>>;

/// Every collection that can be watched, once, in the first version that discovery lists.
pub type Collections = Arc<[Arc<Resource>]>;

/// The API, as one identity sees it.
#[async_trait::async_trait]
pub trait Client: Send + Sync {
    /// Returns the object as the request left it.
    async fn call(&self, request: Request) -> Result<Arc<Object>, Status>;

    /// Lists across namespaces. `fields` is a field selector.
    async fn list(&self, resource: &Arc<Resource>, fields: &str) -> Result<(Vec<Arc<Object>>, Revision), Status>;

    async fn watch(&self, resource: &Arc<Resource>, fields: &str, after: Revision) -> Result<Changes, Status>;

    /// The present revision, and that of the last change to each of `resources`.
    async fn last_changes(&self, resources: &[&Arc<Resource>]) -> Result<(Revision, Vec<Revision>), Status>;

    /// Changes when kinds come or go.
    fn collections(&self) -> watch::Receiver<Collections>;

    /// The body that a GET brings from an API that another server provides, such as `metrics.k8s.io`.
    async fn get_aggregated(&self, path_and_query: &str) -> Result<Value, Status>;
}
