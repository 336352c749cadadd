//! Has another OCI runtime, such as runc or crun, do libcontainer's part. The caller reaps what it starts.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, bail};
use coracle_host::files::{self, At};
use coracle_host::helper::find_program;
use nix::unistd::Pid;

use crate::supervisor::launch::CONSOLE_SOCKET;

/// In the bundle of a container that such a program runs: its path.
pub const PROGRAM_FILE: &str = "runtime";
/// A handler's name is never taken for a program's, since whoever may write RuntimeClasses could then run any.
const KNOWN: [(&str, &str); 4] =
    [("crun", "crun"), ("nvidia", "nvidia-container-runtime"), ("runc", "runc"), ("youki", "youki")];
const OWN_HANDLER: &str = "coracle";

/// The operator's programs, by handler.
#[derive(Default)]
pub struct Handlers(pub BTreeMap<String, PathBuf>);

impl Handlers {
    /// Those that can be used now.
    pub fn names(&self) -> Vec<String> {
        let installed =
            KNOWN.iter().filter(|(name, program)| !self.0.contains_key(*name) && find_program(program).is_some());
        let own = ["", OWN_HANDLER].into_iter().chain(installed.map(|(name, _)| *name));
        own.map(String::from).chain(self.0.keys().cloned()).collect()
    }

    /// `None` for the built-in runtime itself.
    pub fn program(&self, handler: &str) -> anyhow::Result<Option<PathBuf>> {
        match (self.0.get(handler), KNOWN.iter().find(|(name, _)| *name == handler)) {
            (Some(given), _) => Ok(Some(given.clone())),
            (_, Some((_, name))) => find_program(name)
                .map(Some)
                .with_context(|| format!("the runtime handler {handler:?} needs {name}; install it")),
            _ if ["", OWN_HANDLER].contains(&handler) => Ok(None),
            _ => bail!(
                "no runtime for {handler:?} is configured; name its program with --kubelet-arg=runtime-handlers={handler}=PATH"
            ),
        }
    }
}

pub struct OciProgram<'a> {
    path: PathBuf,
    bundle: &'a Path,
}

impl<'a> OciProgram<'a> {
    pub fn of(bundle: &'a Path) -> std::io::Result<Option<Self>> {
        let path = files::optional(fs::read(bundle.join(PROGRAM_FILE)))?;
        Ok(path.map(|path| Self { path: OsString::from_vec(path).into(), bundle }))
    }

    /// It works in `scratch`, so that a socket's path there is short.
    fn command(&self, verb: &str, scratch: &Path) -> Command {
        let mut command = Command::new(&self.path);
        command.current_dir(scratch).env("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command
            .arg("--root")
            .arg(self.bundle.join("state"))
            .arg("--log")
            .arg(scratch.join("log"))
            .args(["--log-format=json", verb]);
        command
    }

    fn run(&self, command: &mut Command, scratch: &Path) -> anyhow::Result<()> {
        let status = command.arg(files::name_of(self.bundle)).status().at(&self.path)?;
        if !status.success() {
            let log = fs::read_to_string(scratch.join("log")).unwrap_or_default();
            let last: serde_json::Value =
                serde_json::from_str(log.lines().last().unwrap_or_default()).unwrap_or_default();
            bail!("{} failed ({status}): {}", self.path.display(), last["msg"].as_str().unwrap_or_default());
        }
        Ok(())
    }

    fn spawn(&self, command: &mut Command, scratch: &Path) -> anyhow::Result<Pid> {
        let console = scratch.join(CONSOLE_SOCKET).exists().then_some(["--console-socket", CONSOLE_SOCKET]);
        self.run(command.arg("--pid-file").arg(scratch.join("pid")).args(console.into_iter().flatten()), scratch)?;
        Ok(Pid::from_raw(fs::read_to_string(scratch.join("pid"))?.trim().parse()?))
    }

    pub fn start(&self, [stdin, stdout, stderr]: [OwnedFd; 3]) -> anyhow::Result<Pid> {
        let mut create = self.command("create", self.bundle);
        let pid = self.spawn(create.stdin(stdin).stdout(stdout).stderr(stderr), self.bundle)?;
        self.run(self.command("start", self.bundle).stdin(Stdio::null()), self.bundle).map(|()| pid)
    }

    /// The process gets the caller's streams.
    pub fn exec(&self, process: &Path, scratch: &Path) -> anyhow::Result<Pid> {
        self.spawn(self.command("exec", scratch).args(["--detach", "--process"]).arg(process), scratch)
    }
}
