use std::time::Duration;

use super::*;

const SEED: u64 = 0x5eed_c0ac;
const RESTARTS: usize = 10;

/// Work is started or changed before each restart, which then falls somewhere in its first second.
#[test]
fn restarts_at_random_moments_lose_no_work_and_count_no_pod_twice() {
    let cluster = Cluster::with_busybox();
    let mut state = SEED;
    let mut random = |below: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (state >> 33) % below
    };
    workload(&cluster, "Deployment", "web", json!({"replicas": 3}));
    workload(&cluster, "StatefulSet", "db", json!({"replicas": 2, "podManagementPolicy": "Parallel"}));
    workload(&cluster, "DaemonSet", "agent", json!({}));
    for round in 0..RESTARTS {
        if round % 2 == 0 {
            let mode = ["NonIndexed", "Indexed"][round / 2 % 2];
            job(
                &cluster,
                &format!("job{round}"),
                "true",
                json!({"completions": 4, "parallelism": 2, "completionMode": mode}),
            );
        } else {
            cluster.kubectl(&format!("set env deployment/web statefulset/db daemonset/agent ROUND={round}"));
        }
        std::thread::sleep(Duration::from_millis(random(1000)));
        cluster.dev(&["restart", Cluster::NAME, "--kill"][..2 + random(3).min(1) as usize]).ok();
    }

    cluster.kubectl("wait --for=condition=Complete jobs --all --timeout=110s");
    for job in cluster.get("jobs")["items"].as_array().unwrap() {
        let (name, status) = (job["metadata"]["name"].as_str().unwrap(), &job["status"]);
        let phases = read(&cluster, &format!("pods -l job-name={name}"), "{.items[*].status.phase}");
        let counted = ["succeeded", "failed"].map(|field| status[field].as_u64().unwrap_or(0) as usize);
        assert_eq!(counted, ["Succeeded", "Failed"].map(|phase| phases.matches(phase).count()), "{name}: {status}");
        assert_eq!((counted[0], phases.split(' ').count()), (4, counted[0] + counted[1]), "{name}: {phases}");
    }
    let rounds = vec![(RESTARTS - 1).to_string(); 6].join(" ");
    expect(&cluster, "pods -l !job-name", "{.items[*].spec.containers[0].env[0].value}", &rounds);
    for what in ["deployment/web", "statefulset/db", "daemonset/agent"] {
        cluster.kubectl(&format!("rollout status {what}"));
    }
    assert_eq!(read(&cluster, "pods", "{.items[*].metadata.finalizers}"), "");
}
