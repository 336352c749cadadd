//! The standard streams of a process in a container, as channels, and connections to its ports.

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite};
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
}

pub trait Duplex: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Duplex for T {}

/// A connection, however it was made.
pub type Socket = Box<dyn Duplex>;
