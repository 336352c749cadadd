use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::json;

use super::{WHO_AM_I, api_with, bearing, code, header, tls_file};
use crate::support::{Background, Cluster, eventually};

/// A write by ada that has its seat, and keeps it by never finishing its body.
fn occupy_seat(cluster: &Cluster) -> Background {
    let mut curl = cluster.command("curl");
    curl.args([
        "-sv",
        "--http1.1",
        "--noproxy",
        "*",
        "--cacert",
        &tls_file(cluster, "server-ca.crt"),
        "--oauth2-bearer",
        "ada",
    ]);
    curl.args(["-X", "POST", "-T", "-", "--expect100-timeout", "60", &format!("https://127.0.0.1:6443{WHO_AM_I}")]);
    let mut child = curl.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stderr.as_mut().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("100 Continue")));
    Background(child)
}

#[test]
fn a_full_level_queues_then_refuses_and_leaves_other_levels_alone() {
    let cluster = api_with(&["max-requests-inflight=5", "max-mutating-requests-inflight=5"]);
    let dangles = |status| cluster.kubectl(&format!("wait --for condition=Dangling={status} flowschema/narrow"));
    cluster.apply(
        "
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata: {name: narrow}
spec:
  matchingPrecedence: 1000
  priorityLevelConfiguration: {name: narrow}
  rules:
  - subjects: [{kind: User, user: {name: ada}}]
    resourceRules: [{verbs: ['*'], apiGroups: ['*'], resources: ['*'], clusterScope: true}]
    nonResourceRules: [{verbs: [get], nonResourceURLs: [/api]}]",
    );
    dangles("True");
    cluster.apply(
        "
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: PriorityLevelConfiguration
metadata: {name: narrow}
spec:
  type: Limited
  limited:
    nominalConcurrencyShares: 1
    borrowingLimitPercent: 0
    limitResponse: {type: Queue, queuing: {queues: 1, handSize: 1, queueLengthLimit: 1}}",
    );
    dangles("False");

    let seat = occupy_seat(&cluster);
    let (refused, queued) = std::thread::scope(|scope| {
        let mut pair = Vec::from([(); 2].map(|()| scope.spawn(|| bearing(&cluster, "ada", "GET", "/api").send())));
        let first =
            eventually("one of two finds the queue full", || pair.iter().position(|request| request.is_finished()));
        assert_eq!(code(&cluster, "bob", "GET", "/api"), 200);
        assert!(!pair[1 - first].is_finished());
        let metrics = cluster.kubectl("get --raw /metrics");
        for name in ["nominal_limit_seats", "current_executing_requests", "current_inqueue_requests"] {
            assert!(metrics.contains(&format!("apiserver_flowcontrol_{name}{{priority_level=\"narrow\"}} 1\n")));
        }
        drop(seat);
        (pair.remove(first).join().unwrap(), pair.remove(0).join().unwrap())
    });
    assert_eq!((refused.code, header(&refused, "retry-after"), queued.code), (429, Some("1"), 200));
    for (name, kind) in [("flowschema", "flowschema"), ("prioritylevel", "prioritylevelconfiguration")] {
        let (name, object) = (format!("x-kubernetes-pf-{name}-uid"), cluster.get(&format!("{kind} narrow")));
        assert_eq!([header(&refused, &name), header(&queued, &name)], [object["metadata"]["uid"].as_str(); 2]);
    }
}

#[test]
fn without_priority_and_fairness_reads_and_writes_have_a_limit_each() {
    let cluster = api_with(&[
        "enable-priority-and-fairness=false",
        "max-requests-inflight=0",
        "max-mutating-requests-inflight=1",
    ]);
    let write = || bearing(&cluster, "bob", "POST", WHO_AM_I).json(&json!({})).send();
    let seat = occupy_seat(&cluster);
    let refused = write();
    assert_eq!((refused.code, header(&refused, "retry-after")), (429, Some("1")));
    assert_eq!(header(&refused, "x-kubernetes-pf-flowschema-uid"), None);
    assert_eq!(code(&cluster, "bob", "GET", "/api"), 200);
    cluster.kubectl("create configmap by-the-admin");
    cluster.kubectl("get flowschema catch-all");
    drop(seat);
    eventually("the seat is free", || (write().code == 201).then_some(()));
}
