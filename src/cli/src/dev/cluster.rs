//! A dev cluster's folder, which is all that the commands know of it.

use std::fs;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, ensure};
use coracle_host::files::{self, At};
use coracle_runtime::cgroups;
use nix::poll::{PollFd, PollFlags, poll};
use serde::{Deserialize, Serialize};

#[derive(Clone)]
pub struct Cluster(pub PathBuf);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub server_arguments: Vec<String>,
    pub offline: bool,
    /// The API's port on the host's loopback.
    pub host_port: u16,
    /// The cluster's own, one in each hierarchy. Empty if it runs no pods.
    pub cgroups: Vec<PathBuf>,
    /// As the host sees it.
    pub holder: i32,
}

impl Settings {
    pub fn host_url(&self) -> String {
        format!("https://127.0.0.1:{}", self.host_port)
    }
}

fn home() -> std::io::Result<PathBuf> {
    std::path::absolute(
        std::env::var_os("CORACLE_DEV_HOME").filter(|home| !home.is_empty()).unwrap_or("/var/lib/coracle-dev".into()),
    )
}

impl FromStr for Cluster {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        coracle_api::names::dns_label(name)
            .map_or_else(|| home().map(|home| Self(home.join(name))).map_err(|error| error.to_string()), Err)
    }
}

impl Cluster {
    pub fn all() -> anyhow::Result<Vec<Self>> {
        let mut folders = files::list(&home()?)?;
        folders.sort();
        Ok(folders.into_iter().map(Self).filter(|cluster| cluster.settings_file().exists()).collect())
    }

    pub fn name(&self) -> &str {
        files::name_of(&self.0)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.0.join("data")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    /// For use on the cluster's own network.
    pub fn kubeconfig(&self) -> PathBuf {
        self.0.join("kubeconfig")
    }

    /// The holder has it locked for as long as it lives.
    pub fn lock_file(&self) -> PathBuf {
        self.0.join("holder.lock")
    }

    fn settings_file(&self) -> PathBuf {
        self.0.join("cluster.json")
    }

    pub fn settings(&self) -> anyhow::Result<Settings> {
        let (path, name) = (self.settings_file(), self.name());
        let bytes = files::optional(fs::read(&path)).at(&path)?;
        let bytes = bytes.with_context(|| {
            format!(
                "there is no dev cluster named {name}; `coracle dev list` shows them, `coracle dev up {name}` starts it"
            )
        })?;
        Ok(serde_json::from_slice(&bytes).unwrap_or_default())
    }

    pub fn save(&self, settings: &Settings) -> anyhow::Result<()> {
        Ok(files::replace(&self.settings_file(), serde_json::to_vec(settings)?, 0o600)?)
    }

    /// The process id of the holder, which must be running.
    pub fn holder(&self) -> anyhow::Result<i32> {
        let (holder, name) = (self.settings()?.holder, self.name());
        // A shared lock, so that two who ask at once do not take each other for the holder.
        let is_held = fs::File::open(self.lock_file()).is_ok_and(|file| file.try_lock_shared().is_err());
        ensure!(holder > 0 && is_held, "the dev cluster {name} has stopped; remove it with `coracle dev down {name}`");
        Ok(holder)
    }

    pub fn host_kubeconfig(&self) -> anyhow::Result<String> {
        let url = self.settings()?.host_url();
        let inside = fs::read_to_string(self.kubeconfig()).at(self.kubeconfig())?;
        Ok(inside
            .lines()
            .map(|line| {
                line.split_once("server: ")
                    .map_or(format!("{line}\n"), |(indent, _)| format!("{indent}server: {url}\n"))
            })
            .collect())
    }

    /// The holder is the first process of the cluster's PID namespace, so every other ends with it, and every mount.
    pub fn remove(&self) -> anyhow::Result<()> {
        let settings = self.settings()?;
        if let Ok(holder) = self.holder() {
            kill_and_wait(holder)?;
        }
        for folder in &settings.cgroups {
            cgroups::remove_folder(folder)?;
            // This fails while another cluster is starting beside it, which then needs things as they are.
            folder.parent().map(cgroups::host::restore);
        }
        Ok(files::remove_tree(&self.0)?)
    }
}

fn kill_and_wait(pid: i32) -> anyhow::Result<()> {
    // SAFETY: the call takes no pointers.
    let descriptor = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
    if descriptor < 0 {
        return Ok(());
    }
    // SAFETY: the call returned a new descriptor, which nothing else owns.
    let process = unsafe { OwnedFd::from_raw_fd(descriptor as i32) };
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid), nix::sys::signal::SIGKILL).ok();
    ensure!(
        poll(&mut [PollFd::new(process.as_fd(), PollFlags::POLLIN)], 60_000_u16)? > 0,
        "process {pid} does not end; try again"
    );
    Ok(())
}
