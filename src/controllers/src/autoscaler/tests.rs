use coracle_api::Status;
use coracle_client::driver::Memo;
use serde_json::json;

use super::*;
use crate::testing::*;

/// Four ready pods that each request one CPU.
struct Rig {
    objects: Vec<Value>,
    replicas: i64,
    memo: Option<Memo>,
    paths: Vec<String>,
}

impl Rig {
    fn new(spec: Value) -> Self {
        let cpu = json!({"type": "Resource", "resource": {"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 50}}});
        let base = json!({"scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}, "maxReplicas": 20, "metrics": [cpu]});
        let containers = json!([{"name": "c", "resources": {"requests": {"cpu": "1"}}}]);
        let pod = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": containers}, "status": with(running(), json!({"startTime": stamp(-999)}))});
        let mut objects = vec![object("autoscaling/v2/HorizontalPodAutoscaler/web", json!({"spec": with(base, spec)}))];
        objects.extend((0..4).map(|index| object(&format!("v1/Pod/p{index}"), pod.clone())));
        Self { objects, replicas: 4, memo: None, paths: Vec::new() }
    }

    /// Every metrics API gives `answer`. Returns the replicas afterwards.
    fn look(&mut self, now: i64, answer: &Result<Value, Status>) -> i64 {
        let mut snapshot = Snapshot::from_objects(&self.objects);
        snapshot.memo = self.memo.take();
        let scale =
            json!({"spec": {"replicas": self.replicas}, "status": {"replicas": self.replicas, "selector": "app=web"}});
        let plan = loop {
            let plan = Autoscalers { period_seconds: 15, stabilization_seconds: 300 }.plan(
                &Key::new("ns", "web"),
                &snapshot,
                at(now),
            );
            if plan.questions.is_empty() {
                break plan;
            }
            for question in plan.questions {
                self.paths.push(question.path());
                snapshot.answers.insert(
                    question.path(),
                    if matches!(question, Question::Scale(..)) { Ok(scale.clone()) } else { answer.clone() },
                );
            }
        };
        written(&plan, "deployments").iter().for_each(|scale| self.replicas = scale["spec"]["replicas"].int());
        written(&plan, "horizontalpodautoscalers").into_iter().for_each(|updated| self.objects[0] = updated.clone());
        self.memo = plan.memo;
        self.replicas
    }

    fn reason(&self, kind: &str) -> &str {
        condition(&self.objects[0], kind)["reason"].text()
    }
}

fn usage(cpus: &[&str]) -> Result<Value, Status> {
    let item = |(index, cpu)| json!({"metadata": {"name": format!("p{index}")}, "containers": [{"name": "c", "usage": {"cpu": cpu}}]});
    Ok(json!({"items": Vec::from_iter(cpus.iter().enumerate().map(item))}))
}

#[test]
fn utilization_decides_and_a_pod_without_a_value_argues_against_change() {
    let cases = [(&["750m"; 4][..], 6), (&["540m"; 4], 4), (&["700m"; 3], 4), (&["9"; 4], 8)];
    for (cpus, replicas) in cases {
        assert_eq!(Rig::new(json!({})).look(0, &usage(cpus)), replicas, "{cpus:?}");
    }
}

#[test]
fn scaling_down_waits_out_the_window() {
    let (mut rig, idle) = (Rig::new(json!({})), usage(&["100m"; 4]));
    assert_eq!([0, 299].map(|now| rig.look(now, &idle)), [4, 4]);
    assert_eq!(rig.reason("AbleToScale"), "ScaleDownStabilized");
    assert_eq!(rig.look(300, &idle), 1);
}

#[test]
fn policies_limit_the_change_in_each_period() {
    let policies = json!([{"type": "Pods", "value": 1, "periodSeconds": 60}, {"type": "Percent", "value": 50, "periodSeconds": 60}]);
    for (select, expected) in [("Max", [6, 6, 9]), ("Min", [5, 5, 6]), ("Disabled", [4, 4, 4])] {
        let mut rig = Rig::new(json!({"behavior": {"scaleUp": {"selectPolicy": select, "policies": policies}}}));
        assert_eq!([0, 30, 60].map(|now| rig.look(now, &usage(&["9"; 4]))), expected);
        assert_eq!(rig.reason("ScalingLimited"), "ScaleUpLimit");
    }
}

#[test]
fn an_external_value_is_shared_out_and_its_name_stays_one_segment() {
    let metric = json!({"metric": {"name": "queue?a", "selector": {"matchLabels": {"q": "mail"}}}, "target": {"type": "AverageValue", "averageValue": "10"}});
    let mut rig = Rig::new(json!({"metrics": [{"type": "External", "external": metric}]}));
    assert_eq!(rig.look(0, &Ok(json!({"items": [{"value": "40"}, {"value": "21"}]}))), 7);
    assert_eq!(rig.paths[1], "/apis/external.metrics.k8s.io/v1beta1/namespaces/ns/queue%3Fa?labelSelector=q%3Dmail");
}

#[test]
fn without_metrics_it_says_so_and_keeps_only_the_bounds() {
    let mut rig = Rig::new(json!({"minReplicas": 5}));
    assert_eq!([0, 15].map(|now| rig.look(now, &Err(Status::no_such_path()))), [5, 5]);
    assert_eq!(rig.reason("ScalingActive"), "FailedGetResourceMetric");
}
