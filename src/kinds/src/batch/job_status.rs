//! A Job may be run by any controller, so the API keeps its status coherent.

use coracle_api::json::Json;
use serde_json::Value;

use super::indexes::Indexes;
use super::job_spec::is_indexed;
use crate::{Field, rules};

const MET: &str = "SuccessCriteriaMet";
const EXCLUSIVE: [(&str, &str); 4] =
    [("Complete", "Failed"), ("Complete", "FailureTarget"), (MET, "Failed"), (MET, "FailureTarget")];
/// Each end, and the condition that must announce it.
const ENDS: [(&str, &str); 2] = [("Complete", MET), ("Failed", "FailureTarget")];

fn is(status: &Value, kind: &str) -> bool {
    rules::has_condition(status, kind, "True")
}

pub fn validate(job: &Field) {
    let (spec, status) = (&job["spec"], job.at("status"));
    let before = status.old.unwrap_or(&Value::Null);
    validate_conditions(&status, before);
    validate_counters(&status, spec);
    validate_times(&status, before, spec);
    validate_indexes(&status, spec);
}

fn is_finished(status: &Value) -> bool {
    ENDS.iter().any(|(end, _)| is(status, end))
}

fn validate_conditions(status: &Field, before: &Value) {
    let list = status.at("conditions");
    for (one, other) in EXCLUSIVE.into_iter().filter(|(one, other)| is(status, one) && is(status, other)) {
        list.invalid(format_args!("cannot set {one}=True and {other}=True conditions"));
    }
    for (end, herald) in ENDS {
        if is(status, end) && !is(status, herald) {
            list.invalid(format_args!("cannot set {end}=True condition without the {herald}=True condition"));
        }
        for kind in [end, herald].into_iter().filter(|kind| is(before, kind) && !is(status, kind)) {
            list.invalid(format_args!("cannot disable the terminal {kind}=True condition"));
        }
    }
}

fn validate_counters(status: &Field, spec: &Value) {
    rules::none_negative(status, &["active", "succeeded", "failed", "ready", "terminating"]);
    let can_shrink = is_indexed(spec) && spec["completions"] == spec["parallelism"];
    for counter in [Some("failed"), (!can_shrink).then_some("succeeded")].into_iter().flatten().map(|it| status.at(it))
    {
        if counter.int() < counter.old.map_or(0, Json::int) {
            counter.invalid("cannot be decreased");
        }
    }
    if status["ready"].as_i64() > Some(status["active"].int()) {
        status.at("ready").invalid("cannot set more ready pods than active");
    }
    let uncounted = status.at("uncountedTerminatedPods");
    let pods = || uncounted.at("succeeded").each().chain(uncounted.at("failed").each());
    pods().filter(Field::is_empty).for_each(|uid| uid.invalid("must not be empty"));
    Field::all_distinct(pods().filter(|uid| !uid.is_empty()));
    if is_finished(status) {
        for counter in ["active", "terminating"].map(|name| status.at(name)).iter().filter(|it| it.int() > 0) {
            counter.invalid("must be 0 for a finished job");
        }
        if pods().next().is_some() {
            uncounted.invalid("must be empty for a finished job");
        }
    }
}

fn validate_times(status: &Field, before: &Value, spec: &Value) {
    let (start, end) = (status.at("startTime"), status.at("completionTime"));
    match (is(status, "Complete"), end.as_str()) {
        (true, None) => end.required("a complete job has a completionTime"),
        (false, Some(_)) => end.invalid("cannot be set when there is no Complete=True condition"),
        // Times in normal form sort as text.
        (true, Some(time)) if time < start.text() => end.invalid("must be equal to or after `startTime`"),
        (true, Some(_)) if !before["completionTime"].is_null() => end.immutable(),
        _ => {}
    }
    let is_suspended = spec["suspend"].flag();
    if is_finished(status) && start.is_null() && !(is_suspended && spec["completions"] == 0) {
        start.required("a finished job has a startTime");
    }
    let resumes = is(before, "Suspended") && rules::has_condition(status, "Suspended", "False");
    if start.changed() && !before["startTime"].is_null() && !is_suspended && !resumes {
        start.required("cannot be changed or removed unless the job is suspended");
    }
}

fn validate_indexes(status: &Field, spec: &Value) {
    let (completed, failed) = (status.at("completedIndexes"), status.at("failedIndexes"));
    if !is_indexed(spec) && !completed.is_empty() {
        completed.invalid("requires indexed completion mode");
    }
    if spec["backoffLimitPerIndex"].is_null() && !failed.is_null() {
        failed.invalid("requires backoffLimitPerIndex");
    }
    let Some(completions) = spec["completions"].as_i64() else { return };
    // A Job that was scaled down may still list indexes that are now too high.
    let parse = |list: &Field| match Indexes::parse(list.text(), completions) {
        Err(problem) if list.changed() => {
            list.invalid(problem);
            None
        }
        parsed => parsed.ok(),
    };
    if parse(&completed).zip(parse(&failed)).is_some_and(|(completed, failed)| completed.overlaps(&failed)) {
        failed.invalid("must not overlap completedIndexes");
    }
}
