//! `coracle secrets-encrypt`, and the running server's side of it.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Context;
use coracle_host::tasks::Tasks;
use coracle_store::Backend;
use serde::{Deserialize, Serialize};

use crate::ipc;
use crate::server::DEFAULT_DATA_DIR;

const SOCKET: &str = "admin.sock";

#[derive(clap::Args)]
pub struct Options {
    /// The server's data folder
    #[arg(short, long, global = true, env = "CORACLE_DATA_DIR", default_value = DEFAULT_DATA_DIR)]
    data_dir: PathBuf,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand, Serialize, Deserialize)]
enum Command {
    /// Show whether Secrets are encrypted on disk, and with which key
    Status,
    /// Encrypt every Secret with a new key, and destroy the old one
    RotateKeys,
}

pub fn run(Options { data_dir, command }: Options) -> anyhow::Result<()> {
    crate::print(crate::block_on::<String>(async {
        let socket = ipc::connect(&data_dir.join("server"), SOCKET).await;
        ipc::ask(
            socket.with_context(|| {
                format!("no server answers in {}; start it, use sudo, or check --data-dir", data_dir.display())
            })?,
            &command,
        )
        .await
    })?)
}

/// `folder` is the server's own, within the data folder.
pub fn serve(folder: &Path, backend: Arc<dyn Backend>, tasks: &Tasks) -> anyhow::Result<()> {
    let listener = ipc::listen(folder, SOCKET)?;
    tasks.spawn("admin-socket", move || {
        let (listener, backend) = (listener.try_clone(), backend.clone());
        async move { ipc::serve(listener?, move |command| answer(command, backend.clone())).await }
    });
    Ok(())
}

async fn answer(command: Command, backend: Arc<dyn Backend>) -> anyhow::Result<String> {
    if let Command::RotateKeys = command {
        backend.rotate_key().await?;
    }
    Ok(match backend.encryption_key() {
        Some(id) => format!(
            "Encryption Status: Enabled\nCurrent Rotation Stage: reencrypt_finished\nActive Key: {id} (AES-256-GCM)\n"
        ),
        None => "Encryption Status: Disabled\n".into(),
    })
}
