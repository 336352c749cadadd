//! One small process for each pod. It holds the namespaces, logs and exit codes, so that pods outlive the daemon.
//! It has one thread, which libcontainer needs, and sleeps in `poll`.

mod container;
pub mod folder;
pub mod holder;
pub mod launch;
pub mod log;
mod mounts;
pub mod protocol;

use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::{UnixListener, UnixStream};

use anyhow::Context;
use container::Running;
use folder::SandboxFolder;
use holder::Holder;
use jiff::Timestamp;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use protocol::{CONTROL, MAX_FRAME, RESIZE, Report, Request, STDIN, Setup, Start, VERSION};

use crate::{ContainerState, Exit};

pub const NAME: &str = "coracle-pod";
/// A client that falls this far behind is dropped, so that it holds no container back.
const MAX_BACKLOG: usize = 8 << 20;

/// The arguments are the sandbox's folder and its configuration in JSON. Standard input is the listening socket.
pub fn main() -> anyhow::Result<i32> {
    let mut arguments = std::env::args_os().skip(1);
    let folder = SandboxFolder(arguments.next().context("no folder")?.into());
    let setup: Setup = serde_json::from_slice(arguments.next().context("no configuration")?.as_encoded_bytes())?;
    let listener = UnixListener::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    std::env::set_current_dir("/")?;
    nix::unistd::setsid()?;
    nix::sys::prctl::set_child_subreaper(true)?;
    let children = SigSet::from(Signal::SIGCHLD);
    children.thread_block()?;
    let exits = SignalFd::with_flags(&children, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)?;
    let holder = holder::make_namespaces(&setup).inspect_err(|error| _ = refuse(&listener, error))?;
    listener.set_nonblocking(true)?;
    let records = folder.orphaned_containers();
    Supervisor { folder, holder, listener, exits, records, running: Vec::new(), clients: Vec::new(), sequence: 0 }.run()
}

/// Tells the daemon, which is about to ask, why there is no sandbox.
fn refuse(listener: &UnixListener, error: &anyhow::Error) -> std::io::Result<()> {
    nix::unistd::alarm::set(60);
    let (mut socket, _) = listener.accept()?;
    socket.write_all(&protocol::control_frame(&Report { error: Some(format!("{error:#}")), ..Report::default() }))?;
    std::io::copy(&mut socket, &mut std::io::sink()).map(drop)
}

struct Supervisor {
    folder: SandboxFolder,
    holder: Option<Holder>,
    listener: UnixListener,
    exits: SignalFd,
    records: Vec<ContainerState>,
    running: Vec<Running>,
    clients: Vec<Client>,
    sequence: u64,
}

struct Client {
    socket: UnixStream,
    role: Role,
    received: Vec<u8>,
    unsent: Vec<u8>,
}

#[derive(PartialEq)]
enum Role {
    New,
    Watching,
    Attached(String),
    /// Closed once everything is sent.
    Finished,
}

impl Supervisor {
    /// Ends only by a signal or an error.
    fn run(&mut self) -> anyhow::Result<i32> {
        loop {
            self.sleep()?;
            while let Ok((socket, _)) = self.listener.accept() {
                socket.set_nonblocking(true)?;
                self.clients.push(Client { socket, role: Role::New, received: Vec::new(), unsent: Vec::new() });
            }
            (0..self.clients.len()).for_each(|index| self.hear(index));
            for container in &mut self.running {
                container.pump_input();
                pump_output(container, &mut self.clients);
            }
            self.reap()?;
            self.clients.retain_mut(Client::flush);
        }
    }

    /// Whether the client has something to say that can be taken now.
    fn listens_to(&self, client: &Client) -> bool {
        match &client.role {
            Role::Attached(id) => {
                self.running.iter().all(|container| container.id() != id || container.unsent.is_empty())
            }
            role => *role != Role::Finished,
        }
    }

    fn sleep(&self) -> nix::Result<()> {
        let (read, write) = (PollFlags::POLLIN, PollFlags::POLLOUT);
        let mut wanted = vec![PollFd::new(self.listener.as_fd(), read), PollFd::new(self.exits.as_fd(), read)];
        for client in &self.clients {
            wanted.extend(self.listens_to(client).then(|| PollFd::new(client.socket.as_fd(), read)));
            wanted.extend((!client.unsent.is_empty()).then(|| PollFd::new(client.socket.as_fd(), write)));
        }
        for container in &self.running {
            wanted.extend(container.outputs.iter().map(|output| PollFd::new(output.file.as_fd(), read)));
            wanted.extend(
                container
                    .stdin
                    .iter()
                    .filter(|_| !container.unsent.is_empty())
                    .map(|stdin| PollFd::new(stdin.as_fd(), write)),
            );
        }
        match poll(&mut wanted, PollTimeout::NONE) {
            Err(nix::Error::EINTR) => Ok(()),
            other => other.map(drop),
        }
    }

