//! A pod's status, from what the runtime reports.

use std::collections::HashMap;
use std::net::IpAddr;

use coracle_api::access::OrEmpty;
use coracle_api::pod::DISRUPTION;
use coracle_api::pod::{self, condition};
use coracle_api::time::whole_seconds;
use coracle_api::types::core::v1::{
    Container, ContainerStatus, HostIP, Pod, PodCondition, PodIP, PodStatus, ResourceRequirements,
};

use super::situation::Situation;

const PENDING: &str = "PodResizePending";
const IN_PROGRESS: &str = "PodResizeInProgress";

/// What a status tells besides the situation.
pub struct Facts<'a> {
    pub node_addresses: &'a [IpAddr],
    /// It prefixes container ids.
    pub runtime: &'a str,
    pub features: &'a coracle_runtime::Features,
    /// The version of the pod whose resources are set aside.
    pub granted: &'a Pod,
    pub sizing: &'a Sizing,
}

/// How far a resize has come. Each text comes with its reason.
#[derive(Default)]
pub struct Sizing {
    /// What each container's cgroup has, by the container's id.
    pub applied: HashMap<String, ResourceRequirements>,
    pub pending: Option<(&'static str, String)>,
    pub in_progress: Option<(&'static str, String)>,
}

impl Situation<'_> {
    pub(super) fn status(&self, facts: &Facts) -> PodStatus {
        let before = self.pod.status.or_empty();
        let timed_out = self
            .is_overdue()
            .then_some(("DeadlineExceeded", "Pod was active on the node longer than the specified deadline"));
        let cause =
            self.ending.map(|ending| (&*ending.reason, &*ending.message)).or(timed_out).filter(|_| self.is_over());
        let overall = PodStatus {
            phase: Some(self.phase().into()),
            start_time: before.start_time.clone().or(Some(whole_seconds(self.now))),
            observed_generation: self.pod.metadata.generation,
            reason: cause.map(|(reason, _)| reason.into()).or(before.reason.clone()),
            message: cause.map(|(_, message)| message.into()).or(before.message.clone()),
            ..before.clone()
        };
        // kubectl shows the reason of a rejection only where no container has one.
        if self.ending.is_some() && before.container_statuses.is_none() && self.sandbox.generation == 0 {
            return overall;
        }
        let describe = |containers: &[Container], is_init| -> Vec<_> {
            containers.iter().map(|container| self.container_status(container, is_init, facts)).collect()
        };
        let (inits, containers) = (describe(self.init_containers(), true), describe(self.containers(), false));
        let is_on_host = self.pod.spec.or_empty().host_network == Some(true);
        let own = if is_on_host { facts.node_addresses } else { &self.sandbox.addresses }.iter();
        let pod_ips = Some(Vec::from_iter(own.map(|it| PodIP { ip: it.to_string() }))).filter(|all| !all.is_empty());
        let pod_ips = pod_ips.or(before.pod_ips.clone());
        let ephemeral = describe(self.ephemeral, false).into_iter();
        let ephemeral: Vec<_> = ephemeral.map(|it| ContainerStatus { ready: false, started: None, ..it }).collect();
        PodStatus {
            conditions: Some(self.conditions(&inits, &containers, facts.sizing)),
            host_ip: facts.node_addresses.first().map(ToString::to_string),
            host_ips: Some(facts.node_addresses.iter().map(|it| HostIP { ip: it.to_string() }).collect()),
            pod_ip: pod_ips.or_empty().first().map(|first| first.ip.clone()),
            pod_ips,
            init_container_statuses: (!inits.is_empty()).then_some(inits),
            container_statuses: Some(containers),
            ephemeral_container_statuses: (!ephemeral.is_empty()).then_some(ephemeral),
            ..overall
        }
    }

    fn phase(&self) -> &str {
        let last_exit =
            |container| self.attempts(container).next().map(|last| last.exit.as_ref().map(|exit| exit.code));
        let mut exits = self.containers().iter().map(last_exit);
        if pod::is_finished(self.pod) {
            self.pod.status.or_empty().phase.or_empty()
        } else if self.is_over() {
            if !self.is_overdue() && self.ending.is_none() && exits.all(|exit| exit == Some(Some(0))) {
                "Succeeded"
            } else {
                "Failed"
            }
        } else if exits.all(|exit| exit.is_some()) {
            "Running"
        } else {
            "Pending"
        }
    }

    fn conditions(
        &self,
        inits: &[ContainerStatus],
        containers: &[ContainerStatus],
        sizing: &Sizing,
    ) -> Vec<PodCondition> {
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
        let is_complete = self.phase() == "Succeeded";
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
            ("Initialized", lacking(incomplete, "ContainersNotInitialized", "incomplete").filter(|_| !is_complete)),
            ("Ready", unready.clone().or(gated)),
            ("ContainersReady", unready),
            ("PodScheduled", None),
        ];
        let disruption =
            self.ending.filter(|it| it.is_disruption).map(|it| ("TerminationByKubelet", it.message.clone()));
        let passing = [(PENDING, &sizing.pending), (IN_PROGRESS, &sizing.in_progress), (DISRUPTION, &disruption)];
        let passing = passing.into_iter().filter(|_| !self.is_over() || disruption.is_some());
        let passing = passing.filter_map(|(kind, detail)| Some(self.condition(kind, true, Some(detail.as_ref()?))));
        let lasting = own.iter().map(|(kind, problem)| self.condition(kind, problem.is_none(), problem.as_ref()));
        let own: Vec<_> = passing.chain(lasting).collect();
        let is_others = |other: &&PodCondition| {
            ![PENDING, IN_PROGRESS].contains(&&*other.type_) && own.iter().all(|own| own.type_ != other.type_)
        };
        [self.pod.status.or_empty().conditions.or_empty().iter().filter(is_others).cloned().collect(), own].concat()
    }

    /// `detail` is a reason and a message.
    fn condition(&self, kind: &str, holds: bool, detail: Option<&(&str, String)>) -> PodCondition {
        let status = if holds { "True" } else { "False" };
        let standing = condition(self.pod, kind).filter(|before| before.status == status);
        let text = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        PodCondition {
            type_: kind.into(),
            status: status.into(),
            reason: detail.and_then(|(reason, _)| text(reason)),
            message: detail.and_then(|(_, message)| text(message)),
            last_transition_time: standing
                .and_then(|before| before.last_transition_time.clone())
                .or(Some(whole_seconds(self.now))),
            observed_generation: self.pod.metadata.generation,
            last_probe_time: None,
        }
    }
}
