//! v1 has fields for CPU alone. It carries the rest as JSON in annotations, so that an older client loses nothing.

use coracle_api::json::{Json, lookup};
use coracle_api::schema::{Type, normalize};
use serde_json::{Value, json};

use super::{DEFAULT_CPU_PERCENT, SOURCES, cpu_metric};
use crate::{Field, Part, rules};

const METRICS: &str = "autoscaling.alpha.kubernetes.io/metrics";
const BEHAVIOR: &str = "autoscaling.alpha.kubernetes.io/behavior";
const READINGS: &str = "autoscaling.alpha.kubernetes.io/current-metrics";
const CONDITIONS: &str = "autoscaling.alpha.kubernetes.io/conditions";

/// The fields of a metric's source: each one's name in v1, in v1's order, and its path in v2.
/// A name that ends in `!` is a quantity that v1 always shows.
type Layout = &'static [(&'static str, &'static str)];

fn layout(source: &str, is_reading: bool) -> Layout {
    const NAME: (&str, &str) = ("metricName", "metric.name");
    const SELECTOR: (&str, &str) = ("selector", "metric.selector");
    const OUTER_SELECTOR: (&str, &str) = ("metricSelector", "metric.selector");
    const OBJECT: (&str, &str) = ("target", "describedObject");
    match (source, is_reading) {
        ("object", false) => {
            &[OBJECT, NAME, ("targetValue!", "target.value"), SELECTOR, ("averageValue", "target.averageValue")]
        }
        ("object", true) => {
            &[OBJECT, NAME, ("currentValue!", "current.value"), SELECTOR, ("averageValue", "current.averageValue")]
        }
        ("pods", false) => &[NAME, ("targetAverageValue!", "target.averageValue"), SELECTOR],
        ("pods", true) => &[NAME, ("currentAverageValue!", "current.averageValue"), SELECTOR],
        ("external", false) => {
            &[NAME, OUTER_SELECTOR, ("targetValue", "target.value"), ("targetAverageValue", "target.averageValue")]
        }
        ("external", true) => {
            &[NAME, OUTER_SELECTOR, ("currentValue!", "current.value"), ("currentAverageValue", "current.averageValue")]
        }
        (_, false) => &[
            ("name", "name"),
            ("targetAverageUtilization", "target.averageUtilization"),
            ("targetAverageValue", "target.averageValue"),
            ("container", "container"),
        ],
        (_, true) => &[
            ("name", "name"),
            ("currentAverageUtilization", "current.averageUtilization"),
            ("currentAverageValue!", "current.averageValue"),
            ("container", "container"),
        ],
    }
}

/// The order of the keys in the annotations' objects. Clients that diff manifests see it.
const KEY_ORDER: &str = "type status lastTransitionTime reason message kind name apiVersion key operator values \
    matchLabels matchExpressions ScaleUp ScaleDown StabilizationWindowSeconds SelectPolicy Policies Tolerance \
    Type Value PeriodSeconds";

fn ordered(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("[{}]", items.iter().map(ordered).collect::<Vec<_>>().join(",")),
        Value::Object(fields) => {
            let mut fields: Vec<_> = fields.iter().collect();
            fields.sort_by_key(|(name, _)| KEY_ORDER.split(' ').position(|known| known == *name));
            braced(fields.into_iter().map(|(name, value)| (name.as_str(), ordered(value))))
        }
        scalar => scalar.to_string(),
    }
}

fn braced<'a>(fields: impl Iterator<Item = (&'a str, String)>) -> String {
    format!("{{{}}}", fields.map(|(name, text)| format!("{}:{text}", json!(name))).collect::<Vec<_>>().join(","))
}

