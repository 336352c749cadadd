use std::collections::HashMap;
use std::time::Duration;

use coracle_api::{Typed, time};
use coracle_runtime::{ContainerLabels, ContainerState, Exit, SandboxState};
use serde_json::{Value, json};

use super::plan::{Plan, Step};
use super::situation::Situation;
use super::*;

fn at(seconds: i64) -> Timestamp {
    time::after(Timestamp::UNIX_EPOCH, seconds)
}

/// It started at 0, and ended with (code, time) if at all.
fn attempt(name: &str, quick_exits: u32, end: Option<(i32, i64)>) -> ContainerState {
    let labels = ContainerLabels { name: name.into(), image: "i".into(), quick_exits, ..ContainerLabels::default() };
    let exit = end.map(|(code, time)| Exit { code, at: at(time), ..Exit::default() });
    ContainerState { id: name.into(), labels, exit, sandbox_generation: 1, ..ContainerState::default() }
}

/// The plan and phase at time 1000, of a pod with the container `app`.
fn decide(mut spec: Value, containers: Vec<ContainerState>, terminating: bool) -> (Plan, String) {
    spec["containers"] = json!([{"name": "app", "image": "i"}]);
    let pod = Pod::decode(json!({"spec": spec, "status": {"startTime": time::format(at(0))}}).to_string().as_bytes())
        .unwrap();
    let sandbox = SandboxState { running: true, generation: 1, containers, ..SandboxState::default() };
    let situation = Situation {
        pod: &pod,
        ephemeral: &containers::ephemeral(&pod),
        sandbox: &sandbox,
        setbacks: &HashMap::new(),
        findings: HashMap::new(),
        terminating,
        is_forced: false,
        ending: None,
        now: at(1000),
    };
    let facts = status::Facts {
        features: &coracle_runtime::Features::default(),
        node_addresses: &[[10, 0, 0, 1].into()],
        runtime: "test",
        granted: &pod,
        sizing: &Default::default(),
    };
    (situation.plan(), situation.status(&facts).phase.unwrap())
}

fn started(plan: &Plan) -> Vec<&str> {
    plan.steps
        .iter()
        .filter_map(|step| if let Step::Start(labels) = step { Some(labels.name.as_str()) } else { None })
        .collect()
}

#[test]
fn the_restart_policy_decides_the_phase() {
    let cases =
        [("Always", 0, "Running"), ("OnFailure", 0, "Succeeded"), ("OnFailure", 1, "Running"), ("Never", 1, "Failed")];
    for (policy, code, expected) in cases {
        let (plan, phase) = decide(json!({"restartPolicy": policy}), vec![attempt("app", 0, Some((code, 1)))], false);
        assert_eq!(
            (phase.as_str(), started(&plan).len()),
            (expected, usize::from(expected == "Running")),
            "{policy} {code}"
        );
    }
}

#[test]
fn restarts_back_off_until_a_run_is_stable() {
    let wake_at = |quick_exits, started| {
        let crashed = ContainerState { started: at(started), ..attempt("app", quick_exits, Some((1, 1000))) };
        decide(json!({}), vec![crashed], false).0.wake_at.map(|time| time.as_second() - 1000)
    };
    assert_eq!([0, 1, 2, 3, 40].map(|exits| wake_at(exits, 999)), [None, Some(10), Some(20), Some(40), Some(300)]);
    assert_eq!(wake_at(40, 400), None);
}

#[test]
fn a_new_image_starts_at_once_and_with_no_back_off() {
    let mut crashed = ContainerState { started: at(999), ..attempt("app", 40, Some((1, 1000))) };
    crashed.labels.image = "older".into();
    let labels = ContainerLabels { name: "app".into(), image: "i".into(), attempt: 1, ..ContainerLabels::default() };
    assert_eq!(decide(json!({}), vec![crashed], false).0.steps, [Step::Start(labels)]);
}

#[test]
fn init_containers_run_in_turn_and_a_failure_can_end_the_pod() {
    let spec = json!({"restartPolicy": "Never", "initContainers": [{"name": "one", "image": "i"}, {"name": "two", "image": "i"}]});
    let (one, two) = (attempt("one", 0, Some((0, 1))), |end| attempt("two", 0, end));
    assert_eq!(started(&decide(spec.clone(), vec![one.clone()], false).0), ["two"]);
    assert_eq!(decide(spec.clone(), vec![one.clone(), two(None)], false), (Plan::default(), "Pending".into()));
    assert_eq!(started(&decide(spec.clone(), vec![one.clone(), two(Some((0, 2)))], false).0), ["app"]);
    assert_eq!(decide(spec, vec![one, two(Some((1, 2)))], false).1, "Failed");
}

