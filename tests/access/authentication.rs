use base64::prelude::*;
use serde_json::{Value, json};

use super::{WHO_AM_I, api_with, bearing, code, openssl, scratch, start, tls_file, user_of, who_is};
use crate::support::{Cluster, eventually};

fn review(cluster: &Cluster, token: &str, audiences: &[&str]) -> Value {
    let review = json!({"spec": {"token": token, "audiences": audiences}});
    cluster.request("POST", "/apis/authentication.k8s.io/v1/tokenreviews").json(&review).send().expect(201)["status"]
        .take()
}

#[test]
fn a_token_dies_with_its_account_or_with_the_object_it_is_bound_to() {
    let cluster = Cluster::api_only();
    cluster.apply(
        "
{apiVersion: v1, kind: ServiceAccount, metadata: {name: app}}
---
{apiVersion: v1, kind: Secret, metadata: {name: anchor}}
---
{apiVersion: v1, kind: Node, metadata: {name: anchor}}
---
{apiVersion: v1, kind: Pod, metadata: {name: anchor}, spec: {serviceAccountName: app, nodeName: anchor, containers: [{name: c, image: i}]}}",
    );
    let bound =
        |kind| cluster.kubectl(&format!("create token app --bound-object-kind {kind} --bound-object-name anchor"));
    let user = who_is(&cluster, &bound("Pod"));
    assert_eq!(user["username"], "system:serviceaccount:default:app");
    assert_eq!(
        user["groups"],
        json!(["system:serviceaccounts", "system:serviceaccounts:default", "system:authenticated"])
    );
    assert_eq!(user["extra"]["authentication.kubernetes.io/node-name"], json!(["anchor"]));

    cluster.kubectl("create serviceaccount other");
    let other = "create token other --bound-object-kind Pod --bound-object-name anchor";
    cluster.try_kubectl(other, "").fails_with(&["different serviceaccount"]);
    cluster.try_kubectl("create token app --duration 1m", "").fails_with(&["less than 10 minutes"]);

    let unbound = cluster.kubectl("create token app");
    for kind in ["Pod", "Secret", "Node"] {
        let token = bound(kind);
        assert!(!who_is(&cluster, &token).is_null());
        cluster.kubectl(&format!("delete {kind} anchor --force"));
        assert!(who_is(&cluster, &token).is_null(), "{kind}");
    }
    assert!(!who_is(&cluster, &unbound).is_null());
    cluster.kubectl("delete serviceaccount app");
    cluster.kubectl("create serviceaccount app");
    assert_eq!(review(&cluster, &unbound, &[])["error"], "service account token has been invalidated");
}

#[test]
fn a_token_is_for_its_audience_and_others_can_find_its_key() {
    let cluster =
        api_with(&["service-account-issuer=https://issuer.example", "service-account-max-token-expiration=2h"]);
    cluster.kubectl("create serviceaccount app");
    let (own, foreign) =
        (cluster.kubectl("create token app --duration 48h"), cluster.kubectl("create token app --audience vault"));
    assert!(who_is(&cluster, &foreign).is_null());
    assert_eq!(review(&cluster, &foreign, &["other", "vault"])["audiences"], json!(["vault"]));
    assert!(review(&cluster, &own, &["vault"])["authenticated"].is_null());
    assert!(review(&cluster, "ada", &["vault"])["authenticated"].is_null());

    let part = |index| -> Value {
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(own.split('.').nth(index).unwrap()).unwrap()).unwrap()
    };
    assert_eq!(part(1)["exp"].as_i64().unwrap() - part(1)["iat"].as_i64().unwrap(), 7200);
    let document = |path| bearing(&cluster, &own, "GET", path).send().expect(200);
    assert_eq!(document("/.well-known/openid-configuration")["issuer"], "https://issuer.example");
    assert_eq!(document("/openid/v1/jwks")["keys"][0]["kid"], part(0)["kid"]);

    cluster.dev(&["restart", Cluster::NAME]).ok();
    assert!(!who_is(&cluster, &own).is_null());
    let forged = format!("{}.{}", own.rsplit_once('.').unwrap().0, foreign.rsplit_once('.').unwrap().1);
    assert!(who_is(&cluster, &forged).is_null());
}

#[test]
fn a_token_secret_is_filled_in_and_counts_while_it_exists() {
    let cluster = start(Cluster::unstarted(), "--no-node", &[]);
    cluster.kubectl("create serviceaccount app");
    let token_of = |name: &str| {
        cluster.apply(&format!(
            "{{apiVersion: v1, kind: Secret, type: kubernetes.io/service-account-token,
              metadata: {{name: {name}, annotations: {{kubernetes.io/service-account.name: app}}}}}}"
        ));
        let encoded = eventually("it has a token", || {
            cluster.get(&format!("secret {name}"))["data"]["token"].as_str().map(String::from)
        });
        String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
    };
    let (one, two) = (token_of("one"), token_of("two"));
    cluster.kubectl("delete secret one");
    assert!(who_is(&cluster, &one).is_null());
    assert_eq!(who_is(&cluster, &two)["username"], "system:serviceaccount:default:app");
    assert_eq!(cluster.kubectl("get secrets -l kubernetes.io/legacy-token-last-used -o name"), "secret/two");
    cluster.kubectl("delete serviceaccount app");
    assert!(who_is(&cluster, &two).is_null());
    eventually("the secret follows its account", || cluster.kubectl("get secrets -o name").is_empty().then_some(()));
}