fn write_metrics<'a>(metrics: impl Iterator<Item = &'a Value>, is_reading: bool) -> Option<String> {
    let write_source = |name: &str, source: &Value| {
        braced(layout(name, is_reading).iter().filter_map(|(name, path)| {
            match (name.strip_suffix('!'), lookup(source, path)) {
                (always, Value::Null) => always.map(|name| (name, "\"0\"".into())),
                (always, value) => Some((always.unwrap_or(name), ordered(value))),
            }
        }))
    };
    let write = |metric: &Value| {
        let sources = SOURCES.iter().filter_map(|(_, name)| Some((*name, write_source(name, metric.get(name)?))));
        braced([("type", metric["type"].to_string())].into_iter().chain(sources))
    };
    let written: Vec<_> = metrics.map(write).collect();
    (!written.is_empty()).then(|| format!("[{}]", written.join(",")))
}

fn read_metric(old: &Value, is_reading: bool) -> Value {
    let mut metric = json!({"type": old["type"]});
    for (name, given) in SOURCES.iter().filter_map(|(_, name)| Some((*name, old.get(name)?))) {
        let source = &mut metric[name];
        for (field, path) in layout(name, is_reading) {
            let mut value = given[field.trim_end_matches('!')].clone();
            if value.is_null() && field.ends_with('!') {
                value = "0".into();
            }
            *path.split('.').fold(&mut *source, |parent, step| &mut parent[step]) = value;
        }
        if !is_reading {
            let has = |measure: &str| !source["target"][measure].is_null();
            let kind = match name {
                "object" if !has("averageValue") => "Value",
                "external" if has("value") => "Value",
                _ if has("averageUtilization") => "Utilization",
                _ => "AverageValue",
            };
            source["target"].put("type", kind.into());
        }
        // v1 cannot leave this out, so there zero means unset.
        if source["target"]["value"] == "0" && source["target"]["type"] == "AverageValue" {
            source["target"].remove("value");
        }
    }
    metric
}

/// The behaviour's keys are capitalised in its annotation.
fn recased(value: &Value, change: fn(&str) -> String) -> Value {
    let key = |name: &str| name.split_at_checked(1).map_or(name.to_owned(), |(first, rest)| change(first) + rest);
    match value {
        Value::Array(items) => items.iter().map(|item| recased(item, change)).collect(),
        Value::Object(fields) => fields.iter().map(|(name, value)| (key(name), recased(value, change))).collect(),
        scalar => scalar.clone(),
    }
}

fn write_behavior(behavior: &Value) -> String {
    let mut complete = json!({});
    for direction in ["scaleUp", "scaleDown"] {
        let fields = ["stabilizationWindowSeconds", "selectPolicy", "policies", "tolerance"];
        complete[direction] =
            behavior.get(direction).map(|it| Value::from_iter(fields.map(|name| (name, it[name].clone())))).into();
    }
    ordered(&recased(&complete, str::to_uppercase))
}

fn cpu_percent<'a>(metric: &'a Value, side: &str) -> Option<&'a Value> {
    let is_cpu = metric["type"] == "Resource" && metric["resource"]["name"] == "cpu";
    metric["resource"][side].get("averageUtilization").filter(|_| is_cpu)
}

pub fn take_annotations(scaler: &mut Value) -> [Value; 4] {
    [METRICS, BEHAVIOR, READINGS, CONDITIONS].map(|key| {
        let text = scaler["metadata"].get_mut("annotations").and_then(|annotations| annotations.remove(key));
        text.and_then(|text| serde_json::from_str(text.text()).ok()).unwrap_or_default()
    })
}

pub fn from_v2(scaler: &mut Value) {
    let [metrics, behavior, readings, conditions] =
        [("spec", "metrics"), ("spec", "behavior"), ("status", "currentMetrics"), ("status", "conditions")]
            .map(|(part, name)| scaler[part].remove(name).unwrap_or_default());
    let wanted = metrics.items().iter().find_map(|metric| cpu_percent(metric, "target"));
    let current = readings.items().iter().rev().find_map(|reading| cpu_percent(reading, "current"));
    scaler["spec"].put("targetCPUUtilizationPercentage", wanted.cloned().into());
    scaler["status"].put("currentCPUUtilizationPercentage", current.cloned().into());
    let others = metrics.items().iter().filter(|metric| cpu_percent(metric, "target").is_none());
    for (key, text) in [
        (METRICS, write_metrics(others, false)),
        (BEHAVIOR, behavior.is_object().then(|| write_behavior(&behavior))),
        (READINGS, write_metrics(readings.items().iter(), true)),
        (CONDITIONS, conditions.is_array().then(|| ordered(&conditions))),
    ] {
        scaler["metadata"]["annotations"].put(key, text.into());
    }
}

