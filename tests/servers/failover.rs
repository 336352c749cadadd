use std::collections::{BTreeMap, BTreeSet};
use std::process::Stdio;
use std::time::Instant;

use super::{TOKEN, add_server, etcdctl, kubectl, member_url, start_etcd};
use crate::support::network::answers;
use crate::support::{Background, Cluster, eventually, images};

const SERVERS: [&str; 3] = ["one", "two", "three"];
const ADDRESSES: [&str; 3] = ["192.0.2.101", "192.0.2.102", "192.0.2.103"];

fn leader(cluster: &Cluster, asked: &str) -> usize {
    let holder =
        kubectl(cluster, asked, "get lease -n kube-system coracle-leader -o jsonpath={.spec.holderIdentity}").ok();
    SERVERS.iter().position(|name| holder.starts_with(name)).unwrap()
}

fn endpoints(cluster: &Cluster, asked: &str) -> String {
    kubectl(cluster, asked, "get endpointslice kubernetes -o jsonpath={.endpoints[*].addresses[0]}").stdout
}

/// Waits until controllers and scheduler have placed a new pod on an agent, and then until it runs and can be reached.
fn rolls_out(cluster: &Cluster, asked: &str, name: &str, fault: Instant) {
    let create = format!("create deployment {name} --image={}", images::BUSYBOX);
    let exists = || kubectl(cluster, asked, &format!("get deployment {name}")).code == 0;
    eventually("a write succeeds", || (kubectl(cluster, asked, &create).code == 0 || exists()).then_some(()));
    let node =
        || kubectl(cluster, asked, &format!("get pods -l app={name} -o jsonpath={{.items[0].spec.nodeName}}")).stdout;
    eventually("the pod is placed", || node().starts_with("agent").then_some(()));
    eprintln!("{name}: placed {:.1?} after the fault", fault.elapsed());
    answers("hello\n", || kubectl(cluster, asked, &format!("exec deployment/{name} -- echo hello")).stdout);
}

#[test]
fn nothing_is_lost_when_the_leader_dies_an_etcd_member_dies_and_a_server_is_cut_off() {
    let cluster = Cluster::api_only();
    let datastore = start_etcd(&cluster, "etcd", 3, "");
    for name in SERVERS {
        add_server(&cluster, name, &[&datastore, TOKEN, "--node-taint=servers=only:NoSchedule"]).ok();
    }
    for name in ["test/agent-1", "test/agent-2"] {
        cluster.dev(&["add", name, "--", "--server=https://192.0.2.101:6443", TOKEN]).ok();
    }
    cluster.import(&images::docker_archive(images::BUSYBOX, &[images::busybox_layer()])).ok();
    answers(&ADDRESSES.join(" "), || endpoints(&cluster, "two"));
    let known = |agent| std::fs::read_to_string(cluster.machine_folder(agent).join("data/agent/joined.json")).unwrap();
    eventually("the agents know all servers", || {
        ["agent-1", "agent-2"].iter().all(|it| known(it).contains(ADDRESSES[2])).then_some(())
    });

    let kubeconfig = format!("KUBECONFIG={}", cluster.machine_folder("two").join("kubeconfig").display());
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers/steady.py");
    let mut command = cluster.command("env");
    command.args([&kubeconfig, "python3", script, ADDRESSES[1]]).args(ADDRESSES);
    let mut load = Background(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap());
    rolls_out(&cluster, "three", "calm", Instant::now());

    assert_eq!(leader(&cluster, "two"), 0);
    cluster.cut_power("one");
    rolls_out(&cluster, "two", "leader-killed", Instant::now());
    answers(&ADDRESSES[1..].join(" "), || endpoints(&cluster, "three"));
    cluster.dev(&["start", "test/one"]).ok();

    // Every server began with the first member.
    cluster.on_node("pkill -KILL -f 'etcd --name=m[0]'");
    rolls_out(&cluster, "one", "member-killed", Instant::now());

    let cut = leader(&cluster, "two");
    cluster.on_machine(
        SERVERS[cut],
        "nft 'table inet cut { chain in { type filter hook prerouting priority -500; iif eth0 drop; }; }'",
    );
    let other = SERVERS[(cut + 1) % 3];
    rolls_out(&cluster, other, "leader-cut-off", Instant::now());
    kubectl(&cluster, SERVERS[cut], "create configmap alone").fails_with(&["etcd"]);
    let log = std::fs::read_to_string(cluster.machine_folder(SERVERS[cut]).join("log")).unwrap();
    assert!(log.contains("lost the lead"), "{log}");
    cluster.on_machine(SERVERS[cut], "nft delete table inet cut");
    answers(&ADDRESSES.join(" "), || endpoints(&cluster, SERVERS[cut]));

    drop(load.0.stdin.take());
    let seen: BTreeMap<String, Vec<String>> = serde_json::from_reader(load.0.stdout.take().unwrap()).unwrap();
    let stored = BTreeSet::from_iter(&seen["stored"]);
    assert!(ADDRESSES.iter().all(|address| seen["acknowledged"].iter().any(|it| it.starts_with(address))));
    assert_eq!(seen["acknowledged"].iter().find(|write| !stored.contains(write)), None);
    assert_eq!(seen["watched"], seen["stored"]);
    eprintln!("{} writes were acknowledged, {} stored", seen["acknowledged"].len(), stored.len());
}

#[test]
fn two_servers_share_their_authorities_in_secret_and_hand_out_nothing_twice() {
    let cluster = Cluster::api_only();
    let datastore = start_etcd(&cluster, "etcd", 1, "");
    let narrow = ["--service-cidr=10.43.0.0/27", "--service-node-port-range=30000-30019"];
    SERVERS[..2]
        .iter()
        .for_each(|name| _ = add_server(&cluster, name, &[&datastore, TOKEN, narrow[0], narrow[1]]).ok());
    assert!(
        !etcdctl(&cluster, &format!("--endpoints={} get /coracle/shared", member_url(0))).ok().contains("client-ca")
    );

    std::thread::scope(|scope| {
        for server in &SERVERS[..2] {
            let cluster = &cluster;
            let create =
                move |index| kubectl(cluster, server, &format!("create service nodeport {server}-{index} --tcp=80"));
            scope.spawn(move || {
                (0..10).for_each(|index| eventually("it is made", || (create(index).code == 0).then_some(())))
            });
        }
    });
    for (field, count) in [("clusterIP", 21), ("ports[0].nodePort", 20)] {
        let all = kubectl(&cluster, "one", &format!("get services -o jsonpath={{.items[*].spec.{field}}}")).ok();
        assert_eq!(BTreeSet::from_iter(all.split(' ')).len(), count, "{all}");
    }
    kubectl(&cluster, "two", "delete service one-0").ok();
    kubectl(&cluster, "one", "create service nodeport last --tcp=80").ok();

    kubectl(&cluster, "two", "create ingress web --rule=/*=last:80").ok();
    let published =
        || kubectl(&cluster, "two", "get ingress web -o jsonpath={.status.loadBalancer.ingress[*].ip}").stdout;
    answers(&ADDRESSES[..2].join(" "), published);
    cluster.dev(&["stop", "test/one"]).ok();
    answers(ADDRESSES[1], published);
    assert_eq!(leader(&cluster, "two"), 1);
}
