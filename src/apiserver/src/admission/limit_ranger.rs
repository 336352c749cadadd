//! LimitRanges give containers their default resources, and bound those of containers, pods and claims.

use coracle_api::json::Json;
use coracle_api::pod::Amounts;
use coracle_api::{Quantity, Status, quota};
use serde_json::Value;

use super::{Operation, Plugin, Review};

const LISTS: [(&str, &str); 2] = [("containers", "container"), ("initContainers", "init container")];

pub struct LimitRanger;

fn limits_of<'a>(ranges: &'a [Value], kind: &'a str) -> impl Iterator<Item = &'a Value> {
    ranges.iter().flat_map(|range| range["spec"]["limits"].items()).filter(move |item| item["type"] == kind)
}

#[async_trait::async_trait]
impl Plugin for LimitRanger {
    fn applies(&self, review: &Review) -> bool {
        let is_leaving = review.old.is_some_and(|old| !old["metadata"]["deletionTimestamp"].is_null());
        let resizes = review.updates("pods", "resize") || review.updates("persistentvolumeclaims", "");
        review.creates("pods") || review.creates("persistentvolumeclaims") || (resizes && !is_leaving)
    }

    async fn mutate(&self, review: &Review, object: &mut Value) -> Result<(), Status> {
        if review.resource.plural == "pods" && review.operation == Operation::Create {
            let ranges = review.all("limitranges", &review.key.namespace);
            limits_of(&ranges, "Container").for_each(|item| fill_in(object, item));
        }
        Ok(())
    }

    async fn validate(&self, review: &Review, object: &Value) -> Result<(), Status> {
        let (ranges, spec) = (review.all("limitranges", &review.key.namespace), &object["spec"]);
        let amounts = |owner: &Value| ["requests", "limits"].map(|list| quota::amounts(&owner["resources"][list]));
        let mut faults = Vec::new();
        if review.resource.plural == "pods" {
            for item in limits_of(&ranges, "Container") {
                let containers = LISTS.iter().flat_map(|(list, _)| spec[list].items());
                faults.extend(containers.map(amounts).flat_map(|[requests, limits]| judge(item, &requests, &limits)));
            }
            for item in limits_of(&ranges, "Pod") {
                let (requests, limits) = quota::pod_totals(&without_overhead(spec));
                faults.extend(judge(item, &requests, &limits));
            }
        } else {
            // A claim's size is its request, whatever limit it names.
            let [size, _] = amounts(spec);
            faults.extend(limits_of(&ranges, "PersistentVolumeClaim").flat_map(|item| judge(item, &size, &size)));
        }
        faults.dedup();
        match faults.as_slice() {
            [] => Ok(()),
            [only] => Err(review.forbid(only)),
            _ => Err(review.forbid(format!("[{}]", faults.join(", ")))),
        }
    }
}

fn without_overhead(spec: &Value) -> Value {
    let mut spec = spec.clone();
    spec.remove("overhead");
    spec
}

fn fill_in(pod: &mut Value, item: &Value) {
    let mut notes = Vec::new();
    for (list, sort) in LISTS {
        for container in pod["spec"].items_mut(list) {
            for (from, to, noun) in [("defaultRequest", "requests", "request"), ("default", "limits", "limit")] {
                let missing = item[from].entries().filter(|(name, _)| container["resources"][to].get(name).is_none());
                let missing: Vec<_> = missing.map(|(name, _)| name.as_str()).collect();
                missing.iter().for_each(|name| container["resources"][to].put(name, item[from][name].clone()));
                if !missing.is_empty() {
                    notes.push(format!("{} {noun} for {sort} {}", missing.join(", "), container["name"].text()));
                }
            }
        }
    }
    if !notes.is_empty() {
        let note = format!("LimitRanger plugin set: {}", notes.join("; "));
        pod["metadata"]["annotations"].put("kubernetes.io/limit-ranger", note.into());
    }
}

/// How these amounts break the bounds of one item of a LimitRange.
fn judge(item: &Value, requests: &Amounts, limits: &Amounts) -> Vec<String> {
    let (kind, mut faults) = (item["type"].text(), Vec::new());
    for (bound, word, needed) in [("min", "minimum", "request"), ("max", "maximum", "limit")] {
        for (name, edge) in quota::amounts(&item[bound]) {
            let rule = format!("{word} {name} usage per {kind} is {edge}");
            let mut given = [("request", requests.get(&name)), ("limit", limits.get(&name))];
            if bound == "max" && kind != "PersistentVolumeClaim" {
                given.reverse();
            }
            let is_beyond = |amount: &Quantity| if bound == "min" { *amount < edge } else { *amount > edge };
            faults.extend(given.into_iter().find_map(|(noun, amount)| match amount {
                None if noun == needed => Some(format!("{rule}.  No {noun} is specified")),
                Some(amount) if is_beyond(amount) => Some(format!("{rule}, but {noun} is {amount}")),
                _ => None,
            }));
        }
    }
    for (name, widest) in quota::amounts(&item["maxLimitRequestRatio"]) {
        let rule = format!("{name} max limit to request ratio per {kind} is {widest}");
        match [requests, limits].map(|list| list.get(&name).map_or(0, |amount| i128::from(amount.millis()))) {
            [0, _] => faults.push(format!("{rule}, but no request is specified or request is 0")),
            [_, 0] => faults.push(format!("{rule}, but no limit is specified or limit is 0")),
            [request, limit] if limit * 1000 > request * i128::from(widest.millis()) => {
                faults.push(format!("{rule}, but provided ratio is {:.6}", limit as f64 / request as f64));
            }
            _ => {}
        }
    }
    faults
}
