use coracle_api::json::Json;
use coracle_api::time::Timestamp;
use serde_json::Value;

use crate::columns::{self, Column, or_none};
use crate::rules::cells::condition;

pub const COLUMNS: &[Column] = &[
    columns::NAME,
    Column::text("Ready", |pod, _| ready(pod).into()),
    Column::text("Status", |pod, _| status(pod).into()),
    Column::text("Restarts", |pod, now| restarts(pod, now).into()),
    columns::AGE,
    Column::text("IP", |pod, _| or_none(pod["status"]["podIP"].text())).wide(),
    Column::text("Node", |pod, _| or_none(pod["spec"]["nodeName"].text())).wide(),
    Column::text("Nominated Node", |pod, _| or_none(pod["status"]["nominatedNodeName"].text())).wide(),
    Column::text("Readiness Gates", |pod, _| {
        let gates = pod["spec"]["readinessGates"].items();
        let open = gates.iter().filter(|gate| condition(pod, gate["conditionType"].text())["status"] == "True").count();
        if gates.is_empty() { or_none("") } else { format!("{open}/{}", gates.len()).into() }
    })
    .wide(),
];

fn sidecars(pod: &Value) -> impl Iterator<Item = &Value> {
    pod["spec"]["initContainers"].items().iter().filter(|container| container["restartPolicy"] == "Always")
}

fn is_sidecar(pod: &Value, status: &Value) -> bool {
    sidecars(pod).any(|sidecar| sidecar["name"] == status["name"])
}

/// The statuses of the containers that run for the pod's whole life.
fn lasting(pod: &Value) -> impl Iterator<Item = &Value> {
    let sidecars = pod["status"]["initContainerStatuses"].items().iter().filter(|status| is_sidecar(pod, status));
    sidecars.chain(pod["status"]["containerStatuses"].items())
}

/// The index and status of the init container that holds the pod up.
fn initializing(pod: &Value) -> Option<(usize, &Value)> {
    let is_done = |status: &Value| {
        status["state"]["terminated"]["exitCode"] == 0 || (is_sidecar(pod, status) && status["started"].flag())
    };
    pod["status"]["initContainerStatuses"].items().iter().enumerate().find(|(_, status)| !is_done(status))
}

fn is_serving(status: &Value) -> bool {
    status["ready"].flag() && !status["state"]["running"].is_null()
}

fn ready(pod: &Value) -> String {
    let total = pod["spec"]["containers"].items().len() + sidecars(pod).count();
    format!("{}/{total}", lasting(pod).filter(|status| is_serving(status)).count())
}

fn exit_reason(terminated: &Value) -> String {
    match (terminated["reason"].as_str(), terminated["signal"].as_i64()) {
        (Some(reason), _) => reason.to_owned(),
        (None, Some(signal)) => format!("Signal:{signal}"),
        (None, None) => format!("ExitCode:{}", terminated["exitCode"]),
    }
}

fn container_trouble(status: &Value) -> Option<String> {
    let state = &status["state"];
    state["waiting"]["reason"].as_str().map(str::to_owned).or_else(|| state.get("terminated").map(exit_reason))
}

fn status(pod: &Value) -> String {
    let (status, phase) = (&pod["status"], pod["status"]["phase"].text());
    if !pod["metadata"]["deletionTimestamp"].is_null() && !matches!(phase, "Succeeded" | "Failed") {
        return if status["reason"] == "NodeLost" { "Unknown" } else { "Terminating" }.into();
    }
    if let Some((index, blocking)) = initializing(pod).filter(|_| condition(pod, "Initialized")["status"] != "True") {
        let progress = || format!("{index}/{}", pod["spec"]["initContainers"].items().len());
        return format!(
            "Init:{}",
            container_trouble(blocking).filter(|reason| reason != "PodInitializing").unwrap_or_else(progress)
        );
    }
    let containers = status["containerStatuses"].items();
    match containers.iter().find_map(container_trouble) {
        Some(reason) if reason == "Completed" && containers.iter().any(is_serving) => {
            if condition(pod, "Ready")["status"] == "True" { "Running" } else { "NotReady" }.into()
        }
        Some(reason) => reason,
        None if condition(pod, "PodScheduled")["reason"] == "SchedulingGated" => "SchedulingGated".into(),
        None => status["reason"].as_str().unwrap_or(phase).into(),
    }
}

fn restarts(pod: &Value, now: Timestamp) -> String {
    let counted: Vec<_> = match initializing(pod) {
        Some(_) => pod["status"]["initContainerStatuses"].items().iter().collect(),
        None => lasting(pod).collect(),
    };
    let count: i64 = counted.iter().map(|status| status["restartCount"].int()).sum();
    let ends = counted.iter().filter_map(|status| status["lastState"]["terminated"].get("finishedAt"));
    match ends.max_by_key(|time| time.text()) {
        Some(last) if count > 0 && !last.is_null() => format!("{count} ({} ago)", columns::age(last, now)),
        _ => count.to_string(),
    }
}
