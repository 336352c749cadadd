//! The default priority levels and flow schemas. They exist whether priority and fairness is on or not.

use coracle_api::json::Json;
use serde_json::{Value, json};

use super::Required;

/// Unless this annotation is `false`, an edit of the object's spec is undone.
const AUTOUPDATE: &str = "apf.kubernetes.io/autoupdate-spec";

pub fn required() -> impl Iterator<Item = Required> {
    let levels = levels().into_iter().map(|level| ("prioritylevelconfigurations", level));
    levels.chain(schemas().into_iter().map(|schema| ("flowschemas", schema))).map(|(plural, (name, spec))| {
        let object = json!({"metadata": {"name": name, "annotations": {AUTOUPDATE: "true"}}, "spec": spec});
        Required { repair, ..Required::new("flowcontrol.apiserver.k8s.io/v1", plural, object) }
    })
}

fn repair(stored: &mut Value, required: &Value) {
    // The numbers of the exempt level are the administrator's to set.
    if stored["metadata"]["annotations"][AUTOUPDATE] == "true" && required["spec"]["type"] != "Exempt" {
        stored.put("spec", required["spec"].clone());
    }
}

fn levels() -> [(&'static str, Value); 8] {
    let limited = |shares: u32, lendable_percent: u32, response: Value| json!({"type": "Limited", "limited": {"nominalConcurrencyShares": shares, "lendablePercent": lendable_percent, "limitResponse": response}});
    let queues = |count: u32, hand: u32| json!({"type": "Queue", "queuing": {"queues": count, "handSize": hand, "queueLengthLimit": 50}});
    [
        ("exempt", json!({"type": "Exempt", "exempt": {"nominalConcurrencyShares": 0, "lendablePercent": 0}})),
        ("catch-all", limited(5, 0, json!({"type": "Reject"}))),
        ("leader-election", limited(10, 0, queues(16, 4))),
        ("global-default", limited(20, 50, queues(128, 6))),
        ("system", limited(30, 33, queues(64, 6))),
        ("node-high", limited(40, 25, queues(64, 6))),
        ("workload-high", limited(40, 50, queues(128, 6))),
        ("workload-low", limited(100, 90, queues(128, 6))),
    ]
}

fn schemas() -> [(&'static str, Value); 11] {
    let user = |name: &str| json!({"kind": "User", "user": {"name": name}});
    let group = |name: &str| json!({"kind": "Group", "group": {"name": name}});
    let everyone = [group("system:unauthenticated"), group("system:authenticated")];
    let (manager, scheduler) = ([user("system:kube-controller-manager")], [user("system:kube-scheduler")]);
    let system_accounts =
        [json!({"kind": "ServiceAccount", "serviceAccount": {"namespace": "kube-system", "name": "*"}})];
    let leaders = [manager.clone(), scheduler.clone(), system_accounts.clone()].concat();
    let nodes = [group("system:nodes")];

    let anywhere = |group: &str, resources: &[&str]| json!({"verbs": ["*"], "apiGroups": [group], "resources": resources, "namespaces": ["*"], "clusterScope": true});
    let leases = |verbs: &[&str]| json!({"verbs": verbs, "apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "namespaces": ["*"]});
    let everything = json!({"resourceRules": [anywhere("*", &["*"])], "nonResourceRules": [{"verbs": ["*"], "nonResourceURLs": ["*"]}]});
    let probes =
        json!({"nonResourceRules": [{"verbs": ["get"], "nonResourceURLs": ["/healthz", "/readyz", "/livez"]}]});
    let elections = json!({"resourceRules": [leases(&["get", "create", "update"])]});
    let heartbeats = json!({"resourceRules": [anywhere("", &["nodes", "nodes/status"]), leases(&["*"])]});

    let schema = |precedence: u32, level: &str, flows: Option<&str>, subjects: &[Value], targets: &Value| {
        let mut spec = json!({"matchingPrecedence": precedence, "priorityLevelConfiguration": {"name": level}, "rules": [targets]});
        spec["rules"][0].put("subjects", subjects.into());
        spec.put("distinguisherMethod", flows.map(|method| json!({"type": method})).into());
        spec
    };
    let (by_user, by_namespace) = (Some("ByUser"), Some("ByNamespace"));
    [
        ("exempt", schema(1, "exempt", None, &[group("system:masters")], &everything)),
        ("probes", schema(2, "exempt", None, &everyone, &probes)),
        ("system-leader-election", schema(100, "leader-election", by_user, &leaders, &elections)),
        ("system-node-high", schema(400, "node-high", by_user, &nodes, &heartbeats)),
        ("system-nodes", schema(500, "system", by_user, &nodes, &everything)),
        ("kube-controller-manager", schema(800, "workload-high", by_namespace, &manager, &everything)),
        ("kube-scheduler", schema(800, "workload-high", by_namespace, &scheduler, &everything)),
        ("kube-system-service-accounts", schema(900, "workload-high", by_namespace, &system_accounts, &everything)),
        ("service-accounts", schema(9000, "workload-low", by_user, &[group("system:serviceaccounts")], &everything)),
        ("global-default", schema(9900, "global-default", by_user, &everyone, &everything)),
        ("catch-all", schema(10000, "catch-all", by_user, &everyone, &everything)),
    ]
}
