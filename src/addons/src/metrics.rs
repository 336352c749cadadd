//! `metrics.k8s.io`, for `kubectl top` and autoscalers. Nothing is sampled until someone asks.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::json::Json;
use coracle_api::types::core::v1::Pod;
use coracle_api::{Key, LabelSelector, Labels, Quantity, Status, Typed, View, time};
use coracle_client::Cache;
use coracle_kubelet::Kubelet;
use coracle_runtime::{Runtime, Usage, cgroups};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

pub const GROUP: &str = "metrics.k8s.io";
pub const VERSION: &str = "v1beta1";
/// A rate needs two samples at least this far apart.
const SHORTEST_WINDOW: Duration = Duration::from_millis(500);
/// A sample older than this says too little about the present.
const LONGEST_WINDOW: Duration = Duration::from_secs(90);

pub struct Metrics {
    kubelet: Arc<Kubelet>,
    runtime: Arc<dyn Runtime>,
    /// Of this node alone.
    node: Arc<Cache>,
    /// The newest two.
    samples: Mutex<Option<Arc<[Arc<Sample>; 2]>>>,
}

/// The names and ids of containers.
type Running = Vec<(String, String)>;

struct Sample {
    at: Instant,
    machine: Usage,
    pods: Vec<(View<Pod>, Running)>,
    /// By container id.
    containers: HashMap<String, Usage>,
}

pub fn discovery() -> Value {
    let resource = |name, kind, namespaced| json!({"name": name, "singularName": "", "kind": kind, "namespaced": namespaced, "verbs": ["get", "list"]});
    let resources = [resource("nodes", "NodeMetrics", false), resource("pods", "PodMetrics", true)];
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": format!("{GROUP}/{VERSION}"), "resources": resources})
}

/// What a request asks for.
struct Wanted<'a> {
    namespace: &'a str,
    name: Option<&'a str>,
    labels: LabelSelector,
    fields: LabelSelector,
}

impl Wanted<'_> {
    fn matches(&self, key: &Key, labels: &Labels) -> bool {
        let fields = Labels::from([
            ("metadata.name".into(), key.name.to_string()),
            ("metadata.namespace".into(), key.namespace.to_string()),
        ]);
        (self.namespace.is_empty() || *key.namespace == *self.namespace)
            && self.name.is_none_or(|name| *key.name == *name)
            && self.labels.matches(labels)
            && self.fields.matches(&fields)
    }
}

impl Metrics {
    pub fn new(kubelet: Arc<Kubelet>, runtime: Arc<dyn Runtime>, node: Arc<Cache>) -> Self {
        Self { kubelet, runtime, node, samples: Mutex::default() }
    }

    async fn sample(&self) -> Result<Arc<Sample>, Status> {
        let machine = cgroups::machine_usage().map_err(Status::internal)?;
        let (at, mut pods, mut containers) = (Instant::now(), Vec::new(), HashMap::new());
        for pod in self.kubelet.pods() {
            let running = self.runtime.usage(&pod.meta().uid, false).await.unwrap_or_default().containers;
            pods.push((pod, running.iter().map(|it| (it.state.labels.name.clone(), it.state.id.clone())).collect()));
            containers.extend(running.into_iter().map(|container| (container.state.id, container.usage)));
        }
        pods.sort_by(|(one, _): &(View<Pod>, _), (other, _)| one.meta().key.cmp(&other.meta().key));
        Ok(Arc::new(Sample { at, machine, pods, containers }))
    }

    async fn window(&self) -> Result<Arc<[Arc<Sample>; 2]>, Status> {
        let mut samples = self.samples.lock().await;
        let earlier = match samples.as_ref().map(|pair| (pair, pair[1].at.elapsed())) {
            Some((pair, age)) if age < SHORTEST_WINDOW => return Ok(pair.clone()),
            Some((pair, age)) if age < LONGEST_WINDOW => pair[1].clone(),
            _ => self.sample().await?,
        };
        tokio::time::sleep_until(earlier.at + SHORTEST_WINDOW).await;
        Ok(samples.insert(Arc::new([earlier, self.sample().await?])).clone())
    }

