use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{CORACLE, Host, Outcome, PATIENCE, Person, Request, foreign, images, run};

/// A dev cluster, which is removed when this is dropped. It is offline, unless it has a [`Host`] of its own.
pub struct Cluster {
    host: Option<Host>,
    home: TempDir,
}

impl Cluster {
    pub const NAME: &str = "test";
    pub const NODE_ADDRESS: &str = "192.0.2.10";

    /// `flags` are for `coracle dev up`; those after `--` go to the server.
    pub fn up(flags: &[&str]) -> Self {
        let cluster = Self::unstarted();
        cluster.dev(&[&["up", Self::NAME, "--offline"], flags].concat()).ok();
        foreign::fit(&cluster, flags);
        cluster
    }

    pub fn unstarted() -> Self {
        Self { host: None, home: TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap() }
    }

    /// One that `person` is yet to start on a new [`Host`].
    pub fn of(person: Person) -> Self {
        let home = TempDir::with_prefix_in("coracle-test-", "/var/tmp").unwrap();
        Self { host: Some(Host::new(home.path(), person)), home }
    }

    pub fn host(&self) -> &Host {
        self.host.as_ref().unwrap()
    }

    pub fn host_mut(&mut self) -> &mut Host {
        self.host.as_mut().unwrap()
    }

    /// Starts it on its [`Host`] and imports [`images::BUSYBOX`]. Returns what `up` warned of.
    #[track_caller]
    pub fn start_with_busybox(&self, flags: &[&str]) -> String {
        let outcome = self.dev(&[&["up", Self::NAME], flags].concat());
        assert_eq!(outcome.code, 0, "{}", outcome.stderr);
        self.import(&images::docker_archive(images::BUSYBOX, &[images::busybox_layer()])).ok();
        outcome.stderr
    }

    pub fn api_only() -> Self {
        Self::up(&["--api-only"])
    }

    /// A whole cluster that has the image [`images::BUSYBOX`].
    pub fn with_busybox() -> Self {
        Self::with_kubelet(&[])
    }

    /// Like [`Self::with_busybox`], with these settings of the kubelet.
    pub fn with_kubelet(settings: &[&str]) -> Self {
        let flags = settings.iter().flat_map(|setting| ["--kubelet-arg", setting]);
        let cluster = Self::up(&["--"].into_iter().chain(flags).collect::<Vec<_>>());
        cluster.import(&images::docker_archive(images::BUSYBOX, &[images::busybox_layer()])).ok();
        cluster
    }

    /// A place for the test's own files.
    pub fn scratch(&self, name: &str) -> PathBuf {
        self.home.path().join(format!("scratch.{name}"))
    }

    pub fn folder(&self) -> PathBuf {
        self.host.as_ref().map_or(self.home.path().into(), Host::clusters).join(Self::NAME)
    }

