//! The standard streams of a process in a container, as channels.

use bytes::Bytes;
use tokio::sync::mpsc;

/// Which streams the caller wants.
#[derive(Clone, Copy, Debug, Default)]
pub struct Streams {
    pub stdin: bool,
    pub stdout: bool,
    pub stderr: bool,
    pub tty: bool,
}

#[derive(Debug)]
pub enum Input {
    Stdin(Bytes),
    CloseStdin,
    /// Ends a process that was started for this session.
    Kill,
    Resize {
        columns: u16,
        rows: u16,
    },
}

#[derive(Debug)]
pub enum Output {
    Stdout(Bytes),
    Stderr(Bytes),
    /// The last message: the exit code, or why the process could not run.
    End(Result<i32, String>),
}

/// The caller's end.
pub struct Session {
    pub input: mpsc::Sender<Input>,
    pub output: mpsc::Receiver<Output>,
}

impl Session {
    /// Also returns the process's ends.
    pub fn new() -> (Self, mpsc::Receiver<Input>, mpsc::Sender<Output>) {
        let ((input, for_process), (from_process, output)) = (mpsc::channel(8), mpsc::channel(8));
        (Self { input, output }, for_process, from_process)
    }

    /// A session whose process never ran.
    pub fn failed(why: String) -> Self {
        let (session, _, output) = Self::new();
        output.try_send(Output::End(Err(why))).ok();
        session
    }
}
