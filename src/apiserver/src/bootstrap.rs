//! The objects that every cluster has. They are made at the start, and again if someone deletes them.

use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_api::{Key, Resource, Status, time};
use coracle_client::{Request, Verb};
use futures::future::{select_all, try_join_all};
use serde_json::{Value, json};

use crate::pipeline::Caller;
use crate::{Api, services};

pub async fn start(api: &Arc<Api>) -> Result<(), Status> {
    services::repair(api).await?;
    if api.store.backend.recovered_from_crash() {
        restamp_leases(api).await?;
    }
    ensure_all(api).await?;
    let for_task = api.clone();
    api.tasks.spawn("bootstrap-controller", move || keep(for_task.clone()));
    Ok(())
}

struct Required {
    resource: &'static Arc<Resource>,
    object: Value,
    /// The top-level fields that are put right when they differ. Other edits are left alone.
    enforced: &'static [&'static str],
}

/// In stages: each needs those before it.
fn required(api: &Api) -> [Vec<Required>; 2] {
    let config = &api.config;
    let need = |api_version, plural, object| Required {
        resource: Resource::named(api_version, plural),
        object,
        enforced: &[],
    };
    let namespaces = ["default", "kube-system", "kube-public", "kube-node-lease"];
    let mut first = Vec::from(namespaces.map(|name| need("v1", "namespaces", json!({"metadata": {"name": name}}))));
    first.push(need(
        "networking.k8s.io/v1",
        "servicecidrs",
        json!({"metadata": {"name": "kubernetes"}, "spec": {"cidrs": [config.service_range.to_string()]}}),
    ));

    let metadata = |labels: Value| json!({"name": "kubernetes", "namespace": "default", "labels": labels});
    let (address, ports) =
        (config.advertise_address, json!([{"name": "https", "port": config.port, "protocol": "TCP"}]));
    let service = json!({
        "metadata": metadata(json!({"component": "apiserver", "provider": "kubernetes"})),
        "spec": {"clusterIP": services::nth_address(config.service_range, 1), "ports": [{"name": "https", "port": 443, "targetPort": config.port}]},
    });
    let endpoints = json!({
        "metadata": metadata(json!({"endpointslice.kubernetes.io/skip-mirror": "true"})),
        "subsets": [{"addresses": [{"ip": address}], "ports": ports}],
    });
    let slice = json!({
        "metadata": metadata(json!({"kubernetes.io/service-name": "kubernetes"})),
        "addressType": if address.is_ipv4() { "IPv4" } else { "IPv6" },
        "endpoints": [{"addresses": [address], "conditions": {"ready": true}}],
        "ports": ports,
    });
    let second = vec![
        need("v1", "services", service),
        Required { enforced: &["subsets"], ..need("v1", "endpoints", endpoints) },
        Required { enforced: &["endpoints", "ports"], ..need("discovery.k8s.io/v1", "endpointslices", slice) },
    ];
    [first, second]
}

async fn ensure_all(api: &Api) -> Result<(), Status> {
    for stage in required(api) {
        try_join_all(stage.into_iter().map(|required| ensure(api, required))).await?;
    }
    Ok(())
}

async fn ensure(api: &Api, Required { resource, object, enforced }: Required) -> Result<(), Status> {
    let key = Key::new(object["metadata"]["namespace"].text(), object["metadata"]["name"].text());
    let request = match api.store.mirror.get(&resource.to_string(), &key).map(|stored| stored.value()) {
        None => Request::create(resource, object),
        Some(stored) if enforced.iter().all(|name| stored[name] == object[name]) => return Ok(()),
        Some(_) => {
            let patch = enforced.iter().map(|name| (*name, object[name].clone())).collect();
            Request::new(resource, &key, Verb::Patch(PatchKind::Merge, patch))
        }
    };
    api.call(&Caller::server(), request).await.map(drop)
}

async fn keep(api: Arc<Api>) -> anyhow::Result<()> {
    let mirror = &api.store.mirror;
    let mut collections: Vec<Arc<str>> =
        required(&api).iter().flatten().map(|required| required.resource.to_string().into()).collect();
    collections.dedup();
    loop {
        let mut watchers: Vec<_> =
            collections.iter().map(|collection| mirror.watch(collection, mirror.revision())).collect();
        ensure_all(&api).await?;
        // Whether it is a change or an expired watch, the cure is to look again.
        select_all(watchers.iter_mut().map(|watcher| Box::pin(watcher.next()))).await.0.ok();
    }
}

/// A crash loses renewals, so without this every held lease would look expired.
async fn restamp_leases(api: &Api) -> Result<(), Status> {
    let (leases, caller) = (Resource::named("coordination.k8s.io/v1", "leases"), Caller::server());
    for lease in api.store.mirror.all(&leases.to_string(), "") {
        if !lease.value()["spec"]["holderIdentity"].text().is_empty() {
            let patch = json!({"spec": {"renewTime": time::format_micro(time::now())}});
            api.call(&caller, Request::patch(leases, &lease.meta, patch)).await?;
        }
    }
    Ok(())
}
