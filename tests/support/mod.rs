mod cluster;
pub mod foreign;
mod host;
mod http;
pub mod images;
pub mod network;
pub mod pods;

use std::io::Write;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

pub use cluster::Cluster;
pub use host::{Host, Person};
pub use http::{Request, Response};

pub const CORACLE: &str = env!("CARGO_BIN_EXE_coracle");
/// Generous, since only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

#[derive(Debug)]
pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    /// The trimmed output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        self.stdout.trim().to_owned()
    }

    /// Asserts that the command failed, with a message that has each of `parts`.
    #[track_caller]
    pub fn fails_with(self, parts: &[&str]) {
        assert!(
            self.code != 0 && parts.iter().all(|part| self.stderr.contains(part)),
            "expected {parts:?} in {self:?}"
        );
    }
}

pub fn run(command: &mut Command, input: &[u8]) -> Outcome {
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut stdin = child.stdin.take().unwrap();
    let output = std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input).ok());
        child.wait_with_output().unwrap()
    });
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Outcome { code: output.status.code().unwrap_or(-1), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// Tries until `attempt` gives a value.
#[track_caller]
pub fn eventually<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// A process that is killed when this is dropped.
pub struct Background(pub std::process::Child);

impl Drop for Background {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}

/// A loop device, which is detached when this is dropped.
pub struct Disk(pub String);

impl Disk {
    pub fn new(cluster: &Cluster, name: &str) -> Self {
        let file = cluster.scratch(name).display().to_string();
        Self(cluster.on_node(&format!("truncate -s 16M {file}; losetup --find --show {file}")))
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        run(Command::new("losetup").args(["-d", &self.0]), b"");
    }
}
