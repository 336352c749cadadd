//! Gives pods their nodes. One plan places every waiting pod, so the cost of reading the nodes is shared.

mod fit;

use std::collections::BTreeMap;
use std::sync::Arc;

use coracle_api::access::OrEmpty;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Node, Pod, PodCondition};
use coracle_api::{Change, Key, Resource, Typed, View, pod};
use coracle_client::driver::{Controller, Plan, Step};
use coracle_client::{Event, Request, Snapshot, Verb};
use fit::Candidate;
use serde_json::json;

const NAME: &str = "default-scheduler";

pub struct Scheduler;

impl Controller for Scheduler {
    fn name(&self) -> &'static str {
        NAME
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Pod::resource(), Node::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, _: &Snapshot) -> Vec<Key> {
        // A pod that has its node matters again only when it frees its room.
        let holds_room =
            |pod: View<Pod>| !change.deleted && pod.spec.or_empty().node_name.is_some() && !pod::is_finished(&pod);
        let is_pod = resource.kind == "Pod";
        Vec::from_iter((!(is_pod && View::of(&change.object).is_some_and(holds_room))).then(Key::default))
    }

    fn plan(&self, _: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let pods = snapshot.cache(Pod::resource());
        let is_ours = |pod: &View<Pod>| {
            pod::is_active(pod)
                && pod.spec.or_empty().scheduler_name.or_empty() == NAME
                && pod.spec.or_empty().scheduling_gates.is_none()
        };
        let mut waiting: Vec<_> = pods.on_node("").iter().filter_map(View::of).filter(is_ours).collect();
        if waiting.is_empty() {
            return Plan::default();
        }
        waiting.sort_by_key(|pod| (std::cmp::Reverse(pod.spec.or_empty().priority.unwrap_or(0)), pod.meta().created));
        let with_its_pods = |node: View<Node>| {
            let residents = pods.on_node(&node.meta().key.name);
            Candidate::new(node, residents.iter().filter_map(View::of))
        };
        let mut nodes: Vec<_> = snapshot.list("").into_iter().map(with_its_pods).collect();
        Plan::of(waiting.iter().filter_map(|pod| match place(pod, &mut nodes) {
            Ok(node) => Some(bind(pod, &node)),
            Err(why) => report(pod, why, now),
        }))
    }
}

/// Takes room on the best node and returns its name, or explains why there is none.
fn place(pod: &View<Pod>, nodes: &mut [Candidate]) -> Result<Arc<str>, String> {
    let spec = pod.spec.or_empty();
    if let Some(field) = fit::unsupported(spec) {
        return Err(format!("this release of Coracle cannot schedule by {field}; remove it"));
    }
    let (needs, count) = (fit::needs(spec), nodes.len());
    let mut objections = BTreeMap::<String, usize>::new();
    let fits = |node: &&mut Candidate| {
        let own = node.objections(spec, &needs);
        own.iter().for_each(|objection| *objections.entry(objection.clone()).or_default() += 1);
        own.is_empty()
    };
    if let Some(best) = nodes.iter_mut().filter(fits).max_by_key(|node| node.room_left(&needs)) {
        pod::add(&mut best.used, &needs);
        return Ok(best.node.meta().key.name.clone());
    }
    let listed: Vec<_> = objections.iter().map(|(objection, count)| format!("{count} {objection}")).collect();
    Err(if count == 0 {
        "no nodes available to schedule pods".into()
    } else {
        format!("0/{count} nodes are available: {}.", listed.join(", "))
    })
}

fn bind(pod: &View<Pod>, node: &str) -> Step {
    let meta = pod.meta();
    let binding =
        json!({"metadata": {"name": *meta.key.name, "uid": meta.uid}, "target": {"kind": "Node", "name": node}});
    Request::new(Pod::resource(), &meta.key, Verb::Create(binding))
        .at("binding")
        .announced(Event::normal(
            Pod::resource(),
            meta,
            "Scheduled",
            format!("Successfully assigned {} to {node}", meta.key),
        ))
        .or_warn(Event::warning(Pod::resource(), meta, "FailedScheduling", "Binding rejected: "))
}

/// `None` if the pod already says so.
fn report(pod: &View<Pod>, why: String, now: Timestamp) -> Option<Step> {
    let before = pod::condition(pod, "PodScheduled");
    if before.is_some_and(|before| before.message.or_empty() == why) {
        return None;
    }
    let mut updated = pod.edit();
    let conditions = updated.status.get_or_insert_default().conditions.get_or_insert_default();
    conditions.retain(|condition| condition.type_ != "PodScheduled");
    conditions.push(PodCondition {
        type_: "PodScheduled".into(),
        status: "False".into(),
        reason: Some("Unschedulable".into()),
        message: Some(why.clone()),
        last_transition_time: before
            .and_then(|before| before.last_transition_time.clone())
            .or(Some(time::whole_seconds(now))),
        observed_generation: pod.metadata.generation,
        last_probe_time: None,
    });
    Some(Request::update_status(&updated).announced(Event::warning(
        Pod::resource(),
        pod.meta(),
        "FailedScheduling",
        why,
    )))
}

#[cfg(test)]
mod tests {
    use coracle_api::json::Json;
    use serde_json::Value;

    use super::*;

    fn node(name: &str, cpu: &str, spec: Value) -> Value {
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": spec, "status": {"allocatable": {"cpu": cpu, "pods": "10"}}})
    }

    fn pod(name: &str, cpu: &str, node: Option<&str>) -> Value {
        let containers = json!([{"name": "c", "resources": {"requests": {"cpu": cpu}}}]);
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "ns"}, "spec": {"schedulerName": NAME, "nodeName": node, "containers": containers}})
    }

    /// Each waiting pod's node, or the explanation that it gets.
    fn outcomes(objects: &[Value]) -> Vec<String> {
        let plan = Scheduler.plan(&Key::default(), &Snapshot::from_objects(objects), Timestamp::UNIX_EPOCH);
        let outcome = |request: &Request| match &request.verb {
            Verb::Create(binding) => binding["target"]["name"].text().to_owned(),
            Verb::Update(pod) => pod["status"]["conditions"][0]["message"].text().to_owned(),
            other => panic!("{other:?}"),
        };
        plan.requests().map(outcome).collect()
    }

    #[test]
    fn pods_of_one_plan_do_not_share_the_same_room() {
        let nodes = [
            node("big", "2", json!({})),
            node("small", "1", json!({})),
            node("cordoned", "9", json!({"unschedulable": true})),
        ];
        let pods =
            [pod("resident", "500m", Some("big")), pod("a", "1", None), pod("b", "1", None), pod("c", "1", None)];
        assert_eq!(
            outcomes(&[&nodes[..], &pods].concat()),
            ["big", "small", "0/3 nodes are available: 2 Insufficient cpu, 1 node(s) were unschedulable."]
        );
    }

    #[test]
    fn a_taint_needs_a_toleration() {
        let tainted = node("n", "1", json!({"taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]}));
        let mut tolerant = pod("b", "0", None);
        tolerant["spec"]["tolerations"] = json!([{"key": "gpu", "operator": "Exists"}]);
        assert_eq!(
            outcomes(&[tainted, pod("a", "0", None), tolerant]),
            ["0/1 nodes are available: 1 node(s) had untolerated taint {gpu: yes}.", "n"]
        );
    }
}
