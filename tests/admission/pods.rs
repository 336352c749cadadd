use serde_json::{Value, json};

use super::{PODS, assert_forbidden, bare_cluster, create_pod, merge};
use crate::support::{Cluster, eventually};

#[test]
fn a_pod_gets_its_account_s_token_and_pull_secrets() {
    let cluster = bare_cluster();
    cluster.apply("{apiVersion: v1, kind: ServiceAccount, metadata: {name: quiet}, automountServiceAccountToken: false, imagePullSecrets: [{name: key}]}");

    let spec = create_pod(&cluster, "plain", json!({})).expect(201)["spec"].take();
    assert_eq!(spec["serviceAccount"], "default");
    assert_eq!(spec["volumes"][0]["projected"]["defaultMode"], 0o644);
    assert_eq!(spec["containers"][0]["volumeMounts"][0]["name"], spec["volumes"][0]["name"]);
    assert_eq!(spec["tolerations"].as_array().unwrap().len(), 2);

    let spec = create_pod(&cluster, "quiet", json!({"serviceAccountName": "quiet"})).expect(201)["spec"].take();
    assert_eq!((&spec["volumes"], &spec["imagePullSecrets"]), (&Value::Null, &json!([{"name": "key"}])));
    assert_forbidden(create_pod(&cluster, "lost", json!({"serviceAccountName": "none"})), "\"none\" not found");

    cluster.kubectl("annotate serviceaccount quiet kubernetes.io/enforce-mountable-secrets=true");
    let spec = json!({"serviceAccountName": "quiet", "volumes": [{"name": "v", "secret": {"secretName": "other"}}]});
    assert_forbidden(create_pod(&cluster, "nosy", spec), "does not reference that secret");
}

#[test]
fn a_pod_can_follow_its_namespace_at_once() {
    let cluster = Cluster::up(&["--no-node"]);
    cluster.apply(
        "{apiVersion: v1, kind: Namespace, metadata: {name: new}}\n---\n\
         {apiVersion: v1, kind: Pod, metadata: {name: a, namespace: new}, spec: {containers: [{name: a, image: a}]}}",
    );
    assert_eq!(cluster.get("pod a -n new")["spec"]["serviceAccountName"], "default");
}

#[test]
fn classes_give_a_pod_its_priority_overhead_and_nodes() {
    let cluster = bare_cluster();
    cluster.kubectl("create priorityclass usual --value 7 --global-default");
    cluster.try_kubectl("create priorityclass second --value 8 --global-default", "").fails_with(&["already marked"]);
    cluster.apply(
        "{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: vm}, handler: vm, overhead: {podFixed: {cpu: 50m}},\n\
          scheduling: {nodeSelector: {vm: 'on'}, tolerations: [{key: vm, operator: Exists}]}}",
    );

    let spec = create_pod(&cluster, "a", json!({"runtimeClassName": "vm"})).expect(201)["spec"].take();
    assert_eq!((&spec["priorityClassName"], &spec["priority"]), (&json!("usual"), &json!(7)));
    assert_eq!((&spec["overhead"], &spec["nodeSelector"]), (&json!({"cpu": "50m"}), &json!({"vm": "on"})));
    assert_eq!(spec["tolerations"][2]["key"], "vm");
    for (spec, why) in [
        (json!({"priority": 99}), "must not be provided"),
        (json!({"priorityClassName": "none"}), "no PriorityClass"),
        (json!({"runtimeClassName": "none"}), "not found"),
        (json!({"runtimeClassName": "vm", "nodeSelector": {"vm": "off"}}), "conflict"),
        (json!({"overhead": {"cpu": "1"}}), "without corresponding RuntimeClass"),
    ] {
        assert_forbidden(create_pod(&cluster, "b", spec), why);
    }
}

#[test]
fn a_limit_range_fills_in_and_bounds_resources() {
    let cluster = bare_cluster();
    cluster.apply(
        "{apiVersion: v1, kind: LimitRange, metadata: {name: a}, spec: {limits: [\n\
          {type: Container, max: {cpu: 2}, min: {cpu: 100m}, defaultRequest: {cpu: 500m}, maxLimitRequestRatio: {cpu: 4}},\n\
          {type: Pod, max: {cpu: 3}}]}}",
    );
    let filled = create_pod(&cluster, "a", json!({})).expect(201);
    assert_eq!(
        filled["spec"]["containers"][0]["resources"],
        json!({"limits": {"cpu": "2"}, "requests": {"cpu": "500m"}})
    );

    let with = |resources: Value| json!([{"name": "a", "image": "a", "resources": resources}]);
    for (containers, why) in [
        (with(json!({"limits": {"cpu": "3"}})), "maximum cpu usage per Container is 2, but limit is 3"),
        (with(json!({"limits": {"cpu": "50m"}})), "minimum cpu usage per Container is 100m, but request is 50m"),
        (with(json!({"requests": {"cpu": "200m"}})), "provided ratio is 10"),
        (json!([{"name": "a", "image": "a"}, {"name": "b", "image": "b"}]), "per Pod is 3, but limit is 4"),
    ] {
        assert_forbidden(create_pod(&cluster, "b", json!({"containers": containers})), why);
    }
}

