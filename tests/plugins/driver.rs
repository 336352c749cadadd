//! Runs a program of `drivers/` on the node.

use std::path::PathBuf;

use serde_json::Value;

use crate::support::{Cluster, eventually};

const PYTHON: &str = concat!("python3 -B ", env!("CARGO_MANIFEST_DIR"), "/tests/plugins/drivers");

/// It goes with the cluster.
pub struct Driver<'a> {
    cluster: &'a Cluster,
    name: &'static str,
    pub folder: PathBuf,
    pid: String,
}

impl<'a> Driver<'a> {
    pub fn start(cluster: &'a Cluster, name: &'static str) -> Self {
        let mut driver = Self { cluster, name, folder: cluster.scratch(name), pid: String::new() };
        std::fs::create_dir(&driver.folder).unwrap();
        driver.start_again();
        driver
    }

    pub fn start_again(&mut self) {
        self.set_mood("");
        crate::support::foreign::make_run_private(self.cluster);
        let (name, folder) = (self.name, self.folder.display());
        self.pid =
            self.cluster.on_node(&format!("{PYTHON}/{name}.py {folder} >>{folder}/log 2>&1 </dev/null & echo $!"));
    }

    pub fn kill(&self) {
        self.cluster.on_node(&format!("kill -9 {}", self.pid));
    }

    /// `hang`, `nonsense`, or empty to behave.
    pub fn set_mood(&self, mood: &str) {
        std::fs::write(self.folder.join("next"), mood).unwrap();
        std::fs::rename(self.folder.join("next"), self.folder.join("mood")).unwrap();
    }

    pub fn calls(&self, method: &str) -> Vec<Value> {
        let all = std::fs::read_to_string(self.folder.join("calls")).unwrap_or_default();
        all.lines().flat_map(serde_json::from_str::<Value>).filter(|call| call["method"] == method).collect()
    }

    /// Waits for that call of the method, counted from 0.
    #[track_caller]
    pub fn call(&self, method: &str, index: usize) -> Value {
        eventually(method, || self.calls(method).get(index).cloned())
    }

    /// What the pod resources API says of the pod's container.
    pub fn resources_of(&self, pod: &str) -> Value {
        let all = self.cluster.on_node(&format!("{PYTHON}/pod_resources.py {}", self.folder.display()));
        let all: Value = serde_json::from_str(&all).unwrap();
        all["pods"].as_array().unwrap().iter().find(|it| it["name"] == pod).unwrap()["containers"][0].clone()
    }
}

impl Drop for Driver<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let read = |name| std::fs::read_to_string(self.folder.join(name)).unwrap_or_default();
            eprintln!("The driver's calls and log:\n{}{}", read("calls"), read("log"));
        }
    }
}
