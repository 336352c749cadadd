//! The [`Client`] of components in this process: the pipeline with no TLS, HTTP or wire encoding.

use std::sync::Arc;

use coracle_api::{Change, Object, Resource, Revision, Status, User};
use coracle_client::{Changes, Client, Collections, Request};
use futures::StreamExt;
use serde_json::Value;
use tokio::sync::watch;

use crate::Api;
use crate::extensions::aggregation;
use crate::pipeline::{Caller, ListOptions, store_error};

pub struct LocalClient {
    api: Arc<Api>,
    user: Arc<User>,
    field_manager: String,
}

impl LocalClient {
    pub fn new(api: Arc<Api>, user: User, field_manager: &str) -> Self {
        Self { api, user: user.into(), field_manager: field_manager.to_owned() }
    }
}

#[async_trait::async_trait]
impl Client for LocalClient {
    async fn call(&self, request: Request) -> Result<Arc<Object>, Status> {
        let caller = Caller { user: self.user.clone(), field_manager: self.field_manager.clone(), ..Caller::default() };
        if let Some(service) = self.api.remote_of(&request.resource) {
            return service.call(&self.api, &caller, request).await;
        }
        Ok(self.api.call(&caller, request).await?.object)
    }

    async fn list(&self, resource: &Arc<Resource>, fields: &str) -> Result<(Vec<Arc<Object>>, Revision), Status> {
        // The watch brings its objects.
        if self.api.remote_of(resource).is_some() {
            return Ok((Vec::new(), 0));
        }
        let kind = self.api.registry.of(resource)?;
        let listing = self.api.list(&kind, &kind.filter("", "", fields)?, &ListOptions::default()).await?;
        Ok((listing.objects, listing.revision))
    }

    async fn watch(&self, resource: &Arc<Resource>, fields: &str, after: Revision) -> Result<Changes, Status> {
        if self.api.remote_of(resource).is_some() {
            return Ok(aggregation::follow(&self.api, resource));
        }
        let kind = self.api.registry.of(resource)?;
        let filter = kind.filter("", "", fields)?;
        let batches = futures::stream::try_unfold(
            self.api.store.mirror.watch(&kind.collection, after),
            |mut watcher| async move { Ok(Some((watcher.next().await.map_err(store_error)?, watcher))) },
        );
        let shared = Arc::new((self.api.clone(), kind, filter));
        let narrow = move |batch: Result<Vec<Change>, Status>| {
            let shared = shared.clone();
            async move {
                let (api, kind, filter) = &*shared;
                api.served_changes(kind, filter, &batch?).await
            }
        };
        Ok(batches.then(narrow).boxed())
    }

    async fn last_changes(&self, resources: &[&Arc<Resource>]) -> Result<(Revision, Vec<Revision>), Status> {
        let mirror = &self.api.store.mirror;
        let present = mirror.revision();
        // Another server's changes have no place among this one's revisions.
        let last = |resource: &&Arc<Resource>| match self.api.remote_of(resource) {
            Some(_) => Ok(0),
            None => Ok(mirror.last_change(&self.api.registry.of(resource)?.collection)),
        };
        Ok((present, resources.iter().map(last).collect::<Result<_, Status>>()?))
    }

    fn collections(&self) -> watch::Receiver<Collections> {
        self.api.registry.collections.subscribe()
    }

    async fn get_aggregated(&self, path_and_query: &str) -> Result<Value, Status> {
        self.api.get_aggregated(path_and_query).await
    }
}
