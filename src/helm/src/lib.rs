//! k3s's HelmChart resource: each object is a release, which the helm program installs, upgrades and removes.

mod definitions;
mod invocation;
mod program;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_api::{Key, Object, Resource, time};
use coracle_client::{Client, Request, Verb};
use coracle_host::tasks::{Tasks, back_off};
use futures::StreamExt;
use invocation::{Invocation, Sources};
use program::Helm;
use serde_json::{Value, json};
use tokio::time::Instant;

const FINALIZER: &str = "wrangler.cattle.io/on-helm-chart-remove";
const DEFAULT_BACK_OFF_LIMIT: u64 = 1000;

pub fn start(client: Arc<dyn Client>, kubeconfig: PathBuf, tasks: &Tasks) {
    tasks.spawn_using_files("helm-controller", move || {
        Controller { client: client.clone(), kubeconfig: kubeconfig.clone(), failures: HashMap::new() }.run()
    });
}

struct Controller {
    client: Arc<dyn Client>,
    kubeconfig: PathBuf,
    /// By the chart's uid.
    failures: HashMap<String, Failure>,
}

struct Failure {
    inputs: String,
    count: u32,
    /// Absent once it has been given up.
    retry: Option<Instant>,
}

impl Controller {
    async fn run(mut self) -> anyhow::Result<()> {
        let kinds = Resource::named("apiextensions.k8s.io/v1", "customresourcedefinitions");
        for definition in definitions::all() {
            let key = Key::cluster(definition["metadata"]["name"].text());
            if self.client.call(Request::new(kinds, &key, Verb::Get)).await.is_err() {
                self.client.call(Request::create(kinds, definition)).await?;
            }
        }
        let mut collections = self.client.collections();
        loop {
            let all = collections.borrow_and_update().clone();
            let find = |plural| all.iter().find(|resource| resource.is(definitions::GROUP, plural));
            let Some((charts, configs)) = find("helmcharts").zip(find("helmchartconfigs")) else {
                collections.changed().await?;
                continue;
            };
            match self.round(charts, configs).await {
                Err(gone) if gone.is_not_found() => collections.changed().await?,
                outcome => outcome?,
            }
        }
    }

    /// Looks at every chart, and returns when there is reason to look again.
    async fn round(&mut self, charts: &Arc<Resource>, configs: &Arc<Resource>) -> Result<(), coracle_api::Status> {
        let (all, revision) = self.client.list(charts, "").await?;
        let overlays = self.client.list(configs, "").await?.0;
        self.failures.retain(|uid, _| all.iter().any(|chart| chart.meta.uid == *uid));
        for chart in &all {
            let config = overlays.iter().find(|config| config.meta.key == chart.meta.key).map(|config| config.value());
            if let Some(request) = self.settle(charts, chart, &config.unwrap_or_default()["spec"]).await {
                // A refusal is no fault of this component. The chart is tried again at the next change.
                self.client.call(request).await.ok();
            }
        }
        let inputs = [charts, configs, Resource::named("v1", "secrets"), Resource::named("v1", "configmaps")];
        let mut watches = Vec::new();
        for resource in inputs.into_iter().take(if all.is_empty() { 1 } else { 4 }) {
            watches.push(self.client.watch(resource, "", revision).await?);
        }
        let (mut changes, retry) =
            (futures::stream::select_all(watches), self.failures.values().filter_map(|it| it.retry).min());
        match retry {
            Some(retry) => drop(tokio::time::timeout_at(retry, changes.next()).await),
            None => drop(changes.next().await),
        }
        Ok(())
    }

