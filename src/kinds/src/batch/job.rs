use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::{LabelSelector, names};
use serde_json::Value;

use super::{job_spec, job_status};
use crate::columns::{self, Column};
use crate::{Field, Hooks, apps, metadata, rules};

const UID_LABEL: &str = "batch.kubernetes.io/controller-uid";
/// The labels that tie pods to their Job, and the field of its metadata that each holds.
const OWN_LABELS: [(&str, &str); 4] =
    [(UID_LABEL, "uid"), ("controller-uid", "uid"), ("batch.kubernetes.io/job-name", "name"), ("job-name", "name")];

pub const HOOKS: Hooks = Hooks {
    generation: &["spec"],
    prepare,
    validate,
    parts: &[rules::status(job_status::validate)],
    orphans_by_default: true,
    columns: &[
        columns::NAME,
        Column::text("Status", |job, _| state(job).into()),
        Column::text("Completions", |job, _| completions(job).into()),
        Column::text("Duration", duration),
        columns::AGE,
        apps::CONTAINERS,
        apps::IMAGES,
        apps::SELECTOR,
    ],
    ..Hooks::PLAIN
};

/// A CronJob's template gets none of these.
pub fn defaults(job: &mut Value) {
    let spec = &mut job["spec"];
    if spec["parallelism"].is_null() {
        spec.or_set("completions", 1);
    }
    spec.or_set("parallelism", 1);
    spec.or_set("backoffLimit", if spec["backoffLimitPerIndex"].is_null() { 6 } else { i32::MAX });
    spec.or_set("completionMode", "NonIndexed");
    spec.or_set("suspend", false);
    spec.or_set("manualSelector", false);
    let replacement = if spec["podFailurePolicy"].is_null() { "TerminatingOrFailed" } else { "Failed" };
    spec.or_set("podReplacementPolicy", replacement);
}

fn prepare(job: &mut Value, old: Option<&Value>) {
    let had_pod_labels = !job["spec"]["template"]["metadata"]["labels"].is_null();
    if old.is_none() && !job["spec"]["manualSelector"].flag() {
        for (label, source) in OWN_LABELS {
            let value = job["metadata"][source].text().to_owned();
            job["spec"]["template"]["metadata"]["labels"].or_set(label, value);
        }
        let uid = job["metadata"]["uid"].text().to_owned();
        job["spec"]["selector"]["matchLabels"].or_set(UID_LABEL, uid);
    }
    // A Job without labels has its pods'. A name that is no label value is then reported once, at the template.
    if had_pod_labels || names::label_value(job["metadata"]["name"].text()).is_none() {
        let labels = job["spec"]["template"]["metadata"]["labels"].clone();
        job["metadata"].or_set("labels", labels);
    }
}

fn validate(job: &Field) {
    let (name, spec, selector) = (job.at("metadata.name"), job.at("spec"), job.at("spec.selector"));
    rules::advise_label_as_name(job);
    job_spec::validate(&spec);
    selector.need();
    metadata::label_selector(&selector);
    if rules::is_valid_selector(&selector) {
        rules::selects_template(&selector, &spec.at("template"));
    }
    if !spec["manualSelector"].flag() && !selector.is_null() {
        validate_own_labels(job);
    }
    if job_spec::is_indexed(&spec) && spec["completions"].int() > 0 {
        let last_host = format!("{}-{}", name.text(), spec["completions"].int() - 1);
        if let Some(problem) = names::dns_label(&last_host) {
            name.invalid(format_args!("a pod would get the hostname {last_host:?}: {problem}"));
        }
    }
    if let Some(old) = job.old {
        validate_update(&spec, old);
    }
}

fn validate_own_labels(job: &Field) {
    let mut expected = Value::Null;
    let labels = job.at("spec.template.metadata.labels");
    // A Job that was created without the prefixed labels need not gain them.
    let is_prefixed = labels.old.is_none_or(|old| old.get(UID_LABEL).is_some());
    for (key, source) in OWN_LABELS.into_iter().filter(|(key, _)| is_prefixed || !key.contains('/')) {
        let (label, value) = (labels.key(key), job["metadata"][source].text());
        if label.is_null() {
            label.required(format_args!("must be '{value}'"));
        } else if label.text() != value {
            label.invalid(format_args!("must be '{value}'"));
        }
        expected.put(key, value.into());
    }
    let selector = job.at("spec.selector");
    if rules::is_valid_selector(&selector) && !LabelSelector::from_json(&selector).matches_json(&expected) {
        selector.invalid("`selector` not auto-generated; leave it out, or set `manualSelector`");
    }
}

fn validate_update(spec: &Field, old: &Value) {
    for name in ["selector", "completionMode", "podFailurePolicy", "backoffLimitPerIndex", "managedBy", "successPolicy"]
    {
        spec.at(name).immutable();
    }
    let completions = spec.at("completions");
    if !job_spec::is_indexed(spec) {
        completions.immutable();
    } else if completions.changed() && !completions.is_null() && *completions != spec["parallelism"] {
        completions.invalid("can only be modified in tandem with spec.parallelism");
    }
    let template = spec.at("template");
    let is_waiting = old["spec"]["suspend"].flag() && old["status"]["startTime"].is_null();
    if !is_waiting || without_placement(&template) != without_placement(&old["spec"]["template"]) {
        template.immutable();
    }
}

/// A queue may steer a Job that has never started.
fn without_placement(template: &Value) -> Value {
    let mut template = template.clone();
    rules::drop_fields(&mut template["metadata"], &["labels", "annotations"]);
    let pod = &mut template["spec"];
    rules::drop_fields(pod, &["affinity.nodeAffinity", "nodeSelector", "tolerations", "schedulingGates"]);
    pod.or_set("affinity", serde_json::Map::new());
    template
}

fn state(job: &Value) -> &'static str {
    let first_of =
        |kinds: &[&'static str]| kinds.iter().copied().find(|it| rules::has_condition(&job["status"], it, "True"));
    first_of(&["Complete", "Failed"])
        .or(job["metadata"].get("deletionTimestamp").map(|_| "Terminating"))
        .or(first_of(&["Suspended", "FailureTarget", "SuccessCriteriaMet"]))
        .unwrap_or("Running")
}

fn completions(job: &Value) -> String {
    let done = job["status"]["succeeded"].int();
    match (job["spec"]["completions"].as_i64(), job["spec"]["parallelism"].int()) {
        (None, workers @ 2..) => format!("{done}/1 of {workers}"),
        (wanted, _) => format!("{done}/{}", wanted.unwrap_or(1)),
    }
}

fn duration(job: &Value, now: Timestamp) -> Value {
    let end = time::parse(job["status"]["completionTime"].text()).unwrap_or(now);
    job["status"].get("startTime").map(|start| columns::age(start, end)).unwrap_or_default().into()
}
