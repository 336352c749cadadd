use super::{TRANSPORTS, shell, start};
use crate::support::{Cluster, eventually};

#[test]
fn exec_and_cp_work_over_websocket_and_spdy() {
    let cluster = Cluster::with_busybox();
    start(&cluster, "box", &[], "sleep 9999");
    for (transport, protocol) in TRANSPORTS.into_iter().zip(["v5.channel.k8s.io", "SPDY/3.1"]) {
        let run = |script: &str| shell(&cluster, transport, script, b"");
        let outcome = run("kubectl -v=8 exec box -- sh -c 'echo out; echo problem >&2; exit 42'");
        assert_eq!((outcome.code, outcome.stdout.as_str()), (42, "out\n"));
        assert!(outcome.stderr.contains("problem\n") && outcome.stderr.contains(protocol), "{}", outcome.stderr);
        assert!(!outcome.stderr.contains("fallback"), "{}", outcome.stderr);
        run("kubectl cp /bin/busybox box:/tmp/copy; kubectl cp box:/tmp/copy copy; cmp /bin/busybox copy; rm copy")
            .ok();
        run("kubectl exec box -- no-such-program").fails_with(&["no-such-program", "not found"]);

        // The process asks for the second size, so the first has surely arrived by then.
        let inside = "until stty size | grep 33.111; do sleep .1; done; touch /tmp/seen; until stty size | grep 44.122; do sleep .1; done";
        let resize = "(until kubectl exec box -- rm /tmp/seen; do sleep .1; done; stty rows 44 cols 122 </dev/tty) &";
        let script = format!("stty rows 33 cols 111; {resize} kubectl exec -it box -- sh -c '{inside}'");
        std::fs::write(cluster.scratch("resize"), script).unwrap();
        let output = run("mkfifo keys; script -qec 'sh scratch.resize' /dev/null <>keys; rm keys").ok();
        assert!(output.contains("33 111") && output.contains("44 122"), "{output}");
    }
}

#[test]
fn attach_feeds_the_main_process_and_leaves_it_running() {
    let cluster = Cluster::with_busybox();
    let keep_input = r#"--overrides=[{"op":"remove","path":"/spec/containers/0/stdinOnce"}]"#;
    start(
        &cluster,
        "echo",
        &["--stdin", "--attach=false", "--restart=Never", "--override-type=json", keep_input],
        "cat",
    );
    for (index, transport) in TRANSPORTS.into_iter().enumerate() {
        // Each input ends at once, so the detach races with its delivery.
        let attach_often = format!("for i in $(seq 8); do echo {index}.$i | kubectl attach -i echo; done");
        shell(&cluster, transport, &attach_often, b"").ok();
        let has_all = |log: String| (1..=8).all(|line| log.contains(&format!("{index}.{line}")));
        eventually("every line has arrived", || has_all(cluster.kubectl("logs echo")).then_some(()));

        let run = format!("kubectl run --rm --restart=Never --image=busybox:test run-{index}");
        let filtered = shell(&cluster, transport, &format!("{run} -i -- sh -c 'tr a-z A-Z; exit 7'"), b"quiet\n");
        assert!(filtered.code == 7 && filtered.stdout.contains("QUIET"), "{filtered:?}");
        let typed = format!(
            "mkfifo keys; exec 3<>keys; echo 'echo $((6*7)) $(tty); exit' >&3; script -qec '{run} -it -- sh' /dev/null <&3; rm keys"
        );
        assert!(shell(&cluster, transport, &typed, b"").ok().contains("42 /dev/pts/0"));
    }
}

#[test]
fn every_websocket_protocol_is_spoken() {
    let cluster = Cluster::with_busybox();
    start(&cluster, "box", &[], "echo logged; exec nc -ll -p 7 -e cat");
    cluster.exec(&["python3", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients/channels.py")], b"").ok();
    let exec = "/api/v1/namespaces/default/pods/box/exec?command=true&stdout=true";
    assert!(
        cluster.request("POST", exec).send().expect(400)["message"].to_string().contains("Upgrade request required")
    );
}
