//! Imports, and pulls from Debian's docker-registry.

use std::process::Stdio;

use base64::prelude::*;
use serde_json::{Value, json};

use crate::support::images::{self, busybox_layer, digest, gzip, tar};
use crate::support::{Background, CORACLE, Cluster, Outcome, eventually, run};

const REGISTRY: &str = "127.0.0.1:5000";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const INDEX: &str = "application/vnd.oci.image.index.v1+json";

/// An OCI image of three layers, each compressed in its own way; the last removes and hides files of the second.
struct Image {
    blobs: Vec<Vec<u8>>,
    manifests: [Vec<u8>; 2],
    index: Vec<u8>,
}

const INSPECT: &str = "cat /data/kept; ls /data /hidden";
const EXPECTED: &str = "second\n/data:\nkept\n\n/hidden:\nnew";

fn descriptor(media_type: &str, content: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": digest(content), "size": content.len()})
}

fn layered_image() -> Image {
    let second = tar(&[("data/kept", b"second\n"), ("data/removed", b""), ("hidden/old", b"")]);
    let layers =
        [busybox_layer(), second, tar(&[("data/.wh.removed", b""), ("hidden/.wh..wh..opq", b""), ("hidden/new", b"")])];
    let blobs = vec![
        gzip(&layers[0]),
        zstd::encode_all(&layers[1][..], 1).unwrap(),
        layers[2].clone(),
        images::config(&layers).to_string().into(),
    ];
    let described: Vec<_> = ["+gzip", "+zstd", ""]
        .iter()
        .zip(&blobs)
        .map(|(suffix, blob)| descriptor(&format!("application/vnd.oci.image.layer.v1.tar{suffix}"), blob))
        .collect();
    let config = descriptor("application/vnd.oci.image.config.v1+json", &blobs[3]);
    // The build for another machine comes first, and would fail if it were chosen.
    let manifests = [&described[..1], &described].map(|layers| {
        json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers}).to_string().into_bytes()
    });
    let entry = |(manifest, architecture): (&Vec<u8>, &str)| {
        let mut entry = descriptor(MANIFEST, manifest);
        entry["platform"] = json!({"os": "linux", "architecture": architecture});
        entry
    };
    let entries: Vec<_> = manifests.iter().zip(["s390x", images::architecture()]).map(entry).collect();
    Image {
        index: json!({"schemaVersion": 2, "mediaType": INDEX, "manifests": entries}).to_string().into(),
        blobs,
        manifests,
    }
}

fn oci_archive(image: &Image, name: &str) -> Vec<u8> {
    let mut entry = descriptor(INDEX, &image.index);
    entry["annotations"] = json!({"io.containerd.image.name": name});
    let index = json!({"schemaVersion": 2, "manifests": [entry]}).to_string();
    let blobs = image.blobs.iter().chain(&image.manifests).chain([&image.index]);
    let named: Vec<_> = blobs.map(|blob| (format!("blobs/{}", digest(blob).replace(':', "/")), &blob[..])).collect();
    tar(&named
        .iter()
        .map(|(name, blob)| (name.as_str(), *blob))
        .chain([("index.json", index.as_bytes())])
        .collect::<Vec<_>>())
}

/// A registry that wants a bearer token, and the server that hands one to anybody. The image is `app:1`.
fn serve(cluster: &Cluster, image: &Image) -> [Background; 2] {
    let signer = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let certificate = rcgen::CertificateParams::default().self_signed(&signer).unwrap();
    let part = |value: Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    let header = part(json!({"typ": "JWT", "alg": "ES256", "x5c": [BASE64_STANDARD.encode(certificate.der())]}));
    let access = json!([{"type": "repository", "name": "app", "actions": ["pull", "push"]}]);
    let signed =
        format!("{header}.{}", part(json!({"iss": "issuer", "aud": "registry", "exp": u32::MAX, "access": access})));
    let (algorithm, random) = (&ring::signature::ECDSA_P256_SHA256_FIXED_SIGNING, ring::rand::SystemRandom::new());
    let key = ring::signature::EcdsaKeyPair::from_pkcs8(algorithm, &signer.serialize_der(), &random).unwrap();
    let token = format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(key.sign(&random, signed.as_bytes()).unwrap()));

    let folder = cluster.scratch("registry");
    let auth = json!({"realm": "http://127.0.0.1:5001/token", "service": "registry", "issuer": "issuer", "rootcertbundle": folder.join("issuer.crt")});
    let config = json!({"version": 0.1, "storage": {"filesystem": {"rootdirectory": folder}}, "http": {"addr": REGISTRY}, "auth": {"token": auth}});
    std::fs::create_dir(&folder).unwrap();
    for (name, content) in [
        ("token", json!({"token": token}).to_string()),
        ("issuer.crt", certificate.pem()),
        ("config.yml", config.to_string()),
    ] {
        std::fs::write(folder.join(name), content).unwrap();
    }
    let servers =
        [&["docker-registry", "serve", "config.yml"][..], &["busybox", "httpd", "-f", "-p", "127.0.0.1:5001"]].map(
            |words| {
                Background(
                    cluster
                        .command(words[0])
                        .args(&words[1..])
                        .current_dir(&folder)
                        .stdout(Stdio::null())
                        .stderr(Stdio::null())
                        .spawn()
                        .unwrap(),
                )
            },
        );

    let send = |method: &str, url: &str, media_type: &str, body: &[u8]| {
        let headers = [format!("Authorization: Bearer {token}"), format!("Content-Type: {media_type}")];
        let words = [
            "curl",
            "-fsS",
            "--noproxy",
            "*",
            "--retry",
            "20",
            "--retry-connrefused",
            "-X",
            method,
            "-H",
            &headers[0],
            "-H",
            &headers[1],
        ];
        cluster.exec(&[&words[..], &["--data-binary", "@-", "-w", "%header{location}", url]].concat(), body).ok()
    };
    let base = format!("http://{REGISTRY}/v2/app");
    for blob in &image.blobs {
        let upload = send("POST", &format!("{base}/blobs/uploads/"), "application/octet-stream", b"");
        send("PUT", &format!("{upload}&digest={}", digest(blob)), "application/octet-stream", blob);
    }
    image
        .manifests
        .iter()
        .for_each(|manifest| drop(send("PUT", &format!("{base}/manifests/{}", digest(manifest)), MANIFEST, manifest)));
    send("PUT", &format!("{base}/manifests/1"), INDEX, &image.index);
    servers
}

