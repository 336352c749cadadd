//! A pod's status, from what the runtime reports.

use std::net::IpAddr;

use coracle_api::access::OrEmpty;
use coracle_api::pod::{self, condition};
use coracle_api::time::whole_seconds;
use coracle_api::types::core::v1::{
    self as core, Container, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    HostIP, PodCondition, PodIP, PodStatus,
};
use coracle_runtime::ContainerState;

use super::situation::{Situation, restart_delay, restart_time};

impl Situation<'_> {
    /// `runtime` prefixes container ids.
    pub(super) fn status(&self, node_address: IpAddr, runtime: &str) -> PodStatus {
        let before = self.pod.status.or_empty();
        let describe = |containers: &[Container], is_init| -> Vec<_> {
            containers.iter().map(|container| self.container_status(container, is_init, runtime)).collect()
        };
        let (inits, containers) = (describe(self.init_containers(), true), describe(self.containers(), false));
        let address =
            if self.pod.spec.or_empty().host_network == Some(true) { Some(node_address) } else { self.sandbox.address };
        let address = address.map(|address| address.to_string()).or(before.pod_ip.clone());
        let timed_out = self.is_overdue() && self.is_over();
        PodStatus {
            phase: Some(self.phase().into()),
            conditions: Some(self.conditions(&inits, &containers)),
            host_ip: Some(node_address.to_string()),
            host_ips: Some(vec![HostIP { ip: node_address.to_string() }]),
            pod_ips: address.clone().map(|ip| vec![PodIP { ip }]),
            pod_ip: address,
            start_time: before.start_time.clone().or(Some(whole_seconds(self.now))),
            init_container_statuses: (!inits.is_empty()).then_some(inits),
            container_statuses: Some(containers),
            observed_generation: self.pod.metadata.generation,
            reason: timed_out.then(|| "DeadlineExceeded".into()).or(before.reason.clone()),
            message: timed_out
                .then(|| "Pod was active on the node longer than the specified deadline".into())
                .or(before.message.clone()),
            ..before.clone()
        }
    }

    fn phase(&self) -> &str {
        let last_exit =
            |container| self.attempts(container).next().map(|last| last.exit.as_ref().map(|exit| exit.code));
        let mut exits = self.containers().iter().map(last_exit);
        if pod::is_finished(self.pod) {
            self.pod.status.or_empty().phase.or_empty()
        } else if self.is_over() {
            if !self.is_overdue() && exits.all(|exit| exit == Some(Some(0))) { "Succeeded" } else { "Failed" }
        } else if exits.all(|exit| exit.is_some()) {
            "Running"
        } else {
            "Pending"
        }
    }

    fn container_status(&self, container: &Container, is_init: bool, runtime: &str) -> ContainerStatus {
        let mut attempts = self.attempts(container);
        let (last, previous) = (attempts.next(), attempts.next());
        let is_due = self.due().iter().any(|due| due.name == container.name);
        let (state, last_state) = match last {
            Some(last) if !is_due => (state_of(last, runtime), previous),
            _ => (core::ContainerState { waiting: Some(self.waiting(container, last)), ..Default::default() }, last),
        };
        let health = last.filter(|_| state.running.is_some()).map(|last| self.health(container, last));
        let (started, ready) = health.map_or((false, false), |health| (health.started, health.started && health.ready));
        let has_succeeded = state.terminated.as_ref().is_some_and(|end| end.exit_code == 0);
        ContainerStatus {
            name: container.name.clone(),
            image: last.map_or(container.image.or_empty(), |last| &last.labels.image).into(),
            image_id: last.map(|last| last.labels.image_id.clone()).unwrap_or_default(),
            container_id: last.map(|last| format!("{runtime}://{}", last.id)),
            restart_count: last.map_or(0, |last| last.labels.attempt as i32),
            ready: if is_init && !pod::is_sidecar(container) { has_succeeded } else { ready },
            started: Some(started),
            state: Some(state),
            last_state: Some(last_state.map(|last| state_of(last, runtime)).unwrap_or_default()),
            ..ContainerStatus::default()
        }
    }

    fn waiting(&self, container: &Container, last: Option<&ContainerState>) -> ContainerStateWaiting {
        let backing_off = last.filter(|last| restart_time(last).is_some_and(|time| time > self.now));
        let (reason, message) = match (backing_off, self.setbacks.get(&container.name).or(self.setbacks.get(""))) {
            (Some(last), _) => (
                "CrashLoopBackOff",
                Some(format!("back-off {}s restarting failed container={}", restart_delay(last), container.name)),
            ),
            (None, Some(setback)) => (setback.reason, Some(setback.message.clone())),
            _ if self.initialized() < self.init_containers().len() => ("PodInitializing", None),
            _ => ("ContainerCreating", None),
        };
        ContainerStateWaiting { reason: Some(reason.into()), message }
    }

    fn conditions(&self, inits: &[ContainerStatus], containers: &[ContainerStatus]) -> Vec<PodCondition> {
        let lacking = |names: Vec<&str>, reason: &'static str, what: &str| {
            (!names.is_empty()).then(|| (reason, format!("containers with {what} status: [{}]", names.join(" "))))
        };
        let sidecars = inits
            .iter()
            .zip(self.init_containers())
            .filter(|(_, init)| pod::is_sidecar(init))
            .map(|(status, _)| status);
        let not_ready =
            sidecars.chain(containers).filter(|status| !status.ready).map(|status| status.name.as_str()).collect();
        let incomplete = inits[self.initialized()..].iter().map(|status| status.name.as_str()).collect();
        let unready = match self.phase() {
            "Succeeded" => Some(("PodCompleted", String::new())),
            "Failed" => Some(("PodFailed", String::new())),
            _ => lacking(not_ready, "ContainersNotReady", "unready"),
        };
        let gates = self.pod.spec.or_empty().readiness_gates.or_empty().iter().map(|gate| &gate.condition_type);
        let closed =
            gates.into_iter().find(|gate| condition(self.pod, gate).is_none_or(|condition| condition.status != "True"));
        let gated =
            closed.map(|gate| ("ReadinessGatesNotReady", format!("the readiness gate {gate:?} is not \"True\"")));
        let own = [
            ("PodReadyToStartContainers", (!self.sandbox.running).then(|| ("", String::new()))),
            ("Initialized", lacking(incomplete, "ContainersNotInitialized", "incomplete")),
            ("Ready", unready.clone().or(gated)),
            ("ContainersReady", unready),
            ("PodScheduled", None),
        ];
        let others = self
            .pod
            .status
            .or_empty()
            .conditions
            .or_empty()
            .iter()
            .filter(|other| own.iter().all(|(kind, _)| *kind != other.type_));
        others.cloned().chain(own.iter().map(|(kind, problem)| self.condition(kind, problem.as_ref()))).collect()
    }

    /// True unless there is a `problem`: a reason and a message.
    fn condition(&self, kind: &str, problem: Option<&(&str, String)>) -> PodCondition {
        let status = if problem.is_none() { "True" } else { "False" };
        let standing = condition(self.pod, kind).filter(|before| before.status == status);
        let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        PodCondition {
            type_: kind.into(),
            status: status.into(),
            reason: problem.and_then(|(reason, _)| text(reason)),
            message: problem.and_then(|(_, message)| text(message)),
            last_transition_time: standing
                .and_then(|before| before.last_transition_time.clone())
                .or(Some(whole_seconds(self.now))),
            observed_generation: self.pod.metadata.generation,
            last_probe_time: None,
        }
    }
}

fn state_of(state: &ContainerState, runtime: &str) -> core::ContainerState {
    let started_at = Some(whole_seconds(state.started));
    let Some(exit) = &state.exit else {
        return core::ContainerState { running: Some(ContainerStateRunning { started_at }), ..Default::default() };
    };
    let terminated = ContainerStateTerminated {
        container_id: Some(format!("{runtime}://{}", state.id)),
        exit_code: exit.code,
        reason: Some(exit.reason.clone()),
        message: Some(exit.message.clone()).filter(|message| !message.is_empty()),
        finished_at: Some(whole_seconds(exit.at)),
        started_at,
        signal: None,
    };
    core::ContainerState { terminated: Some(terminated), ..Default::default() }
}
