//! Keeps the index of node ports in line with the stored Services, and warns of the ports that it cannot put right.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use coracle_api::{Object, Resource};
use coracle_client::{Event, Recorder};
use tokio::time::Instant;

use super::Claims;
use crate::Api;
use crate::pipeline::Caller;

const NAME: &str = "portallocator-repair-controller";
/// Longer than any request takes to store the Service for which it has taken a port.
const GRACE: Duration = Duration::from_secs(180);
/// A pass reads every Service, so a burst of changes shares one.
const PAUSE: Duration = Duration::from_secs(1);

pub fn start(api: &Arc<Api>) {
    let client = api.client((*Caller::server().user).clone(), "kube-apiserver");
    let (owned, recorder) = (api.clone(), Recorder::start(client, NAME, "", &api.tasks));
    api.tasks.spawn(NAME, move || keep(owned.clone(), recorder.clone()));
}

async fn keep(api: Arc<Api>, recorder: Recorder) -> anyhow::Result<()> {
    let (mirror, mut standing) = (&api.store.mirror, HashSet::new());
    loop {
        let mut changes = mirror.watch(&"services".into(), mirror.revision());
        let holdings = holdings(mirror.all("services", ""));
        // A port is freed only after its Service has changed, so what is current under the lock is not yet freed.
        // With several servers, each request brings the index up to date.
        let is_current = |seen: &Object| {
            !api.store.backend.is_shared()
                && mirror.get("services", &seen.meta.key).is_some_and(|now| now.meta.revision == seen.meta.revision)
        };
        let pass = repair(&mut api.node_ports.used.lock(), &holdings, &api.config.node_ports, is_current);
        // A fault that lasts is told once, since an idle server writes nothing.
        pass.warnings.difference(&standing).for_each(|warning: &Event| recorder.record(warning.clone()));
        standing = pass.warnings;
        tokio::select! {
            _ = changes.next() => {}
            () = api.node_ports.taken.notified() => {}
            () = tokio::time::sleep_until(pass.next_expiry.unwrap_or_else(Instant::now)), if pass.next_expiry.is_some() => {}
        }
        tokio::time::sleep(PAUSE).await;
    }
}

/// Each port with a Service that has it, the oldest Service first.
fn holdings(mut services: Vec<Arc<Object>>) -> Vec<(u16, Arc<Object>)> {
    services.sort_by_key(|service| service.meta.created);
    let ports = |service: &Object| BTreeSet::from_iter(Claims::of(&service.value()).ports);
    services.iter().flat_map(|service| ports(service).into_iter().map(|port| (port, service.clone()))).collect()
}

struct Pass {
    warnings: HashSet<Event>,
    /// When the next port that no Service has is given up.
    next_expiry: Option<Instant>,
}

fn repair(
    used: &mut HashMap<u16, Instant>,
    holdings: &[(u16, Arc<Object>)],
    range: &RangeInclusive<u16>,
    is_current: impl Fn(&Object) -> bool,
) -> Pass {
    let (now, mut held, mut warnings) = (Instant::now(), HashSet::new(), HashSet::new());
    for (port, service) in holdings {
        let mut warn = |reason: &str, what: &str| {
            let services = Resource::named("v1", "services");
            warnings.insert(Event::warning(services, &service.meta, reason, format!("Port {port} {what}")));
        };
        if !held.insert(*port) {
            warn("PortAlreadyAllocated", "belongs to an older Service too; give this one another");
        } else if !range.contains(port) {
            let (first, last) = (range.start(), range.end());
            warn("PortOutOfRange", &format!("is outside the range {first}-{last}; give the Service one inside it"));
        } else if !used.contains_key(port) && is_current(service) {
            used.insert(*port, now);
            warn("PortNotAllocated", "was not recorded as taken; it is now");
        }
    }
    used.retain(|port, since| held.contains(port) || now < *since + GRACE);
    let next_expiry = used.iter().filter(|(port, _)| !held.contains(port)).map(|(_, since)| *since + GRACE).min();
    Pass { warnings, next_expiry }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn reasons(used: &mut HashMap<u16, Instant>, ports: &[u16], is_current: bool) -> Vec<String> {
        let service = |(index, port)| {
            let ports = json!([{"nodePort": port}, {"nodePort": port, "protocol": "UDP"}]);
            Object::from_value(&json!({"metadata": {"name": format!("s{index}")}, "spec": {"ports": ports}}))
        };
        let holdings = holdings(ports.iter().enumerate().map(service).collect());
        let warnings = repair(used, &holdings, &(10..=20), |_| is_current).warnings;
        BTreeSet::from_iter(warnings.into_iter().map(|warning| warning.reason)).into_iter().collect()
    }

    #[test]
    fn a_missing_port_is_recorded_and_other_faults_are_told() {
        let mut used = HashMap::new();
        assert_eq!(reasons(&mut used, &[10], false), [""; 0]);
        assert_eq!(reasons(&mut used, &[10], true), ["PortNotAllocated"]);
        assert_eq!(reasons(&mut used, &[10], true), [""; 0]);
        assert_eq!(reasons(&mut used, &[10, 10, 21], true), ["PortAlreadyAllocated", "PortOutOfRange"]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_port_that_no_service_came_for_is_freed_after_a_while() {
        let mut used = HashMap::from([10, 11].map(|port| (port, Instant::now())));
        for left in [2, 2, 1] {
            reasons(&mut used, &[10], true);
            assert_eq!(used.len(), left);
            tokio::time::advance(GRACE / 2).await;
        }
        assert!(used.contains_key(&10));
    }
}
