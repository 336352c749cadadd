use serde_json::json;

use super::registry::{self, OPEN, WITH_TOKEN};
use super::{assert_runs, assert_store_is_empty, events_with, image_command, layered_image};
use crate::support::images::digest;
use crate::support::{CORACLE, Cluster, run};

#[test]
fn a_pod_pulls_with_its_own_secret() {
    let (cluster, image) = (Cluster::up(&[]), layered_image());
    let _servers = (registry::open(&cluster, &image), registry::with_token(&cluster));
    let create_secret = |name: &str, server: &str, password: &str| {
        let login = format!("--docker-server={server} --docker-username=user --docker-password={password}");
        cluster.kubectl(&format!("create secret docker-registry {name} {login}"));
    };
    create_secret("for-another", "other.test", "secret");
    create_secret("wrong", WITH_TOKEN, "guess");
    create_secret("right", &format!("http://{WITH_TOKEN}/v2/"), "secret");
    let give_to_pods = |names: &[&str]| {
        let secrets: Vec<_> = names.iter().map(|name| json!({"name": name})).collect();
        cluster.kubectl(&format!("patch serviceaccount default -p {}", json!({"imagePullSecrets": secrets})));
    };

    give_to_pods(&["absent", "for-another", "wrong"]);
    cluster.kubectl(&format!("run refused --image={WITH_TOKEN}/app:1"));
    let events = events_with(&cluster, "Pod/refused", "401 Unauthorized");
    assert!(events.contains("FailedToRetrieveImagePullSecret") && !events.contains("guess"), "{events}");

    give_to_pods(&["wrong", "right"]);
    assert_runs(&cluster, "by-tag", &format!("{WITH_TOKEN}/app:1"));
    let pinned = format!("{WITH_TOKEN}/app@{}", digest(&image.index));
    assert_eq!(cluster.get("pod by-tag")["status"]["containerStatuses"][0]["imageID"], pinned);
    assert_runs(&cluster, "by-digest", &pinned);
    cluster.kubectl(&format!("run missing --image={WITH_TOKEN}/app:2"));
    events_with(&cluster, "Pod/missing", "manifest unknown");

    give_to_pods(&[]);
    cluster.kubectl(&format!("run always --image={WITH_TOKEN}/app:1 --image-pull-policy=Always"));
    events_with(&cluster, "Pod/always", "401 Unauthorized");
    cluster.kubectl(&format!("run never --image={OPEN}/app:1 --image-pull-policy=Never"));
    events_with(&cluster, "Pod/never", "not present with pull policy of Never");
}

