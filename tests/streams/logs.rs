use super::{TRANSPORTS, shell, start};
use crate::support::{Cluster, eventually};

#[test]
fn each_option_selects_its_part() {
    let cluster = Cluster::with_busybox();
    start(&cluster, "talk", &[], "echo early; sleep 2; printf '%040000d\\n' 0; echo late; sleep 9999");
    let logs = |options: &str| cluster.kubectl(&format!("logs talk {options}"));
    eventually("it has spoken", || logs("").ends_with("late").then_some(()));
    let later = format!("{}\nlate", "0".repeat(40_000));
    assert!(logs("") == format!("early\n{later}") && logs("--tail=2") == later);
    assert_eq!([logs("--tail=0"), logs("--limit-bytes=3 --follow")], ["", "ear"]);
    let stamped = logs("--timestamps");
    let stamps: Vec<_> = stamped.lines().map(|line| line.split_once(' ').unwrap().0).collect();
    assert_eq!(stamps.len(), 3);
    assert!(logs(&format!("--since-time={}", stamps[1])) == later && logs("--since=1h").starts_with("early"));
    eventually("all is old", || logs("--since=1s").is_empty().then_some(()));
    cluster.try_kubectl("logs talk --previous", "").fails_with(&["previous terminated container"]);
    cluster.request("GET", "/api/v1/namespaces/default/pods/talk/log?tailLines=-1").send().expect(400);
}

#[test]
fn no_line_is_lost_to_rotation() {
    let cluster = Cluster::with_busybox();
    // About 25 MiB, which fills two files and starts a third.
    let script = "echo 0; until [ -e /tmp/go ]; do sleep .1; done; seq 25000 | awk '{printf \"%s %1000s\\n\", $1, 1}'";
    start(&cluster, "flood", &["--restart=Never"], script);
    let numbers = |script: &str| {
        let output = shell(&cluster, TRANSPORTS[0], &format!("{script} | cut -d' ' -f1"), b"").ok();
        output.lines().map(|line| line.parse().unwrap()).collect::<Vec<u32>>()
    };
    let followed = numbers("kubectl logs -f flood | (read -r first; kubectl exec flood -- touch /tmp/go || :; cat)");
    assert!(followed.into_iter().eq(1..=25_000));
    assert!(numbers("kubectl logs flood").into_iter().eq(0..=25_000));
    assert!(numbers("kubectl logs flood --tail=20000").into_iter().eq(5001..=25_000));
    cluster.kubectl("wait --for=jsonpath={.status.phase}=Succeeded pod/flood --timeout=100s");
    cluster.try_kubectl("logs flood --previous", "").fails_with(&["previous terminated container"]);

    start(&cluster, "busy", &[], "while :; do echo 1; usleep 100; done");
    eventually("it has spoken", || numbers("kubectl logs busy --tail=1").pop());
    assert!((0..10).all(|_| numbers("kubectl logs busy --tail=1") == [1]));
}
