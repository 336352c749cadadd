//! Gives each of the node's pods a worker, and cleans up after pods that went while the daemon was down.

use std::collections::HashSet;
use std::sync::Arc;

use coracle_api::types::core::v1::Pod;
use coracle_api::{Typed, View};
use coracle_client::Cache;
use coracle_host::files;
use coracle_runtime::SandboxState;
use tokio::sync::{Notify, watch};

use crate::Kubelet;
use crate::pod::{self, Desired};

pub struct Handle {
    desired: watch::Sender<Desired>,
    pub sandbox: watch::Receiver<SandboxState>,
}

/// Returns the cache of the node's pods, once each of them has its worker.
pub async fn adopt(kubelet: &Arc<Kubelet>) -> Arc<Cache> {
    let cache = kubelet.caches.filtered(Pod::resource(), &format!("spec.nodeName={}", kubelet.config.node_name));
    cache.synced().await;
    dispatch(kubelet, cache.views());
    cache
}

pub async fn run(kubelet: Arc<Kubelet>, cache: Arc<Cache>) -> anyhow::Result<()> {
    let changed = Arc::new(Notify::new());
    let notifier = changed.clone();
    let _subscription = cache.subscribe(move |_| notifier.notify_one());
    dispatch(&kubelet, cache.views());

    let folders = files::list(&pod::Files::root(&kubelet.config))?;
    let known =
        kubelet.runtime.sandboxes().into_iter().chain(folders.iter().map(|folder| files::name_of(folder).to_owned()));
    let orphans: HashSet<_> = known.filter(|uid| !kubelet.workers.lock().contains_key(uid)).collect();
    for uid in orphans {
        if let Err(error) = pod::remove(&kubelet, &uid).await {
            tracing::warn!("cannot clean up after the pod {uid}: {error:#}");
        }
    }
    loop {
        changed.notified().await;
        dispatch(&kubelet, cache.views());
    }
}

fn dispatch(kubelet: &Arc<Kubelet>, pods: Vec<View<Pod>>) {
    let mut workers = kubelet.workers.lock();
    let present: HashSet<_> = pods.iter().map(|pod| &pod.meta().uid).collect();
    workers.retain(|uid, worker| {
        if !present.contains(uid) {
            worker.desired.send_if_modified(|desired| !std::mem::replace(&mut desired.removed, true));
        }
        present.contains(uid) || !worker.desired.is_closed()
    });
    for pod in &pods {
        let worker = workers.entry(pod.meta().uid.clone()).or_insert_with(|| {
            let (desired, for_worker) = watch::channel(Desired { pod: pod.clone(), removed: false });
            let sandbox = kubelet.runtime.watch(&pod.meta().uid);
            tokio::spawn(kubelet.tasks.stopping().clone().run_until_cancelled_owned(pod::work(
                kubelet.clone(),
                for_worker,
                sandbox.clone(),
            )));
            Handle { desired, sandbox }
        });
        worker.desired.send_if_modified(|desired| {
            std::mem::replace(&mut desired.pod, pod.clone()).meta().revision != pod.meta().revision
        });
    }
}
