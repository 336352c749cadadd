use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_client::{Request, Verb};
use serde_json::{Value, json};

use super::*;

const HOST: &str = "kubernetes.io/hostname";

fn with(mut object: Value, patch: Value) -> Value {
    PatchKind::Merge.apply(&mut object, &patch, None).unwrap();
    object
}

pub fn object(api_version: &str, kind: &str, key: &str, rest: Value) -> Value {
    let (namespace, name) = key.split_once('/').unwrap_or(("", key));
    with(
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": namespace, "uid": name}}),
        rest,
    )
}

/// Its zone is the first letter of its name.
fn node(name: &str, cpu: &str, spec: Value) -> Value {
    let status = json!({"allocatable": {"cpu": cpu, "memory": "4Gi", "pods": "10"}});
    object(
        "v1",
        "Node",
        name,
        json!({"metadata": {"labels": {HOST: name, "zone": name[..1]}}, "spec": spec, "status": status}),
    )
}

pub fn nodes(names: &[&str]) -> Vec<Value> {
    names.iter().map(|name| node(name, "2", json!({}))).collect()
}

/// Its label `app` is its name without digits.
pub fn pod(name: &str, cpu: &str, spec: Value) -> Value {
    let base = json!({"schedulerName": NAME, "containers": [{"name": "c", "resources": {"requests": {"cpu": cpu}}}]});
    let labels = json!({"app": name.trim_end_matches(char::is_numeric)});
    object("v1", "Pod", &format!("ns/{name}"), json!({"metadata": {"labels": labels}, "spec": with(base, spec)}))
}

fn replicas(count: usize, spec: Value) -> Vec<Value> {
    (0..count).map(|index| pod(&format!("web{index}"), "0", spec.clone())).collect()
}

fn describe(plan: &Plan) -> Vec<String> {
    let line = |request: &Request| match &request.verb {
        Verb::Create(binding) => Some(binding["target"]["name"].text().to_owned()),
        Verb::Delete(_) => Some(format!("evict {}", request.key.name)),
        Verb::Patch(_, patch) if request.subresource.is_empty() => {
            Some(format!("{} {}", request.key.name, patch["spec"]["claimRef"]["name"].as_str().unwrap_or("provision")))
        }
        Verb::Patch(_, patch) => {
            match (&patch["status"]["conditions"][0], patch["status"]["nominatedNodeName"].as_str()) {
                (_, Some(node)) => Some(format!("nominate {node}")),
                (condition, _) => (condition["type"] == "PodScheduled").then(|| condition["message"].text().to_owned()),
            }
        }
        other => panic!("{other:?}"),
    };
    plan.requests().filter_map(line).collect()
}

/// Each waiting pod's node, or the explanation that it gets.
fn outcomes(parts: &[&[Value]]) -> Vec<String> {
    describe(&Scheduler.plan(&Key::default(), &Snapshot::from_objects(&parts.concat()), Timestamp::UNIX_EPOCH))
}

#[track_caller]
fn assert_refused(outcome: &str, reason: &str) {
    assert!(outcome.starts_with("0/") && outcome.contains(reason), "{outcome}");
}

#[test]
fn pods_of_one_plan_do_not_share_the_same_room() {
    let nodes = [
        node("big", "2", json!({})),
        node("small", "1", json!({})),
        node("cordoned", "9", json!({"unschedulable": true})),
    ];
    let pods = ["a", "b", "c"].map(|name| pod(name, "1", json!({})));
    let why = "0/3 nodes are available: 1 node(s) were unschedulable, 2 Insufficient cpu. preemption: 0/3 nodes are available: \
        1 Preemption is not helpful for scheduling, 2 No preemption victims found for incoming pod.";
    assert_eq!(
        outcomes(&[&nodes, &pods, &[pod("resident", "100m", json!({"nodeName": "big"}))]]),
        ["big", "small", why]
    );
}

#[test]
fn gated_pods_and_those_of_another_scheduler_are_left_alone() {
    let pods =
        [pod("a", "0", json!({"schedulerName": "mine"})), pod("b", "0", json!({"schedulingGates": [{"name": "x"}]}))];
    assert_eq!(outcomes(&[&nodes(&["n"]), &pods]), [""; 0]);
}

