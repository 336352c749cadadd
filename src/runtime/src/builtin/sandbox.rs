//! One sandbox, as the daemon follows it.

use std::io::Write;
use std::net::IpAddr;
use std::sync::Arc;

use coracle_host::files;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::connection::{ask, read_frame};
use crate::supervisor::folder::SandboxFolder;
use crate::supervisor::protocol::{Report, Request};
use crate::{SandboxConfig, SandboxState};

const RECORD_FILE: &str = "sandbox.json";

/// What the daemon must know of a sandbox after a restart.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub config: SandboxConfig,
    pub generation: u32,
    /// As it last said itself.
    #[serde(skip)]
    pub supervisor: u32,
    #[serde(skip)]
    pub holder: Option<i32>,
    /// The host's id for the pod's root, if it has users of its own.
    pub first_id: Option<u32>,
    pub addresses: Vec<IpAddr>,
    /// From the end of its set-up until it is stopped.
    pub complete: bool,
}

impl Record {
    pub fn container_cgroup(&self, container: &str) -> String {
        crate::cgroups::within_pod(&self.config.cgroup, container)
    }
}

pub struct Sandbox {
    pub folder: SandboxFolder,
    pub state: watch::Sender<SandboxState>,
    record: Mutex<Record>,
    /// Of the newest report that was taken.
    sequence: Mutex<u64>,
}

impl Sandbox {
    /// A record that a power cut has damaged counts as none: nothing of the sandbox runs then.
    pub fn load(folder: SandboxFolder) -> Self {
        let saved =
            std::fs::read(folder.0.join(RECORD_FILE)).ok().and_then(|bytes| serde_json::from_slice(&bytes).ok());
        let record: Record = saved.unwrap_or_default();
        let state = SandboxState {
            generation: record.generation,
            handler: record.config.handler.clone(),
            addresses: record.addresses.clone(),
            needs_stopping: record.complete,
            ..SandboxState::default()
        };
        Self { folder, state: watch::Sender::new(state), record: Mutex::new(record), sequence: Mutex::new(0) }
    }

    pub fn record(&self) -> Record {
        self.record.lock().clone()
    }

    pub fn update(&self, edit: impl FnOnce(&mut Record)) -> anyhow::Result<()> {
        let mut record = self.record.lock();
        edit(&mut record);
        self.state.send_modify(|state| {
            (state.generation, state.addresses, state.needs_stopping) =
                (record.generation, record.addresses.clone(), record.complete);
            state.handler.clone_from(&record.config.handler);
        });
        let (path, mut json) = (self.folder.0.join(RECORD_FILE), serde_json::to_vec(&*record)?);
        match files::replace(&path, &json, 0o600) {
            // Stopping a pod is how room is made, and the old record's blocks need none.
            Err(error) if error.kind() == std::io::ErrorKind::StorageFull && path.exists() => {
                json.resize(json.len().max(path.metadata()?.len() as usize), b' ');
                Ok(std::fs::File::options().write(true).open(&path)?.write_all(&json).map_err(|_| error)?)
            }
            outcome => Ok(outcome?),
        }
    }

    pub fn is_running(&self) -> bool {
        self.state.borrow().running
    }

    /// The state shows the request's effect when this returns.
    pub async fn request(&self, request: &Request) -> anyhow::Result<()> {
        self.take(ask(&self.folder, request).await?.1);
        Ok(())
    }

    fn take(&self, report: Report) {
        let mut sequence = self.sequence.lock();
        if report.sequence > *sequence && self.is_running() {
            *sequence = report.sequence;
            self.state.send_modify(|state| state.containers = report.containers);
        }
    }

    /// Keeps the state current for as long as the supervisor lives. Fails if there is none.
    pub async fn follow(self: &Arc<Self>) -> anyhow::Result<()> {
        let (mut socket, first) = ask(&self.folder, &Request::Watch).await?;
        *self.sequence.lock() = first.sequence;
        self.record.lock().supervisor = first.pid;
        self.record.lock().holder = first.holder;
        self.state.send_modify(|state| (state.running, state.containers) = (true, first.containers));
        let sandbox = self.clone();
        tokio::spawn(async move {
            while let Ok((_, payload)) = read_frame(&mut socket).await
                && let Ok(report) = serde_json::from_slice(&payload)
            {
                sandbox.take(report);
            }
            sandbox.mark_stopped();
        });
        Ok(())
    }

    pub fn mark_stopped(&self) {
        let containers = self.folder.orphaned_containers();
        self.state.send_modify(|state| (state.running, state.containers) = (false, containers));
    }
}
