use super::{TOKEN, add_server, etcdctl, kubectl, member_url, start_etcd};
use crate::support::{Cluster, eventually};

const NO_NODE: &str = "--disable-agent";

#[test]
fn an_etcd_that_is_absent_or_too_old_is_named() {
    let cluster = Cluster::api_only();
    let absent = format!("--datastore-endpoint={}", member_url(0));
    add_server(&cluster, "one", &[&absent, NO_NODE]).fails_with(&["--datastore-endpoint", &member_url(0), "refused"]);
    let old = start_etcd(&cluster, "etcd-3.4", 1, "");
    add_server(&cluster, "one", &[&old, NO_NODE]).fails_with(&["etcd 3.4", "too old"]);
    add_server(&cluster, "one", &["--datastore-endpoint=postgres://db/k"]).fails_with(&["etcd is the only"]);
}

#[test]
fn a_server_with_another_token_or_other_ranges_is_turned_away() {
    let cluster = Cluster::api_only();
    let datastore = start_etcd(&cluster, "etcd", 1, "");
    add_server(&cluster, "one", &[&datastore, TOKEN, NO_NODE]).ok();
    add_server(&cluster, "two", &[&datastore, "--token=guess", NO_NODE]).fails_with(&["token"]);
    add_server(&cluster, "two", &[&datastore, TOKEN, NO_NODE, "--service-cidr=10.99.0.0/16"])
        .fails_with(&["--service-cidr=10.43.0.0/16", "10.99.0.0/16"]);
    add_server(&cluster, "two", &[&datastore, TOKEN, NO_NODE]).ok();
}

#[test]
fn a_full_etcd_is_named_and_writes_go_on_once_it_has_room() {
    let cluster = Cluster::api_only();
    let datastore = start_etcd(&cluster, "etcd", 1, "--quota-backend-bytes=4000000");
    add_server(&cluster, "one", &[&datastore, TOKEN, NO_NODE]).ok();
    std::fs::write(cluster.scratch("big"), "x".repeat(900_000)).unwrap();
    let fill = |index| {
        kubectl(
            &cluster,
            "one",
            &format!("create configmap c{index} --from-file=k={}", cluster.scratch("big").display()),
        )
    };
    (0..30).map(fill).find(|outcome| outcome.code != 0).unwrap().fails_with(&["etcd is full", "alarm disarm"]);
    kubectl(&cluster, "one", "get configmap c0").ok();

    cluster.on_node("pkill -KILL -x etcd; while pgrep -x etcd; do sleep 0.1; done");
    start_etcd_with_room(&cluster);
    eventually("a write succeeds", || (fill(99).code == 0).then_some(()));
}

fn start_etcd_with_room(cluster: &Cluster) {
    std::thread::scope(|scope| {
        // It counts as healthy only once the alarm is off.
        scope.spawn(|| start_etcd(cluster, "etcd", 1, ""));
        let disarm = format!("--endpoints={} alarm disarm", member_url(0));
        eventually("the alarm is off", || (etcdctl(cluster, &disarm).code == 0).then_some(()));
    });
}

#[test]
fn etcd_is_reached_over_mutual_tls() {
    let (cluster, port) = (Cluster::api_only(), "192.0.2.10:2379");
    let folder = cluster.scratch("tls").display().to_string();
    cluster.on_node(&format!(
        "mkdir {folder}; cd {folder}
        make() {{ name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=$name -keyout $name.key -out $name.crt \"$@\" 2>/dev/null; }}
        make ca; make other
        make leaf -CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:192.0.2.10
        etcd --listen-client-urls=https://{port} --advertise-client-urls=https://{port} --client-cert-auth \
            --trusted-ca-file=ca.crt --cert-file=leaf.crt --key-file=leaf.key >log 2>&1 </dev/null &
        until grep -q 'serving client traffic' log; do sleep 0.1; done"
    ));
    let try_with = |authority: &str| {
        let flags = [
            format!("--datastore-endpoint=https://{port}"),
            format!("--datastore-cafile={folder}/{authority}.crt"),
            format!("--datastore-certfile={folder}/leaf.crt"),
            format!("--datastore-keyfile={folder}/leaf.key"),
        ];
        add_server(&cluster, "one", &Vec::from_iter(flags.iter().map(String::as_str).chain([NO_NODE])))
    };
    try_with("other").fails_with(&["--datastore-cafile"]);
    try_with("ca").ok();
    kubectl(&cluster, "one", "create configmap sent").ok();
}

#[test]
fn a_node_gets_no_certificate_for_what_only_another_server_is_called() {
    let cluster = Cluster::api_only();
    let datastore = start_etcd(&cluster, "etcd", 1, "");
    add_server(&cluster, "one", &[&datastore, TOKEN, NO_NODE]).ok();
    add_server(&cluster, "two", &[&datastore, TOKEN, NO_NODE, "--tls-san=edge"]).ok();
    let addresses = "get endpointslice kubernetes -o jsonpath={.endpoints[*].addresses[0]}";
    crate::support::network::answers("192.0.2.101 192.0.2.102", || kubectl(&cluster, "one", addresses).stdout);
    cluster.dev(&["add", "test/edge", "--", "--server=https://192.0.2.101:6443", TOKEN]).ok();
    let names = cluster.on_node(
        "openssl s_client -connect 192.0.2.103:10250 </dev/null 2>/dev/null | openssl x509 -noout -ext subjectAltName",
    );
    assert!(names.contains("192.0.2.103") && !names.contains("edge"), "{names}");
}
