//! Service account tokens that are kept in a Secret, and last as long as it does.

use std::sync::Arc;

use base64::prelude::*;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::types::core::v1::{Secret, ServiceAccount};
use coracle_api::{Change, Key, Object, Resource, Typed, User};
use coracle_client::driver::{Controller, Plan};
use coracle_client::{DeleteOptions, Request, Snapshot};
use coracle_pki::Authorities;
use serde_json::{Value, json};

use super::{is_same_secret, secret_text, service_account};
use crate::Api;
use crate::pipeline::Caller;

pub const ISSUER: &str = "kubernetes/serviceaccount";
const NAMESPACE_CLAIM: &str = "kubernetes.io/serviceaccount/namespace";
const SECRET_CLAIM: &str = "kubernetes.io/serviceaccount/secret.name";
const NAME_CLAIM: &str = "kubernetes.io/serviceaccount/service-account.name";
const UID_CLAIM: &str = "kubernetes.io/serviceaccount/service-account.uid";
const NAME_ANNOTATION: &str = "kubernetes.io/service-account.name";
const UID_ANNOTATION: &str = "kubernetes.io/service-account.uid";

/// `claims` are those of `token`, and carry this cluster's signature.
pub(super) async fn user(api: &Api, claims: &Value, token: &str) -> Result<User, &'static str> {
    let namespace = claims[NAMESPACE_CLAIM].text();
    let live = |collection, claim: &str| {
        let object = api.store.mirror.get(collection, &Key::new(namespace, claims[claim].text()));
        object.filter(|object| object.meta.deleted.is_none())
    };
    let holds_token = |secret: &Arc<Object>| {
        !secret.meta.labels.contains_key("kubernetes.io/legacy-token-invalid-since")
            && is_same_secret(&secret_text(&secret.value(), "token"), token)
    };
    match (live("secrets", SECRET_CLAIM), live("serviceaccounts", NAME_CLAIM)) {
        (Some(secret), Some(account)) if holds_token(&secret) && claims[UID_CLAIM] == *account.meta.uid => {
            note_use(api, &secret).await;
            Ok(service_account::account(namespace, &account.meta.key.name, &account.meta.uid))
        }
        _ => Err("Token has been invalidated"),
    }
}

pub fn today() -> String {
    time::now().strftime("%Y-%m-%d").to_string()
}

/// At most one write a day, by which an administrator finds the tokens that nobody needs.
async fn note_use(api: &Api, secret: &Object) {
    const LAST_USED: &str = "kubernetes.io/legacy-token-last-used";
    let today = today();
    if secret.meta.labels.get(LAST_USED) != Some(&today) {
        let patch =
            Request::patch(Secret::resource(), &secret.meta, json!({"metadata": {"labels": {LAST_USED: today}}}));
        // The token is good either way, and its next use tries again.
        api.call(&Caller::server(), patch).await.ok();
    }
}

/// Fills in the Secrets that ask for a token, and deletes those whose account is gone.
pub struct TokenSecrets(pub Arc<Authorities>);

fn asks_for_token(secret: &Object) -> bool {
    // The type is the one field by which Secrets are selected, so it is parsed once and kept.
    secret.selectable(Secret::resource(), 0) == "kubernetes.io/service-account-token"
}

impl Controller for TokenSecrets {
    fn name(&self) -> &'static str {
        "tokens-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![Secret::resource(), ServiceAccount::resource()]
    }

    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        let secrets = if resource.is("", "secrets") {
            vec![change.object.clone()]
        } else {
            snapshot.cache(Secret::resource()).list(&change.object.meta.key.namespace)
        };
        secrets.iter().filter(|secret| asks_for_token(secret)).map(|secret| secret.meta.key.clone()).collect()
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, _: Timestamp) -> Plan {
        let stored = snapshot.cache(Secret::resource()).get(key);
        let Some(stored) = stored.filter(|secret| asks_for_token(secret) && secret.meta.deleted.is_none()) else {
            return Plan::default();
        };
        let mut secret = stored.value();
        let annotations = &secret["metadata"]["annotations"];
        let account = snapshot.cache(ServiceAccount::resource()).get(&key.sibling(annotations[NAME_ANNOTATION].text()));
        let Some(account) =
            account.filter(|account| ["", &account.meta.uid].contains(&annotations[UID_ANNOTATION].text()))
        else {
            return Plan::of([Request::delete(Secret::resource(), &stored.meta, DeleteOptions::default())]);
        };
        let (name, uid) = (&*account.meta.key.name, account.meta.uid.as_str());
        if secret["data"]["token"].text().is_empty() {
            let claims = json!({
                "iss": ISSUER, "sub": service_account::user_name(&key.namespace, name),
                NAMESPACE_CLAIM: *key.namespace, SECRET_CLAIM: *key.name, NAME_CLAIM: name, UID_CLAIM: uid,
            });
            let token = self.0.service_account_key.sign(&claims).inspect_err(|error| tracing::error!("{error}"));
            secret["data"].put("token", token.ok().map(|token| BASE64_STANDARD.encode(token)).into());
        }
        secret["metadata"]["annotations"].put(UID_ANNOTATION, uid.into());
        secret["data"].put("namespace", BASE64_STANDARD.encode(&*key.namespace).into());
        secret["data"].put("ca.crt", BASE64_STANDARD.encode(&self.0.server.certificate_pem).into());
        Plan::of((secret != stored.value()).then(|| Request::update(Secret::resource(), secret)))
    }
}
