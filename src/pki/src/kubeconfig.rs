use base64::prelude::*;

use crate::{Authority, Credential};

/// A kubeconfig with one cluster, user and context, each called `default`.
pub fn kubeconfig(server_url: &str, server_authority: &Authority, user: &Credential) -> String {
    let [authority, certificate, key] = [&server_authority.certificate_pem, &user.certificate_pem, &user.key_pem]
        .map(|pem| BASE64_STANDARD.encode(pem));
    format!(
        "\
apiVersion: v1
kind: Config
current-context: default
clusters:
- name: default
  cluster:
    server: {server_url}
    certificate-authority-data: {authority}
contexts:
- name: default
  context:
    cluster: default
    user: default
users:
- name: default
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"
    )
}
