//! Every pod runs as a ServiceAccount, and is given what it needs to call the API as that account.

use coracle_api::json::Json;
use coracle_api::{Key, Status, names, time};
use coracle_kinds::pod_references::{self, is_mirror};
use serde_json::{Value, json};

use super::{Operation, Plugin, Review};
use crate::access::authentication::service_account::USUAL_TOKEN_SECONDS;

const ACCOUNTS: &str = "serviceaccounts";
const VOLUME_PREFIX: &str = "kube-api-access-";
const MOUNT_PATH: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// How long after a namespace's creation its `default` account is still worth waiting for.
const SETTLING_SECONDS: i64 = 3;

pub struct ServiceAccount;

#[async_trait::async_trait]
impl Plugin for ServiceAccount {
    fn applies(&self, review: &Review) -> bool {
        review.creates("pods") || review.updates("pods", "ephemeralcontainers")
    }

    async fn mutate(&self, review: &Review, pod: &mut Value) -> Result<(), Status> {
        if review.operation != Operation::Create {
            return Ok(());
        } else if is_mirror(pod) {
            return self.validate(review, pod).await;
        }
        let spec = &mut pod["spec"];
        spec.or_set("serviceAccountName", "default");
        if spec["serviceAccountName"] == "default" {
            await_default(review).await;
        }
        let account = account(review, spec)?;
        let wish = [&*spec, &account].iter().find_map(|it| it["automountServiceAccountToken"].as_bool());
        if wish.unwrap_or(true) {
            mount_token(spec);
        }
        spec.or_set("imagePullSecrets", account["imagePullSecrets"].clone());
        Ok(())
    }

    async fn validate(&self, review: &Review, pod: &Value) -> Result<(), Status> {
        let spec = &pod["spec"];
        if is_mirror(pod) {
            let own = spec.get("serviceAccountName").map(|_| ACCOUNTS);
            let mut named = pod_references::within(spec).into_iter().map(|reference| reference.plural).chain(own);
            return match named.find(|plural| ["secrets", ACCOUNTS].contains(plural)) {
                Some(plural) => Err(review.forbid(format!("a mirror pod may not reference {plural}"))),
                None => Ok(()),
            };
        }
        let account = account(review, spec)?;
        let switch = account["metadata"]["annotations"]["kubernetes.io/enforce-mountable-secrets"].text();
        if !["1", "t", "T", "true", "TRUE", "True"].contains(&switch) {
            return Ok(());
        }
        let added = if review.operation == Operation::Create { spec } else { &spec["ephemeralContainers"] };
        for secret in pod_references::within(added).iter().filter(|reference| reference.plural == "secrets") {
            let list = if secret.field == "imagePullSecrets" { secret.field } else { "secrets" };
            if !account[list].items().iter().any(|allowed| allowed["name"] == secret.name) {
                let (name, account) = (secret.name, account["metadata"]["name"].text());
                return Err(review.forbid(format!(
                    "{} {name:?} is not allowed because service account {account} does not reference that secret",
                    secret.field
                )));
            }
        }
        Ok(())
    }
}

fn account(review: &Review, spec: &Value) -> Result<Value, Status> {
    let key = review.key.sibling(spec["serviceAccountName"].text());
    let missing = || format!("error looking up service account {key}: serviceaccount {:?} not found", key.name);
    // Every namespace gets a blank `default`, however late, and the kubelet waits for its token.
    let blank = || (&*key.name == "default").then(|| json!({"metadata": {"name": "default"}}));
    review.find(ACCOUNTS, &key).or_else(blank).ok_or_else(|| review.forbid(missing()))
}

/// A pod may follow its namespace more quickly than the controller that creates the account, to which a webhook may add
/// pull secrets.
async fn await_default(review: &Review<'_>) {
    let mirror = &review.api.store.mirror;
    let Some(namespace) = mirror.get("namespaces", &Key::cluster(&review.key.namespace)) else { return };
    let patience = time::until(time::after(namespace.meta.created.min(time::now()), SETTLING_SECONDS), time::now());
    let mut changes = mirror.watch(&ACCOUNTS.into(), mirror.revision());
    let appears = async {
        while mirror.get(ACCOUNTS, &review.key.sibling("default")).is_none() && changes.next().await.is_ok() {}
    };
    _ = tokio::time::timeout(patience, appears).await;
}

fn mount_token(spec: &mut Value) {
    let mut volume_names = spec["volumes"].items().iter().map(|volume| volume["name"].text());
    let existing = volume_names.find(|name| name.starts_with(VOLUME_PREFIX)).map(str::to_owned);
    let name = existing.clone().unwrap_or_else(|| names::generate(VOLUME_PREFIX));
    let mut is_used = false;
    for list in ["initContainers", "containers"] {
        for container in spec.items_mut(list) {
            let mut mounts = container.get("volumeMounts").into_iter().flat_map(Json::items);
            if !mounts.any(|mount| mount["mountPath"] == MOUNT_PATH) {
                container.push("volumeMounts", json!({"name": name, "readOnly": true, "mountPath": MOUNT_PATH}));
                is_used = true;
            }
        }
    }
    if is_used && existing.is_none() {
        let sources = json!([
            {"serviceAccountToken": {"path": "token", "expirationSeconds": USUAL_TOKEN_SECONDS}},
            {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
            {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
        ]);
        spec.push("volumes", json!({"name": name, "projected": {"sources": sources}}));
    }
}