    pub fn dev_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.host.as_ref().map_or(Command::new(CORACLE), |host| host.command("coracle"));
        command
            .env("CORACLE_DEV_HOME", self.home.path())
            .env("KUBECACHEDIR", self.scratch("cache"))
            .arg("dev")
            .args(arguments);
        command
    }

    pub fn dev(&self, arguments: &[&str]) -> Outcome {
        run(&mut self.dev_command(arguments), b"")
    }

    pub fn import(&self, archive: &[u8]) -> Outcome {
        std::fs::write(self.scratch("image.tar"), archive).unwrap();
        run(self.dev_command(&["import", Self::NAME]).arg(self.scratch("image.tar")), b"")
    }

    /// A command on the cluster's network.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = self.dev_command(&["exec", Self::NAME, "--"]);
        command.arg(program.as_ref());
        command
    }

    /// Runs `words` on the cluster's network, for a limited time.
    pub fn exec(&self, words: &[&str], input: &[u8]) -> Outcome {
        run(self.command("timeout").arg(PATIENCE.as_secs().to_string()).args(words), input)
    }

    /// `arguments` are split at spaces.
    pub fn try_kubectl(&self, arguments: &str, input: &str) -> Outcome {
        self.exec(&["kubectl"].into_iter().chain(arguments.split_whitespace()).collect::<Vec<_>>(), input.as_bytes())
    }

    #[track_caller]
    pub fn kubectl(&self, arguments: &str) -> String {
        self.try_kubectl(arguments, "").ok()
    }

    #[track_caller]
    pub fn apply(&self, manifest: &str) {
        // kubectl takes whatever begins with a brace for JSON.
        self.try_kubectl("apply -f -", &format!("---\n{manifest}")).ok();
    }

    /// `kubectl get`, as JSON.
    #[track_caller]
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get {what} -o json"))).unwrap()
    }

    /// Runs a shell script in a pod.
    pub fn shell(&self, pod: &str, script: &str) -> Outcome {
        self.exec(&["kubectl", "exec", pod, "--", "sh", "-c", script], b"")
    }

    /// The content of `cluster.json`.
    pub fn settings(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.folder().join("cluster.json")).unwrap()).unwrap()
    }

    /// Restarts the daemon with these flags too.
    #[track_caller]
    pub fn set_flags(&self, flags: &[&str]) {
        let mut settings = self.settings();
        settings["server_arguments"].as_array_mut().unwrap().extend(flags.iter().map(|flag| Value::from(*flag)));
        std::fs::write(self.folder().join("cluster.json"), settings.to_string()).unwrap();
        self.dev(&["restart", Self::NAME]).ok();
    }

    /// Runs a shell script on the node, in all the daemon's namespaces.
    #[track_caller]
    pub fn on_node(&self, script: &str) -> String {
        self.enter(&self.settings(), &[], script)
    }

    /// The same, on one of the cluster's further machines.
    #[track_caller]
    pub fn on_machine(&self, name: &str, script: &str) -> String {
        self.enter(&self.machine_settings(name), &["--net"], script)
    }

    fn machine_settings(&self, name: &str) -> Value {
        serde_json::from_slice(&std::fs::read(self.machine_folder(name).join("cluster.json")).unwrap()).unwrap()
    }

    /// Ends every process of a further machine at once.
    pub fn cut_power(&self, name: &str) {
        kill_holder(&self.machine_settings(name));
    }

    pub fn cut_own_power(&self) {
        kill_holder(&self.settings());
    }

    pub fn machine_folder(&self, name: &str) -> PathBuf {
        self.folder().join("machines").join(name)
    }

    #[track_caller]
    fn enter(&self, settings: &Value, more: &[&str], script: &str) -> String {
        let holder = settings["holder"].to_string();
        let enter = ["nsenter", "--mount", "--pid", "--ipc", "--uts", "--cgroup", "--target", &holder];
        self.exec(&[&enter[..], more, &["sh", "-ec", script]].concat(), b"").ok()
    }

    /// A raw request, as the admin unless it says otherwise.
    pub fn request(&self, method: &str, path: &str) -> Request<'_> {
        Request::new(self, method, path)
    }
}

fn kill_holder(settings: &Value) {
    let holder = nix::unistd::Pid::from_raw(settings["holder"].as_i64().unwrap() as i32);
    nix::sys::signal::kill(holder, nix::sys::signal::SIGKILL).unwrap();
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("The daemon's log:\n{}", self.dev(&["logs", Self::NAME]).stdout);
            eprintln!("The events:\n{}", self.try_kubectl("events --request-timeout=5s", "").stdout);
            for machine in std::fs::read_dir(self.folder().join("machines")).into_iter().flatten().flatten() {
                let log = std::fs::read_to_string(machine.path().join("log")).unwrap_or_default();
                eprintln!("That of {}:\n{log}", machine.file_name().display());
            }
        }
        self.dev(&["down", Self::NAME]);
    }
}
