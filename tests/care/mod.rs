//! Configuring a server and looking after it.

mod certificates;
mod configuration;
mod snapshots;
mod status;

use std::path::{Path, PathBuf};
use std::process::Stdio;

use crate::support::{Background, CORACLE, Cluster, Outcome, eventually};

/// A server with no node, run by hand from a configuration file, on the network of an offline cluster.
pub struct Server {
    process: Option<Background>,
    pub network: Cluster,
}

impl Server {
    /// Not yet started. `settings` go into the main file, and what the tests depend on into a drop-in.
    fn new(settings: impl AsRef<[u8]>) -> Self {
        let server = Self { process: None, network: Cluster::api_only() };
        server.write("config.yaml", settings);
        let [data, kubeconfig, log] = ["data", "kubeconfig", "log"].map(|name| server.path(name));
        let fixed = format!(
            "data-dir: {data}\nwrite-kubeconfig: {kubeconfig}\nlog: {log}\nhttps-listen-port: 7443\ndisable-agent: true"
        );
        server.write("config.yaml.d/00-test.yaml", fixed);
        server
    }

    pub fn started(settings: &str) -> Self {
        let mut server = Self::new(settings);
        server.start(&[]);
        server
    }

    fn path(&self, name: &str) -> String {
        self.network.scratch("server").join(name).to_str().unwrap().to_owned()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = PathBuf::from(self.path(name));
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
        self.path(name)
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn start(&mut self, flags: &[&str]) {
        self.stop();
        std::fs::remove_file(self.path("log")).ok();
        let mut command = self.network.command(CORACLE);
        command.args(["server", "--config", &self.path("config.yaml")]).args(flags).stdout(Stdio::null());
        let mut process = Background(command.spawn().unwrap());
        eventually("the server is up", || {
            assert!(process.0.try_wait().unwrap().is_none(), "{}", self.read("log"));
            self.read("log").contains("up and running").then_some(())
        });
        self.process = Some(process);
    }

    /// As a power cut would.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// `words` are split at spaces.
    pub fn coracle(&self, words: &str) -> Outcome {
        let variable = format!("CORACLE_CONFIG_FILE={}", self.path("config.yaml"));
        let all = ["env", "-u", "KUBECONFIG", &variable, CORACLE].into_iter().chain(words.split(' '));
        self.network.exec(&Vec::from_iter(all), b"")
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        self.coracle(&format!("kubectl {words}")).ok()
    }

    fn accepts(&self, kubeconfig: impl AsRef<Path>) -> bool {
        self.coracle(&format!("kubectl --kubeconfig {} get namespaces", kubeconfig.as_ref().display())).code == 0
    }

    /// In the server's scratch folder.
    #[track_caller]
    fn shell(&self, script: &str) -> String {
        self.network.exec(&["sh", "-ec", &format!("cd {}; {script}", self.path(""))], b"").ok()
    }

    /// One aspect of the certificate that the API shows, as `openssl x509` prints it.
    fn served(&self, aspect: &str) -> String {
        self.shell(&format!(
            "openssl s_client -connect 127.0.0.1:7443 </dev/null 2>/dev/null | openssl x509 -noout {aspect}"
        ))
    }
}
