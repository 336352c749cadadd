//! A sandbox's folder, which the daemon and the supervisor share.

use std::path::PathBuf;
use std::{fs, io};

use coracle_host::files;
use jiff::Timestamp;

use crate::{ContainerState, Exit};

#[derive(Clone)]
pub struct SandboxFolder(pub PathBuf);

impl SandboxFolder {
    /// The container's OCI bundle.
    pub fn container(&self, id: &str) -> PathBuf {
        self.0.join("containers").join(id)
    }

    pub fn save(&self, state: &ContainerState) -> io::Result<()> {
        files::replace(&self.container(&state.id).join("state.json"), serde_json::to_vec(state)?, 0o600)
    }

    pub fn containers(&self) -> Vec<ContainerState> {
        let read = |folder: PathBuf| serde_json::from_slice(&fs::read(folder.join("state.json")).ok()?).ok();
        files::list(&self.0.join("containers")).unwrap_or_default().into_iter().filter_map(read).collect()
    }

    /// The records of a sandbox that has no supervisor. A container that was running has died unobserved.
    pub fn orphaned_containers(&self) -> Vec<ContainerState> {
        let mut containers = self.containers();
        for lost in containers.iter_mut().filter(|container| container.exit.is_none()) {
            let message = "the pod's supervisor ended, or the node restarted".into();
            lost.exit = Some(Exit { code: 255, at: Timestamp::now(), reason: "Unknown".into(), message });
            self.save(lost).ok();
        }
        containers.sort_by_key(|container| (container.sandbox_generation, container.labels.attempt));
        containers
    }
}
