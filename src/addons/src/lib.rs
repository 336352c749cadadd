//! Ingress, load balancers, local volumes, metrics and the manifests folder. None needs a pod.

pub mod ingress;
pub mod load_balancer;
pub mod local_folders;
pub mod local_path;
pub mod manifests;
pub mod metrics;

use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Key, Resource};
use coracle_client::{Cache, Client, DeleteOptions, Request, Subscription, Verb};
use serde_json::Value;
use tokio::sync::Notify;

/// On the objects that an addon makes for itself.
const OWN_LABEL: &str = "coracle/addon";

/// Makes an addon's object if it is missing, so that edits last. Where the addon is off, removes it if it is ours.
async fn settle(client: &dyn Client, resource: &Arc<Resource>, mut object: Value, is_on: bool) -> anyhow::Result<()> {
    let key = Key::cluster(object["metadata"]["name"].text());
    object["metadata"]["labels"][OWN_LABEL] = "true".into();
    let request = match client.call(Request::new(resource, &key, Verb::Get)).await {
        Ok(stored) if !is_on && stored.meta.labels.contains_key(OWN_LABEL) => {
            Request::delete(resource, &stored.meta, DeleteOptions::default())
        }
        Err(error) if is_on && error.is_not_found() => Request::create(resource, object),
        _ => return Ok(()),
    };
    Ok(client.call(request).await.map(drop)?)
}

/// Notified at each change to one of the caches, for as long as the subscriptions live.
fn on_change(caches: &[&Arc<Cache>]) -> (Arc<Notify>, Vec<Subscription>) {
    let changed = Arc::new(Notify::new());
    let subscribe = |cache: &&Arc<Cache>| {
        let changed = changed.clone();
        cache.subscribe(move |_| changed.notify_one())
    };
    let subscriptions = caches.iter().map(subscribe).collect();
    (changed, subscriptions)
}
