//! A route out. slirp4netns turns the node's packets into the host's ordinary connections, so the host needs no link,
//! route or rule.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use nix::mount::{MsFlags, mount};
use tokio::sync::oneshot;

/// The node takes its address from no link whose name begins with `coracle`.
const LINK: &str = "coracle_out";
/// Reserved for documentation, so that it hides no network of the host's.
const RANGE: &str = "198.51.100.0/24";

pub fn find_program() -> anyhow::Result<PathBuf> {
    coracle_host::helper::find_program("slirp4netns")
        .context("--egress needs the program slirp4netns. Install its package: apt-get install slirp4netns")
}

/// Starts a thread, which keeps the network that the caller has now. The future is for when the holder has its own.
pub fn prepare() -> anyhow::Result<impl Future<Output = anyhow::Result<()>>> {
    let (program, (go, wait), (report, outcome)) = (find_program()?, oneshot::channel(), oneshot::channel());
    std::thread::spawn(move || {
        let first =
            wait.blocking_recv().map_err(Into::into).and_then(|()| keep_mounts_in()).and_then(|()| start(&program));
        let mut running = match first {
            Ok(running) => report.send(Ok(())).ok().map(|()| running),
            Err(error) => return drop(report.send(Err(error))),
        };
        // The holder reaps every child, so the end of its output is all that shows of its exit.
        while let Some(mut output) = running {
            std::io::copy(&mut output, &mut std::io::sink()).ok();
            std::thread::sleep(Duration::from_secs(1));
            running = start(&program).inspect_err(|error| eprintln!("pods have no route out: {error:#}")).ok();
        }
    });
    Ok(async move {
        go.send(()).ok();
        outcome.await?
    })
}

/// The program's sandbox mounts over `/tmp`, which the node must not see.
fn keep_mounts_in() -> anyhow::Result<()> {
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS)?;
    Ok(mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_SLAVE, None::<&str>)?)
}

/// Returns once the link and the default route are there.
fn start(program: &Path) -> anyhow::Result<ChildStdout> {
    let tun = std::fs::File::options().read(true).write(true).open("/dev/net/tun");
    tun.context("--egress cannot open /dev/net/tun; load the module tun, and give that file the mode 0666")?;
    let (mut ready, theirs) = std::io::pipe()?;
    let mut child = Command::new(program)
        .args(["--configure", "--mtu=65520", "--cidr", RANGE, "--disable-host-loopback", "--disable-dns"])
        .args(["--enable-sandbox", "--ready-fd=0", "--netns-type=path", "/proc/1/ns/net", LINK])
        .stdin(theirs)
        .stdout(Stdio::piped())
        .spawn()
        .with_context(|| format!("cannot start {}", program.display()))?;
    ensure!(ready.read(&mut [0])? > 0, "slirp4netns failed; --egress needs its version 1.1 or later");
    child.stdout.take().context("slirp4netns has no output")
}
