//! Stops every container of a node whose daemon has ended.

use std::path::Path;
use std::time::Duration;

use coracle_host::files;

use super::Builtin;
use super::connection::{ask, read_frame};
use crate::supervisor::folder::SandboxFolder;
use crate::supervisor::protocol::{Report, Request};

impl Builtin {
    /// Sends each container in `root` its stop signal, and waits until all have exited, at most for `grace`.
    pub async fn signal_containers(root: &Path, grace: Duration) -> std::io::Result<()> {
        let mut waits = tokio::task::JoinSet::new();
        for folder in files::list(root)? {
            waits.spawn(signal_and_wait(SandboxFolder(folder)));
        }
        // A sandbox that does not answer has nothing running.
        tokio::time::timeout(grace, waits.join_all()).await.ok();
        Ok(())
    }
}

async fn signal_and_wait(folder: SandboxFolder) -> anyhow::Result<()> {
    let (mut socket, mut report) = ask(&folder, &Request::Watch).await?;
    for container in report.containers.iter().filter(|container| container.exit.is_none()) {
        ask(&folder, &Request::Stop { container: container.id.clone(), kill: false }).await?;
    }
    while report.containers.iter().any(|container| container.exit.is_none()) {
        report = serde_json::from_slice::<Report>(&read_frame(&mut socket).await?.1)?;
    }
    Ok(())
}
