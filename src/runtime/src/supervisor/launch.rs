//! Starts a container through libcontainer, in a short-lived child of the supervisor.

use std::fs::{self, File};
use std::io::{IoSliceMut, Read, Write};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::ExitStatus;

use anyhow::{Context, anyhow};
use coracle_host::files;
use libcontainer::container::builder::ContainerBuilder;
use libcontainer::syscall::syscall::SyscallType;
use nix::errno::Errno;
use nix::sys::signal::{SigHandler, SigSet, Signal, signal};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};
use nix::unistd::{ForkResult, Pid, fork};

use super::holder::Holder;
use super::mounts;
use super::protocol::Start;
use crate::executor::{Confined, DEV_VOLUME};
use crate::oci_program::OciProgram;

/// Where libcontainer keeps a container's state, within the bundle. Every container has the same id there.
pub const STATE_ROOT: &str = "libcontainer";
pub const STATE_ID: &str = "container";
pub const CONSOLE_SOCKET: &str = "console.sock";
const LAUNCH_LIMIT_SECONDS: u32 = 120;

/// The supervisor's ends of a container that runs. With a terminal, `stdin` and `stdout` are its master.
pub struct Launched {
    pub pid: Pid,
    pub stdin: Option<File>,
    pub stdout: File,
    pub stderr: Option<File>,
}

pub fn launch(bundle: &Path, start: &Start, holder: Option<&Holder>) -> anyhow::Result<Launched> {
    let pipe = || std::io::pipe().map(|(reader, writer)| (OwnedFd::from(reader), OwnedFd::from(writer)));
    let ((stdin_theirs, stdin), (stdout, stdout_theirs), (stderr, stderr_theirs)) = (pipe()?, pipe()?, pipe()?);
    let stdin_theirs = if start.stdin { stdin_theirs } else { File::open("/dev/null")?.into() };
    let console = start.tty.then(|| listen_for_console(bundle)).transpose()?;
    let (mut outcome, mut report) = std::io::pipe()?;

    // SAFETY: the supervisor has one thread, so its child may do anything.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        nix::unistd::alarm::set(LAUNCH_LIMIT_SECONDS);
        let result = create(bundle, start, holder, [stdin_theirs, stdout_theirs, stderr_theirs]);
        writeln!(report, "{}", serde_json::json!(result.map(Pid::as_raw).map_err(|error| describe(&error)))).ok();
        std::process::exit(0)
    };
    drop((report, stdin_theirs, stdout_theirs, stderr_theirs));
    nix::sys::wait::waitpid(child, None)?;
    // A half-made container may hold the pipe open, so do not wait for its end.
    set_nonblocking(&outcome)?;
    let mut text = Vec::new();
    outcome.read_to_end(&mut text).ok();
    let result: Result<i32, String> = serde_json::from_slice(&text).context("the launcher died or timed out")?;
    let pid = Pid::from_raw(result.map_err(|why| anyhow!(why))?);

    let launched = match console.map(|listener| receive_console(&listener)).transpose()? {
        Some(master) => {
            Launched { pid, stdin: start.stdin.then(|| master.try_clone()).transpose()?, stdout: master, stderr: None }
        }
        None => Launched {
            pid,
            stdin: start.stdin.then(|| stdin.into()),
            stdout: stdout.into(),
            stderr: Some(stderr.into()),
        },
    };
    launched.stdin.iter().chain([&launched.stdout]).chain(&launched.stderr).try_for_each(set_nonblocking)?;
    Ok(launched)
}

/// libcontainer's errors repeat their causes in their own text.
pub fn describe(error: &anyhow::Error) -> String {
    error.chain().map(ToString::to_string).fold(String::new(), |text, cause| match text.as_str() {
        "" => cause,
        _ if text.contains(&cause) => text,
        _ => format!("{text}: {cause}"),
    })
}

pub fn set_nonblocking(file: &impl AsRawFd) -> nix::Result<()> {
    nix::fcntl::fcntl(file.as_raw_fd(), nix::fcntl::F_SETFL(nix::fcntl::OFlag::O_NONBLOCK)).map(drop)
}

/// A program must not inherit this one's blocked and ignored signals.
pub fn reset_signals() -> nix::Result<()> {
    for ignorable in [Signal::SIGPIPE, Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT] {
        // SAFETY: no handler is installed.
        unsafe { signal(ignorable, SigHandler::SigDfl) }?;
    }
    SigSet::empty().thread_set_mask()
}

