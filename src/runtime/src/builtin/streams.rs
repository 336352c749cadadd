//! Connects a [`Session`] to a new process in a container, or to its main one.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Stdio;

use bytes::{Bytes, BytesMut};
use coracle_host::helper::SealedBinary;
use coracle_host::session::{Input, Output, Session, Streams};
use coracle_host::tasks::may_block;
use serde_json::Value;
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, Interest};
use tokio::net::UnixStream;
use tokio::process::Child;
use tokio::sync::mpsc::{Receiver, Sender};

use super::connection::read_frame;
use crate::exec_helper::{self, ERROR_FILE, PROCESS_FILE};
use crate::supervisor::launch;
use crate::supervisor::protocol::{RESIZE, Report, STDERR, STDIN, STDOUT, frame};

const CHUNK: usize = 32 << 10;

/// In memory if the disk is full, since a probe that fails for that would have its container killed.
fn scratch_folder(bundle: &Path) -> io::Result<tempfile::TempDir> {
    let disk = nix::sys::statvfs::statvfs(bundle)?;
    let is_full = disk.blocks_available().saturating_mul(disk.fragment_size()) < 1 << 20;
    let place = if is_full { Path::new("/dev/shm") } else { bundle };
    tempfile::Builder::new().prefix("exec-").permissions(fs::Permissions::from_mode(0o700)).tempdir_in(place)
}

/// The process gets the user, environment, folder and capabilities of the container's own.
pub fn exec(binary: &SealedBinary, bundle: &Path, command: Vec<String>, streams: Streams) -> anyhow::Result<Session> {
    anyhow::ensure!(!command.iter().any(|word| word.contains('\0')), "the command holds a NUL byte");
    let scratch = scratch_folder(bundle)?;
    let mut process = serde_json::from_slice::<Value>(&fs::read(bundle.join("config.json"))?)?["process"].take();
    (process["args"], process["terminal"]) = (command.into(), streams.tty.into());
    if let Some(env) = process["env"].as_array_mut().filter(|_| streams.tty) {
        env.insert(0, "TERM=xterm".into());
    }
    fs::write(scratch.path().join(PROCESS_FILE), process.to_string())?;
    let console = streams.tty.then(|| launch::listen_for_console(scratch.path())).transpose()?;

    let piped = |wanted: bool| if wanted && !streams.tty { Stdio::piped() } else { Stdio::null() };
    let mut helper = tokio::process::Command::from(binary.command(exec_helper::NAME));
    helper
        .arg(bundle)
        .arg(scratch.path())
        .env_clear()
        .stdin(piped(streams.stdin))
        .stdout(piped(streams.stdout))
        .stderr(piped(streams.stderr));
    let mut child = helper.spawn()?;

    let (session, input, output) = Session::new();
    tokio::spawn(async move {
        match console {
            Some(listener) => _ = relay_terminal(listener, &mut child, input, &output).await,
            None => relay_pipes(&mut child, input, &output).await,
        }
        let status = child.wait().await.map_err(|error| error.to_string());
        may_block(async move {
            let end = fs::read_to_string(scratch.path().join(ERROR_FILE))
                .map_or(status.map(|status| status.code().unwrap_or(137)), Err);
            output.send(Output::End(end)).await.ok();
            drop(scratch);
        })
        .await;
    });
    Ok(session)
}

async fn forward(source: Option<impl AsyncRead + Unpin>, wrap: fn(Bytes) -> Output, output: &Sender<Output>) {
    let (Some(mut source), mut buffer) = (source, BytesMut::with_capacity(CHUNK)) else { return };
    while matches!(source.read_buf(&mut buffer).await, Ok(1..))
        && output.send(wrap(buffer.split().freeze())).await.is_ok()
    {
        buffer.reserve(CHUNK);
    }
}

/// Returns once the output has ended, or a second after the process has, since it may leave others holding the pipes.
async fn until_drained(
    child: &mut Child,
    feed: impl Future<Output = ()>,
    drain: impl Future<Output = ()>,
    output: &Sender<Output>,
) {
    let exited = async {
        tokio::select! {
            _ = child.wait() => {}
            () = feed => drop(child.wait().await),
        }
        // Output that is still on its way to a slow client is not cut short.
        loop {
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            if output.capacity() == output.max_capacity() || output.is_closed() {
                break;
            }
        }
    };
    tokio::select! {
        biased;
        () = drain => {}
        () = exited => {}
    }
}