    /// `path` is what follows the group's version.
    pub async fn answer(&self, path: &str, query: &str) -> Result<Value, Status> {
        let (namespace, plural, name) = match Vec::from_iter(path.split('/').filter(|step| !step.is_empty()))[..] {
            [] => return Ok(discovery()),
            [plural @ ("nodes" | "pods")] => ("", plural, None),
            ["nodes", name] => ("", "nodes", Some(name)),
            ["namespaces", namespace, "pods"] => (namespace, "pods", None),
            ["namespaces", namespace, "pods", name] => (namespace, "pods", Some(name)),
            _ => return Err(Status::no_such_path()),
        };
        let parameter = |name: &str| {
            form_urlencoded::parse(query.as_bytes())
                .find(|(own, _)| own == name)
                .map(|(_, value)| value)
                .unwrap_or_default()
        };
        if ["true", "1"].contains(&&*parameter("watch")) {
            return Err(Status::new(405, "MethodNotAllowed", "metrics cannot be watched; list them again"));
        }
        let fields = parameter("fieldSelector");
        let is_known =
            |term: &str| matches!(term.split(['=', '!']).next(), Some("metadata.name" | "metadata.namespace"));
        if let Some(other) = fields.split(',').find(|term| !term.is_empty() && !is_known(term)) {
            return Err(Status::bad_request(format!(
                "cannot select by {other:?}; use metadata.name or metadata.namespace"
            )));
        }
        let wanted = Wanted { namespace, name, labels: parameter("labelSelector").parse()?, fields: fields.parse()? };
        let (kind, api_version) =
            (if plural == "nodes" { "NodeMetrics" } else { "PodMetrics" }, format!("{GROUP}/{VERSION}"));
        let mut items = self.measure(plural, &wanted).await?;
        let Some(name) = name else {
            return Ok(
                json!({"apiVersion": api_version, "kind": format!("{kind}List"), "metadata": {}, "items": items}),
            );
        };
        let missing = || Status::new(404, "NotFound", format!("{}.{GROUP} {name:?} not found", kind.to_lowercase()));
        let mut only = items.pop().ok_or_else(missing)?;
        (only["apiVersion"], only["kind"]) = (api_version.into(), kind.into());
        Ok(only)
    }

    async fn measure(&self, plural: &str, wanted: &Wanted<'_>) -> Result<Vec<Value>, Status> {
        let [earlier, later] = &*self.window().await?;
        let (window, now) = (later.at - earlier.at, time::format(time::now()));
        // A container that is new in the window has used all of its time within it.
        let usage = |before: Option<&Usage>, after: &Usage| {
            let nanos = after.cpu_nanos.saturating_sub(before.map_or(0, |before| before.cpu_nanos));
            let memory = Quantity::from_bytes((after.working_set_bytes & !1023) as i64);
            json!({"cpu": format!("{:.0}n", nanos as f64 / window.as_secs_f64()), "memory": memory.to_string()})
        };
        let item = |key: &Key, labels: &Labels, field: &str, value: Value| {
            let mut metadata = json!({"name": *key.name, "labels": labels, "creationTimestamp": now});
            metadata.put("namespace", json!((!key.namespace.is_empty()).then_some(&*key.namespace)));
            let item = json!({"metadata": metadata, "timestamp": now, "window": format!("{:.3}s", window.as_secs_f64()), field: value});
            wanted.matches(key, labels).then_some(item)
        };
        if plural != Pod::resource().plural {
            let total = usage(Some(&earlier.machine), &later.machine);
            return Ok(self
                .node
                .list("")
                .iter()
                .filter_map(|node| item(&node.meta.key, &node.meta.labels, "usage", total.clone()))
                .collect());
        }
        let of_pod = |(pod, containers): &(View<Pod>, Running)| {
            let each = containers.iter().map(
                |(name, id)| json!({"name": name, "usage": usage(earlier.containers.get(id), &later.containers[id])}),
            );
            item(&pod.meta().key, &pod.meta().labels, "containers", each.collect()).filter(|_| !containers.is_empty())
        };
        Ok(later.pods.iter().filter_map(of_pod).collect())
    }
}
