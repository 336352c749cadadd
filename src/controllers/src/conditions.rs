//! The `conditions` of a status, which every kind writes in the same way.

use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use serde_json::{Value, json};

pub struct Condition<'a> {
    pub kind: &'a str,
    pub holds: bool,
    pub reason: &'a str,
    pub message: &'a str,
}

impl<'a> Condition<'a> {
    pub fn new(kind: &'a str, holds: bool, reason: &'a str, message: &'a str) -> Self {
        Self { kind, holds, reason, message }
    }

    /// Puts it in `status`, and returns it there. The transition time moves only if the verdict does.
    pub fn set<'s>(&self, status: &'s mut Value, now: Timestamp) -> &'s mut Value {
        let verdict = if self.holds { "True" } else { "False" };
        let place = status["conditions"].items().iter().position(|own| own["type"] == self.kind).unwrap_or_else(|| {
            status.push("conditions", json!({"type": self.kind}));
            status["conditions"].items().len() - 1
        });
        let own = &mut status["conditions"][place];
        if own["status"] != verdict {
            own["lastTransitionTime"] = time::format(now).into();
        }
        for (field, text) in [("status", verdict), ("reason", self.reason), ("message", self.message)] {
            own[field] = text.into();
        }
        own
    }
}

/// Null if there is none.
pub fn find<'a>(status: &'a Value, kind: &str) -> &'a Value {
    status["conditions"].items().iter().find(|own| own["type"] == kind).unwrap_or(&Value::Null)
}

pub fn holds(status: &Value, kind: &str) -> bool {
    find(status, kind)["status"] == "True"
}

pub fn remove(status: &mut Value, kind: &str) {
    if let Some(all) = status.get_mut("conditions").and_then(Value::as_array_mut) {
        all.retain(|own| own["type"] != kind);
    }
}
