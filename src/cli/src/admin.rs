//! How commands find a server on this machine, and what they ask of it through its socket.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Context;
use coracle_host::tasks::Tasks;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::server::certificates::Leaf;
use crate::{ipc, server};

/// In the folder `server` or `agent`.
const SOCKET: &str = "admin.sock";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Of encryption.
    Status,
    RotateKeys,
    Report,
    RotateCertificates(Vec<Leaf>),
    SaveSnapshot {
        name: String,
        folder: Option<PathBuf>,
    },
    StopPods,
    Token(crate::token::Command),
}

#[derive(clap::Args)]
pub struct Place {
    /// The server's data folder [default: as its configuration says]
    #[arg(short, long, global = true, value_name = "FOLDER")]
    data_dir: Option<PathBuf>,
    /// The server's configuration file [default: /etc/coracle/config.yaml]
    #[arg(short, long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl Place {
    /// Those that the server has, but for flags on its own command line.
    pub fn options(&self) -> anyhow::Result<server::Options> {
        let given = [("--data-dir", &self.data_dir), ("--config", &self.config)].into_iter();
        let words = given.filter_map(|(flag, path)| Some([OsString::from(flag), path.clone()?.into()]));
        server::config::load(words.flatten().collect())
    }
}

/// To the agent or server of that data folder.
pub async fn connect(data_dir: &Path) -> std::io::Result<tokio::net::UnixStream> {
    ipc::connect(&data_dir.join("agent"), SOCKET).await.or(ipc::connect(&data_dir.join("server"), SOCKET).await)
}

/// `None` if no server runs there.
pub fn try_ask<A: DeserializeOwned>(options: &server::Options, request: &Request) -> anyhow::Result<Option<A>> {
    crate::block_on(async {
        match connect(&options.data_dir).await {
            Ok(socket) => ipc::ask(socket, request).await.map(Some),
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => Ok(None),
            Err(error) => Err(error).context("cannot reach the server; use sudo, or check --data-dir"),
        }
    })
}

pub fn ask<A: DeserializeOwned>(options: &server::Options, request: &Request) -> anyhow::Result<A> {
    try_ask(options, request)?.with_context(|| {
        format!("no server answers in {}; start it, use sudo, or check --data-dir", options.data_dir.display())
    })
}

pub fn serve<F>(
    folder: &Path,
    tasks: &Tasks,
    answer: impl Fn(Request) -> F + Clone + Send + 'static,
) -> anyhow::Result<()>
where
    F: Future<Output = anyhow::Result<serde_json::Value>> + Send + 'static,
{
    let listener = ipc::listen(folder, SOCKET)?;
    tasks.spawn("admin-socket", move || {
        let (listener, answer) = (listener.try_clone(), answer.clone());
        async move { ipc::serve(listener?, answer).await }
    });
    Ok(())
}