#[test]
fn a_bootstrap_token_needs_a_sound_secret() {
    let cluster = Cluster::api_only();
    let user_with = |field: &str, value: &str| {
        let mut data = json!({
            "token-id": "abcdef", "token-secret": "0123456789abcdef", "usage-bootstrap-authentication": "true",
            "auth-extra-groups": "system:bootstrappers:edge", "expiration": "2999-01-01T00:00:00Z",
        });
        data[field] = value.into();
        let metadata = json!({"name": "bootstrap-token-abcdef", "namespace": "kube-system"});
        cluster.apply(&json!({"apiVersion": "v1", "kind": "Secret", "type": "bootstrap.kubernetes.io/token", "metadata": metadata, "stringData": data}).to_string());
        who_is(&cluster, "abcdef.0123456789abcdef")
    };
    let groups = ["system:bootstrappers", "system:bootstrappers:edge", "system:authenticated"];
    assert_eq!(user_with("token-id", "abcdef"), json!({"username": "system:bootstrap:abcdef", "groups": groups}));
    for (field, value) in [
        ("token-secret", "0123456789abcdee"),
        ("usage-bootstrap-authentication", "false"),
        ("auth-extra-groups", "system:masters"),
        ("expiration", "2001-01-01T00:00:00Z"),
        ("expiration", "soon"),
    ] {
        assert!(user_with(field, value).is_null(), "{field}: {value}");
    }
}

#[test]
fn a_token_may_come_in_a_header_or_a_subprotocol_and_a_bad_one_gets_nothing() {
    let cluster = api_with(&[]);
    assert_eq!(
        who_is(&cluster, "ada"),
        json!({"username": "ada", "uid": "1", "groups": ["ops", "dev", "system:authenticated"]})
    );
    assert_eq!(code(&cluster, "eve", "GET", "/healthz"), 401);

    let watch = |token: &str| {
        let offer = format!(
            "base64url.bearer.authorization.k8s.io.{}, v4.channel.k8s.io",
            BASE64_URL_SAFE_NO_PAD.encode(token)
        );
        let request = cluster.request("GET", "/api/v1/pods?watch=1").anonymously().with(&["--http1.1"]);
        request
            .header("connection", "upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-protocol", &offer)
            .send()
    };
    assert!(watch("bob").expect(403)["message"].as_str().unwrap().contains("User \"bob\" cannot watch"));
    watch("eve").expect(401);
}

#[test]
fn version_one_certificates_count_if_the_client_authority_signed_them() {
    let cluster = Cluster::api_only();
    for key in ["rsa:2048", "ec -pkeyopt ec_paramgen_curve:P-256"] {
        openssl(
            &cluster,
            &format!("req -new -newkey {key} -nodes -keyout scratch.key -out request -subj /CN=ada/O=ops/O=dev"),
        );
        for (authority, days, is_trusted) in [("client-ca", 1, true), ("server-ca", 1, false), ("client-ca", 0, false)]
        {
            let (signer, certificate) = (tls_file(&cluster, authority), scratch(&cluster, "crt"));
            openssl(
                &cluster,
                &format!(
                    "x509 -req -in request -CA {signer}.crt -CAkey {signer}.key -set_serial 1 -days {days} -out scratch.crt"
                ),
            );
            for version in ["1.2", "1.3"] {
                let flags = ["--cert", &certificate, "--key", &scratch(&cluster, "key"), "--tls-max", version];
                let ask =
                    || user_of(&cluster.request("POST", WHO_AM_I).anonymously().with(&flags).json(&json!({})).send());
                if is_trusted {
                    assert_eq!(ask()["groups"], json!(["ops", "dev", "system:authenticated"]));
                } else {
                    eventually("it is refused, after its last second if it has one", || ask().is_null().then_some(()));
                }
            }
        }
    }
}

#[test]
fn each_part_of_an_assumed_identity_needs_its_own_permission() {
    let cluster = api_with(&[]);
    let assume = |headers: &[(&str, &str)]| {
        let request = bearing(&cluster, "ada", "POST", WHO_AM_I).json(&json!({}));
        headers
            .iter()
            .fold(request, |request, (name, value)| request.header(&format!("impersonate-{name}"), value))
            .send()
    };
    assume(&[("user", "bob")]).expect(403);
    cluster.apply(
        "
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: actor}
rules:
- {verbs: [impersonate], apiGroups: [''], resources: [users, groups, serviceaccounts], resourceNames: [bob, qa]}
- {verbs: [impersonate], apiGroups: [authentication.k8s.io], resources: [userextras/example.com/team]}",
    );
    cluster.kubectl("create clusterrolebinding actor --clusterrole actor --user ada");
    let user = user_of(&assume(&[("user", "bob"), ("group", "qa"), ("extra-example.com%2Fteam", "red")]));
    assert_eq!(
        user,
        json!({"username": "bob", "groups": ["qa", "system:authenticated"], "extra": {"example.com/team": ["red"]}})
    );
    assert_eq!(user_of(&assume(&[("user", "system:serviceaccount:ns:bob")]))["groups"][1], "system:serviceaccounts:ns");
    for part in [("group", "system:masters"), ("uid", "7"), ("extra-scopes", "all")] {
        assume(&[("user", "bob"), part]).expect(403);
    }
    assume(&[("group", "qa")]).expect(400);
    cluster.try_kubectl("get secrets --as bob", "").fails_with(&["User \"bob\" cannot list"]);
}

#[test]
fn an_unknown_setting_stops_the_start_before_anything_is_made() {
    let cluster = Cluster::unstarted();
    let refusal =
        cluster.dev(&["up", Cluster::NAME, "--offline", "--api-only", "--", "--kube-apiserver-arg", "colourful=false"]);
    refusal.fails_with(&["no setting \"colourful\"", "remove it"]);
    assert!(!cluster.folder().exists());
}
