use std::io::{BufRead, BufReader};
use std::process::Stdio;

use super::{TRANSPORTS, shell, start};
use crate::support::{Background, Cluster, eventually};

/// Serves on port 80 of every address, and on port 81 of its loopback alone.
const WEB: &str = r#"mkdir -p /www/cgi-bin /www/folder; cd /www; cp /bin/busybox big; echo '<a href="/big">' > index.html
printf '#!/bin/sh\necho; echo $REQUEST_METHOD $QUERY_STRING $HTTP_AUTHORIZATION $(head -c ${CONTENT_LENGTH:-0})' > cgi-bin/echo
chmod +x cgi-bin/echo; httpd -p 127.0.0.1:81; httpd -f -p 80"#;

fn with_web_server() -> Cluster {
    let cluster = Cluster::with_busybox();
    start(&cluster, "web", &["--port=80"], WEB);
    eventually("it listens", || (cluster.shell("web", "wget -O- 127.0.0.1").code == 0).then_some(()));
    cluster
}

#[test]
fn port_forward_reaches_the_loopback_of_a_pod() {
    let cluster = with_web_server();
    for transport in TRANSPORTS {
        let mut command = cluster.command("env");
        command.args(transport).args("kubectl port-forward --address=127.0.0.1 web :81 :9".split(' '));
        let mut forward = Background(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        let mut lines = BufReader::new(forward.0.stdout.take().unwrap()).lines();
        let [open, closed] = [(); 2].map(|()| lines.next().unwrap().unwrap().split(' ').nth(2).unwrap().to_owned());
        let script = format!(
            "curl -fsS --noproxy '*' --parallel --parallel-immediate -o 'got#1' '{open}/big?[1-8]'
             for file in got?; do cmp $file /bin/busybox; done; rm got1 got8
             curl -fsS --noproxy '*' -d sent {open}/cgi-bin/echo; ! curl -s --noproxy '*' {closed}"
        );
        assert_eq!(shell(&cluster, transport, &script, b"").ok(), "POST sent");
        let complaint = std::io::read_to_string(forward.0.stderr.take().unwrap()).unwrap();
        assert!(complaint.contains("error forwarding port 9") && complaint.contains("refused"), "{complaint}");
    }
}

#[test]
fn pods_services_and_nodes_are_proxied() {
    let cluster = with_web_server();
    cluster.kubectl("create service clusterip web --tcp=8080:80");
    let send = |method: &str, path: &str| cluster.request(method, path).send();
    let in_default = |object: &str| format!("/api/v1/namespaces/default/{object}/proxy");
    assert!(
        send("GET", &(in_default("services/web:8080") + "/")).expect(503)["message"]
            .to_string()
            .contains("no endpoints")
    );
    cluster.kubectl("label pod web app=web");
    eventually("it is an endpoint", || {
        (send("GET", &(in_default("services/web:8080") + "/")).code == 200).then_some(())
    });

    let token = format!("Bearer {}", cluster.kubectl("create token default"));
    for root in ["pods/web", "pods/http:web:80", "services/web:8080", "services/web:8080-80"].map(in_default) {
        assert_eq!(send("GET", &format!("{root}/")).text().trim(), format!("<a href=\"{root}/big\">"));
        for (path, location) in [("", "/"), ("/folder", "/folder/")] {
            let headers = send("GET", &format!("{root}{path}")).headers;
            assert!(headers.contains(&format!("location: {root}{location}\r")), "{headers}");
        }
        let echo = || cluster.request("POST", &format!("{root}/cgi-bin/echo?a=%20")).body("text/plain", "sent");
        assert_eq!(echo().header("authorization", &token).send().text().trim(), "POST a=%20 sent");
        echo().anonymously().header("authorization", &token).send().expect(403);
    }
    send("GET", &(in_default("pods/web:81") + "/")).expect(503);
    assert_eq!(cluster.kubectl("get --raw /api/v1/nodes/test/proxy/healthz"), "ok");
    assert_eq!(cluster.kubectl("get --raw /api/v1/nodes/test:10250/proxy/healthz"), "ok");
    // The API server is there, and gets no credentials.
    send("GET", "/api/v1/nodes/https:test:6443/proxy/api").expect(401);
}
