//! HorizontalPodAutoscalers. The rules are written for v2, which is stored; v1 is a view of it.

mod columns;
mod v1;
mod validate;

use coracle_api::json::Json;
use serde_json::{Value, json};

use crate::{Conversion, Group, Hooks, rules};

pub const GROUP: Group = Group {
    name: "autoscaling",
    kinds: &[("v1/horizontalpodautoscalers", &V1), ("v2/horizontalpodautoscalers", &V2)],
    defaults: &[
        ("autoscaling.v1.HorizontalPodAutoscalerSpec", |spec| spec.or_set("minReplicas", 1)),
        ("autoscaling.v2.HorizontalPodAutoscalerBehavior", behavior_defaults),
        ("autoscaling.v2.HorizontalPodAutoscalerSpec", |spec| {
            spec.or_set("minReplicas", 1);
            spec.or_set("metrics", [cpu_metric(DEFAULT_CPU_PERCENT.into())]);
        }),
    ],
};

const DEFAULT_CPU_PERCENT: i64 = 80;

const V2: Hooks = Hooks {
    prepare: |scaler, _| {
        rules::drop_fields(scaler, &["spec.behavior.*.tolerance"]);
        v1::take_annotations(scaler);
    },
    validate: validate::autoscaler,
    parts: &[rules::status(|scaler| {
        rules::none_negative(scaler, &["status.currentReplicas", "status.desiredReplicas"])
    })],
    columns: columns::COLUMNS,
    ..Hooks::PLAIN
};

const V1: Hooks = Hooks {
    prepare: v1::prepare,
    validate: v1::validate,
    parts: &[crate::Part { prepare: v1::prepare_status, ..V2.parts[0] }],
    conversion: Some(Conversion {
        stored_as: "autoscaling/v2",
        to_stored: v1::to_v2,
        from_stored: v1::from_v2,
        field_labels: &[],
    }),
    ..V2
};

fn cpu_metric(percent: Value) -> Value {
    json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": percent}}})
}

fn behavior_defaults(behavior: &mut Value) {
    let policy = |kind: &str, value: i64| json!({"type": kind, "value": value, "periodSeconds": 15});
    behavior["scaleUp"].or_set("stabilizationWindowSeconds", 0);
    behavior["scaleUp"].or_set("policies", [policy("Pods", 4), policy("Percent", 100)]);
    behavior["scaleDown"].or_set("policies", [policy("Percent", 100)]);
    for direction in ["scaleUp", "scaleDown"] {
        behavior[direction].or_set("selectPolicy", "Max");
    }
}

/// Each type of metric and the field that holds it. Of several that are present, the first is checked.
const SOURCES: [(&str, &str); 5] = [
    ("Object", "object"),
    ("External", "external"),
    ("Pods", "pods"),
    ("Resource", "resource"),
    ("ContainerResource", "containerResource"),
];

fn source_of(metric: &Value) -> Option<&'static str> {
    SOURCES.iter().find(|(kind, _)| metric["type"] == *kind).map(|(_, source)| *source)
}
