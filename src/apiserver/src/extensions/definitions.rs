//! Takes a CustomResourceDefinition through its life: gives it its names, and removes its objects before it goes.

use std::collections::BTreeSet;
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Resource, Status};
use coracle_client::{DeleteOptions, Request, Verb};
use coracle_custom::definition::{CLEANUP_FINALIZER, status};
use serde_json::json;

use super::aggregation::API_SERVICES;
use crate::Api;
use crate::pipeline::Caller;
use crate::registry::{DEFINITIONS, Defined, Kind};

const MANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";

fn definitions() -> &'static Arc<Resource> {
    Resource::named("apiextensions.k8s.io/v1", "customresourcedefinitions")
}

pub fn inputs(api: &Api) -> Vec<Arc<str>> {
    let all = api.registry.definitions();
    let terminating = all.iter().filter(|it| it.meta().deleted.is_some()).map(|it| it.meta().key.name.clone());
    terminating.chain([DEFINITIONS.into(), API_SERVICES.into()]).collect()
}

pub async fn reconcile(api: &Api) -> Result<(), Status> {
    let mut outcome = Ok(());
    for definition in api.registry.definitions().iter() {
        if definition.meta().deleted.is_some() {
            outcome = outcome.and(clean_up(api, definition).await);
        } else if !definition.is_settled {
            outcome = outcome.and(give_names(api, definition).await);
        }
    }
    publish_collections(api);
    outcome.and(register_groups(api).await)
}

async fn give_names(api: &Api, definition: &Defined) -> Result<(), Status> {
    let (all, mut written) = (api.registry.definitions(), definition.written());
    let rivals =
        all.iter().filter(|other| other.group == definition.group && other.meta().key != definition.meta().key);
    let next = status::next(&written, &rivals.map(|other| &other.accepted_names).collect::<Vec<_>>());
    if next == written["status"] {
        return Ok(());
    }
    written.put("status", next);
    api.write_as_server(Request::update(definitions(), written).at("status")).await
}

async fn clean_up(api: &Api, definition: &Arc<Defined>) -> Result<(), Status> {
    if !definition.meta().has_finalizer(CLEANUP_FINALIZER) {
        return Ok(());
    }
    if definition.is_established {
        let (kind, caller) = (Kind::custom(definition, definition.storage), Caller::server());
        let mut objects = api.store.mirror.all(&kind.collection, "");
        objects.retain(|object| object.meta.deleted.is_none());
        for batch in objects.chunks(64) {
            let requests = batch
                .iter()
                .map(|it| Request::new(&kind.resource, &it.meta.key, Verb::Delete(DeleteOptions::default())));
            let outcomes =
                futures::future::join_all(requests.map(|request| api.call_on(&kind, &caller, request))).await;
            outcomes.into_iter().filter_map(Result::err).find(|error| !error.is_not_found()).map_or(Ok(()), Err)?;
        }
        if api.store.mirror.count(&kind.collection) > 0 {
            return Ok(());
        }
    }
    let mut written = definition.written();
    let others = definition.meta().finalizers.iter().filter(|name| *name != CLEANUP_FINALIZER);
    written["metadata"].put("finalizers", others.cloned().collect());
    api.write_as_server(Request::update(definitions(), written)).await
}

/// Tells the controllers that follow every kind.
pub fn publish_collections(api: &Api) {
    // Under the channel's lock, so that an older answer cannot overwrite a newer one.
    api.registry.collections.send_if_modified(|before| {
        let mut all =
            Vec::from_iter(api.registry.all().iter().map(|it| (it.collection.to_string(), it.resource.clone())));
        all.retain(|(_, resource)| api.remote_of(resource).is_none());
        let remote = api.remote_resources().into_iter().filter(|resource| resource.allows("list"));
        all.extend(remote.map(|resource| (resource.to_string(), resource)));
        let mut seen = BTreeSet::new();
        all.retain(|(collection, resource)| resource.allows("watch") && seen.insert(collection.clone()));
        let now: Arc<[_]> = all.into_iter().map(|(_, resource)| resource).collect();
        let is_same =
            before.len() == now.len() && before.iter().zip(now.iter()).all(|(one, other)| Arc::ptr_eq(one, other));
        *before = now;
        !is_same
    });
}

/// Keeps a local APIService for each version that definitions serve.
async fn register_groups(api: &Api) -> Result<(), Status> {
    let (services, all) = (Resource::named("apiregistration.k8s.io/v1", "apiservices"), api.registry.all());
    let custom = all.iter().filter(|kind| kind.custom.is_some());
    let mut missing: BTreeSet<_> =
        custom.map(|kind| (kind.resource.version.as_str(), kind.resource.group.as_str())).collect();
    let mut requests = Vec::new();
    for stored in api.store.mirror.all(API_SERVICES, "") {
        let is_wanted = stored.meta.key.name.split_once('.').is_some_and(|name| {
            let before = missing.len();
            missing.retain(|own| *own != name);
            missing.len() < before
        });
        if !is_wanted
            && stored.meta.deleted.is_none()
            && stored.meta.labels.get(MANAGED).is_some_and(|how| how == "true")
        {
            requests.push(Request::new(services, &stored.meta.key, Verb::Delete(DeleteOptions::default())));
        }
    }
    for (version, group) in missing {
        let metadata = json!({"name": format!("{version}.{group}"), "labels": {MANAGED: "true"}});
        let spec = json!({"group": group, "version": version, "groupPriorityMinimum": 1000, "versionPriority": 100});
        requests.push(Request::create(services, json!({"metadata": metadata, "spec": spec})));
    }
    futures::future::join_all(requests.into_iter().map(|request| api.write_as_server(request)))
        .await
        .into_iter()
        .collect()
}
