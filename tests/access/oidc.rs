//! Against an issuer made of `openssl s_server` and two files.

use std::process::Stdio;

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use serde_json::{Value, json};

use super::{openssl, scratch, start, who_is, write};
use crate::support::{Background, Cluster, eventually, run};

const ISSUER: &str = "https://localhost:8443";

struct Key<'a> {
    cluster: &'a Cluster,
    id: &'static str,
}

impl<'a> Key<'a> {
    fn new(cluster: &'a Cluster, id: &'static str) -> Self {
        openssl(cluster, &format!("genrsa -out scratch.{id} 2048"));
        Self { cluster, id }
    }

    /// Makes this the issuer's only key.
    fn publish(&self) {
        let mut command = std::process::Command::new("openssl");
        let shown = run(command.args(["rsa", "-noout", "-modulus", "-in", &scratch(self.cluster, self.id)]), b"").ok();
        let digits = shown.trim_start_matches("Modulus=");
        let modulus: Vec<_> =
            (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect();
        publish(
            self.cluster,
            "keys",
            &json!({"keys": [{"kty": "RSA", "kid": self.id, "n": BASE64.encode(modulus), "e": "AQAB"}]}),
        );
    }

    /// A sound token, but for the claims in `changes`.
    fn token(&self, changes: &Value) -> String {
        let mut claims = json!({"iss": ISSUER, "aud": ["cli"], "exp": 9_999_999_999_u64, "sub": "ada", "teams": ["ops"], "tenant": "one"});
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        let signed =
            [json!({"alg": "RS256", "kid": self.id}), claims].map(|part| BASE64.encode(part.to_string())).join(".");
        write(self.cluster, "signed", &signed);
        openssl(self.cluster, &format!("dgst -sha256 -sign scratch.{} -out scratch.signature scratch.signed", self.id));
        format!("{signed}.{}", BASE64.encode(std::fs::read(self.cluster.scratch("signature")).unwrap()))
    }
}

fn publish(cluster: &Cluster, path: &str, document: &Value) {
    let body = document.to_string();
    write(
        cluster,
        &format!("site/{path}"),
        &format!("HTTP/1.0 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len()),
    );
}

#[test]
fn id_tokens_name_users_and_the_issuer_may_start_late_and_change_its_key() {
    let cluster = Cluster::unstarted();
    let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    openssl(&cluster, &format!("{new} -keyout ca.key -out scratch.ca -subj /CN=authority"));
    let leaf = "-subj /CN=issuer -addext subjectAltName=DNS:localhost -addext basicConstraints=CA:false";
    openssl(&cluster, &format!("{new} -CA scratch.ca -CAkey ca.key -keyout scratch.key -out scratch.crt {leaf}"));
    let (issuer, authority) =
        (format!("oidc-issuer-url={ISSUER}"), format!("oidc-ca-file={}", scratch(&cluster, "ca")));
    let claims =
        ["oidc-client-id=cli", "oidc-groups-claim=teams", "oidc-groups-prefix=id:", "oidc-required-claim=tenant=one"];
    let cluster = start(cluster, "--api-only", &[&[&*issuer, &authority][..], &claims].concat());

    let (first, second) = (Key::new(&cluster, "first"), Key::new(&cluster, "second"));
    let sound = first.token(&json!({}));
    assert!(who_is(&cluster, &sound).is_null());
    std::fs::create_dir_all(cluster.scratch("site/.well-known")).unwrap();
    publish(
        &cluster,
        ".well-known/openid-configuration",
        &json!({"issuer": ISSUER, "jwks_uri": format!("{ISSUER}/keys")}),
    );
    first.publish();
    let mut server = cluster.command("openssl");
    server.args([
        "s_server",
        "-quiet",
        "-HTTP",
        "-accept",
        "127.0.0.1:8443",
        "-cert",
        "../scratch.crt",
        "-key",
        "../scratch.key",
    ]);
    let _server = Background(server.current_dir(cluster.scratch("site")).stdin(Stdio::null()).spawn().unwrap());

    let accepted =
        |token: &str| eventually("the key is fetched", || Some(who_is(&cluster, token)).filter(Value::is_object));
    assert_eq!(
        accepted(&sound),
        json!({"username": format!("{ISSUER}#ada"), "groups": ["id:ops", "system:authenticated"]})
    );
    for flaw in [
        json!({"aud": "other"}),
        json!({"exp": 1}),
        json!({"tenant": "two"}),
        json!({"sub": ""}),
        json!({"iss": "https://other"}),
    ] {
        assert!(who_is(&cluster, &first.token(&flaw)).is_null(), "{flaw}");
    }
    let rotated = second.token(&json!({}));
    assert!(who_is(&cluster, &rotated).is_null());
    second.publish();
    accepted(&rotated);
    assert!(who_is(&cluster, &sound).is_null());
}
