//! Runs containers. The kubelet sees only the [`Runtime`] trait, which knows nothing of Kubernetes' objects.

mod builtin;
pub mod cdi;
pub mod cgroups;
mod exec_helper;
mod executor;
mod images;
mod mount_tree;
mod oci_program;
mod processes;
mod supervisor;
mod types;

use std::time::Duration;

pub use builtin::spec::{MASKED_PATHS, READ_ONLY_PATHS};
pub use builtin::{Builtin, apparmor, interfaces};
use coracle_host::session::{Input, Output, Session, Socket, Streams};
pub use images::*;
pub use mount_tree::MountTree;
pub use oci_program::Handlers;
pub use supervisor::log::{all_files as log_files, older as older_log, shift as shift_logs};
use tokio::sync::watch;
pub use types::*;

/// How much of a command's output [`Runtime::run`] keeps.
pub const MAX_OUTPUT: usize = 1024;

/// A sandbox is what a pod's containers share. It is named by the pod's UID.
#[async_trait::async_trait]
pub trait Runtime: Images {
    /// Such as `coracle://0.1.0`. The scheme also prefixes container ids.
    fn version(&self) -> String;

    fn features(&self) -> Features;

    /// Why the node cannot start pods just now.
    async fn problem(&self) -> Option<String>;

    /// Those that exist, stopped ones and those of an earlier run included.
    fn sandboxes(&self) -> Vec<String>;

    /// Follows a sandbox, which need not exist yet, until it is removed.
    fn watch(&self, sandbox: &str) -> watch::Receiver<SandboxState>;

    /// Starts a sandbox, or starts a stopped one anew. The records of its containers are kept.
    async fn run_sandbox(&self, config: SandboxConfig) -> anyhow::Result<()>;

    /// Kills what runs and frees the address.
    async fn stop_sandbox(&self, sandbox: &str) -> anyhow::Result<()>;

    async fn remove_sandbox(&self, sandbox: &str) -> anyhow::Result<()>;

    /// A command that cannot be started is no error: it is a container that has exited.
    async fn start_container(&self, sandbox: &SandboxConfig, config: ContainerConfig) -> anyhow::Result<()>;

    /// Changes the limits of a container. One that has exited still has them, and they may hold up its pod's.
    async fn update_container(&self, sandbox: &str, container: &str, limits: Limits) -> anyhow::Result<()>;

    /// Sends the stop signal, and kills the container if it outlasts `grace`. Returns once it has exited.
    async fn stop_container(&self, sandbox: &str, container: &str, grace: Duration) -> anyhow::Result<()>;

    /// Removes an exited container and its log.
    async fn remove_container(&self, sandbox: &str, container: &str) -> anyhow::Result<()>;

    async fn exec(
        &self,
        sandbox: &str,
        container: &str,
        command: Vec<String>,
        streams: Streams,
    ) -> anyhow::Result<Session>;

    /// Returns the exit code and the start of the output. The command is killed if the caller stops waiting.
    async fn run(&self, sandbox: &str, container: &str, command: Vec<String>) -> anyhow::Result<(i32, Vec<u8>)> {
        struct Command(Session);
        impl Drop for Command {
            fn drop(&mut self) {
                self.0.input.try_send(Input::Kill).ok();
            }
        }
        let streams = Streams { stdout: true, stderr: true, ..Streams::default() };
        let (mut command, mut printed) = (Command(self.exec(sandbox, container, command, streams).await?), Vec::new());
        loop {
            match command.0.output.recv().await.unwrap_or(Output::End(Err("the command was lost".into()))) {
                Output::Stdout(data) | Output::Stderr(data) => {
                    printed.extend(data.iter().take(MAX_OUTPUT - printed.len()))
                }
                Output::End(end) => return end.map(|code| (code, printed)).map_err(anyhow::Error::msg),
            }
        }
    }

    async fn attach(&self, sandbox: &str, container: &str, streams: Streams) -> anyhow::Result<Session>;

    /// Connects to `port` on the sandbox's own loopback.
    async fn dial(&self, sandbox: &str, port: u16) -> anyhow::Result<Socket>;

    /// Measuring `with_layers` walks every file that the containers have written.
    async fn usage(&self, sandbox: &str, with_layers: bool) -> anyhow::Result<SandboxUsage>;
}

/// The entry point of the helper that this binary was started as, if `program` names one.
pub fn helper(program: &str) -> Option<fn() -> anyhow::Result<i32>> {
    match program {
        supervisor::NAME => Some(supervisor::main),
        exec_helper::NAME => Some(exec_helper::main),
        _ => None,
    }
}
