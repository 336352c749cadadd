//! A ServiceCIDR that is deleted stays for as long as an address depends on it.

use std::net::IpAddr;
use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::{Change, Key, Object, Resource};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Request, Snapshot};
use serde_json::json;

use super::{is_managed, range_objects, ranges_of, records};
use crate::conditions::{self, Condition};

const FINALIZER: &str = "networking.k8s.io/service-cidr-finalizer";
/// An allocation that began before the deletion has this long to show.
const GRACE_SECONDS: i64 = 10;
const IN_USE: &str =
    "There are still IPAddresses referencing the ServiceCIDR, please remove them or create a new ServiceCIDR";

pub struct ServiceRanges;

/// Another range that is being deleted is no cover, or two could each leave on the strength of the other.
fn is_needed(range: &Arc<Object>, snapshot: &Snapshot) -> bool {
    let staying = snapshot.cache(range_objects()).list("").into_iter().filter(|other| other.meta.deleted.is_none());
    let (own, others) = (ranges_of(range), Vec::from_iter(staying.flat_map(|other| ranges_of(&other))));
    let all = snapshot.cache(records()).list("");
    let mut taken =
        all.iter().filter(|record| is_managed(record)).filter_map(|it| it.meta.key.name.parse::<IpAddr>().ok());
    taken.any(|address| own.iter().any(|it| it.contains(&address)) && !others.iter().any(|it| it.contains(&address)))
}

impl Controller for ServiceRanges {
    fn name(&self) -> &'static str {
        "service-cidrs-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![range_objects(), records()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let leaving = snapshot.cache(range_objects()).list("").into_iter().filter(|range| range.meta.deleted.is_some());
        let own = (resource.plural == range_objects().plural).then(|| change.object.meta.key.clone());
        leaving.map(|range| range.meta.key.clone()).chain(own).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(range) = snapshot.cache(range_objects()).get(key) else { return Plan::default() };
        let ready = match (range.meta.deleted, range.meta.has_finalizer(FINALIZER)) {
            (None, false) => return Plan::of([Request::add_finalizer(range_objects(), &range.meta, FINALIZER)]),
            (None, true) => Condition::new("Ready", true, "", "Kubernetes Service CIDR is ready"),
            (Some(_), false) => return Plan::default(),
            (Some(_), true) if is_needed(&range, snapshot) => Condition::new("Ready", false, "Terminating", IN_USE),
            (Some(since), true) if now < time::after(since, GRACE_SECONDS) => {
                return Plan::default().waking_at(Some(time::after(since, GRACE_SECONDS)));
            }
            (Some(_), true) => return Plan::of([Request::remove_finalizer(range_objects(), &range.meta, FINALIZER)]),
        };
        let mut object = range.value();
        if conditions::find(&object["status"], "Ready")["status"] == if ready.holds { "True" } else { "False" } {
            return Plan::default();
        }
        object.or_set("status", json!({}));
        ready.set(&mut object["status"], now);
        Plan::of([Request::update(range_objects(), object).at("status")])
    }
}
