//! Follows the FlowSchemas and PriorityLevelConfigurations, and tells each schema whether its level exists.

use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Object, Resource, time};
use coracle_client::Request;
use serde_json::{Value, json};

use super::dispatcher::{Limits, Queuing};
use super::schema::Schema;
use crate::Api;
use crate::pipeline::Caller;

const SCHEMAS: &str = "flowschemas.flowcontrol.apiserver.k8s.io";
pub const LEVELS: &str = "prioritylevelconfigurations.flowcontrol.apiserver.k8s.io";

/// The stored configuration is in force when this returns.
pub fn start(api: &Arc<Api>) {
    if api.flow.settings.priority_and_fairness {
        configure(api);
        let for_task = api.clone();
        api.tasks.spawn("priority-and-fairness-config-consumer", move || follow(for_task.clone()));
    }
}

async fn follow(api: Arc<Api>) -> anyhow::Result<()> {
    let (mirror, caller) = (&api.store.mirror, Caller::server());
    loop {
        let [mut schemas, mut levels] = [SCHEMAS, LEVELS].map(|name| mirror.watch(&name.into(), mirror.revision()));
        let reports = configure(&api).into_iter().map(|report| api.call(&caller, report));
        // A schema that changed or went meanwhile wakes this loop again.
        let mut errors = futures::future::join_all(reports).await.into_iter().filter_map(Result::err);
        errors.find(|error| !error.is_conflict() && !error.is_not_found()).map_or(Ok(()), Err)?;
        tokio::select! {
            _ = schemas.next() => {}
            _ = levels.next() => {}
        }
    }
}

/// Returns the writes that bring the schemas' statuses up to date.
fn configure(api: &Api) -> Vec<Request> {
    let (flow, levels) = (&api.flow, api.store.mirror.all(LEVELS, ""));
    let (mut schemas, mut reports) = (Vec::new(), Vec::new());
    for object in api.store.mirror.all(SCHEMAS, "") {
        let schema = object.value();
        let level =
            levels.iter().find(|level| schema["spec"]["priorityLevelConfiguration"]["name"] == *level.meta.key.name);
        schemas.extend(level.map(|level| Schema::new(&object, level)));
        reports.extend(report_dangling(schema, level.is_some()));
    }
    // They come in the order of their names, which breaks ties.
    schemas.sort_by_key(|schema| schema.precedence);
    let mut in_force = flow.schemas.write();
    flow.dispatcher
        .configure(limits(&levels, u64::from(flow.settings.max_reads) + u64::from(flow.settings.max_writes)));
    *in_force = schemas;
    reports
}

/// Shares out `seats` among `levels`, by their UIDs.
fn limits(levels: &[Arc<Object>], seats: u64) -> Vec<(String, Limits)> {
    let terms = |level: &Arc<Object>| {
        let mut spec = level.value()["spec"].take();
        spec.remove("limited").or(spec.remove("exempt")).unwrap_or_default()
    };
    let terms: Vec<_> = levels.iter().map(terms).collect();
    let shares = |terms: &Value| terms["nominalConcurrencyShares"].as_u64().unwrap_or(0);
    let all_shares = terms.iter().map(shares).sum::<u64>().max(1);
    let limits = |terms: &Value| {
        let nominal = seats.saturating_mul(shares(terms)).div_ceil(all_shares);
        let part =
            |name: &str| terms[name].as_u64().map(|percent| nominal.saturating_mul(percent).saturating_add(50) / 100);
        let number = |name: &str| terms["limitResponse"]["queuing"][name].as_u64().unwrap_or(0).max(1);
        Limits {
            nominal,
            lendable: part("lendablePercent").unwrap_or(0).min(nominal),
            most: nominal.saturating_add(part("borrowingLimitPercent").unwrap_or(u64::MAX)),
            queuing: (terms["limitResponse"]["type"] == "Queue").then(|| Queuing {
                queues: number("queues"),
                hand: number("handSize"),
                length: number("queueLengthLimit"),
            }),
        }
    };
    levels.iter().map(|level| level.meta.uid.clone()).zip(terms.iter().map(limits)).collect()
}

fn report_dangling(mut schema: Value, has_level: bool) -> Option<Request> {
    let (status, reason, verdict) =
        if has_level { ("False", "Found", "exists") } else { ("True", "NotFound", "does not exist") };
    let message = format!("The priority level {} {verdict}", schema["spec"]["priorityLevelConfiguration"]["name"]);
    let conditions = schema["status"]["conditions"].items();
    if conditions.iter().any(|own| own["type"] == "Dangling" && own["status"] == status && own["message"] == *message) {
        return None;
    }
    let now = time::format(time::now());
    coracle_kinds::rules::replace_condition(
        &mut schema["status"],
        json!({"type": "Dangling", "status": status, "reason": reason, "message": message, "lastTransitionTime": now}),
    );
    Some(Request::update(Resource::named("flowcontrol.apiserver.k8s.io/v1", "flowschemas"), schema).at("status"))
}
