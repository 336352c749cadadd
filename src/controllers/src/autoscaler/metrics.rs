//! The five kinds of metric: where each is asked for, and how its answer is read.

use std::collections::HashMap;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::{self, SignedDuration};
use coracle_api::types::core::v1::Pod;
use coracle_api::{LabelSelector, Quantity, pod};
use coracle_client::Snapshot;
use coracle_client::driver::Question;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::replicas::{Sample, Workload};
use crate::pods::lasting_containers;

const RESOURCES: &str = "metrics.k8s.io/v1beta1";
const CUSTOM: &str = "custom.metrics.k8s.io/v1beta2";
const EXTERNAL: &str = "external.metrics.k8s.io/v1beta1";

pub struct Metric<'a> {
    kind: &'a str,
    /// The field of the spec, and of the status, that belongs to the kind.
    field: &'static str,
    source: &'a Value,
    pub api: &'static str,
    pub question: Question,
    pub failure_reason: &'static str,
}

fn escaped(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
    utf8_percent_encode(text, RESERVED).to_string()
}

fn millis(quantity: &Value) -> Option<f64> {
    Some(quantity.as_str()?.parse::<Quantity>().ok()?.millis() as f64)
}

fn quantity(millis: f64) -> String {
    Quantity::from_millis(millis as i64).to_string()
}

impl<'a> Metric<'a> {
    /// `pods` is the target's selector.
    pub fn new(spec: &'a Value, namespace: &str, pods: &str, snapshot: &Snapshot) -> Self {
        let kind = spec["type"].text();
        let (field, api, failure_reason) = match kind {
            "Resource" => ("resource", RESOURCES, "FailedGetResourceMetric"),
            "ContainerResource" => ("containerResource", RESOURCES, "FailedGetContainerResourceMetric"),
            "Pods" => ("pods", CUSTOM, "FailedGetPodsMetric"),
            "Object" => ("object", CUSTOM, "FailedGetObjectMetric"),
            _ => ("external", EXTERNAL, "FailedGetExternalMetric"),
        };
        let (source, pods) = (&spec[field], escaped(pods));
        let (name, object) = (escaped(source["metric"]["name"].text()), &source["describedObject"]);
        let series = escaped(&LabelSelector::from_json(&source["metric"]["selector"]).to_string());
        let rest = match kind {
            "Resource" | "ContainerResource" => format!("pods?labelSelector={pods}"),
            "Pods" => format!("pods/*/{name}?labelSelector={pods}&metricLabelSelector={series}"),
            "Object" if object["kind"] == "Namespace" => format!("metrics/{name}?metricLabelSelector={series}"),
            "Object" => {
                let collection = snapshot.collection_of(object["apiVersion"].text(), object["kind"].text());
                let collection = collection.map_or_else(|| escaped(object["kind"].text()), ToString::to_string);
                format!("{collection}/{}/{name}?metricLabelSelector={series}", escaped(object["name"].text()))
            }
            _ => format!("{name}?labelSelector={series}"),
        };
        let question = Question::Aggregated(format!("/apis/{api}/namespaces/{namespace}/{rest}"));
        Self { kind, field, source, api, question, failure_reason }
    }

    pub fn title(&self) -> String {
        let name = self.source["name"].as_str().unwrap_or(self.source["metric"]["name"].text());
        format!("{} metric {name}", self.kind.to_lowercase())
    }

    /// The replicas that would meet the target, and the reading for the status.
    pub fn propose(&self, answer: &Value, workload: &Workload) -> Result<(i64, Value), String> {
        let (target, items) = (&self.source["target"], answer["items"].items());
        let goal =
            |field: &str| millis(&target[field]).filter(|goal| *goal > 0.).ok_or(format!("the target needs a {field}"));
        if items.is_empty() {
            return Err(format!("{} has no values for the {}", self.api, self.title()));
        }
        let total = || items.iter().filter_map(|item| millis(&item["value"])).sum::<f64>();
        let is_cpu = self.source["name"] == "cpu";
        let (replicas, current) = match (self.kind, target["averageUtilization"].as_f64()) {
            ("Object" | "External", _) if target["type"] == "Value" => {
                (workload.for_total(total() / goal("value")?), json!({"value": quantity(total())}))
            }
            ("Object" | "External", _) => {
                let average = (total() / workload.running.max(1) as f64).ceil();
                (workload.for_share(total() / goal("averageValue")?), json!({"averageValue": quantity(average)}))
            }
            (_, Some(percent)) if self.api == RESOURCES => {
                let found =
                    workload.for_samples(&self.samples(items), is_cpu, percent / 100., &|pod| self.request(pod))?;
                (
                    found.replicas,
                    json!({"averageValue": quantity(found.average), "averageUtilization": (found.level * 100.) as i32}),
                )
            }
            _ => {
                let goal = goal("averageValue")?;
                let found = workload.for_samples(&self.samples(items), is_cpu, 1., &|_| Ok(goal))?;
                (found.replicas, json!({"averageValue": quantity(found.average)}))
            }
        };
        let mut reading = self.source.clone();
        reading.remove("target");
        reading.put("current", current);
        Ok((replicas, json!({"type": self.kind, self.field: reading})))
    }

    fn counts(&self, container: &str) -> bool {
        self.source["container"].as_str().is_none_or(|name| name == container)
    }

    fn samples<'i>(&self, items: &'i [Value]) -> HashMap<&'i str, Sample> {
        let sample = |item: &'i Value| {
            if self.api == CUSTOM {
                return Some((
                    item["describedObject"]["name"].text(),
                    Sample { millis: millis(&item["value"])?, since: None },
                ));
            }
            let containers =
                item["containers"].items().iter().filter(|container| self.counts(container["name"].text()));
            let usage: Vec<_> =
                containers.map(|it| millis(&it["usage"][self.source["name"].text()])).collect::<Option<_>>()?;
            let window = item["window"].text().parse::<SignedDuration>().unwrap_or_default().as_secs();
            let since = time::parse(item["timestamp"].text()).map(|end| time::after(end, window.saturating_neg()));
            (!usage.is_empty()).then(|| (item["metadata"]["name"].text(), Sample { millis: usage.iter().sum(), since }))
        };
        items.iter().filter_map(sample).collect()
    }

    fn request(&self, pod: &Pod) -> Result<f64, String> {
        let (spec, resource) = (pod.spec.or_empty(), self.source["name"].text());
        let amount = |requests| pod::amounts(requests).get(resource).map(|amount| amount.millis() as f64);
        if let Some(of_pod) = amount(&spec.resources.or_empty().requests).filter(|_| self.kind == "Resource") {
            return Ok(of_pod);
        }
        let counted = lasting_containers(pod).filter(|container| self.counts(&container.name));
        let missing = |container: &str| {
            format!("missing request for {resource} in container {container} of Pod {}", pod.metadata.name.or_empty())
        };
        counted.map(|it| amount(&it.resources.or_empty().requests).ok_or_else(|| missing(&it.name))).sum()
    }
}