    fn hear(&mut self, index: usize) {
        if !self.listens_to(&self.clients[index]) {
            return;
        }
        let is_open = self.clients[index].receive();
        while let Some((channel, payload)) = protocol::take_frame(&mut self.clients[index].received) {
            if channel == CONTROL && self.clients[index].role == Role::New {
                let outcome =
                    serde_json::from_slice(&payload).map_err(Into::into).and_then(|request| self.serve(request));
                let report = self.report(outcome.as_ref().err().map(ToString::to_string));
                self.clients[index].unsent.extend(report);
                self.clients[index].role = outcome.unwrap_or(Role::Finished);
            } else if let Some(container) = self.attached(index) {
                match (channel, &payload[..]) {
                    (STDIN, []) => container.end_input(),
                    (STDIN, data) => container.unsent.extend(data),
                    (RESIZE, &[a, b, c, d]) => container.resize(u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d])),
                    _ => {}
                }
            }
        }
        if !is_open {
            self.clients[index].role = Role::Finished;
        }
    }

    fn attached(&mut self, index: usize) -> Option<&mut Running> {
        let Role::Attached(id) = &self.clients[index].role else { return None };
        self.running.iter_mut().find(|container| container.id() == id)
    }

    /// Returns what the client is from now on.
    fn serve(&mut self, request: Request) -> anyhow::Result<Role> {
        let find = |id: &str| self.running.iter().find(|container| container.id() == id);
        match request {
            Request::Watch => return Ok(Role::Watching),
            Request::Attach { container } => {
                return find(&container).map(|_| Role::Attached(container)).context("the container is not running");
            }
            Request::Stop { container, kill } => {
                find(&container).into_iter().for_each(|container| container.signal(kill))
            }
            Request::Start(start) => self.start(*start),
            Request::Forget { container } => {
                self.records.retain(|record| record.id != container || record.exit.is_none());
                self.announce();
            }
        }
        Ok(Role::Finished)
    }

    fn start(&mut self, start: Start) {
        let mut record = start.state.clone();
        let outcome = Running::start(&self.folder.container(&record.id), start, self.holder.as_ref());
        record.started = Timestamp::now();
        match outcome {
            Ok(container) => {
                record.pid = container.pid.as_raw();
                self.running.push(container);
            }
            Err(error) => {
                record.exit = Some(Exit {
                    code: 128,
                    at: record.started,
                    reason: "StartError".into(),
                    message: format!("{error:#}"),
                })
            }
        }
        // The record in memory serves for as long as this process lives, so a full disk is no reason to stop.
        self.folder.save(&record).ok();
        self.records.push(record);
        self.announce();
    }

    fn reap(&mut self) -> anyhow::Result<()> {
        while let Ok(Some(_)) = self.exits.read_signal() {}
        while let Ok(Some((pid, code))) = launch::reap(None) {
            anyhow::ensure!(
                self.holder.as_ref().is_none_or(|holder| holder.pid != pid),
                "the namespaces' holder ended"
            );
            let Some(index) = self.running.iter().position(|container| container.pid == pid) else {
                continue;
            };
            let mut container = self.running.swap_remove(index);
            // Where it shared a PID namespace, its other processes do not end with it.
            crate::cgroups::kill_processes(&container.start.cgroup).ok();
            crate::processes::kill_strays(container.id());
            // Bounded, since one of them may go on writing for a moment.
            (0..256).all(|_| pump_output(&mut container, &mut self.clients));
            if let Some(record) = self.records.iter_mut().find(|record| record.id == container.id()) {
                record.exit = Some(container.exit(code));
                self.folder.save(record).ok();
            }
            self.announce();
            let report = self.report(None);
            for client in self.clients.iter_mut().filter(|client| client.is_attached_to(container.id())) {
                client.unsent.extend(&report);
                client.role = Role::Finished;
            }
        }
        Ok(())
    }

    fn report(&self, error: Option<String>) -> Vec<u8> {
        protocol::control_frame(&Report {
            version: VERSION,
            pid: std::process::id(),
            holder: self.holder.as_ref().map(|holder| holder.pid.as_raw()),
            sequence: self.sequence,
            error,
            containers: self.records.clone(),
        })
    }

    fn announce(&mut self) {
        self.sequence += 1;
        let report = self.report(None);
        self.clients
            .iter_mut()
            .filter(|client| client.role == Role::Watching)
            .for_each(|client| client.unsent.extend(&report));
    }
}

fn pump_output(container: &mut Running, clients: &mut [Client]) -> bool {
    let id = container.id().to_owned();
    container.pump_output(|channel, data| {
        clients
            .iter_mut()
            .filter(|client| client.is_attached_to(&id))
            .for_each(|client| client.unsent.extend(protocol::frame(channel, data)));
    })
}

impl Client {
    fn is_attached_to(&self, container: &str) -> bool {
        matches!(&self.role, Role::Attached(id) if id == container)
    }

    /// False once the client is gone, or has broken the protocol.
    fn receive(&mut self) -> bool {
        let mut buffer = [0; 8 << 10];
        match self.socket.read(&mut buffer) {
            Ok(count) => {
                self.received.extend_from_slice(&buffer[..count]);
                count > 0 && self.received.len() <= 2 * MAX_FRAME
            }
            Err(error) => error.kind() == ErrorKind::WouldBlock,
        }
    }

    /// False once the connection should be closed.
    fn flush(&mut self) -> bool {
        match (!self.unsent.is_empty()).then(|| self.socket.write(&self.unsent)) {
            Some(Ok(count)) => drop(self.unsent.drain(..count)),
            Some(Err(error)) if error.kind() != ErrorKind::WouldBlock => return false,
            _ => {}
        }
        if self.unsent.is_empty() { self.role != Role::Finished } else { self.unsent.len() <= MAX_BACKLOG }
    }
}
