//! Keeps each pod's state current. Not every runtime sends events, so a process's end is heard through a pidfd, and
//! all else is found by listing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::os::fd::{FromRawFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use coracle_host::files;
use coracle_protocols::cri;
use coracle_runtime::{ContainerLabels, ContainerState, Exit, Rotation, SandboxState, User};
use jiff::Timestamp;
use tokio::sync::{Mutex, watch};
use tokio::task::JoinSet;

use crate::requests::{ANNOTATION, Note, UID_LABEL};
use crate::{CALL_LIMIT, Cri};

const RELIST_PERIOD: Duration = Duration::from_secs(2);
const SANDBOX_READY: i32 = 0;
const CONTAINER_RUNNING: i32 = 1;
const CONTAINER_EXITED: i32 = 2;

pub struct Pod {
    uid: String,
    pub state: watch::Sender<SandboxState>,
    /// Held while the pod is changed or read, so that nothing half-made is seen.
    pub known: Mutex<Known>,
}

/// Both lists have the oldest first.
#[derive(Default)]
pub struct Known {
    pub sandboxes: Vec<Sandbox>,
    pub containers: Vec<Container>,
    /// The ids and states of all that was last listed.
    listed: BTreeSet<(String, i32)>,
    /// Each waits for the end of a process.
    watchers: JoinSet<()>,
}

#[derive(Clone, Default)]
pub struct Sandbox {
    pub id: String,
    pub attempt: u32,
    pub is_ready: bool,
    /// By this process. Only that is sure to have freed its network.
    pub is_stopped: bool,
    pub has_containers: bool,
    pub cgroup: String,
    pub pid: Option<i32>,
    handler: String,
    addresses: Vec<IpAddr>,
}

pub struct Container {
    pub state: ContainerState,
    pub rotation: Option<Rotation>,
}

impl Pod {
    pub async fn forget(&self, container: &str) {
        self.known.lock().await.containers.retain(|own| own.state.id != container);
        self.state.send_modify(|state| state.containers.retain(|own| own.id != container));
    }
}

fn pid_in(info: &BTreeMap<String, String>) -> Option<i32> {
    let info: serde_json::Value = serde_json::from_str(info.get("info")?).ok()?;
    info["pid"].as_i64()?.try_into().ok().filter(|pid| *pid > 0)
}

fn lost(message: &str) -> Exit {
    Exit { code: 137, at: Timestamp::now(), reason: "ContainerStatusUnknown".into(), message: message.into() }
}

fn container(id: &str, sandbox_generation: u32, answer: cri::ContainerStatusResponse) -> Container {
    let (status, time) =
        (answer.status.unwrap_or_default(), |nanos: i64| Timestamp::from_nanosecond(nanos.into()).unwrap_or_default());
    let note = status.annotations.get(ANNOTATION).and_then(|text| serde_json::from_str::<Note>(text).ok());
    // One that another kubelet has started.
    let foreign = || {
        let cri::ContainerMetadata { name, attempt } = status.metadata.clone().unwrap_or_default();
        ContainerLabels {
            name,
            attempt,
            quick_exits: 0,
            image: status.image.clone().unwrap_or_default().image,
            image_id: status.image_ref.clone(),
        }
    };
    let exit = match status.state {
        CONTAINER_RUNNING => None,
        CONTAINER_EXITED => Some(Exit {
            code: status.exit_code,
            at: time(status.finished_at),
            reason: status.reason.clone(),
            message: status.message.clone(),
        }),
        _ => Some(lost("the runtime has not started the container, or has lost track of it")),
    };
    let user = status.user.clone().and_then(|user| user.linux).map(|it| User {
        uid: it.uid as u32,
        gid: it.gid as u32,
        groups: it.supplemental_groups.iter().map(|id| *id as u32).collect(),
    });
    let state = ContainerState {
        id: id.into(),
        labels: note.as_ref().map_or_else(foreign, |note| note.labels.clone()),
        sandbox_generation,
        log: status.log_path.into(),
        started: time(status.started_at.max(status.created_at)),
        pid: pid_in(&answer.info).unwrap_or(0),
        user,
        exit,
    };
    Container { state, rotation: note.map(|note| note.rotation) }
}

async fn process_ends(pid: i32) -> std::io::Result<()> {
    // SAFETY: the call takes no pointer.
    let descriptor = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    if descriptor < 0 {
        let error = std::io::Error::last_os_error();
        return if error.raw_os_error() == Some(libc::ESRCH) { Ok(()) } else { Err(error) };
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    files::readiness(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })?.readable().await.map(drop)
}

