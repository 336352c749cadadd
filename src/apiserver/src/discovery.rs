//! The documents that tell clients what is served.

use std::collections::BTreeSet;
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Resource, Status};
use serde_json::{Value, json};

use crate::Api;

pub fn resources(api: &Api) -> Vec<Arc<Resource>> {
    api.registry.all().iter().map(|kind| kind.resource.clone()).collect()
}

pub fn version() -> Value {
    let mut numbers = coracle_api::KUBERNETES_VERSION.trim_start_matches('v').split('.');
    let (major, minor) = (numbers.next(), numbers.next());
    json!({
        "major": major, "minor": minor, "emulationMajor": major, "emulationMinor": minor,
        "gitVersion": coracle_api::full_version(), "gitCommit": "", "gitTreeState": "", "buildDate": "",
        "goVersion": "", "compiler": "rustc", "platform": format!("linux/{}", coracle_api::architecture()),
    })
}

/// `/api`
pub fn core_versions(api: &Api) -> Value {
    let address = std::net::SocketAddr::new(api.config.advertise_address, api.config.port);
    json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": [{"clientCIDR": "0.0.0.0/0", "serverAddress": address}]})
}

/// `/apis`
pub fn groups(api: &Api) -> Value {
    let resources = resources(api);
    let named = resources.chunk_by(|one, next| one.group == next.group).filter(|group| !group[0].group.is_empty());
    let describe = |group: &[Arc<Resource>]| {
        let versions = group.chunk_by(|one, next| one.version == next.version);
        let versions: Vec<_> = versions
            .map(|version| json!({"groupVersion": version[0].api_version, "version": version[0].version}))
            .collect();
        json!({"name": group[0].group, "preferredVersion": versions[0], "versions": versions})
    };
    json!({"kind": "APIGroupList", "apiVersion": "v1", "groups": named.map(describe).collect::<Vec<_>>()})
}

/// `/apis/GROUP`
pub fn group(api: &Api, name: &str) -> Result<Value, Status> {
    let mut group = groups(api)["groups"]
        .items()
        .iter()
        .find(|group| group["name"] == name)
        .ok_or_else(Status::no_such_path)?
        .clone();
    group.put("kind", "APIGroup".into());
    group.put("apiVersion", "v1".into());
    Ok(group)
}

/// `/api/v1` and `/apis/GROUP/VERSION`
pub fn resource_list(api: &Api, api_version: &str) -> Result<Value, Status> {
    let mut list = json!({"kind": "APIResourceList", "groupVersion": api_version});
    list.put("apiVersion", (api_version != "v1").then_some("v1").into());
    for resource in resources(api).iter().filter(|resource| resource.api_version == api_version) {
        let mut entry = json!({
            "name": resource.plural, "singularName": resource.kind.to_lowercase(),
            "namespaced": resource.namespaced, "kind": resource.kind, "verbs": resource.verbs,
        });
        add_aliases(&mut entry, resource);
        list.push("resources", entry);
        for part in &resource.subresources {
            let mut entry = json!({
                "name": format!("{}/{}", resource.plural, part.name), "singularName": "",
                "namespaced": resource.namespaced, "kind": part.kind, "verbs": part.verbs,
            });
            if let Some((group, version)) = part.api_version.split_once('/').filter(|_| part.api_version != api_version)
            {
                entry.put("group", group.into());
                entry.put("version", version.into());
            }
            list.push("resources", entry);
        }
    }
    if list.get("resources").is_some() { Ok(list) } else { Err(Status::no_such_path()) }
}

/// The aggregated form of `/api` (the core group) or of `/apis` (the rest): every resource in one answer.
pub fn aggregated(api: &Api, core: bool, form: &str) -> Value {
    let resources = resources(api);
    let version = |members: &[Arc<Resource>]| {
        let resources: Value = members.iter().map(|resource| aggregated_resource(resource)).collect();
        json!({"version": members[0].version, "resources": resources, "freshness": "Current"})
    };
    let group = |members: &[Arc<Resource>]| {
        let versions: Value = members.chunk_by(|one, next| one.version == next.version).map(version).collect();
        json!({"metadata": if core { json!({}) } else { json!({"name": members[0].group}) }, "versions": versions})
    };
    let groups = resources.chunk_by(|one, next| one.group == next.group);
    let items: Value = groups.filter(|members| members[0].group.is_empty() == core).map(group).collect();
    json!({"kind": "APIGroupDiscoveryList", "apiVersion": format!("apidiscovery.k8s.io/{form}"), "metadata": {}, "items": items})
}

fn aggregated_resource(resource: &Resource) -> Value {
    // The group and version are left empty where they are the enclosing ones.
    let response_kind = |api_version: &str, kind: &str| {
        let (group, version) =
            api_version.split_once('/').filter(|_| api_version != resource.api_version).unwrap_or_default();
        json!({"group": group, "version": version, "kind": kind})
    };
    let mut entry = json!({
        "resource": resource.plural, "singularResource": resource.kind.to_lowercase(), "verbs": resource.verbs,
        "scope": if resource.namespaced { "Namespaced" } else { "Cluster" },
        "responseKind": response_kind(&resource.api_version, &resource.kind),
    });
    add_aliases(&mut entry, resource);
    for part in &resource.subresources {
        let kind = response_kind(&part.api_version, &part.kind);
        entry.push("subresources", json!({"subresource": part.name, "responseKind": kind, "verbs": part.verbs}));
    }
    entry
}

fn add_aliases(entry: &mut Value, resource: &Resource) {
    resource.short_names.iter().for_each(|name| entry.push("shortNames", name.as_str()));
    resource.categories.iter().for_each(|name| entry.push("categories", name.as_str()));
}

/// `api/v1` or `apis/GROUP/VERSION`.
pub fn root_of(resource: &Resource) -> String {
    format!("{}/{}", if resource.group.is_empty() { "api" } else { "apis" }, resource.api_version)
}

/// `/`
pub fn paths(api: &Api) -> Value {
    const FIXED: &str = "/.well-known/openid-configuration /apis /healthz /livez /metrics /openapi/v2 /openapi/v3 \
        /openid/v1/jwks /readyz /version";
    let mut paths: BTreeSet<_> = FIXED.split(' ').map(str::to_owned).collect();
    for root in resources(api).iter().map(|resource| format!("/{}", root_of(resource))) {
        paths.extend(root.rsplit_once('/').map(|(group, _)| group.to_owned()));
        paths.insert(root);
    }
    json!({"paths": paths})
}
