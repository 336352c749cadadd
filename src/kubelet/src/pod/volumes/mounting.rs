//! Mounts folders, disks and NFS exports. Each call does nothing if its place is mounted already.

use std::ffi::OsStr;
use std::path::Path;
use std::process::{Output, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use coracle_api::types::core::v1::NFSVolumeSource;
use coracle_host::files::{self, At};
use coracle_host::helper::find_program;
use nix::errno::Errno;
use nix::mount::{MsFlags, mount};
use tokio::task::spawn_blocking;

const PROGRAM_LIMIT: Duration = Duration::from_secs(120);
const NONE: Option<&str> = None;
const FLAGS: [(&str, MsFlags); 12] = [
    ("defaults", MsFlags::empty()),
    ("rw", MsFlags::empty()),
    ("ro", MsFlags::MS_RDONLY),
    ("nosuid", MsFlags::MS_NOSUID),
    ("nodev", MsFlags::MS_NODEV),
    ("noexec", MsFlags::MS_NOEXEC),
    ("sync", MsFlags::MS_SYNCHRONOUS),
    ("dirsync", MsFlags::MS_DIRSYNC),
    ("noatime", MsFlags::MS_NOATIME),
    ("nodiratime", MsFlags::MS_NODIRATIME),
    ("relatime", MsFlags::MS_RELATIME),
    ("strictatime", MsFlags::MS_STRICTATIME),
];

/// The options that the kernel takes as flags, and those that are the file system's own.
fn split(options: &[String]) -> (MsFlags, Vec<String>) {
    let (mut flags, mut own) = (MsFlags::empty(), Vec::new());
    for option in options.iter().flat_map(|options| options.split(',')) {
        match FLAGS.iter().find(|(name, _)| *name == option) {
            Some((_, flag)) => flags |= *flag,
            None => own.push(option.to_owned()),
        }
    }
    (flags, own)
}

/// Makes the folder. It asks the mount table, since a server that is away would block any other question.
fn is_mounted(place: &Path) -> anyhow::Result<bool> {
    let parent = place.parent().context("no folder")?;
    files::create_folder(parent, 0o700)?;
    let real = parent.canonicalize()?.join(files::name_of(place));
    let is_mounted = files::mounts()?.iter().any(|mount| mount.point == real);
    Ok(is_mounted || files::create_folder(place, 0o700).map(|()| false)?)
}

async fn run(program: &str, arguments: &[&OsStr]) -> anyhow::Result<Output> {
    let found = find_program(program).with_context(|| format!("the node has no {program}; install it"))?;
    let running = tokio::process::Command::new(found).args(arguments).stdin(Stdio::null()).kill_on_drop(true).output();
    Ok(tokio::time::timeout(PROGRAM_LIMIT, running)
        .await
        .with_context(|| format!("{program} took over {PROGRAM_LIMIT:?}"))??)
}

async fn succeed(program: &str, arguments: &[&OsStr]) -> anyhow::Result<()> {
    let output = run(program, arguments).await?;
    ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

pub fn folder(source: &Path, options: &[String], place: &Path) -> anyhow::Result<()> {
    let (flags, own) = split(options);
    ensure!(own.is_empty(), "a folder cannot be mounted with {}; remove that from mountOptions", own.join(","));
    if !is_mounted(place)? {
        mount(Some(source), place, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE).at(source)?;
    }
    let remount = || mount(NONE, place, NONE, MsFlags::MS_BIND | MsFlags::MS_REMOUNT | flags, NONE).at(source);
    Ok(if flags.is_empty() { Ok(()) } else { remount() }?)
}

/// A disk is formatted only if it has no signature of any kind.
pub async fn disk(device: &Path, kind: &str, options: &[String], place: &Path) -> anyhow::Result<()> {
    // Two pods may find the same disk blank.
    static FORMATTING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
    const NOTHING_FOUND: Option<i32> = Some(2);
    ensure!(kind.bytes().all(|letter| letter.is_ascii_alphanumeric()), "{kind:?} is no file system's name");
    if is_mounted(place)? {
        return Ok(());
    }
    let ((flags, own), _alone) = (split(options), FORMATTING.lock().await);
    // blkid gives the same answer for a disk that it cannot read.
    std::io::Read::read_exact(&mut std::fs::File::open(device).at(device)?, &mut [0; 512]).at(device)?;
    let probe = run("blkid", &["-p".as_ref(), device.as_ref()]).await?;
    if probe.status.code() == NOTHING_FOUND && probe.stderr.is_empty() {
        ensure!(!flags.contains(MsFlags::MS_RDONLY), "{} has no file system, and is read-only", device.display());
        succeed(&format!("mkfs.{kind}"), &[device.as_ref()]).await?;
    }
    let (device, kind, place) = (device.to_owned(), kind.to_owned(), place.to_owned());
    spawn_blocking(move || {
        let mounted = mount(Some(&device), &place, Some(&*kind), flags, Some(&*own.join(",")));
        mounted.with_context(|| format!("cannot mount {} as {kind}; check fsType and mountOptions", device.display()))
    })
    .await?
}

/// The node's `mount.nfs` is used if there is one, since only it can set up the locks of version 3.
pub async fn nfs(source: &NFSVolumeSource, options: &[String], place: &Path) -> anyhow::Result<()> {
    if is_mounted(place)? {
        return Ok(());
    }
    let address = coracle_host::resolver::resolve(source.server.trim_matches(['[', ']'])).await?;
    let server = if source.server.contains(':') { format!("[{address}]") } else { source.server.clone() };
    let export = format!("{server}:{}", source.path);
    if find_program("mount.nfs").is_some() && !export.starts_with('-') {
        let options = [&["retry=0".to_owned()], options].concat().join(",");
        return succeed("mount.nfs", &[export.as_ref(), place.as_ref(), "-o".as_ref(), options.as_ref()]).await;
    }
    let ((flags, mut own), place) = (split(options), place.to_owned());
    let has_version = own.iter().any(|option| option.starts_with("vers=") || option.starts_with("nfsvers="));
    own.push(format!("addr={address}"));
    let attempts = move || {
        let versions: &[&str] = if has_version { &[""] } else { &["vers=4.2,", "vers=4.1,", "vers=4.0,"] };
        let attempt =
            |version| mount(Some(&*export), &place, Some("nfs"), flags, Some(&*format!("{version}{}", own.join(","))));
        match versions.iter().map(attempt).find(|outcome| *outcome != Err(Errno::EPROTONOSUPPORT)) {
            Some(Err(Errno::ENODEV)) => anyhow::bail!("the node's kernel has no NFS client"),
            Some(outcome) => outcome.with_context(|| format!("cannot mount {export}")),
            None => anyhow::bail!("{export} offers no such NFS version; for version 3, install mount.nfs on the node"),
        }
    };
    spawn_blocking(attempts).await?
}