impl Cri {
    pub(crate) fn pod(&self, uid: &str) -> Arc<Pod> {
        let new = || Arc::new(Pod { uid: uid.into(), state: watch::Sender::default(), known: Mutex::default() });
        self.pods.lock().entry(uid.into()).or_insert_with(new).clone()
    }

    /// The pod's state shows the effect of `change` when this returns.
    pub(crate) async fn changing(
        &self,
        pod: &Arc<Pod>,
        change: impl Future<Output = anyhow::Result<()>>,
    ) -> anyhow::Result<()> {
        let mut known = pod.known.lock().await;
        change.await.and(self.refresh(pod, &mut known).await)
    }

    /// Those of one pod, or of all.
    async fn list(&self, uid: Option<&str>) -> anyhow::Result<(Vec<cri::Sandbox>, Vec<cri::Container>)> {
        let label_selector = BTreeMap::from_iter(uid.map(|uid| (UID_LABEL.into(), uid.into())));
        let sandboxes =
            cri::ListSandboxesRequest { filter: Some(cri::SandboxFilter { label_selector: label_selector.clone() }) };
        let containers = cri::ListContainersRequest { filter: Some(cri::ContainerFilter { label_selector }) };
        let sandboxes: cri::Sandboxes = self.runtime.call("ListPodSandbox", &sandboxes, CALL_LIMIT).await?;
        Ok((
            sandboxes.items,
            self.runtime.call::<cri::Containers>("ListContainers", &containers, CALL_LIMIT).await?.containers,
        ))
    }

    /// The runtime takes a moment to notice what the kernel has told.
    fn watch_process(&self, pod: &Arc<Pod>, watchers: &mut JoinSet<()>, pid: i32, (id, state): (String, i32)) {
        let (cri, pod) = (self.own.clone(), Arc::downgrade(pod));
        watchers.spawn(async move {
            let pauses = if process_ends(pid).await.is_ok() { &[10, 20, 40, 80, 160, 320][..] } else { &[] };
            for pause in pauses {
                tokio::time::sleep(Duration::from_millis(*pause)).await;
                let Some((cri, pod)) = cri.upgrade().zip(pod.upgrade()) else { return };
                let mut known = pod.known.lock().await;
                if !known.listed.contains(&(id.clone(), state)) || cri.refresh(&pod, &mut known).await.is_err() {
                    return;
                }
            }
        });
    }

