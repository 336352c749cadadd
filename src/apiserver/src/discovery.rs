//! The documents that tell clients what is served.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Resource, Status};
use coracle_custom::version_rank;
use serde_json::{Value, json};

use crate::Api;

struct GroupVersion {
    group: String,
    version: String,
    api_version: String,
    resources: Vec<Arc<Resource>>,
    /// Its server does not answer.
    is_stale: bool,
}

/// The built-in groups come first. The others, and their versions, are in the order of their APIServices' priorities.
fn group_versions(api: &Api) -> Vec<GroupVersion> {
    let (services, mut all) = (api.api_services(), Vec::<GroupVersion>::new());
    for service in services.iter().filter(|service| service.remote.is_some()) {
        let resources = api.aggregation.discovered.read().get(&service.api_version).cloned();
        all.push(GroupVersion {
            group: service.group.clone(),
            version: service.version.clone(),
            api_version: service.api_version.clone(),
            is_stale: !service.is_available || resources.is_none(),
            resources: resources.unwrap_or_default(),
        });
    }
    let remote = all.len();
    for resource in api.registry.all().iter().map(|kind| kind.resource.clone()).chain(api.provided_resources()) {
        match all.iter().position(|own| own.api_version == resource.api_version) {
            Some(index) if index < remote => {}
            Some(index) => all[index].resources.push(resource),
            None => all.push(GroupVersion {
                group: resource.group.clone(),
                version: resource.version.clone(),
                api_version: resource.api_version.clone(),
                resources: vec![resource],
                is_stale: false,
            }),
        }
    }
    all.sort_by_cached_key(|own| {
        let place = |is_it: &dyn Fn(&Resource) -> bool| {
            Resource::builtin().iter().position(|it| is_it(it)).unwrap_or(usize::MAX)
        };
        let of_group = services.iter().filter(|service| service.group == own.group);
        let of_version =
            of_group.clone().find(|service| service.version == own.version).map_or(100, |it| it.priority.1);
        let group =
            (place(&|it| it.group == own.group), Reverse(of_group.map(|it| it.priority.0).max()), own.group.clone());
        (group, place(&|it| it.api_version == own.api_version), Reverse(of_version), version_rank(&own.version))
    });
    all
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
    let address = api.advertised();
    json!({"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": [{"clientCIDR": "0.0.0.0/0", "serverAddress": address}]})
}

/// `/apis`
pub fn groups(api: &Api) -> Value {
    let all = group_versions(api);
    let named = all.chunk_by(|one, next| one.group == next.group).filter(|group| !group[0].group.is_empty());
    let describe = |group: &[GroupVersion]| {
        let versions: Vec<_> =
            group.iter().map(|it| json!({"groupVersion": it.api_version, "version": it.version})).collect();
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
    let served = group_versions(api).into_iter().find(|own| own.api_version == api_version);
    for resource in &served.ok_or_else(Status::no_such_path)?.resources {
        let mut entry = json!({
            "name": resource.plural, "singularName": resource.singular,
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
    Ok(list)
}

/// The aggregated form of `/api` (the core group) or of `/apis` (the rest): every resource in one answer.
pub fn aggregated(api: &Api, core: bool, form: &str) -> Value {
    let all = group_versions(api);
    let version = |own: &GroupVersion| {
        let resources: Value = own.resources.iter().map(|resource| aggregated_resource(resource)).collect();
        json!({"version": own.version, "resources": resources, "freshness": if own.is_stale { "Stale" } else { "Current" }})
    };
    let group = |members: &[GroupVersion]| {
        let versions: Value = members.iter().map(version).collect();
        json!({"metadata": if core { json!({}) } else { json!({"name": members[0].group}) }, "versions": versions})
    };
    let groups = all.chunk_by(|one, next| one.group == next.group);
    let items: Value = groups.filter(|members| members[0].group.is_empty() == core).map(group).collect();
    json!({"kind": "APIGroupDiscoveryList", "apiVersion": format!("apidiscovery.k8s.io/{form}"), "metadata": {}, "items": items})
}

fn aggregated_resource(resource: &Resource) -> Value {
    // For built-in kinds, the group and version are left empty where they are the enclosing ones.
    let response_kind = |api_version: &str, kind: &str| {
        let is_implied = resource.schema.is_some() && api_version == resource.api_version;
        let (group, version) = api_version.split_once('/').filter(|_| !is_implied).unwrap_or_default();
        json!({"group": group, "version": version, "kind": kind})
    };
    let mut entry = json!({
        "resource": resource.plural, "singularResource": resource.singular, "verbs": resource.verbs,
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
    for root in group_versions(api)
        .iter()
        .map(|own| format!("/{}/{}", if own.group.is_empty() { "api" } else { "apis" }, own.api_version))
    {
        paths.extend(root.rsplit_once('/').map(|(group, _)| group.to_owned()));
        paths.insert(root);
    }
    json!({"paths": paths})
}
