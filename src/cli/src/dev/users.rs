//! Makes a user without root the root of a user namespace, from where the rest is done as root would do it.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, anyhow, ensure};
use coracle_host::files::At;
use coracle_host::helper::find_program;
use nix::sched::{CloneFlags, setns, unshare};
use nix::unistd::{getegid, geteuid};
use serde::{Deserialize, Serialize};

pub const MAPPER: &str = "coracle-ids";
/// `/proc/PID/uid_map` takes one page.
const MAX_RANGES: usize = 64;

/// The host's ids that follow root in the namespace. With none, root is the only one there.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subordinates {
    users: Vec<Range>,
    groups: Vec<Range>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Range {
    first: u32,
    count: u32,
}

impl Subordinates {
    /// What `/etc/subuid` and `/etc/subgid` grant to this user.
    fn granted() -> Self {
        let (uid, read) = (geteuid().to_string(), |file| fs::read_to_string(file).unwrap_or_default());
        // A static binary cannot ask a directory service for the name.
        let listed = read("/etc/passwd").lines().find_map(|line| {
            let mut fields = line.split(':');
            fields.next().filter(|_| fields.nth(1) == Some(&uid)).map(String::from)
        });
        let name = listed.or(std::env::var("USER").ok()).unwrap_or(uid.clone());
        let [users, groups] = ["/etc/subuid", "/etc/subgid"].map(|file| ranges(&read(file), [&name, &uid]));
        if users.is_empty() || groups.is_empty() { Self::default() } else { Self { users, groups } }
    }

    pub fn is_empty(&self) -> bool {
        self.users.is_empty()
    }
}

/// The kernel refuses ranges that overlap.
fn ranges(table: &str, owners: [&str; 2]) -> Vec<Range> {
    let parse = |line: &str| match line.trim().split(':').collect::<Vec<_>>()[..] {
        [owner, first, count] if owners.contains(&owner) => {
            Some(Range { first: first.parse().ok()?, count: count.parse().ok().filter(|count| *count > 0)? })
        }
        _ => None,
    };
    let end = |range: &Range| u64::from(range.first) + u64::from(range.count);
    let mut taken = Vec::<Range>::new();
    for range in table.lines().filter_map(parse).take(MAX_RANGES) {
        if taken.iter().all(|other| end(other) <= range.first.into() || end(&range) <= other.first.into()) {
            taken.push(range);
        }
    }
    taken
}

/// What a new cluster's namespace has.
pub struct Entered {
    pub ids: Subordinates,
    /// If it has a single id: why, and the cure.
    pub why_single: Option<String>,
}

/// Enters a namespace with as many ids as this user can have. Root stays where it is. The process must have one thread.
pub fn enter_widest() -> anyhow::Result<Option<Entered>> {
    if geteuid().is_root() {
        return Ok(None);
    }
    let granted = Subordinates::granted();
    let why_single = match enter_new(&granted)? {
        Some(failure) => Some(failure),
        None => granted.is_empty().then(|| {
            "you have no ids in /etc/subuid and /etc/subgid; \
             `sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 $USER` grants some"
                .into()
        }),
    };
    Ok(Some(Entered { ids: if why_single.is_some() { Subordinates::default() } else { granted }, why_single }))
}

/// Enters a namespace with the ids that a cluster was made with, which its files have.
pub fn enter_as_before(ids: Option<&Subordinates>) -> anyhow::Result<()> {
    let is_root = geteuid().is_root();
    match ids {
        None => ensure!(is_root, "root made this cluster; run this with sudo"),
        // As under `coracle dev exec`.
        Some(_) if is_root => {
            ensure!(coracle_image::ids::in_user_namespace(), "a user made this cluster; run this as that user");
        }
        Some(ids) => enter_new(ids)?.map_or(Ok(()), |why| Err(anyhow!("cannot use the cluster's ids: {why}")))?,
    }
    Ok(())
}

/// Enters the user namespace of `process`, unless it is this one's.
pub fn join(process: i32) -> anyhow::Result<()> {
    let path = format!("/proc/{process}/ns/user");
    // A kernel may have no user namespaces.
    let Ok(own) = fs::metadata("/proc/self/ns/user") else { return Ok(()) };
    let theirs = File::open(&path).at(&path)?;
    if theirs.metadata()?.ino() != own.ino() {
        setns(theirs, CloneFlags::CLONE_NEWUSER).at(&path)?;
    }
    Ok(())
}