#[test]
fn a_deleted_pod_stops_its_containers_and_then_its_sandbox() {
    let steps = |end| decide(json!({"terminationGracePeriodSeconds": 7}), vec![attempt("app", 0, end)], true).0.steps;
    assert_eq!(
        steps(None),
        [Step::Stop {
            id: "app".into(),
            name: "app".into(),
            grace: Duration::from_secs(7),
            message: "Stopping container app".into()
        }]
    );
    assert_eq!(steps(Some((0, 1))), [Step::StopSandbox]);
}

#[test]
fn references_expand_and_double_dollars_escape() {
    let variables = [("A".to_owned(), "1".to_owned())];
    assert_eq!(environment::expand("$(A) $$(A) $(B) $A $$$(A) $(", &variables).unwrap(), "1 $(A) $(B) $A $1 $(");
}

#[test]
fn a_security_setting_that_cannot_be_enforced_is_named() {
    let container = json!({"name": "a", "securityContext": {"privileged": false, "seLinuxOptions": {"level": "s0"}}});
    assert_eq!(
        support::unsupported(&json!({"hostUsers": true, "containers": [container]})),
        [support::Refusal { path: "spec.containers[0].securityContext.seLinuxOptions".into(), ephemeral: None }]
    );
}

#[test]
fn sidecars_start_first_come_back_and_stop_last() {
    let sidecar = |name: &str| json!({"name": name, "image": "i", "restartPolicy": "Always"});
    let spec = json!({"restartPolicy": "Never", "initContainers": [sidecar("one"), sidecar("two")]});
    let stopped = |plan: Plan| {
        Vec::from_iter(
            plan.steps
                .into_iter()
                .filter_map(|step| if let Step::Stop { name, .. } = step { Some(name) } else { None }),
        )
    };
    let (up, down) = (|name| attempt(name, 0, None), |name| attempt(name, 0, Some((0, 1))));
    assert_eq!(started(&decide(spec.clone(), vec![up("one")], false).0), ["two"]);
    assert_eq!(started(&decide(spec.clone(), vec![down("one"), up("two"), up("app")], false).0), ["one"]);
    assert_eq!(stopped(decide(spec.clone(), vec![up("one"), up("two"), up("app")], true).0), ["app"]);
    assert_eq!(stopped(decide(spec.clone(), vec![up("one"), up("two"), down("app")], false).0), ["two"]);
    assert_eq!(decide(spec, vec![down("one"), down("two"), down("app")], false).1, "Succeeded");
}

#[test]
fn a_pod_fails_at_its_deadline() {
    let run =
        |seconds: i64, end| decide(json!({"activeDeadlineSeconds": seconds}), vec![attempt("app", 0, end)], false);
    assert_eq!(run(1500, None).0, Plan { steps: Vec::new(), wake_at: Some(at(1500)) });
    assert!(matches!(run(900, None).0.steps[..], [Step::Stop { .. }]));
    assert_eq!(run(900, Some((0, 901))).1, "Failed");
}

#[test]
fn an_ephemeral_container_runs_once_and_keeps_no_pod_alive() {
    let spec = json!({"restartPolicy": "Never", "ephemeralContainers": [{"name": "debug", "image": "i"}]});
    let (up, down) = (|name| attempt(name, 0, None), |name| attempt(name, 0, Some((0, 1))));
    assert_eq!(started(&decide(spec.clone(), vec![up("app")], false).0), ["debug"]);
    assert_eq!(decide(spec.clone(), vec![up("app"), down("debug")], false).0, Plan::default());
    let steps = decide(spec, vec![down("app"), up("debug")], false).0.steps;
    assert!(matches!(&steps[..], [Step::Stop { name, .. }] if name == "debug"), "{steps:?}");
}

#[test]
fn a_sysctl_must_be_safe_or_allowed_in_either_spelling() {
    let paths = |name: &str, host_network: bool| {
        let spec = json!({"hostNetwork": host_network, "containers": [], "securityContext": {"sysctls": [{"name": name, "value": "1"}]}});
        let pod = Pod::decode(json!({"spec": spec}).to_string().as_bytes()).unwrap();
        sysctls::of(&pod, &["net.ipv4.conf.*".into()]).ok().map(|all| all[0].0.display().to_string())
    };
    assert_eq!(paths("kernel/shm_rmid_forced", false).as_deref(), Some("kernel/shm_rmid_forced"));
    assert_eq!(paths("net.ipv4.conf.eth0/5.rp_filter", false).as_deref(), Some("net/ipv4/conf/eth0.5/rp_filter"));
    assert_eq!((paths("kernel.msgmax", false), paths("net.ipv4.tcp_rmem", true)), (None, None));
}