#[test]
fn registries_yaml_is_read_at_each_pull() {
    let cluster = Cluster::unstarted();
    let configure = |text: &str| registry::write(&cluster, "registries.yaml", text);
    let file = configure("mirrors:\n  docker.io:\n    endpoints: []\n");
    cluster.dev(&["up", Cluster::NAME, "--offline", "--", "--private-registry", &file]).ok();
    cluster.kubectl("run typo --image=app:1");
    assert!(events_with(&cluster, "Pod/typo", "line 3").contains("endpoints"));

    // This certificate is its own authority, as most that people make for a registry are.
    let folder = cluster.scratch("registry");
    let request =
        "req -x509 -newkey rsa:2048 -nodes -subj /CN=registry -addext subjectAltName=IP:127.0.0.1 -keyout key -out crt";
    run(std::process::Command::new("openssl").args(request.split(' ')).current_dir(&folder), b"").ok();
    let (certificate, key) = (folder.join("crt"), folder.join("key"));
    let tls = json!({"certificate": certificate, "key": key, "clientcas": [certificate]});
    let private = json!({"auth": registry::password_check(&cluster), "http": {"tls": tls}});
    let _servers = (registry::open(&cluster, &layered_image()), registry::start(&cluster, "127.0.0.1:5443", private));

    let endpoints = ["http://127.0.0.1:1", "127.0.0.1:5443", &format!("http://{OPEN}")];
    configure(&json!({"mirrors": {"*": {"endpoint": endpoints}}}).to_string());
    cluster.kubectl("run nowhere --image=127.0.0.1:2/other:1");
    let events = events_with(&cluster, "Pod/nowhere", "Failed to pull");
    let failures: Vec<_> = events.lines().find(|line| line.contains("Failed to pull")).unwrap().split("; ").collect();
    let expected = [(":1/", "refused"), (":5443/", "certificate"), (OPEN, "404"), (":2/", "refused")];
    for (index, (place, cause)) in expected.into_iter().enumerate() {
        assert!(failures[index].contains(place) && failures[index].contains(cause), "{failures:#?}");
    }

    for (pod, mut tls) in
        [("verified", json!({"ca_file": certificate})), ("trusting", json!({"insecure_skip_verify": true}))]
    {
        (tls["cert_file"], tls["key_file"]) = (json!(certificate), json!(key));
        let mirror = json!({"endpoint": endpoints[..2], "rewrite": {"^[a-z]+/(.*)": "$1"}});
        let access = json!({"auth": {"username": "user", "password": "secret"}, "tls": tls});
        configure(&json!({"mirrors": {"docker.io": mirror}, "configs": {"127.0.0.1:5443": access}}).to_string());
        assert_runs(&cluster, pod, &format!("{pod}/app:1"));
    }
}

#[test]
fn a_pull_goes_through_the_proxy_and_resumes_what_breaks() {
    let cluster = Cluster::api_only();
    let _server = registry::open(&cluster, &layered_image());
    let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/images/flaky_proxy.py");
    let _proxy = registry::background(&cluster, "127.0.0.1:3128", &["python3", program, OPEN]);
    let file = registry::write(
        &cluster,
        "registries.yaml",
        "mirrors: {docker.io: {endpoint: ['http://far.test'], rewrite: {'.*': app}}}",
    );
    let mut command = cluster.command("env");
    command.args([
        "-i",
        "HTTP_PROXY=http://127.0.0.1:3128",
        CORACLE,
        "image",
        "pull",
        "app:1",
        "--private-registry",
        &file,
    ]);
    run(command.args(["--disable-default-registry-endpoint", "--data-dir"]).arg(cluster.folder().join("data")), b"")
        .ok();

    assert!(image_command(&cluster, &["list"]).ok().contains("docker.io/library/app:1"));
    let requests = std::fs::read_to_string(cluster.scratch("registry").join("requests")).unwrap();
    assert!(requests.lines().all(|line| line.contains("?ns=docker.io")), "{requests}");
    assert_eq!(requests.matches("bytes=").count(), 4, "{requests}");
}

#[test]
fn a_damaged_blob_stores_nothing() {
    let (cluster, image) = (Cluster::api_only(), layered_image());
    let _server = registry::open(&cluster, &image);
    let hex = digest(&image.blobs[2]).replace("sha256:", "");
    let mut damaged = image.blobs[2].clone();
    *damaged.last_mut().unwrap() ^= 1;
    std::fs::write(
        cluster.scratch("registry").join(format!("docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2])),
        damaged,
    )
    .unwrap();
    image_command(&cluster, &["pull", &format!("{OPEN}/app:1")]).fails_with(&["cannot pull", &hex]);
    assert_store_is_empty(&cluster);
}

/// Here the "host" is the network of an outer, offline cluster.
#[test]
fn a_dev_cluster_pulls_from_the_side_of_its_host() {
    let (host, cluster) = (Cluster::api_only(), Cluster::unstarted());
    let _server = registry::open(&host, &layered_image());
    let home = format!("CORACLE_DEV_HOME={}", cluster.folder().parent().unwrap().display());
    host.exec(&["env", &home, CORACLE, "dev", "up", Cluster::NAME], b"").ok();
    assert_runs(&cluster, "app", &format!("{OPEN}/app:1"));
}
