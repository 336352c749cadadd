//! The scheduler's writes.

use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::Pod;
use coracle_api::{Typed, View, pod};
use coracle_client::driver::Step;
use coracle_client::{DeleteOptions, Event, Request, Verb};
use serde_json::json;

use crate::{NAME, nominated_node};

pub fn bind(pod: &View<Pod>, node: &str) -> Step {
    let meta = pod.meta();
    let binding =
        json!({"metadata": {"name": *meta.key.name, "uid": meta.uid}, "target": {"kind": "Node", "name": node}});
    Request::new(Pod::resource(), &meta.key, Verb::Create(binding))
        .at("binding")
        .announced(Event::normal(
            Pod::resource(),
            meta,
            "Scheduled",
            format!("Successfully assigned {} to {node}", meta.key),
        ))
        .or_warn(Event::warning(Pod::resource(), meta, "FailedScheduling", "Binding rejected: "))
}

/// `None` if the pod already says so.
pub fn report(pod: &View<Pod>, why: String, nominated: Option<&str>, now: Timestamp) -> Option<Step> {
    let before = pod::condition(pod, "PodScheduled").filter(|before| before.status == "False");
    if before.is_some_and(|before| before.message.or_empty() == why) && nominated_node(pod) == nominated.unwrap_or("") {
        return None;
    }
    let since = before.and_then(|before| before.last_transition_time.as_ref()).map_or(now, |time| time.0);
    let condition = json!({
        "type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": why,
        "lastTransitionTime": time::format(since), "observedGeneration": pod.metadata.generation,
    });
    let patch = json!({
        "metadata": {"resourceVersion": pod.metadata.resource_version},
        "status": {"conditions": [condition], "nominatedNodeName": nominated},
    });
    let event = Event::warning(Pod::resource(), pod.meta(), "FailedScheduling", why);
    Some(Request::merge_into(Pod::resource(), pod.meta(), patch).at("status").announced(event))
}

/// `None` if the victim is leaving anyway.
pub fn preempt(victim: &View<Pod>, by: &View<Pod>, node: &str, now: Timestamp) -> Option<Step> {
    let why = format!("{NAME}: preempting to accommodate a higher priority pod");
    let condition = coracle_api::pod::disruption("PreemptionByScheduler", &why, now);
    let meta = victim.meta();
    let event =
        Event::normal(Pod::resource(), meta, "Preempted", format!("Preempted by pod {} on node {node}", by.meta().uid));
    let delete = Request::delete(Pod::resource(), meta, DeleteOptions::default()).announced(event);
    let mark = Request::merge_into(Pod::resource(), meta, json!({"status": {"conditions": [condition]}})).at("status");
    meta.deleted.is_none().then(|| mark.followed_by(delete))
}
