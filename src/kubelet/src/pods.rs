//! Gives each of the node's pods a worker, and cleans up after pods that went while the daemon was down.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use coracle_api::access::OrEmpty;
use coracle_api::time::Timestamp;
use coracle_api::types::core::v1::Pod;
use coracle_api::{Typed, View};
use coracle_client::{Cache, DeleteOptions, Request};
use coracle_host::files;
use coracle_host::tasks::{back_off, may_block};
use coracle_runtime::SandboxState;
use tokio::sync::{Notify, watch};

use crate::Kubelet;
use crate::pod::{self, Desired, Ending};
use crate::static_pods::{is_static, mirrored_uid};

pub struct Handle {
    desired: watch::Sender<Desired>,
    pub sandbox: watch::Receiver<SandboxState>,
    /// The version of the pod whose resources the node has set aside, from its admission until it is over.
    pub granted: Option<View<Pod>>,
    /// When a resize of the pod first found no room.
    pub deferred_since: Option<Timestamp>,
}

impl Handle {
    /// The pod as it wants to be, while its resize waits for room.
    pub fn deferred(&self) -> Option<(View<Pod>, Timestamp)> {
        let (since, granted) = self.deferred_since.zip(self.granted.as_ref()).filter(|_| !self.is_leaving())?;
        let wanted = self.desired.borrow().pod.clone();
        (!pod::have_same_resources(&wanted, granted)).then_some((wanted, since))
    }

    /// Whatever it holds will soon be free.
    pub fn is_leaving(&self) -> bool {
        let desired = self.desired.borrow();
        desired.removed || desired.ending.is_some() || !coracle_api::pod::is_active(&desired.pod)
    }

    pub fn is_being_ended(&self) -> bool {
        self.granted.is_some() && self.desired.borrow().ending.is_some()
    }

    pub fn end(&self, ending: Ending) {
        self.desired.send_modify(|desired| _ = desired.ending.get_or_insert(ending));
    }
}

impl Kubelet {
    /// The pods of the node. A static one has its own UID, and its mirror's status.
    pub fn pods(&self) -> Vec<View<Pod>> {
        let current = |desired: Desired| match &desired.mirror {
            _ if desired.removed => None,
            Some(mirror) => pod::with_status(&desired.pod, mirror.status.or_empty().clone()),
            None => Some(desired.pod),
        };
        let desired: Vec<_> = self.workers.lock().values().map(|worker| worker.desired.borrow().clone()).collect();
        desired.into_iter().filter_map(current).collect()
    }

    /// The UID that a pod's sandbox has: for a mirror, that of its static pod.
    pub fn own_uid(&self, uid: &str) -> String {
        let is_mirror =
            |worker: &Handle| worker.desired.borrow().mirror.as_ref().is_some_and(|it| it.meta().uid == uid);
        self.workers.lock().iter().find(|(_, worker)| is_mirror(worker)).map_or(uid, |(own, _)| own).to_owned()
    }

    /// The pods that hold resources and mean to stay, as they were granted.
    pub(crate) fn staying_pods(&self) -> Vec<View<Pod>> {
        self.workers.lock().values().filter(|worker| !worker.is_leaving()).filter_map(|it| it.granted.clone()).collect()
    }

    pub(crate) fn holding_pods(&self) -> Vec<View<Pod>> {
        self.workers.lock().values().filter_map(|worker| worker.granted.clone()).collect()
    }

    /// Has every pod report its status again.
    pub(crate) fn wake_workers(&self) {
        self.workers.lock().values().for_each(|worker| worker.desired.send_modify(|_| {}));
    }

    pub(crate) fn end_pod(&self, uid: &str, ending: Ending) {
        self.workers.lock().get(uid).inspect(|worker| worker.end(ending));
    }
}

/// Returns the cache of the node's pods, once each of them has its worker.
pub async fn adopt(kubelet: &Arc<Kubelet>) -> Arc<Cache> {
    let cache = kubelet.caches.filtered(Pod::resource(), &format!("spec.nodeName={}", kubelet.config.node_name));
    if kubelet.config.has_api {
        cache.synced().await;
    }
    dispatch(kubelet, &cache);
    cache
}

