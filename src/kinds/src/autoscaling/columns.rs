use coracle_api::json::Json;
use serde_json::Value;

use crate::columns::{self, Column};
use crate::rules::cells;

pub const COLUMNS: &[Column] = &[
    columns::NAME,
    Column::text("Reference", |scaler, _| cells::pair(&scaler["spec"]["scaleTargetRef"], ["kind", "name"], "")),
    Column::text("Targets", |scaler, _| targets(scaler.clone())),
    Column::text("MinPods", |scaler, _| cells::shown(&scaler["spec"]["minReplicas"], "<unset>").into()),
    Column::text("MaxPods", |scaler, _| scaler["spec"]["maxReplicas"].clone()),
    Column::text("Replicas", |scaler, _| scaler["status"]["currentReplicas"].int().into()),
    columns::AGE,
];

fn targets(mut scaler: Value) -> Value {
    if scaler["apiVersion"] == "autoscaling/v1" {
        super::v1::to_v2(&mut scaler);
    }
    let (metrics, readings) = (scaler["spec"]["metrics"].items(), &scaler["status"]["currentMetrics"]);
    let shown: Vec<_> = metrics.iter().take(2).enumerate().map(|(index, it)| target(it, &readings[index])).collect();
    match metrics.len() - shown.len() {
        0 => columns::or_none(shown.join(", ")),
        more => format!("{} + {more} more...", shown.join(", ")).into(),
    }
}

fn target(metric: &Value, reading: &Value) -> String {
    let Some(source) = super::source_of(metric) else { return "<unknown type>".into() };
    let (wanted, current) = (&metric[source]["target"], &reading[source]["current"]);
    let resource = metric[source]["name"].as_str();
    let (measure, unit) = match (wanted["averageValue"].is_null(), resource) {
        (false, _) => ("averageValue", ""),
        (true, Some(_)) => ("averageUtilization", "%"),
        (true, None) => ("value", ""),
    };
    let amount = |of: &Value| of.get(measure).map_or("<unknown>".into(), |amount| cells::shown(amount, "") + unit);
    let ratio = format!("{}/{}", amount(current), amount(wanted));
    match resource {
        Some(name) => format!("{name}: {ratio}"),
        None if source != "pods" && measure == "averageValue" => format!("{ratio} (avg)"),
        None => ratio,
    }
}
