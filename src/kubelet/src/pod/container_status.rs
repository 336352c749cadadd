//! One container's entry in its pod's status.

use coracle_api::access::OrEmpty;
use coracle_api::pod;
use coracle_api::time::whole_seconds;
use coracle_api::types::core::v1::{
    self as core, Container, ContainerStateRunning, ContainerStateTerminated, ContainerStateWaiting, ContainerStatus,
    ContainerUser, LinuxContainerUser, VolumeMount, VolumeMountStatus,
};
use coracle_runtime::{ContainerState, User};

use super::situation::{Situation, restart_delay, restart_time};
use super::status::Facts;
use super::{containers, volumes};

impl Situation<'_> {
    pub(super) fn container_status(&self, container: &Container, is_init: bool, facts: &Facts) -> ContainerStatus {
        let (mut attempts, runtime) = (self.attempts(container), facts.runtime);
        let (last, previous) = (attempts.next(), attempts.next());
        let is_due = self.due().iter().any(|due| due.name == container.name);
        let (state, last_state) = match last {
            Some(last) if !is_due => (state_of(last, runtime), previous),
            None if self.is_over() && self.initialized() == self.init_containers().len() => (never_started(), None),
            _ => (core::ContainerState { waiting: Some(self.waiting(container)), ..Default::default() }, last),
        };
        let health = last.filter(|_| state.running.is_some()).map(|last| self.health(container, last));
        let (started, ready) = health.map_or((false, false), |health| (health.started, health.started && health.ready));
        let has_succeeded = state.terminated.as_ref().is_some_and(|end| end.exit_code == 0);
        let granted = containers::resources(facts.granted, &container.name);
        let actual = last.filter(|_| state.running.is_some()).and_then(|last| facts.sizing.applied.get(&last.id));
        ContainerStatus {
            allocated_resources: granted.requests.clone(),
            resources: Some(actual.unwrap_or(granted).clone()),
            user: last.and_then(|last| last.user.as_ref()).map(user_of),
            volume_mounts: container
                .volume_mounts
                .as_ref()
                .map(|mounts| mounts.iter().map(|it| mount_status(it, facts)).collect()),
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

    fn waiting(&self, container: &Container) -> ContainerStateWaiting {
        let last = self.last_of_same_image(container);
        let backing_off = last.filter(|last| restart_time(last, self.now).is_some_and(|time| time > self.now));
        let (reason, message) = match (backing_off, self.setbacks.get(&container.name).or(self.setbacks.get(""))) {
            (Some(last), _) => (
                "CrashLoopBackOff",
                Some(format!(
                    "back-off {}s restarting failed container={} pod={}",
                    restart_delay(last),
                    container.name,
                    super::full_name(self.pod)
                )),
            ),
            (None, Some(setback)) => (setback.reason, Some(setback.message.clone())),
            _ if self.initialized() < self.init_containers().len() => ("PodInitializing", None),
            _ => ("ContainerCreating", None),
        };
        ContainerStateWaiting { reason: Some(reason.into()), message }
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

fn never_started() -> core::ContainerState {
    let terminated = ContainerStateTerminated {
        exit_code: 137,
        reason: Some("ContainerStatusUnknown".into()),
        message: Some("The container could not be located when the pod was terminated".into()),
        ..ContainerStateTerminated::default()
    };
    core::ContainerState { terminated: Some(terminated), ..Default::default() }
}

fn user_of(User { uid, gid, groups }: &User) -> ContainerUser {
    let supplemental_groups = (!groups.is_empty()).then(|| groups.iter().map(|id| i64::from(*id)).collect());
    ContainerUser { linux: Some(LinuxContainerUser { uid: (*uid).into(), gid: (*gid).into(), supplemental_groups }) }
}

fn mount_status(mount: &VolumeMount, facts: &Facts) -> VolumeMountStatus {
    let read_only = mount.read_only.filter(|it| *it);
    let recursion = if volumes::is_recursively_read_only(mount, facts.features) { "Enabled" } else { "Disabled" };
    VolumeMountStatus {
        name: mount.name.clone(),
        mount_path: mount.mount_path.clone(),
        recursive_read_only: read_only.map(|_| recursion.into()),
        read_only,
    }
}