/// `value` in normal form as the field `name` of a v2 type. An annotation that does not fit counts as absent.
fn fitted(value: Value, of: &str, name: &str) -> Value {
    let mut holder = json!({name: value});
    let fits = Type::named(&format!("autoscaling.v2.HorizontalPodAutoscaler{of}"))
        .is_some_and(|of| normalize(&mut holder, of).is_ok());
    if fits { holder[name].take() } else { Value::Null }
}

pub fn to_v2(scaler: &mut Value) {
    let [metrics, behavior, readings, conditions] = take_annotations(scaler);
    let read = |list: &Value, is_reading| list.items().iter().map(|metric| read_metric(metric, is_reading)).collect();

    let spec = &mut scaler["spec"];
    spec.put("metrics", fitted(read(&metrics, false), "Spec", "metrics"));
    let by_default = spec["metrics"].is_null().then(|| DEFAULT_CPU_PERCENT.into());
    if let Some(percent) = spec.remove("targetCPUUtilizationPercentage").or(by_default) {
        spec.push("metrics", cpu_metric(percent));
    }
    let mut behavior = fitted(recased(&behavior, str::to_lowercase), "Spec", "behavior");
    rules::drop_fields(&mut behavior, &["*.tolerance"]);
    if behavior.entries().next().is_some() {
        super::behavior_defaults(&mut behavior);
        spec.put("behavior", behavior);
    }

    let status = &mut scaler["status"];
    status.put("currentMetrics", fitted(read(&readings, true), "Status", "currentMetrics"));
    if let Some(percent) = status.remove("currentCPUUtilizationPercentage") {
        let reading =
            json!({"type": "Resource", "resource": {"name": "cpu", "current": {"averageUtilization": percent}}});
        status.or_set("currentMetrics", [reading]);
    }
    status.put("conditions", fitted(conditions, "Status", "conditions"));
}

fn as_v2(scaler: &Value) -> Value {
    let mut scaler = scaler.clone();
    to_v2(&mut scaler);
    scaler
}

/// Part of the status is in annotations, which only the status subresource may change.
pub fn prepare(new: &mut Value, old: Option<&Value>) {
    for key in [READINGS, CONDITIONS] {
        new["metadata"]["annotations"].put(key, old.map(|old| old["metadata"]["annotations"][key].clone()).into());
    }
}

/// Part of the spec is in annotations too.
pub fn prepare_status(new: &mut Value, old: &Value) {
    Part::keep_all_but_status(new, old);
    for key in [METRICS, BEHAVIOR] {
        new["metadata"]["annotations"].put(key, old["metadata"]["annotations"][key].clone());
    }
}

pub fn validate(scaler: &Field) {
    let (new, old) = (as_v2(scaler), scaler.old.map(as_v2));
    let mut converted = scaler.with_value(&new);
    converted.old = old.as_ref();
    super::validate::autoscaler(&converted);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_v1_has_no_fields_for_survives_a_round_trip() {
        let queue = json!({"name": "queue", "selector": {"matchLabels": {"a": "b"}}});
        let mut spec = json!({"behavior": {}, "metrics": [
            {"type": "External", "external": {"metric": queue, "target": {"type": "Value", "value": "5"}}},
            {"type": "Object", "object": {
                "describedObject": {"kind": "Service", "name": "web"}, "metric": queue,
                "target": {"type": "AverageValue", "averageValue": "2"},
            }},
            cpu_metric(50.into()),
        ]});
        super::super::behavior_defaults(&mut spec["behavior"]);
        let mut scaler = json!({"metadata": {}, "spec": spec, "status": {}});
        from_v2(&mut scaler);
        assert_eq!(scaler["spec"], json!({"targetCPUUtilizationPercentage": 50}));
        assert_eq!(as_v2(&scaler)["spec"], spec);
    }
}
