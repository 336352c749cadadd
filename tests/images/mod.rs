//! Imports, pulls and removal.

mod cache;
mod keeping;
mod pulls;
pub mod registry;

use serde_json::{Value, json};

use crate::support::images::{self, busybox_layer, digest, gzip, tar};
use crate::support::{CORACLE, Cluster, Outcome, eventually, run};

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

/// Waits for an event that has `text`, and returns all that were found.
#[track_caller]
fn events_with(cluster: &Cluster, object: &str, text: &str) -> String {
    let (kind, name) = object.split_once('/').unwrap();
    let query = format!("get events -A --field-selector involvedObject.kind={kind},involvedObject.name={name}");
    eventually(text, || Some(cluster.kubectl(&query)).filter(|events| events.contains(text)))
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
