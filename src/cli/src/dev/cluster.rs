//! A dev cluster's folder, which is all that the commands know of it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, ensure};
use coracle_host::files::{self, At};
use serde::{Deserialize, Serialize};

use super::kubeconfig::Merged;
use super::ports::Port;
use super::users::Subordinates;
use super::volumes::Volume;

const MEMBERS: &str = "machines";

/// A cluster's first machine, or one of its further ones.
#[derive(Clone)]
pub struct Cluster(pub PathBuf);

/// Clusters outlive upgrades, so fields may be added but never changed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    pub server_arguments: Vec<String>,
    pub offline: bool,
    /// The API's port on the host's loopback.
    pub host_port: u16,
    /// The cluster's own, one in each hierarchy. Empty if it runs no pods, or has no right to any.
    pub cgroups: Vec<PathBuf>,
    /// As the host sees it.
    pub holder: i32,
    /// Set if a user without root made it.
    pub ids: Option<Subordinates>,
    /// Where relative paths among the server's arguments start.
    pub working_dir: Option<PathBuf>,
    pub egress: bool,
    pub ports: Vec<Port>,
    pub volumes: Vec<Volume>,
    pub merged: Vec<Merged>,
    /// Of a further machine. It decides the addresses.
    pub number: Option<u8>,
    pub is_agent: bool,
}

impl Settings {
    pub fn host_url(&self) -> String {
        format!("https://127.0.0.1:{}", self.host_port)
    }

    /// Unless it surely does not: a configuration file may change its mind at any restart.
    pub fn runs_pods(&self) -> bool {
        let last = self.server_arguments.iter().rfind(|argument| argument.starts_with("--disable-agent"));
        last.is_none_or(|argument| argument != "--disable-agent")
    }
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// An XDG base folder: what `name` says, or `usual` beneath the user's home.
pub fn user_folder(name: &str, usual: &str) -> Option<PathBuf> {
    variable(name).filter(|folder| folder.is_absolute()).or_else(|| Some(variable("HOME")?.join(usual)))
}

/// Where the clusters are. It must be asked before a user namespace makes the user look like root.
pub fn home() -> anyhow::Result<PathBuf> {
    let usual = || match nix::unistd::geteuid().is_root() {
        true => Some("/var/lib/coracle-dev".into()),
        false => Some(user_folder("XDG_STATE_HOME", ".local/state")?.join("coracle-dev")),
    };
    let home = variable("CORACLE_DEV_HOME").or_else(usual).context("HOME is not set; set it, or CORACLE_DEV_HOME")?;
    Ok(std::path::absolute(home)?)
}

impl FromStr for Cluster {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let (name, member) = name.split_once('/').map_or((name, None), |(name, member)| (name, Some(member)));
        [name].into_iter().chain(member).find_map(coracle_api::names::dns_label).map_or(Ok(()), Err)?;
        let first = Self(home().map_err(|error| error.to_string())?.join(name));
        Ok(member.map_or(first.clone(), |member| first.member(member)))
    }
}

impl Cluster {
    pub fn all() -> anyhow::Result<Vec<Self>> {
        Self::within(&home()?)
    }

    fn within(folder: &std::path::Path) -> anyhow::Result<Vec<Self>> {
        let mut folders = files::list(folder)?;
        folders.sort();
        Ok(folders.into_iter().map(Self).filter(|cluster| cluster.settings_file().exists()).collect())
    }

    pub fn member(&self, name: &str) -> Self {
        Self(self.0.join(MEMBERS).join(name))
    }

    pub fn members(&self) -> anyhow::Result<Vec<Self>> {
        Self::within(&self.0.join(MEMBERS))
    }

    /// If this is a further machine: its cluster's first.
    pub fn first(&self) -> Option<Self> {
        let folder = self.0.parent().filter(|folder| files::name_of(folder) == MEMBERS)?.parent()?;
        Some(Self(folder.to_owned())).filter(|first| first.settings_file().exists())
    }

    /// As commands take it.
    pub fn full_name(&self) -> String {
        self.first().map_or(self.name().into(), |first| format!("{}/{}", first.name(), self.name()))
    }

    pub fn name(&self) -> &str {
        files::name_of(&self.0)
    }

    pub fn home(&self) -> &std::path::Path {
        self.0.ancestors().nth(if self.first().is_some() { 3 } else { 1 }).unwrap_or(&self.0)
    }

    pub fn data_dir(&self) -> PathBuf {
        self.0.join("data")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("log")
    }

    pub fn log_size(&self) -> usize {
        self.log().metadata().map_or(0, |log| log.len() as usize)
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
        let (path, name) = (self.settings_file(), self.full_name());
        let bytes = files::optional(fs::read(&path)).at(&path)?;
        let bytes = bytes.with_context(|| {
            format!(
                "there is no dev cluster named {name}; `coracle dev list` shows them, `coracle dev up {name}` starts it"
            )
        })?;
        Ok(serde_json::from_slice(&bytes).unwrap_or_default())
    }

    pub fn save(&self, settings: &Settings) -> anyhow::Result<()> {
        Ok(files::replace_durably(&self.settings_file(), serde_json::to_vec(settings)?, 0o600)?)
    }

    /// Waits for other commands that change the settings. The turn lasts while the file is open.
    pub fn take_turn(&self) -> anyhow::Result<(File, Settings)> {
        let turn = File::open(&self.0).and_then(|folder| folder.lock().map(|()| folder));
        let settings = self.settings()?;
        Ok((turn.at(&self.0)?, settings))
    }

    /// The process id of the holder, which must be running.
    pub fn holder(&self) -> anyhow::Result<i32> {
        let (holder, name) = (self.settings()?.holder, self.full_name());
        // A shared lock, so that two who ask at once do not take each other for the holder.
        let is_held = File::open(self.lock_file()).is_ok_and(|file| file.try_lock_shared().is_err());
        ensure!(
            holder > 0 && is_held,
            "the dev cluster {name} has stopped; start it with `coracle dev start {name}`, \
             or remove it with `coracle dev down {name}`"
        );
        Ok(holder)
    }

    pub fn host_kubeconfig(&self) -> anyhow::Result<String> {
        let settings = self.settings()?;
        self.first()
            .filter(|_| settings.is_agent)
            .map_or_else(|| self.kubeconfig_for(&settings.host_url()), |it| it.host_kubeconfig())
    }

    pub fn kubeconfig_for(&self, url: &str) -> anyhow::Result<String> {
        let inside = fs::read_to_string(self.kubeconfig()).at(self.kubeconfig())?;
        Ok(inside
            .lines()
            .map(|line| {
                line.split_once("server: ")
                    .map_or(format!("{line}\n"), |(indent, _)| format!("{indent}server: {url}\n"))
            })
            .collect())
    }
}
