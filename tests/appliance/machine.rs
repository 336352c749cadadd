//! A machine to install on: namespaces with no route out, over scratch folders, with cgroups beneath the test's.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use coracle_runtime::cgroups;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{CORACLE, Outcome, images, run};

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");
/// Takes a list of cgroups, one on each line, and then a command.
const JOIN: &str = r#"echo "$0" | while read -r folder; do echo $$ >"$folder/cgroup.procs" || exit; done && exec "$@""#;

pub struct Machine {
    scratch: TempDir,
    cgroups: Vec<PathBuf>,
    unshare: Child,
}

fn within(cgroups: impl Iterator<Item = PathBuf>) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", JOIN, &Vec::from_iter(cgroups.map(|folder| folder.display().to_string())).join("\n")]);
    command
}

impl Machine {
    /// `releases` are names from `releases.sh`. Each is served at `http://127.0.0.1:8000/NAME` from `/srv/releases`.
    pub fn with(releases: &str) -> Self {
        let scratch = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let name = format!("coracle-machine{}", scratch.path().file_name().unwrap().display());
        let hierarchies = cgroups::host::memberships().unwrap().into_iter().filter(|it| it.controllers != "cpuset");
        let cgroups: Vec<_> = hierarchies.map(|own| own.folder.join(&name)).collect();
        for folder in &cgroups {
            std::fs::create_dir_all(folder.join("shell")).unwrap();
            cgroups::host::delegate(folder.parent().unwrap()).unwrap();
        }
        let mut command = within(cgroups.iter().cloned());
        command.args("unshare --mount --pid --net --uts --ipc --cgroup --fork --kill-child".split(' '));
        command.arg(format!("{PROJECT}/tests/appliance/boot-machine")).arg(scratch.path()).args([CORACLE, PROJECT]);
        let mut machine = Self { unshare: command.stdout(Stdio::piped()).spawn().unwrap(), scratch, cgroups };
        let first_line = BufReader::new(machine.unshare.stdout.take().unwrap()).lines().next();
        assert_eq!(first_line.unwrap().unwrap(), "booted");
        // On cgroup v2 the server cannot move a process that it does not see.
        machine.cgroups.iter().for_each(|folder| cgroups::join(&folder.join("shell"), machine.unshare.id()).unwrap());
        machine.run(&format!(
            "cd /srv/project; . tests/appliance/releases.sh; make_releases /srv/inputs /srv/releases {releases}"
        ));
        machine
    }

    fn try_with_input(&self, script: &str, input: &[u8]) -> Outcome {
        let id = self.unshare.id();
        let children = run(Command::new("pgrep").args(["-P", &id.to_string()]), b"").ok();
        let mut command = within(self.cgroups.iter().map(|folder| folder.join("shell")));
        command.env_clear().env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin").env("HOME", "/root");
        command.env("KUBECONFIG", "/etc/coracle/coracle.yaml");
        command.env("INSTALL_CORACLE_KUBECTL_URL", "http://127.0.0.1:8000/kubectl");
        command.args(["nsenter", "--all", "--target", &children, "timeout", "600", "sh", "-ec", script]);
        run(&mut command, input)
    }

    pub fn try_run(&self, script: &str) -> Outcome {
        self.try_with_input(script, b"")
    }

    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.try_run(script).ok()
    }

    /// `variables` and `flags` are words of the shell.
    pub fn install(&self, release: &str, variables: &str, flags: &str) -> Outcome {
        self.try_run(&format!("curl -fsSL http://127.0.0.1:8000/{release}/install.sh | {variables} sh -s - {flags}"))
    }

    /// Starts a busybox pod that has a local volume at `/data`, and `more` as a second volume at `/more`.
    pub fn start_pod(&self, script: &str, mut more: Value) {
        let archive = images::docker_archive(images::BUSYBOX, &[images::busybox_layer()]);
        self.try_with_input(
            "cat >/srv/image.tar; $(ls /usr/local/bin/coracle /opt/*/coracle 2>/dev/null) image import /srv/image.tar",
            &archive,
        )
        .ok();
        more["name"] = "more".into();
        let mounts = json!([{"name": "data", "mountPath": "/data"}, {"name": "more", "mountPath": "/more"}]);
        let main =
            json!({"name": "main", "image": images::BUSYBOX, "command": ["sh", "-c", script], "volumeMounts": mounts});
        let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}, more]);
        let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
        let items = json!([
            {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim},
            {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "app"}, "spec": {"containers": [main], "volumes": volumes}},
        ]);
        let apply = "kubectl apply -f -; kubectl wait --for=condition=Ready pod/app --timeout=200s";
        self.try_with_input(apply, json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string().as_bytes())
            .ok();
    }

    /// All that bears Coracle's name or holds pods: files, cgroups, mounts, links, tables and processes.
    pub fn traces(&self) -> String {
        self.run(
            r"find /etc /home /opt /root /usr/local /usr/share/bash-completion /var /sys/fs/cgroup \
                \( -name '*coracle*' -o -name 'kube*' -o -name pods -o -path '*/.kube/config' \) -prune -print 2>/dev/null |
                grep -v '^/usr/share/.*/kube' || true
            { cut -d' ' -f2 /proc/mounts | grep -v ^/srv/inputs; ip link; nft list tables; ps -eo stat,comm | grep -v ^Z; } |
                grep -e coracle -e sandboxes -e kubelet -e supervise || true",
        )
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = std::fs::read_to_string(self.scratch.path().join("empty/var/log/coracle.log"));
            eprintln!("The service's log:\n{}", log.unwrap_or_default());
        }
        self.unshare.kill().ok();
        self.unshare.wait().ok();
        for folder in &self.cgroups {
            cgroups::remove_folder(folder).ok();
            folder.parent().map(cgroups::host::restore);
        }
    }
}
