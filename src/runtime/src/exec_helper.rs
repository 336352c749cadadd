//! Runs one more process in a container and ends with its exit code. libcontainer needs a process with one thread.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Context;
use coracle_host::files;
use libcontainer::container::builder::ContainerBuilder;
use libcontainer::syscall::syscall::SyscallType;
use nix::sys::signal::{SigSet, Signal, kill, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::executor::Confined;
use crate::oci_program::OciProgram;
use crate::supervisor::launch::{self, CONSOLE_SOCKET, STATE_ID, STATE_ROOT};

pub const NAME: &str = "coracle-exec";
/// In the scratch folder: the OCI process to run, and why it could not be.
pub const PROCESS_FILE: &str = "process.json";
pub const ERROR_FILE: &str = "error";

/// The arguments are the container's bundle and a scratch folder.
pub fn main() -> anyhow::Result<i32> {
    let mut arguments = std::env::args_os().skip(1).map(PathBuf::from);
    let (bundle, scratch) = (arguments.next().context("no bundle")?, arguments.next().context("no scratch folder")?);
    match start(&bundle, &scratch) {
        Ok(pid) => wait_for(pid),
        Err(error) => {
            fs::write(scratch.join(ERROR_FILE), launch::describe(&error))?;
            Ok(126)
        }
    }
}

/// SIGTERM kills the process, and those of its group.
fn wait_for(pid: Pid) -> anyhow::Result<i32> {
    let signals = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGTERM]);
    signals.thread_block()?;
    loop {
        if let Some((_, code)) = launch::reap(Some(pid))? {
            return Ok(code);
        }
        if signals.wait()? == Signal::SIGTERM {
            killpg(pid, Signal::SIGKILL).or_else(|_| kill(pid, Signal::SIGKILL))?;
        }
    }
}

fn start(bundle: &Path, scratch: &Path) -> anyhow::Result<Pid> {
    nix::unistd::setsid()?;
    nix::sys::prctl::set_child_subreaper(true)?;
    launch::reset_signals()?;
    if let Some(program) = OciProgram::of(bundle)? {
        return program.exec(&scratch.join(PROCESS_FILE), scratch);
    }
    // libcontainer leaves a socket in the state folder for each exec, so it gets a copy that is thrown away.
    files::create_folder(&scratch.join(STATE_ID), 0o700)?;
    for file in files::list(&bundle.join(STATE_ROOT).join(STATE_ID))?.iter().filter(|file| file.is_file()) {
        fs::copy(file, scratch.join(STATE_ID).join(files::name_of(file)))?;
    }
    let console = Some(scratch.join(CONSOLE_SOCKET)).filter(|socket| socket.exists());
    let builder = ContainerBuilder::new(STATE_ID.into(), SyscallType::default())
        .with_root_path(scratch)?
        .with_executor(executor(bundle, &scratch.join(PROCESS_FILE))?)
        .with_console_socket(console);
    Ok(builder.as_tenant().with_detach(true).with_process(Some(scratch.join(PROCESS_FILE))).build()?)
}

/// In a pod with its own users, libcontainer enters as the host's root, and the executor takes the identity.
fn executor(bundle: &Path, process_file: &Path) -> anyhow::Result<Confined> {
    let (mut executor, config) =
        (Confined::load(bundle)?, serde_json::from_slice::<Value>(&fs::read(bundle.join("config.json"))?)?);
    let users =
        config["linux"]["namespaces"].as_array().into_iter().flatten().find(|namespace| namespace["type"] == "user");
    if let Some(users) = users {
        let mut process: Value = serde_json::from_slice(&fs::read(process_file)?)?;
        let namespace = fs::File::open(users["path"].as_str().unwrap_or_default())?;
        executor.identity = Some((namespace, serde_json::from_value(process.clone())?).into());
        (process["user"], process["capabilities"]) = (json!({"uid": 0, "gid": 0}), Value::Null);
        fs::write(process_file, process.to_string())?;
    }
    Ok(executor)
}
