use serde_json::json;

use crate::support::Cluster;
use crate::support::network::answers;
use crate::support::pods::start;

#[test]
fn a_guaranteed_container_has_its_cpu_to_itself() {
    let cluster = Cluster::with_kubelet(&["cpu-manager-policy=static", "reserved-cpus=0"]);
    let cpus_of = |pod: &str| cluster.shell(pod, "grep Cpus_allowed_list /proc/1/status | cut -f2").ok();
    let may_use = |pod: &str, cpu: &str| cluster.shell(pod, &format!("taskset -c {cpu} true")).code == 0;
    start(&cluster, "shared", json!({}), json!({}));
    let all = cpus_of("shared");
    start(&cluster, "pinned", json!({"resources": {"limits": {"cpu": 1, "memory": "64Mi"}}}), json!({}));
    let own = cpus_of("pinned");
    assert!(own.parse::<u32>().unwrap() > 0 && !may_use("pinned", "0"));
    answers("false", || may_use("shared", &own).to_string());

    cluster.dev(&["restart", Cluster::NAME, "--kill"]).ok();
    start(&cluster, "later", json!({}), json!({}));
    assert!(cpus_of("pinned") == own && !may_use("later", &own));
    cluster.kubectl("delete pod pinned");
    answers(&all, || cpus_of("shared"));
}
