//! A running container, as its supervisor holds it.

use std::fs::{self, File};
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use jiff::Timestamp;
use nix::unistd::Pid;

use super::holder::Holder;
use super::launch::{self, launch};
use super::log::Log;
use super::protocol::{STDERR, STDOUT, Start};
use crate::Exit;

pub struct Running {
    pub start: Start,
    pub pid: Pid,
    pub outputs: Vec<Output>,
    pub stdin: Option<File>,
    /// Input that the container has yet to take.
    pub unsent: Vec<u8>,
    close_stdin: bool,
    log: Log,
}

pub struct Output {
    pub file: File,
    channel: u8,
    unfinished_line: Vec<u8>,
}

impl Running {
    pub fn start(bundle: &Path, start: Start, holder: Option<&Holder>) -> anyhow::Result<Self> {
        let log = Log::create(&start.state.log, start.rotation)?;
        let launched = launch(bundle, &start, holder)?;
        let outputs = [(STDOUT, Some(launched.stdout)), (STDERR, launched.stderr)].into_iter();
        let outputs = outputs
            .filter_map(|(channel, file)| Some(Output { file: file?, channel, unfinished_line: Vec::new() }))
            .collect();
        Ok(Self {
            start,
            pid: launched.pid,
            outputs,
            stdin: launched.stdin,
            unsent: Vec::new(),
            close_stdin: false,
            log,
        })
    }

    pub fn id(&self) -> &str {
        &self.start.state.id
    }

    /// Logs what output there is, and hands it to `tee`. Returns whether there was any.
    pub fn pump_output(&mut self, mut tee: impl FnMut(u8, &[u8])) -> bool {
        let (mut buffer, mut progressed) = ([0; 16 << 10], false);
        self.outputs.retain_mut(|output| {
            let count = match output.file.read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return true,
                // A terminal reports its end as an error.
                result => result.unwrap_or(0),
            };
            output.unfinished_line.extend_from_slice(&buffer[..count]);
            self.log.write(
                if output.channel == STDOUT { "stdout" } else { "stderr" },
                &mut output.unfinished_line,
                count == 0,
            );
            if count > 0 {
                tee(output.channel, &buffer[..count]);
                progressed = true;
            }
            count > 0
        });
        progressed
    }

    pub fn pump_input(&mut self) {
        match self.stdin.as_ref().filter(|_| !self.unsent.is_empty()).map(|mut stdin| stdin.write(&self.unsent)) {
            Some(Ok(count)) => drop(self.unsent.drain(..count)),
            Some(Err(error)) if error.kind() == ErrorKind::WouldBlock => {}
            _ => self.unsent.clear(),
        }
        if self.close_stdin && self.unsent.is_empty() {
            self.stdin = None;
        }
    }

    /// An attached client has no more input.
    pub fn end_input(&mut self) {
        if self.start.stdin_once && !std::mem::replace(&mut self.close_stdin, true) && self.start.tty {
            const END_OF_TRANSMISSION: u8 = 4;
            self.unsent.push(END_OF_TRANSMISSION);
        }
    }

    pub fn resize(&self, columns: u16, rows: u16) {
        self.outputs.iter().for_each(|output| launch::resize(&output.file, columns, rows));
    }

    pub fn signal(&self, kill: bool) {
        // SAFETY: this only sends a signal, to a child that has not been reaped.
        unsafe { libc::kill(self.pid.as_raw(), if kill { libc::SIGKILL } else { self.start.stop_signal }) };
    }

    pub fn exit(&self, code: i32) -> Exit {
        let counts = fs::read_to_string(&self.start.oom_file).unwrap_or_default();
        let was_killed = counts.lines().any(|line| line.strip_prefix("oom_kill ").is_some_and(|count| count != "0"));
        let reason = if code == 0 {
            "Completed"
        } else if was_killed {
            "OOMKilled"
        } else {
            "Error"
        };
        Exit { code, at: Timestamp::now(), reason: reason.into(), message: String::new() }
    }
}
