//! Keeps one pod of a DaemonSet on each node that it selects.

mod placement;
mod rollout;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::apps::v1::DaemonSet;
use coracle_api::types::core::v1::{Node, Pod};
use coracle_api::{Change, Key, LabelSelector, Resource, Typed, View, pod};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{Request, Snapshot};
use placement::{Fit, Placement};
use rollout::Post;
use serde_json::{Value, json};

use crate::pods::{self, Availability, BURST};
use crate::revisions::{self, History, REVISION_LABEL, Revision};
use crate::{node, ownership};

const LONGEST_PAUSE_SECONDS: i64 = 900;

pub struct DaemonSets;

fn selector(set: &DaemonSet) -> LabelSelector {
    LabelSelector::from_typed(&set.spec.or_empty().selector)
}

/// For each node where pods have ended: until when the next one stays, and how long that pause is.
/// It keeps a pod that its node refuses from being made again without end.
#[derive(Clone, Default)]
struct Pauses(BTreeMap<String, (Timestamp, i64)>);

impl Pauses {
    /// Returns the end of the pause if there is one, and otherwise begins a longer one.
    fn wait_or_begin(&mut self, node: &str, now: Timestamp) -> Option<Timestamp> {
        let (end, seconds) = self.0.entry(node.to_owned()).or_insert((now, 0));
        if *end > now {
            return Some(*end);
        }
        *seconds = (*seconds * 2).clamp(1, LONGEST_PAUSE_SECONDS);
        *end = time::after(now, *seconds);
        None
    }
}

impl Controller for DaemonSets {
    fn name(&self) -> &'static str {
        "daemon-set-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![DaemonSet::resource(), Pod::resource(), revisions::resource(), Node::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        match resource.kind.as_str() {
            "Node" if node::is_relabelled_or_tainted(change) => crate::keys(snapshot, DaemonSet::resource(), ""),
            "Node" => Vec::new(),
            _ => ownership::owners_to_wake(resource, change, snapshot, selector),
        }
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(set) = snapshot.get::<DaemonSet>(key) else { return Plan::default() };
        let (selector, spec) = (selector(&set), set.spec.or_empty());
        let found = ownership::claim(&set, &selector, snapshot)
            .and_then(|pods| Ok((pods, History::of(&set, &selector, REVISION_LABEL, snapshot)?)));
        let (own, history): (Vec<View<Pod>>, _) = match found {
            Ok(found) => found,
            Err(changes) => return Plan::of(changes),
        };
        let (placement, availability) = (Placement::new(&set), Availability::new(spec.min_ready_seconds, now));
        let mut by_node = BTreeMap::<&str, Vec<_>>::new();
        for pod in own.iter().filter(|pod| pod.meta().deleted.is_none() || !pod::is_finished(pod)) {
            by_node.entry(placement::target(pod)).or_default().push(pod);
        }
        let is_latest = |revision: &&Revision| revision.template == history.latest.template;
        let hashes: HashSet<_> = history.all().filter(is_latest).map(|revision| revision.hash.as_str()).collect();
        let nodes = snapshot.list::<Node>("");
        let posts = Vec::from_iter(nodes.iter().map(|node| {
            let (node, fit) = (&*node.meta().key.name, placement.fit(node));
            let mut pods = by_node.remove(node).unwrap_or_default();
            pods.sort_by_key(|pod| pods::node_name(pod).is_empty());
            let (new, old) = pods.into_iter().partition(|pod| hashes.contains(revisions::label_of(pod)));
            Post { node, fit, new, old }
        }));
        let report = Request::edit_status(DaemonSet::resource(), &set.object, |status| {
            report(status, &posts, availability);
            status["observedGeneration"] = set.meta().generation.into();
        });
        let mut plan = Plan::of(report).waking_at(availability.next(&own));
        if set.meta().deleted.is_some() {
            return plan;
        }

        let mut changes = rollout::changes(spec, &posts, availability);
        let mut pauses = snapshot.recall::<Pauses>().cloned().unwrap_or_default();
        pauses.0.retain(|_, (end, _)| time::after(*end, LONGEST_PAUSE_SECONDS) > now);
        for post in &posts {
            for ended in post.pods().filter(|pod| pod::is_finished(pod)) {
                match pauses.wait_or_begin(post.node, now) {
                    None => changes.dismissed.push(ended),
                    later => plan = plan.waking_at(later),
                }
            }
        }
        // Pod collection takes those that were bound to a node that has gone.
        changes.dismissed.extend(by_node.into_values().flatten().filter(|pod| pods::node_name(pod).is_empty()));
        let mut template = pods::from_template(&set, &history.latest.template);
        template["metadata"]["labels"].put(REVISION_LABEL, history.latest.hash.as_str().into());
        let generation = set.metadata.annotations.or_empty().get("deprecated.daemonset.template.generation");
        template["metadata"]["labels"].put("pod-template-generation", json!(generation));
        let dismissed = changes.dismissed.iter().filter(|pod| pod.meta().deleted.is_none()).take(BURST);
        let is_in_use = |old: &Revision| own.iter().any(|pod| revisions::label_of(pod) == old.hash);
        plan.then(dismissed.map(|pod| pods::delete(&set, pod)))
            .then(
                changes.vacant.iter().take(BURST).map(|node| pods::create(&set, placement.pin(template.clone(), node))),
            )
            .then(history.prune(spec.revision_history_limit, is_in_use))
            .remembering(pauses)
    }
}

/// A node counts by its oldest pod.
fn report(status: &mut Value, posts: &[Post], availability: Availability) {
    let wanted = || posts.iter().filter(|post| post.fit == Fit::Wanted);
    let count =
        |test: &dyn Fn(&Pod) -> bool| wanted().filter(|post| post.pods().next().is_some_and(|pod| test(pod))).count();
    let available = count(&|pod| availability.holds(pod));
    for (field, number) in [
        ("desiredNumberScheduled", wanted().count()),
        ("currentNumberScheduled", count(&|_| true)),
        (
            "numberMisscheduled",
            posts.iter().filter(|post| post.fit != Fit::Wanted && post.pods().next().is_some()).count(),
        ),
        ("updatedNumberScheduled", wanted().filter(|post| post.old.is_empty() && !post.new.is_empty()).count()),
        ("numberReady", count(&pod::is_ready)),
        ("numberAvailable", available),
        ("numberUnavailable", wanted().count() - available),
    ] {
        status[field] = number.into();
    }
}
