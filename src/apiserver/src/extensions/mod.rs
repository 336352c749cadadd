//! What users add to the API: kinds of their own, and whole groups that other servers provide.

pub mod aggregation;
mod conversion;
mod definitions;
mod derived;
mod remote;

use std::sync::Arc;
use std::time::Duration;

use coracle_api::Status;
use coracle_client::Request;
use coracle_host::tasks::back_off;
pub use derived::Derived;
use futures::future::{BoxFuture, select_all};
pub use remote::Remote;

use crate::Api;
use crate::pipeline::Caller;

pub fn start(api: &Arc<Api>) {
    definitions::publish_collections(api);
    follow(api, "definition-controller", definitions::inputs, |api| Box::pin(definitions::reconcile(api)));
    follow(api, "apiservice-controller", aggregation::inputs, |api| Box::pin(aggregation::reconcile(api)));
    follow(
        api,
        "policy-status-controller",
        |_| vec![crate::admission::POLICIES.into()],
        |api| Box::pin(crate::admission::type_check(api)),
    );
}

type Reconcile = fn(&Api) -> BoxFuture<'_, Result<(), Status>>;

/// Runs `reconcile` whenever one of the collections in `inputs` changes, and with back-off for as long as it fails.
fn follow(api: &Arc<Api>, name: &'static str, inputs: fn(&Api) -> Vec<Arc<str>>, reconcile: Reconcile) {
    let owned = api.clone();
    api.tasks.spawn(name, move || {
        let api = owned.clone();
        async move {
            let (mirror, mut failures) = (&api.store.mirror, 0);
            loop {
                let before = mirror.revision();
                let outcome = reconcile(&api).await.inspect_err(|why| tracing::debug!("{name} will try again: {why}"));
                failures = if outcome.is_ok() { 0 } else { failures + 1 };
                let mut watchers: Vec<_> = inputs(&api).iter().map(|input| mirror.watch(input, before)).collect();
                tokio::select! {
                    _ = select_all(watchers.iter_mut().map(|watcher| Box::pin(watcher.next()))) => {}
                    () = tokio::time::sleep(back_off(failures, Duration::from_millis(500), Duration::from_secs(30))), if failures > 0 => {}
                }
            }
        }
    });
}

impl Api {
    /// A write that lost a race needs no second try here: the winner's write wakes its author.
    pub(crate) async fn write_as_server(&self, request: Request) -> Result<(), Status> {
        match self.call(&Caller::server(), request).await {
            Err(error) if !error.is_conflict() && !error.is_not_found() => Err(error),
            _ => Ok(()),
        }
    }
}
