//! Finds our processes on this machine. Those of dev clusters and containers are in other namespaces, and left out.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use coracle_host::files;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

pub struct Process {
    pub id: i32,
    arguments: Vec<PathBuf>,
}

impl Process {
    fn all() -> impl Iterator<Item = Self> {
        let read = |folder: PathBuf| {
            let (id, line) = (files::name_of(&folder).parse().ok()?, fs::read(folder.join("cmdline")).ok()?);
            Some(Self { id, arguments: line.split(|byte| *byte == 0).map(|it| OsStr::from_bytes(it).into()).collect() })
        };
        files::list(Path::new("/proc")).unwrap_or_default().into_iter().filter_map(read).filter(|it| it.shares("pid"))
    }

    fn shares(&self, namespace: &str) -> bool {
        let of = |process: &str| fs::read_link(format!("/proc/{process}/ns/{namespace}")).ok();
        of(&self.id.to_string()) == of("self")
    }

    fn argument(&self, index: usize) -> &Path {
        self.arguments.get(index).map_or(Path::new(""), |argument| argument)
    }

    pub fn has_open(&self, file: &Path) -> bool {
        let descriptors = files::list(format!("/proc/{}/fd", self.id).as_ref()).unwrap_or_default();
        descriptors.iter().any(|descriptor| descriptor.read_link().is_ok_and(|open| open == file))
    }
}

/// Those on this network.
pub fn servers() -> Vec<Process> {
    let is_server = |it: &Process| files::name_of(it.argument(0)).starts_with("coracle") && it.argument(1) == "server";
    Process::all().filter(|process| is_server(process) && process.shares("net")).collect()
}

pub fn keepers() -> Vec<i32> {
    let is_keeper = |process: &Process| process.argument(0) == coracle_keeper::process::NAME && process.shares("net");
    Process::all().filter(is_keeper).map(|process| process.id).collect()
}

/// Each with its sandbox's folder, which is named by the pod's UID.
pub fn supervisors() -> Vec<(i32, PathBuf)> {
    let found = Process::all().filter(|process| process.argument(0) == "coracle-pod");
    found.map(|process| (process.id, process.argument(1).to_owned())).collect()
}

/// Sends SIGTERM to what `find` gives, and SIGKILL to what it still gives after `grace`.
pub fn end(grace: Duration, find: impl Fn() -> Vec<i32>) -> anyhow::Result<()> {
    for (signal, wait) in [(Signal::SIGTERM, grace), (Signal::SIGKILL, Duration::from_secs(30))] {
        find().into_iter().for_each(|id| _ = kill(Pid::from_raw(id), signal));
        let deadline = Instant::now() + wait;
        while !find().is_empty() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(100));
        }
    }
    let left = find();
    anyhow::ensure!(left.is_empty(), "the processes {left:?} do not end, even when killed; reboot and try again");
    Ok(())
}