/// If the ids cannot be had, the namespace gets a single one, and the reason is returned.
fn enter_new(ids: &Subordinates) -> anyhow::Result<Option<String>> {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    // Only a process outside may map more than its own id, so that one starts first and waits.
    let mapper = (!ids.is_empty()).then(|| {
        let mut command = Command::new("/proc/self/exe");
        command.arg0(MAPPER).args([map(uid, &ids.users), map(gid, &ids.groups)]);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn()
    });
    let mapper = mapper.transpose().context("cannot start the helper that maps ids")?;
    if let Err(error) = unshare(CloneFlags::CLONE_NEWUSER) {
        mapper.map(|mut mapper| mapper.kill().and_then(|()| mapper.wait()));
        return Err(forbidden(error.into()));
    }
    let failure = mapper.map(std::process::Child::wait_with_output).transpose()?.filter(|it| !it.status.success());
    let is_unmapped = |file| fs::read(file).is_ok_and(|map| map.is_empty());
    if is_unmapped("/proc/self/gid_map") {
        let denied = fs::write("/proc/self/setgroups", "deny");
        denied.and_then(|()| fs::write("/proc/self/gid_map", format!("0 {gid} 1"))).map_err(forbidden)?;
    }
    if is_unmapped("/proc/self/uid_map") {
        fs::write("/proc/self/uid_map", format!("0 {uid} 1")).map_err(forbidden)?;
    }
    // AppArmor may allow the namespace, and withhold every capability in it.
    coracle_host::helper::on_own_thread(|| unshare(CloneFlags::CLONE_NEWUTS)).map_err(|it| forbidden(it.into()))?;
    Ok(failure.map(|output| String::from_utf8_lossy(&output.stderr).trim().trim_start_matches("coracle: ").into()))
}

/// The arguments of `newuidmap`, after the process.
fn map(own: u32, ranges: &[Range]) -> String {
    let (mut text, mut next) = (format!("0 {own} 1"), 1);
    for Range { first, count } in ranges {
        text += &format!(" {next} {first} {count}");
        next += u64::from(*count);
    }
    text
}

/// The arguments are the two maps. They go to the parent's namespace once standard input ends.
pub fn mapper_main() -> anyhow::Result<i32> {
    let parent = nix::unistd::getppid();
    std::io::stdin().read_to_end(&mut Vec::new())?;
    let find = |name| find_program(name).with_context(|| format!("{name} is missing; install the package uidmap"));
    for (program, map) in [find("newuidmap")?, find("newgidmap")?].iter().zip(std::env::args().skip(1)) {
        let output = Command::new(program).arg(parent.to_string()).args(map.split(' ')).output().at(program)?;
        let complaint = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{}; check /etc/subuid and /etc/subgid", complaint.trim());
    }
    Ok(0)
}

fn forbidden(error: std::io::Error) -> anyhow::Error {
    let is =
        |setting: &str, value| fs::read_to_string(format!("/proc/sys/{setting}")).is_ok_and(|it| it.trim() == value);
    let (cause, cure) = if error.raw_os_error() == Some(libc::ENOSPC) {
        ("user.max_user_namespaces allows no more", "`sudo sysctl -w user.max_user_namespaces=15000`")
    } else if is("kernel/unprivileged_userns_clone", "0") {
        ("kernel.unprivileged_userns_clone is 0", "`sudo sysctl -w kernel.unprivileged_userns_clone=1`")
    } else if is("kernel/apparmor_restrict_unprivileged_userns", "1") {
        ("AppArmor restricts them", "`sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0`")
    } else if error.raw_os_error() == Some(libc::EINVAL) {
        ("the kernel has none", "a kernel with CONFIG_USER_NS")
    } else {
        ("a seccomp filter, a security module or a chroot forbids them", "--privileged, if this is a container")
    };
    anyhow!("cannot make a user namespace ({error}): {cause}. Allow them with {cure}, or run this with sudo")
}

#[test]
fn ranges_are_found_by_name_or_number_and_never_overlap() {
    let table = "other:100000:65536\nme:200000:65536\n1000:200000:65536\nme:x:1\nme:5:0\n1000:400000:10\r\n";
    assert_eq!(map(1000, &ranges(table, ["me", "1000"])), "0 1000 1 1 200000 65536 65537 400000 10");
}