pub async fn run(kubelet: Arc<Kubelet>, cache: Arc<Cache>) -> anyhow::Result<()> {
    let (changed, mut static_pods) = (Arc::new(Notify::new()), kubelet.static_pods.subscribe());
    let notifier = changed.clone();
    let _subscription = cache.subscribe(move |_| notifier.notify_one());
    // Until the API has been heard, a pod that runs may well belong here.
    let mut has_swept = false;
    loop {
        for stray in dispatch(&kubelet, &cache) {
            match kubelet.client.call(Request::delete(Pod::resource(), stray.meta(), DeleteOptions::at_once())).await {
                Err(error) if !error.is_not_found() => tracing::warn!("cannot delete a mirror pod: {error}"),
                _ => {}
            }
        }
        tokio::select! {
            () = changed.notified() => {}
            _ = static_pods.changed() => {}
            () = cache.synced(), if !has_swept => {
                dispatch(&kubelet, &cache);
                remove_orphans(&kubelet).await?;
                has_swept = true;
            }
        }
    }
}

async fn remove_orphans(kubelet: &Arc<Kubelet>) -> anyhow::Result<()> {
    let folders = files::list(&pod::Files::root(&kubelet.config))?;
    let with_files = folders.iter().map(|folder| files::name_of(folder).to_owned());
    let holders = kubelet.plugins.holders();
    let known = kubelet.runtime.sandboxes().into_iter().chain(with_files).chain(holders.clone());
    let orphans: HashSet<_> = known.filter(|uid| !kubelet.workers.lock().contains_key(uid)).collect();
    for uid in orphans {
        if holders.contains(&uid) {
            tokio::spawn(
                kubelet.tasks.stopping().clone().run_until_cancelled_owned(remove_holder(kubelet.clone(), uid)),
            );
        } else if let Err(error) = may_block(pod::remove(kubelet, &uid)).await {
            tracing::warn!("cannot clean up after the pod {uid}: {error:#}");
        }
    }
    Ok(())
}

/// Its drivers have yet to register, and may be pods that have yet to start.
async fn remove_holder(kubelet: Arc<Kubelet>, uid: String) {
    for failures in (1..).take_while(|_| !kubelet.workers.lock().contains_key(&uid)) {
        match pod::remove(&kubelet, &uid).await {
            Ok(()) => return,
            Err(error) if failures == 8 => tracing::warn!("cannot yet clean up after the pod {uid}: {error:#}"),
            Err(_) => {}
        }
        tokio::time::sleep(back_off(failures, Duration::from_millis(500), Duration::from_secs(60))).await;
    }
}

/// Returns the mirrors that have no static pod.
fn dispatch(kubelet: &Arc<Kubelet>, cache: &Cache) -> Vec<View<Pod>> {
    let (mut pods, mut mirrors) = (kubelet.static_pods.borrow().clone(), HashMap::new());
    for pod in cache.views::<Pod>() {
        match mirrored_uid(&pod) {
            Some(uid) => _ = mirrors.insert((uid.to_owned(), pod.meta().key.clone()), pod.clone()),
            None => pods.push(pod),
        }
    }
    let mut workers = kubelet.workers.lock();
    let present: HashSet<_> = pods.iter().map(|pod| &pod.meta().uid).collect();
    workers.retain(|uid, worker| {
        if !present.contains(uid) {
            worker.desired.send_if_modified(|desired| !std::mem::replace(&mut desired.removed, true));
        }
        !worker.desired.is_closed() || (present.contains(uid) && !worker.desired.borrow().removed)
    });
    for pod in &pods {
        let mirror =
            is_static(pod).then(|| mirrors.remove(&(pod.meta().uid.clone(), pod.meta().key.clone()))).flatten();
        let worker = workers.entry(pod.meta().uid.clone()).or_insert_with(|| begin(kubelet, pod, &mirror));
        worker.desired.send_if_modified(|desired| {
            let revisions = |it: &Desired| (it.pod.meta().revision, it.mirror.as_ref().map(|it| it.meta().revision));
            let before = revisions(desired);
            (desired.pod, desired.mirror) = (pod.clone(), mirror);
            before != revisions(desired)
        });
    }
    mirrors.into_values().collect()
}

fn begin(kubelet: &Arc<Kubelet>, pod: &View<Pod>, mirror: &Option<View<Pod>>) -> Handle {
    let (desired, for_worker) =
        watch::channel(Desired { pod: pod.clone(), mirror: mirror.clone(), removed: false, ending: None });
    let sandbox = kubelet.runtime.watch(&pod.meta().uid);
    // A pod that ran before the daemon's restart is not judged again.
    let granted = (sandbox.borrow().generation > 0).then(|| pod::as_granted(pod));
    let (work, own) = (pod::work(kubelet.clone(), for_worker, sandbox.clone(), granted.clone()), kubelet.clone());
    tokio::spawn(kubelet.tasks.stopping().clone().run_until_cancelled_owned(async move {
        may_block(work).await;
        // A static pod may have come back meanwhile, and needs a new worker.
        own.static_pods.send_modify(|_| {});
    }));
    Handle { desired, sandbox, granted, deferred_since: None }
}
