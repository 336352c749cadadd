//! Every route refuses a caller who has no credentials, bad ones, or no permissions.

use std::fmt::Write;

use super::{api_with, tls_file};
use crate::support::Cluster;

const PUBLIC: [&str; 4] = ["/healthz", "/livez", "/readyz", "/version"];
const METHODS: [&str; 6] = ["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"];

/// The roots of discovery, and every form of path of every resource and subresource beneath them.
fn discovered(cluster: &Cluster) -> (Vec<String>, Vec<String>) {
    let get = |path: &str| cluster.request("GET", path).send().expect(200);
    let mut roots = vec!["/api/v1".to_owned()];
    for group in get("/apis")["groups"].as_array().unwrap() {
        let versions = group["versions"].as_array().unwrap().iter();
        roots.extend(versions.map(|version| format!("/apis/{}", version["groupVersion"].as_str().unwrap())));
    }
    let mut paths = Vec::new();
    for root in &roots {
        for resource in get(root)["resources"].as_array().unwrap() {
            let name = resource["name"].as_str().unwrap();
            let place = if resource["namespaced"] == true { "/namespaces/default" } else { "" };
            match name.split_once('/') {
                Some((plural, part)) => paths.push(format!("{root}{place}/{plural}/default/{part}")),
                None => paths.extend([
                    format!("{root}/{name}"),
                    format!("{root}{place}/{name}?watch=1&timeoutSeconds=1"),
                    format!("{root}{place}/{name}/default"),
                    format!("{root}/watch{place}/{name}?timeoutSeconds=1"),
                ]),
            }
        }
    }
    (roots, paths)
}

/// Those of `paths` that get another answer than `refusal`, as `METHOD PATH CODE`.
fn not_refused(cluster: &Cluster, token: Option<&str>, paths: &[String], refusal: &str) -> Vec<String> {
    let (authority, mut others) = (tls_file(cluster, "server-ca.crt"), Vec::new());
    for method in METHODS {
        let mut config = token.map_or(String::new(), |token| format!("oauth2-bearer = {token}\n"));
        // Only GET is routed to the old form of a watch.
        let paths: Vec<_> = paths.iter().filter(|path| method == "GET" || !path.contains("/watch/")).collect();
        paths
            .iter()
            .for_each(|path| writeln!(config, "url = https://127.0.0.1:6443{path}\noutput = /dev/null").unwrap());
        let curl =
            ["curl", "-sS", "--noproxy", "*", "--cacert", &authority, "-X", method, "-w", "%{http_code}\n", "-K", "-"];
        let codes = cluster.exec(&curl, config.as_bytes()).ok();
        assert_eq!(codes.lines().count(), paths.len());
        let answers = paths.iter().zip(codes.lines()).filter(|(_, code)| *code != refusal);
        others.extend(answers.map(|(path, code)| format!("{method} {path} {code}")));
    }
    others
}

#[test]
fn every_route_refuses_anonymous_and_unprivileged_callers() {
    let cluster = api_with(&[]);
    let (roots, mut paths) = discovered(&cluster);
    assert!(paths.len() > 250, "{paths:?}");
    let plain = "/ /api /apis /apis/apps /openapi/v2 /openapi/v3 /openapi/v3/api/v1 /metrics /logs /readyz/ping \
        /debug/pprof /.well-known/openid-configuration /openid/v1/jwks /apis/example.com/v1/widgets";
    paths.extend(plain.split(' ').chain(PUBLIC).map(String::from).chain(roots));

    let public = PUBLIC.map(|path| format!("GET {path} 200"));
    assert_eq!(not_refused(&cluster, None, &paths, "401"), public);
    assert_eq!(not_refused(&cluster, Some("eve"), &paths, "401"), [""; 0]);
    // These give every user discovery and the reviews about themselves.
    cluster.kubectl("delete clusterrolebindings system:discovery system:basic-user");
    assert_eq!(not_refused(&cluster, Some("bob"), &paths, "403"), public);
}