    /// Does what the chart needs, and returns the write that records it.
    async fn settle(&mut self, charts: &Arc<Resource>, chart: &Object, config: &Value) -> Option<Request> {
        let (written, meta) = (chart.value(), &chart.meta);
        let (spec, is_leaving) = (&written["spec"], meta.deleted.is_some());
        if !meta.has_finalizer(FINALIZER) {
            return (!is_leaving).then(|| Request::add_finalizer(charts, meta, FINALIZER));
        }
        let invocation = Invocation::new(&Sources { client: &*self.client, chart: &meta.key }, spec, config).await;
        let inputs = if is_leaving {
            "removal".into()
        } else {
            invocation.as_ref().map_or_else(ToString::to_string, Invocation::fingerprint)
        };
        let earlier = self.failures.get(&meta.uid).filter(|failure| failure.inputs == inputs);
        if earlier.is_some_and(|failure| failure.retry.is_none_or(|retry| retry > Instant::now())) {
            return None;
        }
        let count = earlier.map_or(1, |failure| failure.count + 1);
        self.failures.remove(&meta.uid);
        if written["status"]["inputs"] == inputs {
            return None;
        }
        let mut status = json!({"namespace": written["status"]["namespace"], "inputs": null});
        let outcome = if is_leaving {
            self.uninstall(&meta.key, &mut status).await
        } else {
            let may_reinstall = config.get("failurePolicy").unwrap_or(&spec["failurePolicy"]) != "abort";
            let namespace = spec["targetNamespace"].as_str().filter(|it| !it.is_empty()).unwrap_or(&meta.key.namespace);
            async { self.install(&meta.key, namespace, &invocation?, may_reinstall, &mut status).await }.await
        };
        let (reason, message) = match &outcome {
            Ok(()) if is_leaving => return Some(Request::remove_finalizer(charts, meta, FINALIZER)),
            Ok(()) => ("Deployed", String::new()),
            Err(why) if why.is::<program::Missing>() => ("HelmMissing", why.to_string()),
            Err(why) => ("Failed", format!("{why:#}")),
        };
        if outcome.is_ok() {
            status["inputs"] = inputs.into();
        } else {
            let may_retry =
                is_leaving || u64::from(count) <= spec["backOffLimit"].as_u64().unwrap_or(DEFAULT_BACK_OFF_LIMIT);
            let retry =
                may_retry.then(|| Instant::now() + back_off(count, Duration::from_secs(5), Duration::from_secs(300)));
            self.failures.insert(meta.uid.clone(), Failure { inputs, count, retry });
        }
        status["conditions"] = conditions(&written["status"]["conditions"], outcome.is_ok(), reason, &message);
        // What helm has done must be recorded even if the spec has changed meanwhile.
        let patch = json!({"metadata": {"uid": meta.uid}, "status": status});
        Some(Request::new(charts, &meta.key, Verb::Patch(PatchKind::Merge, patch)).at("status"))
    }

    fn helm<'a>(&'a self, namespace: &'a str, timeout: Duration) -> Helm<'a> {
        Helm { kubeconfig: &self.kubeconfig, namespace, timeout }
    }

    /// `status.namespace` tells where helm may have left a release.
    async fn uninstall(&self, chart: &Key, status: &mut Value) -> anyhow::Result<()> {
        if let Some(namespace) = status["namespace"].as_str() {
            let helm = self.helm(namespace, Duration::from_secs(300));
            helm.run(&["uninstall", "--ignore-not-found"], &["--".into(), chart.name.to_string()], &[]).await?;
        }
        status["namespace"] = Value::Null;
        Ok(())
    }

    async fn install(
        &self,
        chart: &Key,
        namespace: &str,
        invocation: &Invocation,
        may_reinstall: bool,
        status: &mut Value,
    ) -> anyhow::Result<()> {
        if let Some(earlier) = status["namespace"].as_str().filter(|earlier| *earlier != namespace) {
            anyhow::bail!("the release is in the namespace {earlier}; delete the HelmChart to move it");
        }
        let helm = self.helm(namespace, invocation.timeout);
        let broken = helm.run(&["list", "--short", "--failed", "--pending"], &[], &[]).await?;
        status["namespace"] = namespace.into();
        if may_reinstall && broken.lines().any(|name| *name == *chart.name) {
            self.uninstall(chart, &mut status.clone()).await?;
        }
        helm.run(&["upgrade", "--install"], &invocation.arguments, &invocation.files).await.map(drop)
    }
}

fn conditions(before: &Value, is_deployed: bool, reason: &str, message: &str) -> Value {
    let condition = |(index, (kind, holds)): (usize, (&str, bool))| {
        let state = if holds { "True" } else { "False" };
        let since = before[index]["lastTransitionTime"].as_str().filter(|_| before[index]["status"] == state);
        let since = since.map_or_else(|| time::format(time::now()), str::to_owned);
        json!({"type": kind, "status": state, "reason": reason, "message": message, "lastTransitionTime": since})
    };
    [("Ready", is_deployed), ("Failed", !is_deployed)].into_iter().enumerate().map(condition).collect()
}
