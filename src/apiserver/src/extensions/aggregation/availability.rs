//! Keeps each APIService's `Available` condition, and learns what its server offers.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::json::Json;
use coracle_api::{Resource, Status, Subresource};
use coracle_client::Request;
use coracle_custom::definition::status::set_condition;
use serde_json::Value;

use super::{API_SERVICES, ApiService};
use crate::Api;
use crate::extensions::definitions::publish_collections;
use crate::extensions::remote::{Message, NoRoute, Remote};

const TIMEOUT: Duration = Duration::from_secs(5);
const SILENT: &str = "FailedDiscoveryCheck";

pub fn inputs(api: &Api) -> Vec<Arc<str>> {
    let has_remote = api.api_services().iter().any(|service| service.remote.is_some());
    let backends = ["services", "endpointslices.discovery.k8s.io"].into_iter().filter(|_| has_remote);
    [API_SERVICES].into_iter().chain(backends).map(Arc::from).collect()
}

pub async fn reconcile(api: &Api) -> Result<(), Status> {
    let services = api.api_services();
    let is_remote =
        |api_version: &String| services.iter().any(|it| it.remote.is_some() && it.api_version == *api_version);
    api.aggregation.discovered.write().retain(|api_version, _| is_remote(api_version));
    publish_collections(api);
    futures::future::join_all(services.iter().map(|service| report(api, service))).await.into_iter().collect()
}

async fn report(api: &Api, service: &ApiService) -> Result<(), Status> {
    let (holds, reason, message) = match &service.remote {
        None if service.is_available => return Ok(()),
        None => (true, "Local", "Local APIServices are always available".into()),
        Some(remote) => match check(api, service, remote).await {
            Ok(()) => (true, "Passed", "all checks passed".into()),
            Err(NoRoute(reason, message)) => (false, reason, message),
        },
    };
    let mut written = service.stored.value();
    let before = written["status"].clone();
    // The details of a failure vary from one try to the next, and are not worth a write each.
    let is_known = reason == SILENT && before["conditions"].items().iter().any(|it| it["reason"] == SILENT);
    set_condition(&mut written["status"], "Available", holds, reason, &message);
    if written["status"] != before && !is_known {
        api.write_as_server(
            Request::update(Resource::named("apiregistration.k8s.io/v1", "apiservices"), written).at("status"),
        )
        .await?;
    }
    // No event tells when a silent server has recovered.
    if reason == SILENT { Err(Status::unavailable(message)) } else { Ok(()) }
}

async fn check(api: &Api, service: &ApiService, remote: &Remote) -> Result<(), NoRoute> {
    let backends = remote.backends(api)?;
    if *service.checked.lock() != backends {
        let answer = remote.send(api, &Message::get(&format!("/apis/{}", service.api_version)), TIMEOUT).await;
        let list = answer.map_err(|why| NoRoute(SILENT, format!("failing or missing response: {why}")))?;
        let found = resources(&service.api_version, &list);
        // Controllers start afresh for resources that are not the very same, so equal ones are kept.
        {
            let mut discovered = api.aggregation.discovered.write();
            let known = discovered.entry(service.api_version.clone()).or_default();
            if format!("{known:?}") != format!("{found:?}") {
                *known = found;
            }
        }
        publish_collections(api);
        service.description.lock().take();
        *service.checked.lock() = backends;
    }
    Ok(())
}

/// Reads an APIResourceList. That names no list kinds, and by their lack controllers know aggregated resources.
pub fn resources(api_version: &str, list: &Value) -> Vec<Arc<Resource>> {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let texts = |list: &Value| list.texts().map(str::to_owned).collect::<Vec<_>>();
    let mut all = Vec::<Resource>::new();
    let mut entries = Vec::from_iter(list["resources"].items());
    entries.sort_by_key(|entry| entry["name"].text().split('/').collect::<Vec<_>>());
    for entry in entries {
        let (plural, part) = entry["name"].text().split_once('/').unwrap_or((entry["name"].text(), ""));
        let (kind, verbs) = (entry["kind"].text().to_owned(), texts(&entry["verbs"]));
        // A subresource may have no parent of its own, as custom metrics do not.
        if all.last().is_none_or(|last| last.plural != plural) {
            all.push(Resource {
                group: group.into(),
                version: version.into(),
                api_version: api_version.into(),
                plural: plural.into(),
                singular: entry["singularName"].text().into(),
                kind: if part.is_empty() { kind.clone() } else { String::new() },
                namespaced: entry["namespaced"].flag(),
                verbs: if part.is_empty() { verbs.clone() } else { Vec::new() },
                short_names: texts(&entry["shortNames"]),
                categories: texts(&entry["categories"]),
                ..Resource::default()
            });
        }
        if let Some(parent) = all.last_mut().filter(|_| !part.is_empty()) {
            let own = entry["version"].as_str().map(|version| format!("{}/{version}", entry["group"].text()));
            let api_version = own.unwrap_or_else(|| api_version.into());
            parent.subresources.push(Subresource { name: part.into(), api_version, kind, verbs, schema: None });
        }
    }
    all.into_iter().map(Arc::new).collect()
}
