use std::sync::Arc;

use coracle_api::json::{self, Json};
use coracle_api::time::{self, Timestamp};
use coracle_api::{Change, Key, Resource};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{DeleteOptions, Request, Snapshot};

const LIFE_SECONDS: i64 = 3600;

/// An Event goes an hour after it was last seen.
pub struct EventExpiry;

fn events() -> &'static Arc<Resource> {
    Resource::named("v1", "events")
}

impl Controller for EventExpiry {
    fn name(&self) -> &'static str {
        "event-expiry-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![events()]
    }

    fn wakes(&self, _: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        vec![change.object.meta.key.clone()]
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(event) = snapshot.cache(events()).get(key) else { return Plan::default() };
        let value = event.value();
        // A time in the future is the sender's clock at fault, and must not keep the event.
        let seen = ["lastTimestamp", "series.lastObservedTime"]
            .into_iter()
            .filter_map(|path| time::parse(json::lookup(&value, path).text()));
        match time::after(seen.filter(|seen| *seen <= now).fold(event.meta.created, Timestamp::max), LIFE_SECONDS) {
            // One from further ahead was made before the clock was set back.
            end if end > now && end < time::after(now, 2 * LIFE_SECONDS) => Plan::default().waking_at(Some(end)),
            _ => Plan::of([Request::delete(events(), &event.meta, DeleteOptions::default())]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::*;

    #[test]
    fn a_repeat_prolongs_an_event() {
        let event = [object("v1/Event/e", serde_json::json!({"lastTimestamp": time::format(at(100))}))];
        assert_eq!(plan(&EventExpiry, &Key::new("ns", "e"), &event, at(3650)).wake_at, Some(at(3700)));
        assert_eq!(summary(&plan(&EventExpiry, &Key::new("ns", "e"), &event, at(3700))), ["delete events/e"]);
    }
}