#[test]
fn taints_and_host_ports_keep_pods_off() {
    let tainted = node("n", "1", json!({"taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]}));
    let on = |address: &str| json!({"tolerations": [{"operator": "Exists"}], "containers": [{"name": "c", "ports": [{"containerPort": 1, "hostPort": 80, "hostIP": address}]}]});
    let pods = [
        pod("a", "0", json!({})),
        pod("b", "0", on("10.0.0.1")),
        pod("c", "0", on("10.0.0.2")),
        pod("d", "0", on("0.0.0.0")),
    ];
    let found = outcomes(&[&[tainted], &pods]);
    assert_refused(&found[0], "1 node(s) had untolerated taint(s).");
    assert_eq!(found[1..3], ["n", "n"]);
    assert_refused(&found[3], "didn't have free ports");
}

fn affinity(kind: &str, app: &str, topology: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology});
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

#[test]
fn affinity_gathers_and_anti_affinity_scatters_in_both_directions() {
    let all = nodes(&["a1", "a2", "b1"]);
    assert_eq!(outcomes(&[&all, &replicas(3, affinity("podAffinity", "web", "zone"))]), ["a1", "a2", "a1"]);
    assert_refused(
        &outcomes(&[&all, &replicas(1, affinity("podAffinity", "db", "zone"))])[0],
        "3 node(s) didn't match pod affinity",
    );
    let apart = outcomes(&[&all, &replicas(3, affinity("podAntiAffinity", "web", "zone"))]);
    assert_eq!(apart[..2], ["a1", "b1"]);
    assert_refused(&apart[2], "3 node(s) didn't match pod anti-affinity rules");
    let hermit = pod("hermit", "0", with(affinity("podAntiAffinity", "web", "zone"), json!({"nodeName": "a1"})));
    assert_eq!(outcomes(&[&all, &[hermit], &replicas(2, json!({}))]), ["b1", "b1"]);
}

#[test]
fn a_spread_keeps_within_its_skew_and_waits_for_enough_domains() {
    let spread = |domains: i32| {
        let selector = json!({"matchLabels": {"app": "web"}});
        json!({"topologySpreadConstraints": [{"topologyKey": "zone", "maxSkew": 1, "minDomains": domains, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]})
    };
    let all = nodes(&["a1", "a2", "a3", "b1"]);
    assert_eq!(outcomes(&[&all, &replicas(4, spread(1))]), ["a1", "b1", "a2", "b1"]);
    assert_refused(
        &outcomes(&[&all, &replicas(3, spread(3))])[2],
        "4 node(s) didn't match pod topology spread constraints",
    );
}

#[test]
fn preferences_outweigh_an_emptier_node() {
    let (busy, web) = ([pod("db", "1", json!({"nodeName": "b"}))], |spec| [pod("web", "100m", spec)]);
    let prefer = |kind: &str, term: Value| json!({"affinity": {kind: {"preferredDuringSchedulingIgnoredDuringExecution": [with(term, json!({"weight": 1}))]}}});
    let zone = json!({"preference": {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}});
    let near_db = json!({"podAffinityTerm": {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": HOST}});
    for (spec, expected) in
        [(json!({}), "a"), (prefer("nodeAffinity", zone), "b"), (prefer("podAffinity", near_db), "b")]
    {
        assert_eq!(outcomes(&[&nodes(&["a", "b"]), &busy, &web(spec)]), [expected]);
    }
    let reluctant = node("a", "2", json!({"taints": [{"key": "k", "effect": "PreferNoSchedule"}]}));
    assert_eq!(outcomes(&[&[reluctant], &nodes(&["b"]), &busy, &web(json!({}))]), ["b"]);
    let service = object("v1", "Service", "ns/web", json!({"spec": {"selector": {"app": "web"}}}));
    let peer = pod("web1", "0", json!({"nodeName": "a"}));
    assert_eq!(outcomes(&[&nodes(&["a", "b"]), &busy, &[service, peer], &web(json!({}))]), ["b"]);
}

#[test]
fn preemption_takes_the_least_and_spares_what_a_budget_protects() {
    let resident = |name, node: &str, priority: i32| pod(name, "1", json!({"nodeName": node, "priority": priority}));
    let full = [resident("low", "a", 1), resident("mid1", "a", 5), resident("mid2", "b", 5), resident("top", "b", 20)];
    let (all, urgent) = (nodes(&["a", "b"]), |spec| [pod("urgent", "1", with(spec, json!({"priority": 10})))]);
    assert_eq!(outcomes(&[&all, &full, &urgent(json!({}))]), ["nominate a", "evict low"]);
    let budget = object(
        "policy/v1",
        "PodDisruptionBudget",
        "ns/low",
        json!({"spec": {"selector": {"matchLabels": {"app": "low"}}}}),
    );
    assert_eq!(outcomes(&[&all, &full, &[budget], &urgent(json!({}))]), ["nominate a", "evict mid1"]);
    assert_refused(
        &outcomes(&[&all, &full, &urgent(json!({"preemptionPolicy": "Never"}))])[0],
        "preemptionPolicy=Never",
    );
}

#[test]
fn a_nominated_pod_takes_no_more_victims_and_its_room_is_kept() {
    let victim = with(
        pod("low", "1", json!({"nodeName": "a"})),
        json!({"metadata": {"deletionTimestamp": "1970-01-01T00:00:30Z"}}),
    );
    let urgent = with(pod("urgent", "2", json!({"priority": 10})), json!({"status": {"nominatedNodeName": "a"}}));
    let found = outcomes(&[&nodes(&["a"]), &[victim, urgent, pod("small", "1", json!({}))]]);
    assert_eq!((found[0].as_str(), found.len()), ("nominate a", 2));
    assert_refused(&found[1], "Insufficient cpu");
}

#[test]
fn a_claim_that_waits_gets_its_volume_before_the_pod_its_node() {
    let class = |provisioner: &str| {
        object(
            "storage.k8s.io/v1",
            "StorageClass",
            "late",
            json!({"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}),
        )
    };
    let claim = |name: &str| {
        object(
            "v1",
            "PersistentVolumeClaim",
            &format!("ns/{name}"),
            json!({"spec": {"storageClassName": "late", "accessModes": ["ReadWriteOncePod"]}}),
        )
    };
    let user = |name: &str, claim: &str| {
        pod(name, "0", json!({"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": claim}}]}))
    };
    let on_b = json!({"required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": HOST, "operator": "In", "values": ["b"]}]}]}});
    let volume = object(
        "v1",
        "PersistentVolume",
        "disk",
        json!({"spec": {"storageClassName": "late", "accessModes": ["ReadWriteOncePod"], "nodeAffinity": on_b}}),
    );
    let common = [&nodes(&["a", "b"])[..], &[volume, claim("two"), user("p1", "one")]].concat();
    assert_refused(&outcomes(&[&common])[0], "persistentvolumeclaim \"one\" not found");
    let found = outcomes(&[&common, &[class(coracle_api::volume::NO_PROVISIONER), claim("one"), user("p2", "two")]]);
    assert_eq!(found[0], "disk one");
    assert_refused(&found[1], "2 node(s) didn't find available persistent volumes to bind");
    let large = with(claim("one"), json!({"spec": {"resources": {"requests": {"storage": "1Ti"}}}}));
    assert_eq!(outcomes(&[&common, &[class("example.com/disks"), large]]), ["one provision"]);
    let bound = with(
        claim("one"),
        json!({"metadata": {"annotations": {coracle_api::volume::BOUND: "yes"}}, "spec": {"volumeName": "disk"}}),
    );
    let found = outcomes(&[&common, &[bound, user("p2", "one")]]);
    assert_eq!(found[0], "b");
    assert_refused(&found[1], "ReadWriteOncePod");
}

#[test]
fn a_stuck_pod_is_tried_again_only_after_a_change_that_could_help() {
    let (first, second) = (pod("first", "1", json!({"nodeName": "a"})), pod("second", "1", json!({"nodeName": "a"})));
    let mut snapshot =
        Snapshot::from_objects(&[&nodes(&["a"])[..], &[first.clone(), pod("stuck", "2", json!({}))]].concat());
    let mut after = |change: Option<(&Value, bool)>| {
        change.into_iter().for_each(|(object, deleted)| snapshot.change(object, deleted));
        let plan = Scheduler.plan(&Key::default(), &snapshot, Timestamp::UNIX_EPOCH);
        snapshot.memo.clone_from(&plan.memo);
        describe(&plan)
    };
    assert_refused(&after(None)[0], "Insufficient cpu");
    assert_eq!(after(Some((&second, false))), [""; 0]);
    assert_refused(&after(Some((&second, true)))[0], "Insufficient cpu");
    assert_eq!(after(Some((&first, true))), ["a"]);
}