/// The helper has not been reaped while its input is fed, so the id is still its own.
fn ask_to_kill(helper: Option<u32>) {
    helper
        .inspect(|pid| _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(*pid as i32), nix::sys::signal::SIGTERM));
}

async fn relay_pipes(child: &mut Child, mut input: Receiver<Input>, output: &Sender<Output>) {
    let helper = child.id();
    let (mut stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let has_output = stdout.is_some() || stderr.is_some();
    let feed = async move {
        while let Some(next) = input.recv().await {
            match (next, &mut stdin) {
                (Input::Stdin(data), Some(pipe)) => _ = pipe.write_all(&data).await,
                (Input::CloseStdin, _) => stdin = None,
                (Input::Kill, _) => ask_to_kill(helper),
                _ => {}
            }
        }
    };
    let drain = async {
        tokio::join!(forward(stdout, Output::Stdout, output), forward(stderr, Output::Stderr, output));
        if !has_output {
            std::future::pending().await
        }
    };
    until_drained(child, feed, drain, output).await;
}

async fn relay_terminal(
    listener: std::os::unix::net::UnixListener,
    child: &mut Child,
    mut input: Receiver<Input>,
    output: &Sender<Output>,
) -> anyhow::Result<()> {
    let listener = coracle_host::files::readiness(listener)?;
    tokio::select! {
        biased;
        connected = listener.readable() => drop(connected?),
        _ = child.wait() => return Ok(()),
    }
    let listener = listener.into_inner();
    let master = tokio::task::spawn_blocking(move || launch::receive_console(&listener)).await??;
    launch::set_nonblocking(&master)?;
    let (master, helper) = (coracle_host::files::readiness(master)?, child.id());
    let feed = async {
        while let Some(next) = input.recv().await {
            match next {
                Input::Stdin(data) => _ = write_terminal(&master, &data).await,
                Input::Resize { columns, rows } => launch::resize(&master, columns, rows),
                Input::Kill => ask_to_kill(helper),
                Input::CloseStdin => _ = write_terminal(&master, b"\x04").await,
            }
        }
    };
    let drain = async {
        let mut buffer = vec![0; CHUNK];
        while let Ok(count @ 1..) = master.async_io(Interest::READABLE, |mut file| file.read(&mut buffer)).await {
            output.send(Output::Stdout(Bytes::copy_from_slice(&buffer[..count]))).await.ok();
        }
    };
    // Closing the master when the client has gone hangs the process up.
    tokio::select! {
        () = until_drained(child, feed, drain, output) => {}
        () = output.closed() => {}
    }
    Ok(())
}

async fn write_terminal(master: &AsyncFd<File>, mut data: &[u8]) -> io::Result<()> {
    while !data.is_empty() {
        data = &data[master.async_io(Interest::WRITABLE, |mut file| file.write(data)).await?..];
    }
    Ok(())
}

/// `socket` is a connection on which the supervisor has accepted an attach request.
pub fn attach(socket: UnixStream, container: String) -> Session {
    let (session, mut input, output) = Session::new();
    let (mut reader, mut writer) = socket.into_split();
    let feed = async move {
        while let Some(next) = input.recv().await {
            let frames = match next {
                Input::Stdin(data) => data.chunks(CHUNK).flat_map(|chunk| frame(STDIN, chunk)).collect(),
                Input::CloseStdin => frame(STDIN, &[]),
                Input::Kill => continue,
                Input::Resize { columns, rows } => frame(RESIZE, &[columns.to_be_bytes(), rows.to_be_bytes()].concat()),
            };
            writer.write_all(&frames).await.ok();
        }
    };
    let drain = async move {
        while let Ok((channel, payload)) = read_frame(&mut reader).await {
            let next = match channel {
                STDOUT => Output::Stdout(payload.into()),
                STDERR => Output::Stderr(payload.into()),
                _ => {
                    let report = serde_json::from_slice::<Report>(&payload).ok();
                    let exited = report.is_some_and(|report| {
                        report.containers.iter().any(|own| own.id == container && own.exit.is_some())
                    });
                    // The container's exit code belongs in the pod's status; the attach itself has succeeded.
                    Output::End(if exited { Ok(0) } else { Err("the supervisor ended the stream".into()) })
                }
            };
            output.send(next).await.ok();
        }
    };
    tokio::spawn(async { tokio::join!(feed, drain) });
    session
}
