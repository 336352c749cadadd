//! The objects that every cluster has. They are made at the start, and again if someone deletes them.

mod api_services;
mod cluster;
mod flow_control;
mod roles;

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Change, Key, Resource, Status, time};
use coracle_client::{Event, Recorder, Request};
use futures::future::{join_all, select_all};
use serde_json::{Value, json};

use crate::pipeline::{Caller, NO_ROOM};
use crate::{Api, services};

pub async fn start(api: &Arc<Api>) -> Result<(), Status> {
    services::repair(api).await?;
    if api.store.backend.recovered_from_crash() {
        restamp_leases(api).await?;
    }
    let began = tokio::time::Instant::now();
    // Roles are restored only now: an administrator may need one gone for a while.
    match ensure_all(api, kept(api).into_iter().chain(roles::required()).collect()).await {
        // Whatever refused the write, such as a quota, can be put right only through a server that is up.
        Err(refusal) if refusal.code < 500 || refusal.code == NO_ROOM => {
            tracing::error!("cannot restore a default object: {refusal}")
        }
        outcome => outcome?,
    }
    tracing::debug!("the default objects are in place after {:?}", began.elapsed());
    report_other_range(api);
    let for_task = api.clone();
    api.tasks.spawn("bootstrap-controller", move || keep(for_task.clone()));
    Ok(())
}

struct Required {
    resource: &'static Arc<Resource>,
    object: Value,
    /// Edits the stored object (the first) where it falls short of the required one. Other edits are left alone.
    repair: fn(&mut Value, &Value),
    /// A condition that its status must have, if it has none of that type.
    condition: Option<Value>,
}

impl Required {
    fn new(api_version: &str, plural: &str, object: Value) -> Self {
        Self { resource: Resource::named(api_version, plural), object, repair: |_, _| {}, condition: None }
    }

    fn key(&self) -> Key {
        Key::new(self.object["metadata"]["namespace"].text(), self.object["metadata"]["name"].text())
    }

    fn stored(&self, api: &Api) -> Option<Value> {
        api.store.mirror.get(&self.resource.to_string(), &self.key()).map(|stored| stored.value())
    }

    fn object_write(&self, api: &Api) -> Option<Request> {
        let Some(stored) = self.stored(api) else { return Some(Request::create(self.resource, self.object.clone())) };
        let mut repaired = stored.clone();
        (self.repair)(&mut repaired, &self.object);
        (repaired != stored).then(|| Request::update(self.resource, repaired))
    }

    fn status_write(&self, api: &Api) -> Option<Request> {
        let (mut condition, mut stored) = (self.condition.clone()?, self.stored(api)?);
        if stored["status"]["conditions"].items().iter().any(|own| own["type"] == condition["type"]) {
            return None;
        }
        condition.put("lastTransitionTime", time::format(time::now()).into());
        stored["status"].push("conditions", condition);
        Some(Request::update(self.resource, stored).at("status"))
    }
}

fn kept(api: &Api) -> Vec<Required> {
    cluster::required(api).into_iter().chain(api_services::required()).chain(flow_control::required()).collect()
}

/// In two rounds, each of which the store commits in a batch or two: what is cluster-wide, then all that needs it.
async fn ensure_all(api: &Api, all: Vec<Required>) -> Result<(), Status> {
    let (namespaced, cluster_wide): (Vec<_>, Vec<_>) = all.iter().partition(|required| required.resource.namespaced);
    let first = write_all(api, cluster_wide.iter().filter_map(|required| required.object_write(api)).collect()).await;
    let statuses = cluster_wide.iter().filter_map(|required| required.status_write(api));
    let second = namespaced.iter().filter_map(|required| required.object_write(api)).chain(statuses).collect();
    first.and(write_all(api, second).await)
}

async fn write_all(api: &Api, requests: Vec<Request>) -> Result<(), Status> {
    let caller = Caller::server();
    let outcomes = join_all(requests.into_iter().map(|request| api.call(&caller, request))).await;
    // In a conflict someone else's write came first, and that wakes the keeper.
    outcomes.into_iter().filter_map(Result::err).find(|error| !error.is_conflict()).map_or(Ok(()), Err)
}

async fn keep(api: Arc<Api>) -> anyhow::Result<()> {
    let (mirror, mut keys) = (&api.store.mirror, BTreeMap::<Arc<str>, Vec<Key>>::new());
    for required in kept(&api) {
        keys.entry(required.resource.to_string().into()).or_default().push(required.key());
    }
    let (mut advertised, mut servers) = (api.config.advertised.clone(), api.config.servers.clone());
    loop {
        let disturbances = keys.iter().map(|(collection, keys)| {
            let mut watcher = mirror.watch(collection, mirror.revision());
            let is_unrelated = |change: &Change| !keys.contains(&change.object.meta.key);
            // Whether it is a change or an expired watch, the cure is to look again.
            Box::pin(async move { while watcher.next().await.is_ok_and(|changes| changes.iter().all(is_unrelated)) {} })
        });
        let disturbed = select_all(disturbances);
        // Two servers that disagree would undo each other's repairs for ever.
        if !api.server_addresses().is_empty() {
            ensure_all(&api, kept(&api)).await?;
        }
        tokio::select! {
            _ = disturbed => {}
            Ok(()) = advertised.changed() => {}
            Some(()) = async { servers.as_mut()?.changed().await.ok() } => {}
        }
    }
}

fn configured_ranges(api: &Api) -> Value {
    api.config.service_ranges.iter().map(ToString::to_string).collect()
}

/// Services hold addresses of the stored range, so it stays when the flag names another.
fn report_other_range(api: &Arc<Api>) {
    let (ranges, wanted) = (Resource::named("networking.k8s.io/v1", "servicecidrs"), configured_ranges(api));
    let stored = api.store.mirror.get(&ranges.to_string(), &Key::cluster("kubernetes"));
    if let Some(stored) = stored.filter(|stored| stored.value()["spec"]["cidrs"] != wanted) {
        let message = format!(
            "The default ServiceCIDR stays as it is, though --service-cidr is {wanted}; start with the range that the cluster was made with"
        );
        tracing::warn!("{message}");
        let client = api.client((*Caller::server().user).clone(), "kube-apiserver");
        let event = Event::warning(ranges, &stored.meta, "KubernetesDefaultServiceCIDRInconsistent", message);
        Recorder::start(client, "kubernetes-service-cidr-controller", "", &api.tasks).record(event);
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