fn image_command(cluster: &Cluster, arguments: &[&str]) -> Outcome {
    run(cluster.command(CORACLE).args(["image", "--data-dir"]).arg(cluster.folder().join("data")).args(arguments), b"")
}

#[track_caller]
fn assert_store_is_empty(cluster: &Cluster) {
    for folder in ["names", "configs", "layers", "staging"] {
        assert_eq!(
            std::fs::read_dir(cluster.folder().join("data/agent/images").join(folder)).unwrap().count(),
            0,
            "{folder}"
        );
    }
}

#[track_caller]
fn assert_runs(cluster: &Cluster, pod: &str, image: &str) {
    cluster.kubectl(&format!("run {pod} --image={image}"));
    cluster.kubectl(&format!("wait --for=condition=Ready pod/{pod} --timeout=100s"));
    assert_eq!(cluster.shell(pod, INSPECT).ok(), EXPECTED);
}

#[test]
fn a_pod_pulls_its_image_with_a_token() {
    let (cluster, image) = (Cluster::up(&[]), layered_image());
    let _servers = serve(&cluster, &image);
    assert_runs(&cluster, "by-tag", &format!("{REGISTRY}/app:1"));
    let pinned = format!("{REGISTRY}/app@{}", digest(&image.index));
    assert_eq!(cluster.get("pod by-tag")["status"]["containerStatuses"][0]["imageID"], pinned);
    assert_runs(&cluster, "by-digest", &pinned);

    cluster.kubectl(&format!("run missing --image={REGISTRY}/app:2"));
    let events = eventually("the pull fails", || {
        Some(cluster.kubectl("events --for pod/missing")).filter(|events| events.contains("Failed to pull"))
    });
    assert!(events.contains("manifest unknown") && events.contains("Check its name"), "{events}");
}

#[test]
fn a_damaged_blob_stores_nothing() {
    let (cluster, image) = (Cluster::api_only(), layered_image());
    let _servers = serve(&cluster, &image);
    let hex = digest(&image.blobs[2]).replace("sha256:", "");
    let mut damaged = image.blobs[2].clone();
    *damaged.last_mut().unwrap() ^= 1;
    std::fs::write(
        cluster.scratch("registry").join(format!("docker/registry/v2/blobs/sha256/{}/{hex}/data", &hex[..2])),
        damaged,
    )
    .unwrap();
    image_command(&cluster, &["pull", &format!("{REGISTRY}/app:1")]).fails_with(&["cannot pull", &hex]);
    assert_store_is_empty(&cluster);
}

/// Here the "host" is the network of an outer, offline cluster.
#[test]
fn a_dev_cluster_pulls_from_the_side_of_its_host() {
    let (host, cluster) = (Cluster::api_only(), Cluster::unstarted());
    let _servers = serve(&host, &layered_image());
    let home = format!("CORACLE_DEV_HOME={}", cluster.folder().parent().unwrap().display());
    host.exec(&["env", &home, CORACLE, "dev", "up", Cluster::NAME], b"").ok();
    assert_runs(&cluster, "app", &format!("{REGISTRY}/app:1"));
}

#[test]
fn an_archive_is_imported_whole_or_not_at_all() {
    let cluster = Cluster::up(&[]);
    let archive = oci_archive(&layered_image(), "example.test/app:1");
    for broken in [&archive[..archive.len() / 2], &gzip(&archive)[..9000], b"not an archive"] {
        cluster.import(broken).fails_with(&["nothing was stored", "Save the image again", "truncated"]);
        assert_store_is_empty(&cluster);
    }
    assert_eq!(cluster.import(&gzip(&archive)).ok(), "Imported example.test/app:1");
    assert!(image_command(&cluster, &["list"]).ok().contains("example.test/app:1"));
    assert_runs(&cluster, "app", "example.test/app:1");
}
