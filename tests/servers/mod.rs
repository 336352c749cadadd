//! Several servers on one etcd. The cluster's first machine only holds the network and runs etcd.

mod failover;
mod moving;
mod refusals;

use crate::support::{Cluster, Outcome, eventually};

const TOKEN: &str = "--token=sesame";

fn member_url(index: usize) -> String {
    format!("http://{}:{}", Cluster::NODE_ADDRESS, 2379 + 10 * index)
}

/// Starts `count` members of `program`, each with `flags`. Returns the flag that names them to a server.
fn start_etcd(cluster: &Cluster, program: &str, count: usize, flags: &str) -> String {
    let peer = |index| format!("http://127.0.0.1:{}", 2380 + 10 * index);
    let all = Vec::from_iter((0..count).map(|index| format!("m{index}={}", peer(index)))).join(",");
    for index in 0..count {
        let (folder, peer, url) = (cluster.scratch(&format!("etcd-{index}")), peer(index), member_url(index));
        cluster.on_node(&format!(
            "{program} --name=m{index} --data-dir={0} --initial-cluster={all} --listen-peer-urls={peer} \
             --initial-advertise-peer-urls={peer} --listen-client-urls={url} --advertise-client-urls={url} {flags} \
             >{0}.log 2>&1 </dev/null &",
            folder.display()
        ));
    }
    let urls = Vec::from_iter((0..count).map(member_url)).join(",");
    eventually("etcd is up", || {
        (etcdctl(cluster, &format!("--endpoints={urls} endpoint health")).code == 0).then_some(())
    });
    format!("--datastore-endpoint={urls}")
}

fn etcdctl(cluster: &Cluster, words: &str) -> Outcome {
    cluster.exec(&Vec::from_iter(["etcdctl"].into_iter().chain(words.split(' '))), b"")
}

fn add_server(cluster: &Cluster, name: &str, flags: &[&str]) -> Outcome {
    cluster.dev(&[&["add", &format!("test/{name}"), "--server", "--"], flags].concat())
}

/// Against that server. `words` are split at spaces.
fn kubectl(cluster: &Cluster, server: &str, words: &str) -> Outcome {
    let head = ["exec", &format!("test/{server}"), "--", "kubectl", "--request-timeout=20s"];
    cluster.dev(&Vec::from_iter(head.into_iter().chain(words.split(' '))))
}