fn create(
    bundle: &Path,
    start: &Start,
    holder: Option<&Holder>,
    [stdin, stdout, stderr]: [OwnedFd; 3],
) -> anyhow::Result<Pid> {
    reset_signals()?;
    // Lowering the score takes a capability that a host may withhold.
    fs::write("/proc/self/oom_score_adj", start.oom_score_adjust.to_string()).ok();
    // Users other than root reopen these through /dev/stdout and the like.
    for pipe in [&stdout, &stderr].into_iter().chain(start.stdin.then_some(&stdin)) {
        nix::sys::stat::fchmod(pipe.as_raw_fd(), nix::sys::stat::Mode::from_bits_truncate(0o666))?;
    }
    let mut executor = Confined::load(bundle)?;
    executor.has_dev_volume = start.volumes.iter().any(|(at, _)| at == Path::new(DEV_VOLUME));
    let _staged = mounts::prepare(bundle, start, holder.and_then(|holder| holder.users.as_ref()))?;
    if let Some(program) = OciProgram::of(bundle)? {
        return program.start([stdin, stdout, stderr]);
    }
    files::create_folder(&bundle.join(STATE_ROOT), 0o700)?;
    let builder =
        ContainerBuilder::new(STATE_ID.into(), SyscallType::default()).with_root_path(bundle.join(STATE_ROOT))?;
    let builder = builder.with_console_socket(start.tty.then(|| bundle.join(CONSOLE_SOCKET)));
    let builder = builder.with_executor(executor).with_stdin(stdin).with_stdout(stdout).with_stderr(stderr);
    let mut container = builder.as_init(bundle).with_systemd(false).with_detach(true).build()?;
    container.start()?;
    container.pid().context("libcontainer reported no process")
}

pub fn listen_for_console(folder: &Path) -> std::io::Result<UnixListener> {
    let (_open, path) = files::socket_path(folder, CONSOLE_SOCKET)?;
    UnixListener::bind(path)
}

/// The master of the terminal that libcontainer made inside the container.
pub fn receive_console(listener: &UnixListener) -> anyhow::Result<File> {
    let (connection, _) = listener.accept()?;
    let (mut name, mut space) = ([0; 64], nix::cmsg_space!([RawFd; 1]));
    let mut buffers = [IoSliceMut::new(&mut name)];
    let message = recvmsg::<()>(connection.as_raw_fd(), &mut buffers, Some(&mut space), MsgFlags::MSG_CMSG_CLOEXEC)?;
    match message.cmsgs()?.next() {
        Some(ControlMessageOwned::ScmRights(received)) if received.len() == 1 => {
            // SAFETY: the descriptor has just arrived, and nothing else owns it.
            Ok(unsafe { File::from_raw_fd(received[0]) })
        }
        _ => Err(anyhow!("the container sent no terminal")),
    }
}

pub fn resize(terminal: &impl AsRawFd, columns: u16, rows: u16) {
    let size = libc::winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request reads one `winsize`. On anything but a terminal it fails and does nothing.
    unsafe { libc::ioctl(terminal.as_raw_fd(), libc::TIOCSWINSZ, &size) };
}

/// Reaps `child`, or any child, if it has ended. The exit code is as a shell reports it.
///
/// nix's `waitpid` would lose a process that a real-time signal has ended, since it has no name for those.
pub fn reap(child: Option<Pid>) -> nix::Result<Option<(Pid, i32)>> {
    let mut status = 0;
    // SAFETY: the kernel writes one integer, which outlives the call.
    let pid = Errno::result(unsafe { libc::waitpid(child.map_or(-1, Pid::as_raw), &mut status, libc::WNOHANG) })?;
    let status = ExitStatus::from_raw(status);
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    Ok(code.filter(|_| pid > 0).map(|code| (Pid::from_raw(pid), code)))
}

#[test]
fn a_process_that_any_signal_ends_has_an_exit_code() {
    for (script, expected) in [("exit 3", 3), ("kill -9 $$", 137), ("kill -40 $$", 168)] {
        let spawned = std::process::Command::new("sh").args(["-c", script]).spawn();
        let pid = spawned.map(|child| Pid::from_raw(child.id() as i32)).unwrap();
        let ended = loop {
            match reap(Some(pid)).unwrap() {
                Some(ended) => break ended,
                None => std::thread::sleep(std::time::Duration::from_millis(1)),
            }
        };
        assert_eq!(ended, (pid, expected), "{script}");
    }
}
