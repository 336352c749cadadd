//! What the service runs. Its own files are the only record of that, so an edit by hand lasts through upgrades.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, ensure};
use clap::CommandFactory;
use coracle_host::files::{self, At};

use super::flags;
use super::init::{Init, ServiceFile};
use crate::server;

/// Through it the other commands find a data folder that only the service's flags or variables name.
const DATA_DIR_NOTE: &str = "/etc/coracle/config.yaml.d/zz-installer.yaml";

/// This process's own, from before [`Definition::options`] changes them.
static GIVEN_VARIABLES: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let texts = std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    texts.filter(|(name, _)| is_for_the_service(name)).collect()
});

fn is_for_the_service(variable: &str) -> bool {
    let is_plain = variable.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    (is_plain && variable.starts_with("CORACLE_") && !["CORACLE_DEV_HOME", "CORACLE_TOOLS"].contains(&variable))
        || ["http_proxy", "https_proxy", "all_proxy", "no_proxy"].contains(&&*variable.to_lowercase())
}

#[derive(Default)]
pub struct Definition {
    pub init: Init,
    /// Empty if nothing is installed.
    pub program: PathBuf,
    pub role: Option<String>,
    pub flags: Vec<String>,
    pub variables: BTreeMap<String, String>,
    /// Those that the user's additions to the service set. They stay where they are.
    pub added_variables: BTreeMap<String, String>,
    /// An addition that sets the command line, in place of the main file.
    pub overruled_by: Option<PathBuf>,
}

impl Definition {
    pub fn installed() -> anyhow::Result<Option<Self>> {
        let Some(init) = Init::ALL.into_iter().find(|init| init.main_file().is_file()) else { return Ok(None) };
        let unreadable = |path: &Path| format!("cannot make sense of {}; correct its quotes", path.display());
        let (main, variables_file) = (init.main_file(), init.variables_file());
        let (main_text, additions) = (fs::read_to_string(main).at(main)?, init.additions());
        let overruling = additions.iter().rev().find_map(|(path, text)| Some((init.command_in(text)?, path.clone())));
        let (words, overruled_by) = overruling.unzip();
        let words = words.or_else(|| init.command_in(&main_text)).with_context(|| unreadable(main))?;
        let [program, role, flags @ ..] = &words[..] else { anyhow::bail!(unreadable(main)) };
        let text = match fs::read_to_string(variables_file) {
            Err(_) if !nix::unistd::geteuid().is_root() => None,
            other => files::optional(other).at(variables_file)?,
        };
        let mut variables = declared_in(&main_text);
        variables.extend(variables_in(&text.unwrap_or_default()).with_context(|| unreadable(variables_file))?);
        let added_variables = additions.iter().flat_map(|(_, text)| declared_in(text)).collect();
        let (program, role, flags) = (program.into(), Some(role.clone()), flags.into());
        Ok(Some(Self { init, program, role, flags, variables, added_variables, overruled_by }))
    }

    /// The installed service, if any, with these flags and this process's variables on top.
    pub fn installed_with(flags: Vec<String>) -> anyhow::Result<Self> {
        let installed = Self::installed()?.unwrap_or_default();
        let role = installed.role.clone().unwrap_or("server".into());
        installed.updated([vec![role], flags].concat())
    }

    /// `words` are flags, perhaps after a role. A variable that is set to nothing is forgotten.
    pub fn updated(mut self, mut words: Vec<String>) -> anyhow::Result<Self> {
        self.variables.extend(GIVEN_VARIABLES.clone());
        self.variables.retain(|_, value| !value.is_empty());
        if let Some(text) = words.iter().chain(self.variables.values()).find(|text| text.contains(char::is_control)) {
            anyhow::bail!(
                "{text:?} has a control character, which a service's file cannot hold; put it in config.yaml"
            );
        }
        let named = words.first().is_some_and(|word| !word.starts_with('-')).then(|| words.remove(0));
        let joins = GIVEN_VARIABLES.get("CORACLE_URL").is_some_and(|url| !url.is_empty());
        let role = named.or(joins.then(|| "agent".into())).or(self.role.take()).unwrap_or("server".into());
        let all = crate::Arguments::command();
        let command = all.find_subcommand(&role).filter(|_| ["server", "agent"].contains(&&*role));
        let command =
            command.with_context(|| format!("the role {role:?} is unknown; write server or agent, then flags"))?;
        Ok(Self { flags: flags::merged(command, &self.flags, &words), role: Some(role), ..self })
    }

