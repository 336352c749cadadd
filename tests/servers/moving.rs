use super::start_etcd;
use crate::care::Server;

#[test]
fn a_cluster_moves_to_etcd_and_back_with_its_uids_and_rising_revisions() {
    let mut server = Server::started("secrets-encryption: true");
    server.kubectl("create secret generic kept --from-literal=key=value");
    let kept = |server: &Server| server.kubectl("get secret kept -o jsonpath={.metadata.uid},{.data.key}");
    let (before, mut highest) = (kept(&server), 0);
    let datastore = start_etcd(&server.network, "etcd", 1, "").replace("--datastore-endpoint=", "datastore-endpoint: ");

    for (step, setting) in [&datastore, "", &datastore].into_iter().enumerate() {
        let made = server.kubectl(&format!("create configmap step-{step} -o jsonpath={{.metadata.resourceVersion}}"));
        assert!(made.parse::<u64>().unwrap() > std::mem::replace(&mut highest, made.parse().unwrap()));
        let snapshot = server.coracle("snapshot save").ok();
        server.stop();
        server.write("config.yaml.d/10-store.yaml", setting);
        if step < 2 {
            server.coracle("server").fails_with(&["coracle snapshot restore"]);
        }
        server.coracle(&format!("snapshot restore {snapshot}")).ok();
        server.start(&[]);
        assert_eq!(kept(&server), before);
        let revision = server.kubectl(&format!("get configmap step-{step} -o jsonpath={{.metadata.resourceVersion}}"));
        assert!(revision.parse::<u64>().unwrap() >= highest);
    }
}
