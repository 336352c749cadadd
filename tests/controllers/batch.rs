use super::*;

#[test]
fn an_indexed_job_reports_each_index_and_expires() {
    let cluster = Cluster::with_busybox();
    let spec = json!({"completionMode": "Indexed", "completions": 4, "parallelism": 2, "backoffLimitPerIndex": 0, "suspend": true});
    job(&cluster, "work", "test $JOB_COMPLETION_INDEX != 2", spec);
    cluster.kubectl("wait --for=condition=Suspended job/work");
    assert_eq!(cluster.kubectl("get pods -o name"), "");
    cluster.kubectl(r#"patch job work -p {"spec":{"suspend":false}}"#);
    cluster.kubectl("wait --for=condition=Failed job/work --timeout=100s");
    assert_eq!(
        read(&cluster, "job work", "{.status['completedIndexes','failedIndexes','succeeded','failed']}"),
        "0,1,3 2 3 1"
    );
    cluster.kubectl(r#"patch job work -p {"spec":{"ttlSecondsAfterFinished":0}}"#);
    expect(&cluster, "jobs,pods", "{.items[*].metadata.name}", "");
}

#[test]
fn the_replacement_policy_decides_whether_a_terminating_pod_is_waited_for() {
    let cluster = Cluster::with_busybox();
    let slow_to_stop = "until [ -e /tmp/stop ]; do sleep 0.2; done; exit 1";
    let policies = [("eager", "TerminatingOrFailed", "1/1"), ("patient", "Failed", "/1")];
    let counts = "{.status.active}/{.status.terminating}";
    for (name, policy, _) in policies {
        job(&cluster, name, slow_to_stop, json!({"podReplacementPolicy": policy}));
        expect(&cluster, &format!("job {name}"), "{.status.ready}", "1");
    }
    let first = read(&cluster, "pods", "{.items[*].metadata.name}");
    cluster.kubectl("delete pods --all --grace-period=600 --wait=false");
    for (name, _, expected) in policies {
        expect(&cluster, &format!("job {name}"), counts, expected);
    }
    first.split(' ').for_each(|pod| drop(cluster.shell(pod, "touch /tmp/stop")));
    for (name, ..) in policies {
        expect(&cluster, &format!("job {name}"), counts, "1/0");
    }
    let metrics = cluster.kubectl("get --raw /metrics");
    for (reason, count) in [("new", 2), ("recreate_failed", 1), ("recreate_terminating_or_failed", 1)] {
        let line =
            format!("job_controller_job_pods_creation_total{{reason=\"{reason}\",status=\"succeeded\"}} {count}");
        assert!(metrics.contains(&line), "{line} in {metrics}");
    }
}

#[test]
fn a_cron_job_makes_up_for_only_the_last_of_years_of_runs() {
    let cluster = without_kubelet();
    cluster.kubectl("create cronjob yearly --image=busybox:test --schedule=@yearly");
    cluster.kubectl(r#"patch cronjob yearly -p {"spec":{"timeZone":"Asia/Kathmandu"}}"#);
    cluster.kubectl(
        r#"patch cronjob yearly --subresource=status -p {"status":{"lastScheduleTime":"2001-01-01T00:00:00Z"}}"#,
    );
    expect(&cluster, "cronjob yearly", "{.status.active[*].kind}", "Job");
    assert!(read(&cluster, "cronjob yearly", "{.status.lastScheduleTime}").ends_with("-12-31T18:15:00Z"));
    expect(&cluster, "jobs,pods", "{.items[*].kind}", "Job Pod");
    cluster.kubectl("delete cronjob yearly");
    expect(&cluster, "jobs,pods", "{.items[*].kind}", "");
}
