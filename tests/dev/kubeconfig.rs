//! The cluster's entries in the user's own kubeconfig.

use crate::support::{Cluster, Person};

/// With a BOM, CRLF, and texts that YAML would take for other things were they not quoted.
const OTHERS: &str = "\u{feff}apiVersion: v1\r\nkind: Config\r\ncurrent-context: \"007\"\r\n\
    clusters: [{name: \"no\", cluster: {server: \"https://192.0.2.1\", certificate-authority: ca.crt}}]\r\n\
    contexts: [{name: \"007\", context: {cluster: \"no\", user: \"1e3\", namespace: \"0x1f\"}}]\r\n\
    users: [{name: \"1e3\", user: {exec: {apiVersion: v1, command: login, args: [\"on\", \"a: b\", \"1_000\", \"\", \"y\"]}}}]\r\n";

#[test]
fn merged_entries_work_and_go_at_down_leaving_the_others_as_they_were() {
    let cluster = Cluster::of(Person::WithOneId);
    let shell = |script: &str| cluster.host().shell(script);
    std::fs::write(cluster.scratch("others"), OTHERS).unwrap();
    shell("mkdir .kube; install -m 640 scratch.others real; ln -s ../real .kube/config").ok();
    let before = shell("kubectl config view --raw").ok();

    shell("coracle dev up test --no-node --merge-kubeconfig; kubectl create namespace mine").ok();
    shell("kubectl config set-context --current --namespace mine; coracle dev kubeconfig test --merge").ok();
    assert_eq!(shell("kubectl config view --minify -o 'jsonpath={..namespace}'").ok(), "mine");
    shell("coracle dev up other --api-only; coracle dev kubeconfig other --merge").ok();
    shell("kubectl get namespace mine").fails_with(&["not found"]);
    shell("coracle dev down other; kubectl get namespace mine; coracle dev down test").ok();
    assert_eq!(shell("kubectl config view --raw").ok(), before);
    assert_eq!(shell("stat -c %F .kube/config; stat -c %a real; ls .kube/*.lock || true").ok(), "symbolic link\n640");
}

#[test]
fn clusters_that_come_up_at_once_all_reach_a_new_file() {
    let cluster = Cluster::of(Person::WithOneId);
    let shell = |script: &str| cluster.host().shell(&format!("export KUBECONFIG=$HOME/new/config; {script}")).ok();
    shell("seq 4 | xargs -P4 -I% coracle dev up c% --api-only --merge-kubeconfig");
    assert_eq!(shell("kubectl config get-contexts -o name | xargs"), "coracle-c1 coracle-c2 coracle-c3 coracle-c4");
    assert_eq!(shell("stat -c %a new/config"), "600");
    shell("seq 4 | xargs -P4 -I% coracle dev down c%");
    assert_eq!(shell("grep -c coracle new/config || true"), "0");
}

#[test]
fn a_file_that_is_damaged_or_has_the_name_already_is_left_alone() {
    let cluster = Cluster::of(Person::Root);
    let (shell, file) = (|script: &str| cluster.host().shell(script), cluster.host().home.join(".kube/config"));
    shell("mkdir .kube; coracle dev up test --api-only").ok();
    for (content, complaint) in [
        ("clusters: [", "repair it"),
        ("clusters: 3", "no kubeconfig"),
        ("kind: Config\n---\nkind: Config\n", "repair it"),
        ("users: [{name: coracle-test, user: {token: mine}}]", "kubectl config delete-user coracle-test"),
    ] {
        std::fs::write(&file, content).unwrap();
        shell("coracle dev kubeconfig test --merge").fails_with(&["unchanged", complaint]);
        assert_eq!(std::fs::read_to_string(&file).unwrap(), content);
    }
    shell("rm .kube/config; coracle dev kubeconfig test --merge; echo '[' > .kube/config").ok();
    assert!(shell("coracle dev down test").stderr.contains("out of date") && !cluster.folder().exists());
}
