//! Folders of the host at other places on the node.

use serde_json::json;

use crate::support::{Cluster, Person, pods};

fn check_volumes(person: Person) {
    let cluster = Cluster::of(person);
    let (host, places) = (cluster.host(), ["/coracle-test/work", "/usr/share/coracle-test"]);
    host.shell("mkdir work shared; echo from-host > shared/file; echo alone > note").ok();
    let volumes = [format!("work:{}", places[0]), format!("./shared:{}:ro", places[1]), "note:/opt/note".into()];
    cluster.start_with_busybox(&volumes.iter().flat_map(|volume| ["--volume", volume]).collect::<Vec<_>>());
    let named = [("work", places[0]), ("shared", places[1]), ("note", "/opt/note")];
    let mounts = named.map(|(name, _)| json!({"name": name, "mountPath": format!("/{name}")}));
    let sources = named.map(|(name, path)| json!({"name": name, "hostPath": {"path": path}}));
    pods::start(&cluster, "user", json!({"volumeMounts": mounts}), json!({"volumes": sources}));

    assert_eq!(cluster.shell("user", "cat /shared/file /note; echo from-pod > /work/file").ok(), "from-host\nalone");
    cluster.shell("user", "touch /shared/new").fails_with(&["Read-only file system"]);
    host.shell("test ! -e /coracle-test -a ! -e /usr/share/coracle-test -a ! -e /opt/note").ok();
    host.shell("coracle dev stop test; cd /; coracle dev start test").ok();
    crate::support::network::answers("from-pod", || cluster.shell("user", "cat /work/file").stdout.trim().into());
    cluster.dev(&["down", Cluster::NAME]).ok();
    assert_eq!(host.shell("cat work/file shared/file").ok(), "from-pod\nfrom-host");
}

#[test]
fn a_folder_appears_on_the_node_and_not_on_the_host() {
    check_volumes(Person::Root);
}

#[test]
fn volumes_work_without_root() {
    check_volumes(Person::WithSubordinateIds);
}

#[test]
fn a_volume_that_cannot_work_is_refused() {
    let cluster = Cluster::unstarted();
    let up = |volume: &str| cluster.dev(&["up", Cluster::NAME, "--offline", "-v", volume]);
    let folder = cluster.scratch("source");
    up(&format!("{}:/data", folder.display())).fails_with(&["must exist"]);
    std::fs::create_dir(&folder).unwrap();
    for (rest, complaint) in [
        ("data", "absolute"),
        ("/data:rx", "SRC:DEST:ro"),
        ("/", "which the node needs"),
        ("/proc/data", "which the node needs"),
        ("/etc/passwd", "is a folder and the other is not"),
        ("/etc/passwd/data", "cannot mount a volume"),
    ] {
        up(&format!("{}:{rest}", folder.display())).fails_with(&[complaint]);
    }
    assert!(!cluster.folder().exists());
}