#[test]
fn a_namespace_s_labels_choose_its_pod_security() {
    let cluster = bare_cluster();
    create_pod(&cluster, "early", json!({"hostPID": true})).expect(201);
    let label = |labels: &str| {
        let labels: Vec<_> = labels.split(' ').map(|label| format!("pod-security.kubernetes.io/{label}")).collect();
        cluster.try_kubectl(&format!("label --overwrite namespace default {}", labels.join(" ")), "")
    };
    label("enforce=strict").fails_with(&["must be one of privileged, baseline, restricted"]);
    assert!(label("enforce=baseline warn=restricted").stderr.contains("early: host namespaces"));

    let refusal = "violates PodSecurity \"baseline:latest\": host namespaces (hostPID=true)";
    assert_forbidden(create_pod(&cluster, "late", json!({"hostPID": true})), refusal);
    let tame = create_pod(&cluster, "tame", json!({}));
    tame.expect(201);
    assert!(tame.headers.contains("allowPrivilegeEscalation != false"), "{}", tame.headers);
    let deployment = cluster.try_kubectl("create deployment web --image web", "");
    assert!(deployment.code == 0 && deployment.stderr.contains("would violate PodSecurity"), "{deployment:?}");

    // A pod from before may be relabelled, but not made to run something else.
    cluster.kubectl("label pod early a=b");
    cluster.try_kubectl("set image pod/early app=other", "").fails_with(&[refusal]);
}

#[test]
fn evictions_stay_within_the_disruption_budget() {
    let cluster = bare_cluster();
    let names = ["a", "b", "c", "d"];
    for name in names {
        create_pod(&cluster, name, json!({"nodeName": "n"})).expect(201);
        let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        merge(&cluster, &format!("{PODS}/{name}/status"), json!({"status": status})).expect(200);
    }
    cluster.apply("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: all}, spec: {minAvailable: 3, selector: {}}}");
    let evict = |name: &str, options: Value| {
        let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}, "deleteOptions": options});
        cluster.request("POST", &format!("{PODS}/{name}/eviction")).json(&eviction).send().code
    };
    assert_eq!(evict("a", Value::Null), 429, "a budget without a status allows nothing");
    let status = json!({"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": 4, "desiredHealthy": 3});
    merge(&cluster, "/apis/policy/v1/namespaces/default/poddisruptionbudgets/all/status", json!({"status": status}))
        .expect(200);
    assert_eq!(evict("a", json!({"dryRun": ["All"]})), 201);
    assert_eq!(evict("a", json!({"preconditions": {"uid": "other"}})), 409);

    let codes = std::thread::scope(|scope| {
        names.map(|name| scope.spawn(move || evict(name, Value::Null))).map(|it| it.join().unwrap())
    });
    assert_eq!(codes.iter().filter(|code| **code == 429).count(), 3, "{codes:?}");
    let evicted = cluster.get(&format!("pod {}", names[codes.iter().position(|code| *code == 201).unwrap()]));
    assert!(evicted["metadata"]["deletionTimestamp"].is_string());
    assert_eq!(evicted["status"]["conditions"][1]["type"], "DisruptionTarget");
}

#[test]
fn a_pod_that_breaks_the_audit_level_is_noted_in_the_audit_log() {
    let cluster = Cluster::unstarted();
    let (policy, log) = (cluster.scratch("policy.yaml"), cluster.scratch("audit.log"));
    std::fs::write(&policy, "{apiVersion: audit.k8s.io/v1, kind: Policy, rules: [{level: Metadata}]}").unwrap();
    let flags = [
        format!("--kube-apiserver-arg=audit-policy-file={}", policy.display()),
        format!("--kube-apiserver-arg=audit-log-path={}", log.display()),
    ];
    cluster.dev(&["up", Cluster::NAME, "--offline", "--no-node", "--", &flags[0], &flags[1]]).ok();
    cluster.kubectl("label namespace default pod-security.kubernetes.io/audit=baseline");
    create_pod(&cluster, "a", json!({"hostIPC": true})).expect(201);
    let noted =
        |line: &str| line.contains("pod-security.kubernetes.io/audit-violations") && line.contains("hostIPC=true");
    eventually("the violation is logged", || std::fs::read_to_string(&log).unwrap().lines().any(noted).then_some(()));
}
