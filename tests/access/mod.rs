//! Who gets in: authentication, authorisation, flow control and the audit log.

mod audit;
mod authentication;
mod authorization;
mod defaults;
mod flow;
mod oidc;
mod routes;

use serde_json::{Value, json};

use crate::support::{Cluster, Request, Response};

const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";
/// Each user's token is their name.
const TOKENS: &str = "ada,ada,1,\"ops,dev\"\nbob,bob,2\nnode,system:node:one,3,system:nodes\n";

/// Starts `cluster` with no node, with [`TOKENS`] and with each of `settings` as a `--kube-apiserver-arg`.
fn start(cluster: Cluster, mode: &str, settings: &[&str]) -> Cluster {
    let tokens = format!("token-auth-file={}", write(&cluster, "tokens.csv", TOKENS));
    let mut flags = vec!["up", Cluster::NAME, "--offline", mode, "--"];
    flags.extend(settings.iter().chain([&&*tokens]).flat_map(|setting| ["--kube-apiserver-arg", setting]));
    cluster.dev(&flags).ok();
    cluster
}

fn api_with(settings: &[&str]) -> Cluster {
    start(Cluster::unstarted(), "--api-only", settings)
}

fn scratch(cluster: &Cluster, name: &str) -> String {
    cluster.scratch(name).to_str().unwrap().to_owned()
}

/// Returns the file's path.
fn write(cluster: &Cluster, name: &str, content: &str) -> String {
    std::fs::write(cluster.scratch(name), content).unwrap();
    scratch(cluster, name)
}

fn tls_file(cluster: &Cluster, name: &str) -> String {
    format!("{}/data/server/tls/{name}", cluster.folder().display())
}

/// `arguments` are split at spaces. Its files are in the test's own folder.
fn openssl(cluster: &Cluster, arguments: &str) {
    let mut command = std::process::Command::new("openssl");
    crate::support::run(command.args(arguments.split(' ')).current_dir(cluster.folder().parent().unwrap()), b"").ok();
}

fn bearing<'a>(cluster: &'a Cluster, token: &str, method: &str, path: &str) -> Request<'a> {
    cluster.request(method, path).anonymously().header("authorization", &format!("Bearer {token}"))
}

fn code(cluster: &Cluster, token: &str, method: &str, path: &str) -> u16 {
    bearing(cluster, token, method, path).send().code
}

/// The user that `token` proves, or null if it is refused.
#[track_caller]
fn who_is(cluster: &Cluster, token: &str) -> Value {
    user_of(&bearing(cluster, token, "POST", WHO_AM_I).json(&json!({})).send())
}

#[track_caller]
fn user_of(review: &Response) -> Value {
    if review.code == 401 { Value::Null } else { review.expect(201)["status"]["userInfo"].take() }
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).map(str::trim)
}
