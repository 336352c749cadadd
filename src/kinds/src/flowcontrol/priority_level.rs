use coracle_api::json::{Json, lookup};
use serde_json::{Value, json};

use crate::columns::{self, Column};
use crate::{Field, Hooks, rules};

/// Belongs to a version of the API that is no longer served.
const RESERVED_ANNOTATION: &str = "flowcontrol.k8s.io/v1beta3-preserve-zero-concurrency-shares";
/// A flow's hand of queues is dealt from a hash of this many bits.
const HASH_BITS: f64 = 60.0;

pub const HOOKS: Hooks = Hooks {
    generation: &["spec"],
    validate,
    parts: &[super::STATUS],
    columns: &[
        columns::NAME,
        Column::text("Type", |level, _| level["spec"]["type"].clone()),
        Column::text("NominalConcurrencyShares", |level, _| limit(level, "nominalConcurrencyShares")),
        Column::text("Queues", |level, _| limit(level, "limitResponse.queuing.queues")),
        Column::text("HandSize", |level, _| limit(level, "limitResponse.queuing.handSize")),
        Column::text("QueueLengthLimit", |level, _| limit(level, "limitResponse.queuing.queueLengthLimit")),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

fn limit(level: &Value, path: &str) -> Value {
    lookup(&level["spec"]["limited"], path).as_i64().map_or("<none>".into(), Value::from)
}

fn validate(level: &Field) {
    let (name, spec, kind) = (level["metadata"]["name"].text(), level.at("spec"), level.at("spec.type"));
    if level["metadata"]["annotations"].get(RESERVED_ANNOTATION).is_some() {
        level.at("metadata.annotations").forbidden(format_args!("annotation '{RESERVED_ANNOTATION}' is forbidden"));
    }
    let is_as_fixed = match name {
        "exempt" => kind.text() == "Exempt" && spec["limited"].is_null(),
        "catch-all" => {
            let limited =
                json!({"nominalConcurrencyShares": 5, "lendablePercent": 0, "limitResponse": {"type": "Reject"}});
            *spec == json!({"type": "Limited", "limited": limited})
        }
        _ => true,
    };
    if !is_as_fixed {
        spec.invalid(format_args!("spec of '{name}' must equal the fixed value"));
    }
    if (name == "exempt") != (kind.text() == "Exempt") {
        kind.invalid("must be 'Exempt' if and only if `name` is 'exempt'");
    }
    let (own, other) = match kind.text() {
        "Exempt" => (spec.at("exempt"), "limited"),
        "Limited" => (spec.at("limited"), "exempt"),
        _ => return kind.unsupported(&["Exempt", "Limited"]),
    };
    rules::when_given(&spec, other, |other| {
        other.forbidden(format_args!("may not be set when the type is {}", kind.text()))
    });
    own.at("nominalConcurrencyShares").not_negative();
    own.at("lendablePercent").in_range(0..=100);
    if kind.text() == "Limited" && own.need().is_some() {
        own.at("borrowingLimitPercent").not_negative();
        validate_response(&own.at("limitResponse"));
    }
}

fn validate_response(response: &Field) {
    let queuing = response.at("queuing");
    match (response["type"].text(), queuing.is_null()) {
        ("Reject", true) => {}
        ("Reject", false) => queuing.forbidden("may not be set when the type is Reject"),
        ("Queue", true) => queuing.required("must be set when the type is Queue"),
        ("Queue", false) => {
            let (queues, hand) = (queuing.at("queues"), queuing.at("handSize"));
            rules::at_least(&queuing.at("queueLengthLimit"), 1);
            queues.in_range(1..=10_000_000);
            hand.in_range(1..=queues.int());
            if (queues.int() as f64).log2() * hand.int() as f64 > HASH_BITS {
                hand.invalid(format_args!("handSize times log2(queues) must not be greater than {HASH_BITS}"));
            }
        }
        _ => response.at("type").unsupported(&["Queue", "Reject"]),
    }
}
