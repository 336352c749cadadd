//! Clusters of several machines.

mod joining;
mod network;
mod outages;
mod tunnel;

use serde_json::{Value, json};

use crate::support::{CORACLE, Cluster, Outcome, eventually, images, network::server, pods};

const AGENT: &str = "agent-1";
const AGENT_ADDRESS: &str = "192.0.2.101";

/// A server, and one agent with `agent_flags`.
fn pair(server_flags: &[&str], agent_flags: &[&str]) -> Cluster {
    let cluster = Cluster::up(&[&["--"], server_flags].concat());
    add(&cluster, AGENT, agent_flags).ok();
    cluster.import(&images::docker_archive(images::BUSYBOX, &[images::busybox_layer()])).ok();
    cluster
}

fn add(cluster: &Cluster, name: &str, flags: &[&str]) -> Outcome {
    cluster.dev(&[&["add", &format!("test/{name}"), "--"], flags].concat())
}

/// A pod of that node which serves its own name.
fn serve_on(cluster: &Cluster, node: &str, name: &str) -> String {
    pods::start(cluster, name, server(), json!({"nodeName": node, "terminationGracePeriodSeconds": 1}));
    cluster.get(&format!("pod {name}"))["status"]["podIP"].as_str().unwrap().into()
}

/// A command of Coracle's on the server. `words` are split at spaces.
fn admin(cluster: &Cluster, words: &str) -> Outcome {
    let data = cluster.folder().join("data");
    cluster
        .exec(&Vec::from_iter([CORACLE].into_iter().chain(words.split(' ')).chain(["-d", data.to_str().unwrap()])), b"")
}

#[track_caller]
fn node_event(cluster: &Cluster, text: &str) -> Value {
    eventually(text, || {
        let events = cluster.get("events --field-selector involvedObject.kind=Node");
        events["items"].as_array()?.iter().find(|event| event["message"].to_string().contains(text)).cloned()
    })
}
