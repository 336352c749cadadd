//! Debian's docker-registry, on a cluster's loopback. Every instance serves the image `app:1` from the same folder.

use std::process::Stdio;

use base64::prelude::*;
use serde_json::{Value, json};

use super::{INDEX, Image, MANIFEST};
use crate::support::images::digest;
use crate::support::{Background, Cluster, eventually};

pub const OPEN: &str = "127.0.0.1:5002";
pub const WITH_TOKEN: &str = "127.0.0.1:5000";
/// The password is `secret`.
const USERS: &str = "user:$2b$04$/59UmlEEGNLAwV0vaQ1IT.43geozbfxwdIexvZUXtz2oMUWhbZrYW";

/// Returns once it listens at `address`.
pub fn background(cluster: &Cluster, address: &str, words: &[&str]) -> Background {
    let mut command = cluster.command(words[0]);
    command.args(&words[1..]).current_dir(cluster.scratch("registry")).stdout(Stdio::null()).stderr(Stdio::null());
    let (server, (host, port)) = (Background(command.spawn().unwrap()), address.split_once(':').unwrap());
    eventually(address, || (cluster.exec(&["busybox", "nc", host, port, "-e", "true"], b"").code == 0).then_some(()));
    server
}

/// Returns the file's path.
pub fn write(cluster: &Cluster, name: &str, content: &str) -> String {
    let path = cluster.scratch("registry").join(name);
    std::fs::create_dir_all(cluster.scratch("registry")).unwrap();
    std::fs::write(&path, content).unwrap();
    path.to_str().unwrap().to_owned()
}

pub fn start(cluster: &Cluster, address: &str, mut config: Value) -> Background {
    (config["version"], config["http"]["addr"]) = (0.1.into(), address.into());
    config["storage"] = json!({"filesystem": {"rootdirectory": cluster.scratch("registry")}});
    background(cluster, address, &["docker-registry", "serve", &write(cluster, "config.yml", &config.to_string())])
}

pub fn password_check(cluster: &Cluster) -> Value {
    json!({"htpasswd": {"realm": "registry", "path": write(cluster, "users", USERS)}})
}

/// Starts the instance that anybody may use, and pushes to it.
pub(super) fn open(cluster: &Cluster, image: &Image) -> Background {
    let server = start(cluster, OPEN, json!({}));
    let send = |method: &str, url: &str, media_type: &str, body: &[u8]| {
        let header = format!("Content-Type: {media_type}");
        let words = ["curl", "-fsS", "--noproxy", "*", "-X", method, "-H", &header, "--data-binary", "@-"];
        cluster.exec(&[&words[..], &["-w", "%header{location}", url]].concat(), body).ok()
    };
    let base = format!("http://{OPEN}/v2/app");
    for blob in &image.blobs {
        let upload = send("POST", &format!("{base}/blobs/uploads/"), "application/octet-stream", b"");
        send("PUT", &format!("{upload}&digest={}", digest(blob)), "application/octet-stream", blob);
    }
    for manifest in &image.manifests {
        send("PUT", &format!("{base}/manifests/{}", digest(manifest)), MANIFEST, manifest);
    }
    send("PUT", &format!("{base}/manifests/1"), INDEX, &image.index);
    server
}

/// An instance that wants a bearer token, and the server that hands one to `user`.
pub fn with_token(cluster: &Cluster) -> [Background; 2] {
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

    write(cluster, "token", &json!({"token": token}).to_string());
    let (issuer, rules) =
        (write(cluster, "issuer.crt", &certificate.pem()), write(cluster, "httpd.conf", "/:user:secret"));
    let auth = json!({"realm": "http://127.0.0.1:5001/token", "service": "registry", "issuer": "issuer", "rootcertbundle": issuer});
    [
        start(cluster, WITH_TOKEN, json!({"auth": {"token": auth}})),
        background(cluster, "127.0.0.1:5001", &["busybox", "httpd", "-f", "-p", "127.0.0.1:5001", "-c", &rules]),
    ]
}
