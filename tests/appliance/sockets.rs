use crate::support::network::{answers, cluster_with, curl, servers, service};
use crate::support::{Cluster, eventually};

const SOCKETS: &str = "ss -Hlntue '( sport = 80 or sport = 443 or sport = 10053 )' | grep -o 'ino:[0-9]*' | sort";

#[test]
fn dns_and_the_ingress_answer_those_who_came_while_the_server_was_down() {
    let cluster = cluster_with(&[]);
    servers(&cluster, &["web"]);
    let address = service(&cluster, "web", serde_json::json!({}))["clusterIP"].take();
    cluster.kubectl("create ingress web --rule=/*=web:80");
    answers("web", || cluster.on_node(&curl(Cluster::NODE_ADDRESS)));
    let sockets = cluster.on_node(SOCKETS);

    // Each asks only once, and the holder waits a second before it starts the server again.
    let replies = cluster.on_node(
        r#"server=$(pgrep -f '^[^ ]*coracle server '); kill -9 $server
        while [ -e /proc/$server ]; do sleep 0.01; done
        dig +short +tries=1 +time=100 @10.43.0.10 web.default.svc.cluster.local &
        dig +short +tries=1 +time=100 +tcp @10.43.0.10 web.default.svc.cluster.local &
        page=$(curl -sS --noproxy '*' http://127.0.0.1/); wait; echo $page"#,
    );
    assert_eq!(replies, format!("{0}\n{0}\nweb", address.as_str().unwrap()));
    cluster.dev(&["restart", Cluster::NAME]).ok();
    assert_eq!((sockets.lines().count(), cluster.on_node(SOCKETS)), (4, sockets.clone()));

    cluster.kubectl("delete ingress web");
    eventually("the ports are given up", || (cluster.on_node(SOCKETS).lines().count() == 2).then_some(()));
    cluster.on_node("busybox httpd -p 80 >/dev/null 2>&1");
}
