//! The plugins that bear on where and when a pod runs.

use coracle_api::json::Json;
use coracle_api::{Key, Status, quota};
use serde_json::{Value, json};

use super::{Plugin, Review};

const PRIORITY_CLASSES: &str = "priorityclasses.scheduling.k8s.io";
const NOT_READY: &str = "node.kubernetes.io/not-ready";

/// A new node takes no pods until a controller has seen it Ready.
pub struct TaintNodesByCondition;

#[async_trait::async_trait]
impl Plugin for TaintNodesByCondition {
    fn applies(&self, review: &Review) -> bool {
        review.creates("nodes")
    }

    async fn mutate(&self, _: &Review, node: &mut Value) -> Result<(), Status> {
        if !node["spec"]["taints"].items().iter().any(|it| it["key"] == NOT_READY && it["effect"] == "NoSchedule") {
            node["spec"].push("taints", json!({"key": NOT_READY, "effect": "NoSchedule"}));
        }
        Ok(())
    }
}

/// A pod stays five minutes on a node that is in trouble, unless it says otherwise.
pub struct DefaultTolerationSeconds;

#[async_trait::async_trait]
impl Plugin for DefaultTolerationSeconds {
    fn applies(&self, review: &Review) -> bool {
        review.creates("pods") || review.updates("pods", "")
    }

    async fn mutate(&self, review: &Review, pod: &mut Value) -> Result<(), Status> {
        for (key, seconds) in
            [NOT_READY, "node.kubernetes.io/unreachable"].into_iter().zip(review.api.config.toleration_seconds)
        {
            let covers =
                |it: &Value| ["", key].contains(&it["key"].text()) && ["", "NoExecute"].contains(&it["effect"].text());
            if !pod["spec"]["tolerations"].items().iter().any(covers) {
                let toleration =
                    json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": seconds});
                pod["spec"].push("tolerations", toleration);
            }
        }
        Ok(())
    }
}

/// A pod's priority comes from its class, and only one class is the default.
pub struct Priority;

const FROM_CLASS: [(&str, &str); 2] = [("priority", "value"), ("preemptionPolicy", "preemptionPolicy")];

fn default_class(review: &Review) -> Option<Value> {
    let defaults = review.all(PRIORITY_CLASSES, "").into_iter().filter(|class| class["globalDefault"].flag());
    defaults.min_by_key(|class| class["value"].int())
}

#[async_trait::async_trait]
impl Plugin for Priority {
    fn applies(&self, review: &Review) -> bool {
        ["pods", PRIORITY_CLASSES].iter().any(|collection| review.creates(collection) || review.updates(collection, ""))
    }

    async fn mutate(&self, review: &Review, pod: &mut Value) -> Result<(), Status> {
        if review.resource.plural != "pods" {
            return Ok(());
        }
        let spec = &mut pod["spec"];
        if let Some(old) = review.old {
            FROM_CLASS.iter().for_each(|(name, _)| spec.or_set(name, old["spec"][name].clone()));
            return Ok(());
        }
        let class = match spec["priorityClassName"].as_str() {
            Some(name) => review
                .find(PRIORITY_CLASSES, &Key::cluster(name))
                .ok_or_else(|| review.forbid(format!("no PriorityClass with name {name} was found")))?,
            None => {
                default_class(review).unwrap_or_else(|| json!({"value": 0, "preemptionPolicy": "PreemptLowerPriority"}))
            }
        };
        spec.put("priorityClassName", class["metadata"]["name"].clone());
        for (name, computed) in FROM_CLASS.iter().filter_map(|(name, source)| Some((name, class.get(source)?))) {
            if let Some(given) = spec.get(name).filter(|given| *given != computed) {
                return Err(review.forbid(format!(
                    "the value of {name} ({given}) must not be provided in pod spec; its PriorityClass gives {computed}"
                )));
            }
            spec.put(name, computed.clone());
        }
        Ok(())
    }

    async fn validate(&self, review: &Review, class: &Value) -> Result<(), Status> {
        let current = class["globalDefault"].flag().then(|| default_class(review)).flatten();
        match current.as_ref().map(|current| current["metadata"]["name"].text()) {
            Some(name) if review.old.is_none() || name != &*review.key.name => {
                Err(review
                    .forbid(format!("PriorityClass {name} is already marked as default. Only one default can exist")))
            }
            _ => Ok(()),
        }
    }
}

/// A pod takes on the overhead of its RuntimeClass, and is kept to the nodes that have that runtime.
pub struct RuntimeClass;

fn runtime_class(review: &Review, spec: &Value) -> Result<Value, Status> {
    let Some(name) = spec["runtimeClassName"].as_str() else { return Ok(Value::Null) };
    let found = review.find("runtimeclasses.node.k8s.io", &Key::cluster(name));
    found.ok_or_else(|| review.forbid(format!("pod rejected: RuntimeClass {name:?} not found")))
}

/// Whether whatever `narrow` tolerates is tolerated by `wide` too.
fn includes(wide: &Value, narrow: &Value) -> bool {
    let is_open = wide["operator"] == "Exists";
    let lasts = wide["effect"] != "NoExecute"
        || wide["tolerationSeconds"]
            .as_i64()
            .is_none_or(|own| narrow["tolerationSeconds"].as_i64().is_some_and(|it| it <= own));
    (wide["key"] == narrow["key"] || (wide["key"].is_null() && is_open))
        && (wide["effect"] == narrow["effect"] || wide["effect"].is_null())
        && (is_open || (narrow["operator"] != "Exists" && wide["value"] == narrow["value"]))
        && lasts
}

#[async_trait::async_trait]
impl Plugin for RuntimeClass {
    fn applies(&self, review: &Review) -> bool {
        review.creates("pods")
    }

    async fn mutate(&self, review: &Review, pod: &mut Value) -> Result<(), Status> {
        let spec = &mut pod["spec"];
        let class = runtime_class(review, spec)?;
        spec.or_set("overhead", class["overhead"]["podFixed"].clone());
        for (key, value) in class["scheduling"]["nodeSelector"].entries() {
            spec["nodeSelector"].or_set(key, value.clone());
            if spec["nodeSelector"][key] != *value {
                return Err(review.forbid(format!(
                    "conflict: runtimeClass.scheduling.nodeSelector[{key}] = {}; pod.spec.nodeSelector[{key}] = {}",
                    value.text(),
                    spec["nodeSelector"][key].text()
                )));
            }
        }
        for added in class["scheduling"]["tolerations"].items() {
            if !spec["tolerations"].items().iter().any(|own| includes(own, added)) {
                spec["tolerations"].as_array_mut().into_iter().for_each(|own| own.retain(|own| !includes(added, own)));
                spec.push("tolerations", added.clone());
            }
        }
        Ok(())
    }

    async fn validate(&self, review: &Review, pod: &Value) -> Result<(), Status> {
        let class = runtime_class(review, &pod["spec"])?;
        match &class["overhead"]["podFixed"] {
            fixed if quota::amounts(fixed) == quota::amounts(&pod["spec"]["overhead"]) => Ok(()),
            Value::Null => {
                Err(review.forbid("pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead"))
            }
            _ => Err(review.forbid("pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead")),
        }
    }
}
