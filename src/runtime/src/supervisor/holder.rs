//! Makes the pod's namespaces. The supervisor stays the host's root and in the host's PID namespace, so a pod with
//! its own users or shared processes has one more process, which holds those and does nothing.

use std::fs::{self, File};
use std::io::{PipeReader, PipeWriter, Read, Write};

use anyhow::Context;
use coracle_image::ids::{GROUPS, USERS};
use libcontainer::syscall::syscall::create_syscall;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sched::{CloneFlags, setns, unshare};
use nix::sys::prctl;
use nix::sys::signal::{SigHandler, Signal, signal};
use nix::unistd::{Gid, Pid, Uid, chdir, pivot_root, setgroups, setresgid, setresuid};

use super::protocol::Setup;
use crate::cgroups;

/// How many users and groups a pod has of its own.
pub const MAPPED_IDS: u32 = 1 << 16;
const NOBODY: u32 = MAPPED_IDS - 1;

pub struct Holder {
    pub pid: Pid,
    pub users: Option<Users>,
}

pub struct Users {
    pub namespace: File,
    /// The host's id for the pod's root.
    pub first_id: u32,
}

/// Moves this process into the pod's network, UTS and IPC namespaces.
pub fn make_namespaces(setup: &Setup) -> anyhow::Result<Option<Holder>> {
    let (config, mut own) = (&setup.config, CloneFlags::empty());
    own.set(CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWUTS, !config.host_network);
    own.set(CloneFlags::CLONE_NEWIPC, !config.host_ipc);
    let mut held = CloneFlags::empty();
    held.set(CloneFlags::CLONE_NEWPID, config.shared_pid);
    // The pod's root has power only over namespaces that are made together with its users.
    match setup.first_id {
        Some(_) => held |= CloneFlags::CLONE_NEWUSER | own,
        None => unshare(own)?,
    }
    let holder = (!held.is_empty()).then(|| start(setup, held)).transpose()?;
    if let Some(Holder { pid, users: Some(_) }) = &holder {
        for name in ["net", "uts", "ipc"] {
            setns(File::open(format!("/proc/{pid}/ns/{name}"))?, CloneFlags::empty())?;
        }
    }
    if !config.host_network {
        nix::unistd::sethostname(&config.hostname)?;
    }
    Ok(holder)
}

fn start(setup: &Setup, namespaces: CloneFlags) -> anyhow::Result<Holder> {
    let has_nobody = USERS.has(NOBODY) && GROUPS.has(NOBODY);
    let ((wait, mut go), (mut outcome, report)) = (std::io::pipe()?, std::io::pipe()?);
    let flags = (namespaces | CloneFlags::CLONE_NEWNS).bits() | libc::SIGCHLD;
    // SAFETY: with no stack given this is a fork, and the supervisor has one thread.
    let cloned =
        nix::errno::Errno::result(unsafe { libc::syscall(libc::SYS_clone, flags as libc::c_ulong, 0, 0, 0, 0) });
    let pid = Pid::from_raw(
        cloned.context("cannot make the pod's namespaces; user namespaces need user.max_user_namespaces above 0")?
            as i32,
    );
    if pid.as_raw() == 0 {
        drop(go);
        hold(wait, report, has_nobody);
    }
    drop(report);
    let users = |first_id: u32| {
        for map in ["uid_map", "gid_map"] {
            fs::write(format!("/proc/{pid}/{map}"), format!("0 {first_id} {MAPPED_IDS}"))?;
        }
        File::open(format!("/proc/{pid}/ns/user")).map(|namespace| Users { namespace, first_id })
    };
    let users = setup.first_id.map(users).transpose().context("cannot map the pod's users")?;
    cgroups::create(&setup.holder_cgroup)?;
    cgroups::folders(&setup.holder_cgroup)?.iter().try_for_each(|folder| cgroups::join(folder, pid))?;
    go.write_all(&[0])?;
    let mut problem = String::new();
    outcome.read_to_string(&mut problem)?;
    anyhow::ensure!(problem.is_empty(), "cannot confine the holder of the pod's namespaces: {problem}");
    Ok(Holder { pid, users })
}

fn hold(mut wait: PipeReader, mut report: PipeWriter, has_nobody: bool) -> ! {
    if let Err(error) = wait.read_exact(&mut [0]).map_err(Into::into).and_then(|()| give_up_everything(has_nobody)) {
        write!(report, "{error}").ok();
        std::process::exit(1);
    }
    // SAFETY: nothing here uses a descriptor again.
    unsafe { libc::syscall(libc::SYS_close_range, 0, u32::MAX, 0) };
    loop {
        nix::unistd::pause();
    }
}

/// Containers can see this process, and some may trace it, so it keeps no file of the host's and no privilege.
fn give_up_everything(has_nobody: bool) -> anyhow::Result<()> {
    let none = None::<&str>;
    let switch = |id: u32| {
        let (user, group) = (Uid::from_raw(id), Gid::from_raw(id));
        setresgid(group, group, group).and_then(|()| setresuid(user, user, user))
    };
    coracle_host::helper::set_process_name("coracle-pause");
    // SAFETY: no handler is installed. Orphans are then reaped by the kernel.
    unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) }?;
    switch(0)?;
    mount(none, "/", none, MsFlags::MS_REC | MsFlags::MS_PRIVATE, none)?;
    mount(Some("empty"), "/proc", Some("tmpfs"), MsFlags::MS_RDONLY, Some("mode=555"))?;
    chdir("/proc")?;
    pivot_root(".", ".")?;
    umount2(".", MntFlags::MNT_DETACH)?;
    if has_nobody {
        setgroups(&[])?;
        switch(NOBODY)?;
    } else {
        let none = serde_json::json!({"bounding": [], "effective": [], "permitted": [], "inheritable": []});
        libcontainer::capabilities::drop_privileges(&serde_json::from_value(none)?, &*create_syscall())?;
    }
    prctl::set_no_new_privs()?;
    prctl::set_dumpable(false)?;
    Ok(prctl::set_pdeathsig(Signal::SIGKILL)?)
}