    pub(crate) fn refresh<'a>(
        &'a self,
        pod: &'a Arc<Pod>,
        known: &'a mut Known,
    ) -> std::pin::Pin<Box<dyn Future<Output = anyhow::Result<()>> + Send + 'a>> {
        // Boxed, since the watchers that it starts call it in turn.
        Box::pin(async move {
            let (mut sandboxes, mut containers) = self.list(Some(&pod.uid)).await?;
            sandboxes.sort_by_key(|it| (it.metadata.as_ref().map(|it| it.attempt), it.created_at));
            containers.sort_by_key(|it| it.created_at);
            self.take_sandboxes(pod, known, &sandboxes, &containers).await?;
            self.take_containers(pod, known, &containers).await?;
            while known.watchers.try_join_next().is_some() {}
            let states = sandboxes.into_iter().map(|it| (it.id, it.state));
            known.listed = states.chain(containers.into_iter().map(|it| (it.id, it.state))).collect();
            let newest = known.sandboxes.last().cloned().unwrap_or(Sandbox { is_stopped: true, ..Sandbox::default() });
            let generation = known.sandboxes.last().map_or(0, |it| it.attempt + 1).max(pod.state.borrow().generation);
            let state = SandboxState {
                running: newest.is_ready,
                needs_stopping: !newest.is_stopped,
                generation,
                handler: newest.handler,
                addresses: if newest.is_stopped { Vec::new() } else { newest.addresses },
                containers: known.containers.iter().map(|it| it.state.clone()).collect(),
            };
            pod.state.send_if_modified(|old| std::mem::replace(old, state) != *old);
            Ok(())
        })
    }

    async fn take_sandboxes(
        &self,
        pod: &Arc<Pod>,
        known: &mut Known,
        listed: &[cri::Sandbox],
        containers: &[cri::Container],
    ) -> anyhow::Result<()> {
        let mut all = Vec::new();
        for found in listed {
            let mut own = known.sandboxes.iter().find(|own| own.id == found.id).cloned().unwrap_or_default();
            if !own.is_ready && found.state == SANDBOX_READY {
                let request = cri::Id { id: found.id.clone(), verbose: true };
                let answer: cri::SandboxStatusResponse =
                    self.runtime.call("PodSandboxStatus", &request, CALL_LIMIT).await?;
                let network = answer.status.and_then(|it| it.network).unwrap_or_default();
                let texts = [network.ip].into_iter().chain(network.additional_ips.into_iter().map(|it| it.ip));
                (own.addresses, own.pid) = (texts.filter_map(|text| text.parse().ok()).collect(), pid_in(&answer.info));
                own.pid.inspect(|pid| {
                    self.watch_process(pod, &mut known.watchers, *pid, (found.id.clone(), SANDBOX_READY))
                });
            }
            all.push(Sandbox {
                id: found.id.clone(),
                attempt: found.metadata.as_ref().map_or(0, |it| it.attempt),
                is_ready: found.state == SANDBOX_READY,
                has_containers: containers.iter().any(|it| it.pod_sandbox_id == found.id),
                cgroup: found.annotations.get(ANNOTATION).cloned().unwrap_or_default(),
                handler: found.runtime_handler.clone(),
                ..own
            });
        }
        known.sandboxes = all;
        Ok(())
    }

    async fn take_containers(
        &self,
        pod: &Arc<Pod>,
        known: &mut Known,
        listed: &[cri::Container],
    ) -> anyhow::Result<()> {
        for found in listed.iter().filter(|it| !known.listed.contains(&(it.id.clone(), it.state))) {
            let answer = self
                .runtime
                .call("ContainerStatus", &cri::Id { id: found.id.clone(), verbose: true }, CALL_LIMIT)
                .await?;
            let home = known.sandboxes.iter().find(|sandbox| sandbox.id == found.pod_sandbox_id);
            let fresh = container(&found.id, home.map_or(0, |it| it.attempt + 1), answer);
            if fresh.state.exit.is_none() && fresh.state.pid > 0 {
                self.watch_process(pod, &mut known.watchers, fresh.state.pid, (found.id.clone(), CONTAINER_RUNNING));
            }
            match known.containers.iter_mut().find(|own| own.state.id == found.id) {
                Some(own) => *own = fresh,
                None => known.containers.push(fresh),
            }
        }
        // Forgetting one that somebody else has removed would run it a second time.
        for own in known.containers.iter_mut().filter(|own| listed.iter().all(|it| it.id != own.state.id)) {
            own.state.exit.get_or_insert_with(|| lost("the container was removed from the runtime"));
        }
        Ok(())
    }

    /// With `adopts`, pods that this process does not know yet count too.
    pub(crate) async fn relist(&self, adopts: bool) -> anyhow::Result<()> {
        let ((sandboxes, containers), mut by_pod) = (self.list(None).await?, BTreeMap::<String, BTreeSet<_>>::new());
        let of_sandboxes = sandboxes.into_iter().filter_map(|it| Some((it.metadata?.uid, it.id, it.state)));
        let of_containers =
            containers.into_iter().filter_map(|mut it| Some((it.labels.remove(UID_LABEL)?, it.id, it.state)));
        of_sandboxes
            .chain(of_containers)
            .for_each(|(uid, id, state)| _ = by_pod.entry(uid).or_default().insert((id, state)));
        by_pod
            .keys()
            .filter(|uid| adopts && !uid.is_empty() && !uid.contains(['/', '.']))
            .for_each(|uid| _ = self.pod(uid));
        let pods = Vec::from_iter(self.pods.lock().values().cloned());
        for pod in pods {
            // One that is being changed is read at the end of that.
            if let Ok(mut known) = pod.known.try_lock()
                && known.listed != by_pod.remove(&pod.uid).unwrap_or_default()
            {
                self.refresh(&pod, &mut known).await?;
            }
            self.rotate_logs(&pod).await.unwrap_or_else(|why| tracing::debug!("cannot rotate a log: {why:#}"));
        }
        Ok(())
    }

    pub(crate) async fn follow(self: Arc<Self>) -> anyhow::Result<()> {
        loop {
            tokio::time::sleep(RELIST_PERIOD).await;
            // A runtime that is down shows in the Node's status.
            if !self.pods.lock().is_empty() {
                self.relist(false).await.unwrap_or_else(|why| tracing::debug!("cannot list the containers: {why:#}"));
            }
        }
    }
}
