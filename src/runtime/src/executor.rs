//! The last steps before a container's program, or an exec's, takes over. libcontainer would leave an exec without the
//! seccomp filter and outside the pod's user namespace.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::rc::Rc;

use anyhow::Context;
use coracle_host::files;
use libcontainer::oci_spec::runtime::{Process, Spec};
use libcontainer::syscall::syscall::create_syscall;
use libcontainer::workload::default::DefaultExecutor;
use libcontainer::workload::{Executor, ExecutorError, ExecutorValidationError};
use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, setns};
use nix::unistd::{AccessFlags, Gid, Uid, access};

/// In the bundle, if the container has a filter.
pub const FILTER_FILE: &str = "seccomp.bpf";
/// In the bundle, if the container's user does not exist on this node: the user and group that root appears as.
pub const DISGUISE_FILE: &str = "disguise.json";
/// Where a volume for `/dev` waits until libcontainer has done with that folder.
pub const DEV_VOLUME: &str = "/dev/.volume";

#[derive(Clone)]
pub struct Confined {
    filter: Option<Vec<u8>>,
    disguise: Option<[u32; 2]>,
    pub has_dev_volume: bool,
    /// A user namespace to enter, and who to be in it.
    pub identity: Option<Rc<(File, Process)>>,
}

impl Confined {
    pub fn load(bundle: &Path) -> io::Result<Self> {
        let read = |name| files::optional(fs::read(bundle.join(name)));
        let disguise = read(DISGUISE_FILE)?.map(|ids| serde_json::from_slice(&ids)).transpose()?;
        Ok(Self { filter: read(FILTER_FILE)?, disguise, has_dev_volume: false, identity: None })
    }

    /// Many programs refuse to run as root. In one more user namespace they see the ids that they asked for, and have
    /// no capability once they start.
    fn put_on_disguise(&self, spec: &Spec) -> anyhow::Result<()> {
        let Some([user, group]) = self.disguise else { return Ok(()) };
        let own_group = Gid::effective();
        nix::sched::unshare(CloneFlags::CLONE_NEWUSER)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("{user} 0 1"))?;
        fs::write("/proc/self/gid_map", format!("{group} {own_group} 1"))?;
        // The new namespace has given them all back.
        let wanted = spec.process().as_ref().and_then(|process| process.capabilities().as_ref());
        Ok(libcontainer::capabilities::drop_privileges(wanted.context("no capabilities")?, &*create_syscall())?)
    }

    fn take_identity(&self) -> anyhow::Result<()> {
        let Some((namespace, process)) = self.identity.as_deref() else { return Ok(()) };
        let (kernel, user) = (create_syscall(), process.user());
        setns(namespace, CloneFlags::CLONE_NEWUSER)?;
        kernel.set_groups(&user.additional_gids().iter().flatten().map(|id| Gid::from_raw(*id)).collect::<Vec<_>>())?;
        kernel.set_id(Uid::from_raw(user.uid()), Gid::from_raw(user.gid()))?;
        Ok(libcontainer::capabilities::drop_privileges(
            process.capabilities().as_ref().context("no capabilities")?,
            &*kernel,
        )?)
    }

    fn cover_dev(&self) -> anyhow::Result<()> {
        let bind = || mount(Some(DEV_VOLUME), "/dev", None::<&str>, MsFlags::MS_BIND | MsFlags::MS_REC, None::<&str>);
        if self.has_dev_volume { bind().context("cannot mount the volume at /dev") } else { Ok(()) }
    }

    fn load_filter(&self) -> nix::Result<()> {
        let Some(filter) = &self.filter else { return Ok(()) };
        let (flags, instructions) = filter.split_first_chunk::<8>().ok_or(nix::Error::EINVAL)?;
        let program =
            libc::sock_fprog { len: (instructions.len() / 8) as u16, filter: instructions.as_ptr().cast_mut().cast() };
        // SAFETY: the kernel copies the instructions, which outlive the call.
        let loaded = unsafe {
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, u64::from_ne_bytes(*flags), &program)
        };
        nix::errno::Errno::result(loaded).map(drop)
    }
}

fn program_of(spec: &Spec) -> &str {
    spec.process().as_ref().and_then(|process| process.args().as_ref()?.first()).map_or("", String::as_str)
}

/// libcontainer's own check refuses a program that only its owner may run.
fn find_program(spec: &Spec) -> anyhow::Result<()> {
    let (program, runnable) = (program_of(spec), |path: &Path| access(path, AccessFlags::X_OK));
    if program.contains('/') {
        let checked = runnable(Path::new(program)).map_err(|error| error.desc().to_lowercase());
        return checked.map_err(|why| anyhow::anyhow!("exec: {program:?}: {why}"));
    }
    let variables = spec.process().iter().flat_map(|process| process.env().iter().flatten());
    let mut candidates = variables
        .filter_map(|variable| variable.strip_prefix("PATH="))
        .flat_map(|path| path.split(':'))
        .map(|folder| Path::new(folder).join(program));
    anyhow::ensure!(
        candidates.any(|path| path.is_file() && runnable(&path).is_ok()),
        "exec: {program:?}: executable file not found in $PATH"
    );
    Ok(())
}

impl Executor for Confined {
    fn validate(&self, spec: &Spec) -> Result<(), ExecutorValidationError> {
        let ready = self
            .take_identity()
            .context("cannot enter the pod's user namespace")
            .and_then(|()| self.cover_dev())
            .and_then(|()| self.put_on_disguise(spec).context("cannot take on the container's user"))
            .and_then(|()| find_program(spec));
        ready.map_err(|error| ExecutorValidationError::ArgValidationError(format!("{error:#}")))
    }

    fn exec(&self, spec: &Spec) -> Result<(), ExecutorError> {
        let loaded = self
            .load_filter()
            .map_err(|error| ExecutorError::Other(format!("cannot load the seccomp filter: {error}")));
        // Nobody waits for an answer any more, so the container's log is the place.
        loaded.and_then(|()| DefaultExecutor {}.exec(spec)).inspect_err(|error| match error {
            ExecutorError::Execution(_) => {
                eprintln!("exec {}: {}", program_of(spec), nix::errno::Errno::last().desc().to_lowercase())
            }
            other => eprintln!("{other}"),
        })
    }
}
