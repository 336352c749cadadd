//! Service account tokens that expire, and that die with their account and with the object they are bound to.

use coracle_api::json::Json;
use coracle_api::{Key, User, time};
use coracle_pki::jwt;
use serde_json::{Value, json};

use crate::Api;

const NAME_PREFIX: &str = "system:serviceaccount:";
/// How long a token outlasts the deletion time of an object that lingers.
const DELETION_LEEWAY_SECONDS: i64 = 60;

/// The lifetime that admission asks for, by which the issuer knows a token that a pod did not ask for itself.
pub const USUAL_TOKEN_SECONDS: i64 = 3607;

pub fn user_name(namespace: &str, name: &str) -> String {
    format!("{NAME_PREFIX}{namespace}:{name}")
}

/// The namespace and name of the account that `user_name` stands for.
pub fn split_user_name(user_name: &str) -> Option<(&str, &str)> {
    let (namespace, name) = user_name.strip_prefix(NAME_PREFIX)?.split_once(':')?;
    let problem = coracle_api::names::dns_label(namespace).or(coracle_api::names::dns_subdomain(name));
    problem.is_none().then_some((namespace, name))
}

pub fn account(namespace: &str, name: &str, uid: &str) -> User {
    let groups = ["system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
    User { uid: uid.to_owned(), ..User::new(user_name(namespace, name), &groups) }
}

/// Whether `claims`, which carry this cluster's signature, still hold.
pub(super) fn check(api: &Api, claims: &Value) -> Result<(), String> {
    if !api.config.access.issuers.iter().any(|issuer| claims["iss"] == **issuer) {
        return Err("invalid bearer token".into());
    }
    jwt::check_lifetime(claims, time::now().as_second()).map_err(|why| format!("service account {why}"))?;
    let bound = &claims["kubernetes.io"];
    let (namespace, own) = (bound["namespace"].text(), &bound["serviceaccount"]);
    let lives = |collection, namespace, reference: &Value| {
        let object = api.store.mirror.get(collection, &Key::new(namespace, reference["name"].text()));
        object.is_some_and(|object| {
            reference["uid"] == *object.meta.uid
                && object.meta.deleted.is_none_or(|at| time::now() < time::after(at, DELETION_LEEWAY_SECONDS))
        })
    };
    // Beside a pod, the node is only information.
    let anchors = [("pod", "pods", namespace), ("secret", "secrets", namespace), ("node", "nodes", "")];
    let anchor = anchors.into_iter().find(|(claim, ..)| !bound[claim].is_null());
    if !lives("serviceaccounts", namespace, own)
        || anchor.is_some_and(|(claim, collection, namespace)| !lives(collection, namespace, &bound[claim]))
    {
        return Err("service account token has been invalidated".into());
    }
    Ok(())
}

pub(super) fn user(claims: &Value) -> User {
    let (bound, own) = (&claims["kubernetes.io"], &claims["kubernetes.io"]["serviceaccount"]);
    let mut user = account(bound["namespace"].text(), own["name"].text(), own["uid"].text());
    for (claim, field) in [("pod", "name"), ("pod", "uid"), ("node", "name"), ("node", "uid")] {
        let key = || format!("authentication.kubernetes.io/{claim}-{field}");
        user.extra.extend(bound[claim][field].as_str().map(|value| (key(), vec![value.to_owned()])));
    }
    user.extra.insert(User::CREDENTIAL_ID.into(), vec![format!("JTI={}", claims["jti"].text())]);
    user
}

/// `/.well-known/openid-configuration`
pub fn issuer_document(api: &Api) -> Value {
    let settings = &api.config.access;
    let here = format!("https://{}/openid/v1/jwks", api.advertised());
    let keys = &api.authorities.service_account_key.trusted;
    let algorithms = std::collections::BTreeSet::from_iter(keys.iter().map(|key| key["alg"].text()));
    json!({
        "issuer": settings.issuers.first(),
        "jwks_uri": settings.jwks_uri.as_ref().unwrap_or(&here),
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": algorithms,
    })
}

/// `/openid/v1/jwks`
pub fn key_set(api: &Api) -> Value {
    json!({"keys": api.authorities.service_account_key.trusted})
}