    /// What the service would run with. This sets the process's variables, so it must still have one thread.
    pub fn options(&self) -> anyhow::Result<server::Options> {
        LazyLock::force(&GIVEN_VARIABLES);
        // SAFETY: no other thread exists that could read them meanwhile.
        unsafe {
            let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
            names.filter(|name| is_for_the_service(name)).for_each(|name| std::env::remove_var(name));
            self.added_variables.iter().chain(&self.variables).for_each(|(name, value)| std::env::set_var(name, value));
        }
        let words = self.flags.iter().map(Into::into).collect();
        match self.role.as_deref() {
            Some("agent") => server::config::load_agent(words, &BTreeMap::new()),
            _ => server::config::load(words),
        }
    }

    fn words(&self) -> Vec<&str> {
        self.role.iter().chain(&self.flags).map(String::as_str).collect()
    }

    /// The command without its values, which may be secret.
    pub fn summary(&self) -> String {
        let names = self.flags.iter().filter(|word| word.starts_with('-')).filter_map(|flag| flag.split('=').next());
        Vec::from_iter(self.role.as_deref().into_iter().chain(names)).join(" ")
    }

    pub fn files(&self, data_dir: &Path) -> anyhow::Result<Vec<ServiceFile>> {
        let (program, folder) = self.program.to_str().zip(data_dir.to_str()).context("a path is not UTF-8")?;
        ensure!(!folder.contains(char::is_control), "the data folder's name has a control character; choose another");
        let mut all = self.init.files(program, &self.words(), folder);
        let text = self.variables.iter().map(|(name, value)| assignment(name, value)).collect();
        all.push(ServiceFile { path: self.init.variables_file().into(), text, mode: 0o600 });
        let names_folder = |flag: &String| ["--data-dir", "-d", "--config", "-c"].iter().any(|it| flag.starts_with(it));
        let mut variables = self.variables.keys().chain(self.added_variables.keys());
        if self.flags.iter().any(names_folder)
            || variables.any(|name| name == "CORACLE_DATA_DIR" || name == "CORACLE_CONFIG_FILE")
        {
            let (why, folder) = ("so that every command finds the service's data", serde_json::Value::from(folder));
            let text = format!("# Written by the installer, {why}.\ndata-dir: {folder}\n");
            all.push(ServiceFile { path: DATA_DIR_NOTE.into(), text, mode: 0o644 });
        }
        Ok(all)
    }
}

/// A line that the shell and systemd's `EnvironmentFile` read alike.
pub fn assignment(name: &str, value: &str) -> String {
    let escaped = ['\\', '"', '$', '`'].iter().fold(value.to_owned(), |text, it| text.replace(*it, &format!("\\{it}")));
    format!("{name}=\"{escaped}\"\n")
}

pub fn variables_in(text: &str) -> Option<BTreeMap<String, String>> {
    let lines = text.lines().map(str::trim).filter(|line| !line.starts_with(['#', ';']));
    let pair = |(name, value): (&str, &str)| Some((name.to_owned(), shlex::split(value)?.join(" ")));
    lines.filter_map(|line| line.split_once('=')).map(pair).collect()
}

/// The service's variables in a unit's `Environment=` lines, or among plain assignments.
fn declared_in(text: &str) -> BTreeMap<String, String> {
    let lines = text.lines().map(|line| line.trim().trim_start_matches("Environment="));
    let words = lines.filter_map(shlex::split).flatten();
    let pairs = words.filter_map(|word| word.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned())));
    pairs.filter(|(name, _)| is_for_the_service(name)).collect()
}
