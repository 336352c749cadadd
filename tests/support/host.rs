//! A stand-in for a developer's machine: a network with no way out, and mounts that give it a user without root.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::{Background, CORACLE, Outcome, run};

const UID: &str = "4321";

/// Who runs the commands.
#[derive(Clone, Copy, PartialEq)]
pub enum Person {
    Root,
    WithSubordinateIds,
    WithOneId,
}

pub struct Host {
    keeper: Background,
    person: Person,
    /// The person's, and where their commands start.
    pub home: PathBuf,
    /// A cgroup of v2 that the commands start in.
    cgroup: Option<PathBuf>,
}

impl Host {
    /// Every user must be able to reach `home`.
    pub fn new(home: &Path, person: Person) -> Self {
        let grant = if person == Person::WithSubordinateIds { "tester:700000:65536" } else { "" };
        // The programs may lie in root's own home. The device has the mode that udev gives it.
        let script = format!(
            "ip link set lo up; mkdir bin etc; touch bin/coracle bin/kubectl
            mount --bind \"$0\" bin/coracle; mount --bind \"$(command -v kubectl)\" bin/kubectl
            printf 'root:x:0:0::/root:/bin/sh\\ntester:x:{UID}:{UID}::/:/bin/sh\\n' > etc/passwd
            echo {grant} | tee etc/subuid > etc/subgid; : > etc/resolv.conf
            mount -t overlay -o \"lowerdir=$PWD/etc:/etc\" etc /etc
            mount -t tmpfs -o mode=755 net /dev/net; mknod -m 666 /dev/net/tun c 10 200
            chown {UID}:{UID} .; chmod 755 .; echo ready; exec sleep 9999"
        );
        let mut command = Command::new("unshare");
        command.args(["--net", "--mount", "sh", "-ec", &script, CORACLE]).current_dir(home);
        let mut keeper = Background(command.stdout(Stdio::piped()).spawn().unwrap());
        assert_eq!(BufReader::new(keeper.0.stdout.take().unwrap()).lines().next().unwrap().unwrap(), "ready");
        Self { keeper, person, home: home.into(), cgroup: None }
    }

    /// Hands the person a cgroup beneath the test's own, as systemd would. Returns its folder.
    pub fn delegate_cgroup(&mut self) -> PathBuf {
        let script = format!(
            "own=$(findmnt -nt cgroup2 -o TARGET | head -1)$(sed -n 's/^0:://p' /proc/self/cgroup)
            folder=${{own%coracle-leaf}}/coracle-test-{}; mkdir $folder; chown -R {UID}:{UID} $folder; echo $folder",
            self.keeper.0.id()
        );
        self.cgroup.insert(self.as_root(&script).into()).clone()
    }

    fn enter(&self) -> Command {
        let mut command = Command::new("nsenter");
        command.args(["--net", "--mount", "--target", &self.keeper.0.id().to_string()]);
        command
    }

    #[track_caller]
    pub fn as_root(&self, script: &str) -> String {
        run(self.enter().args(["env", "-C"]).arg(&self.home).args(["sh", "-ec", script]), b"").ok()
    }

    pub fn clusters(&self) -> PathBuf {
        self.home.join(".local/state/coracle-dev")
    }

    pub fn command(&self, program: &str) -> Command {
        let (mut command, home) = (self.enter(), self.home.display());
        if let Some(cgroup) = &self.cgroup {
            // Once it has handed on its controllers, only its leaf takes processes.
            let join =
                "{ echo $$ > $0/coracle-leaf/cgroup.procs || echo $$ > $0/cgroup.procs; } 2>/dev/null; exec \"$@\"";
            command.args(["sh", "-c", join]).arg(cgroup);
        }
        if self.person != Person::Root {
            command.args(["setpriv", "--reuid", UID, "--regid", UID, "--clear-groups"]);
        }
        command.args(["env", "-i", "-C"]).arg(&self.home);
        command.args([format!("HOME={home}"), format!("PATH={home}/bin:/usr/bin:/bin")]);
        command.args((self.person == Person::Root).then(|| format!("CORACLE_DEV_HOME={}", self.clusters().display())));
        command.arg(program);
        command
    }

    /// Runs a script as the person.
    pub fn shell(&self, script: &str) -> Outcome {
        run(self.command("bash").args(["-eo", "pipefail", "-c", script]), b"")
    }

    /// Runs a server as the person, and returns once it takes connections at `address`.
    pub fn serve(&self, address: &str, script: &str) -> Background {
        let server = self.command("sh").args(["-c", &format!("exec {script}")]).stdout(Stdio::null()).spawn();
        let (server, probe) = (Background(server.unwrap()), format!(": < /dev/tcp/{}", address.replace(':', "/")));
        super::eventually(address, || (self.shell(&probe).code == 0).then_some(()));
        server
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.shell("coracle dev list | awk 'NR > 1 {print $1}' | xargs -rn1 coracle dev down");
        if let Some(cgroup) = &self.cgroup {
            run(Command::new("find").arg(cgroup).args(["-type", "d", "-delete"]), b"");
        }
    }
}
