//! Damps a recommendation by those before it, and limits the rate of change.

use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use serde_json::Value;

/// The longest window or period that the API accepts.
const MEMORY_SECONDS: i64 = 3600;

#[derive(Clone, Default)]
pub struct Past {
    pub uid: String,
    recommendations: Vec<(Timestamp, i64)>,
    /// How many replicas were added, or taken away.
    changes: Vec<(Timestamp, i64)>,
    /// The count from before the last change, until that is seen to have been made.
    unconfirmed: Option<i64>,
}

/// A reason and its message.
type Explanation = (&'static str, &'static str);

pub struct Decision {
    pub replicas: i64,
    pub stability: Explanation,
    pub limit: Option<Explanation>,
}

fn within(record: &[(Timestamp, i64)], seconds: i64, now: Timestamp) -> impl Iterator<Item = i64> {
    record.iter().filter(move |(at, _)| time::after(*at, seconds) > now).map(|(_, value)| *value)
}

impl Past {
    /// At the first look the present size counts as a recommendation, so that a restart causes no sudden drop.
    pub fn observe(&mut self, current: i64, now: Timestamp) {
        if self.unconfirmed.take() == Some(current) {
            self.changes.pop();
        }
        if self.recommendations.is_empty() {
            self.recommendations.push((now, current));
        }
        for record in [&mut self.recommendations, &mut self.changes] {
            record.retain(|(at, _)| time::after(*at, MEMORY_SECONDS) > now);
        }
    }

    pub fn attempt(&mut self, from: i64, to: i64, now: Timestamp) {
        self.changes.push((now, to - from));
        self.unconfirmed = Some(from);
    }

    pub fn decide(
        &mut self,
        spec: &Value,
        current: i64,
        recommended: i64,
        default_window: i64,
        now: Timestamp,
    ) -> Decision {
        let (up, down) = (&spec["behavior"]["scaleUp"], &spec["behavior"]["scaleDown"]);
        let recent = |rules: &Value, default| {
            within(&self.recommendations, rules["stabilizationWindowSeconds"].as_i64().unwrap_or(default), now)
        };
        let stable = current
            .max(recent(up, 0).fold(recommended, i64::min))
            .min(recent(down, default_window).fold(recommended, i64::max));
        self.recommendations.push((now, recommended));
        let stability = match stable.cmp(&recommended) {
            std::cmp::Ordering::Equal => ("ReadyForNewScale", "no earlier recommendation holds the count back"),
            std::cmp::Ordering::Less => ("ScaleUpStabilized", "a recent recommendation was lower, and applies"),
            std::cmp::Ordering::Greater => ("ScaleDownStabilized", "a recent recommendation was higher, and applies"),
        };
        let (least, most) = (spec["minReplicas"].as_i64().unwrap_or(1), spec["maxReplicas"].int());
        let ceiling = self.reach(up, current, 1, now).unwrap_or((current * 2).max(4));
        let floor = self.reach(down, current, -1, now).unwrap_or(0);
        let replicas = stable.min(ceiling).min(most).max(floor).max(least);
        let limit = match replicas {
            _ if replicas == stable => None,
            _ if replicas < stable && replicas == most => {
                Some(("TooManyReplicas", "the desired count is above maxReplicas"))
            }
            _ if replicas < stable => Some(("ScaleUpLimit", "the desired count rises faster than is allowed")),
            _ if replicas == least => Some(("TooFewReplicas", "the desired count is below minReplicas")),
            _ => Some(("ScaleDownLimit", "the desired count falls faster than is allowed")),
        };
        Decision { replicas, stability, limit }
    }

    /// The furthest count in `direction` that the policies allow. `None` if there are none.
    fn reach(&self, rules: &Value, current: i64, direction: i64, now: Timestamp) -> Option<i64> {
        let steps = rules["policies"].items().iter().map(|policy| {
            let start = current - within(&self.changes, policy["periodSeconds"].int(), now).sum::<i64>();
            let value = policy["value"].int();
            let step = if policy["type"] == "Pods" { value } else { (start.max(0) * value + 99) / 100 };
            ((start - current) * direction + step).max(0)
        });
        let step = match rules["selectPolicy"].text() {
            "Disabled" => Some(0),
            "Min" => steps.min(),
            _ => steps.max(),
        };
        Some(current + step? * direction)
    }
}
