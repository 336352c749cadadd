//! TokenRequest and TokenReview.

use coracle_api::json::Json;
use coracle_api::{Key, Resource, Status, names, time};
use serde_json::{Value, json};

use super::check;
use crate::access::authentication::{service_account, user_info};
use crate::pipeline::Call;

const DEFAULT_SECONDS: i64 = 3600;
const EXTENDED_SECONDS: i64 = 365 * 24 * 3600;

/// Returns the status.
pub async fn issue(call: &Call<'_>, request: &mut Value) -> Result<Value, Status> {
    let (settings, key, now) = (&call.api.config.access, &call.key, time::now());
    let account = call.read().await?;
    if let Some(uid) = request["metadata"]["uid"].as_str().filter(|uid| *uid != account.meta.uid) {
        let why = format!("the UID in the token request ({uid}) is not that of the account ({})", account.meta.uid);
        return Err(Status::conflict(&call.kind.resource, &key.name, why));
    }
    request["metadata"].put("name", (*key.name).into());
    request["metadata"].put("uid", account.meta.uid.as_str().into());
    request["metadata"].put("creationTimestamp", time::format(now).into());
    request["spec"].or_set("expirationSeconds", DEFAULT_SECONDS);
    if request["spec"]["audiences"].items().is_empty() {
        request["spec"].put("audiences", settings.audiences.as_slice().into());
    }
    check(call, request, |request| {
        let seconds = request.at("spec.expirationSeconds");
        match seconds.int() {
            ..600 => seconds.invalid("may not specify a duration less than 10 minutes"),
            0x1_0000_0001.. => seconds.invalid("may not specify a duration larger than 2^32 seconds"),
            _ => {}
        }
    })
    .await?;

    let (spec, longest) = (&mut request["spec"], settings.max_token_seconds.unwrap_or(i64::MAX));
    let mut bound = bind(call, &spec["boundObjectRef"])?;
    bound.put("namespace", (*key.namespace).into());
    bound.put("serviceaccount", json!({"name": *key.name, "uid": account.meta.uid}));
    let (asked, issued) = (spec["expirationSeconds"].int(), now.as_second());
    let seconds = asked.min(longest);
    if seconds < asked {
        call.caller.warn(format!("requested expiration of {asked} seconds shortened to {seconds} seconds"));
        spec.put("expirationSeconds", seconds.into());
    }
    let is_extended = settings.extend_tokens
        && seconds == service_account::USUAL_TOKEN_SECONDS
        && !bound["pod"].is_null()
        && spec["audiences"].texts().all(|audience| settings.audiences.iter().any(|own| own == audience));
    bound.put("warnafter", is_extended.then_some(issued + seconds).into());
    let claims = json!({
        "iss": settings.issuers.first(), "sub": service_account::user_name(&key.namespace, &key.name),
        "aud": spec["audiences"], "jti": names::new_uid(), "kubernetes.io": bound,
        "iat": issued, "nbf": issued, "exp": issued + if is_extended { EXTENDED_SECONDS.min(longest) } else { seconds },
    });
    let mut status = json!({"expirationTimestamp": time::format(time::after(now, seconds))});
    if !call.caller.dry_run {
        status.put("token", call.api.authorities.service_account_key.sign(&claims).map_err(Status::internal)?.into());
    }
    Ok(status)
}

/// The claims that tie a token to the object that `reference` names.
fn bind(call: &Call, reference: &Value) -> Result<Value, Status> {
    let (mirror, name) = (&call.api.store.mirror, reference["name"].text());
    let (claim, plural, key) = match (reference["apiVersion"].text(), reference["kind"].text()) {
        _ if reference.is_null() => return Ok(json!({})),
        ("v1" | "", "Pod") => ("pod", "pods", call.key.sibling(name)),
        ("v1" | "", "Secret") => ("secret", "secrets", call.key.sibling(name)),
        ("v1" | "", "Node") => ("node", "nodes", Key::cluster(name)),
        (version, kind) => {
            return Err(Status::bad_request(format!("cannot bind token to object of type {version}, Kind={kind}")));
        }
    };
    let resource = Resource::named("v1", plural);
    let object = mirror.get(plural, &key).ok_or_else(|| Status::not_found(resource, name))?;
    if let Some(uid) = reference["uid"].as_str().filter(|uid| *uid != object.meta.uid) {
        let why = format!("the UID in the bound object reference ({uid}) does not match the UID in record");
        return Err(Status::conflict(resource, name, why));
    }
    let mut claims = json!({claim: {"name": name, "uid": object.meta.uid}});
    if claim == "pod" {
        let (spec, account) = (&object.value()["spec"], &*call.key.name);
        if spec["serviceAccountName"].as_str().unwrap_or("default") != account {
            return Err(Status::bad_request(format!(
                "cannot bind token for serviceaccount {account:?} to pod running with different serviceaccount name."
            )));
        }
        if let Some(node) = spec["nodeName"].as_str() {
            claims.put("node", json!({"name": node}));
            claims["node"]
                .put("uid", mirror.get("nodes", &Key::cluster(node)).map(|node| node.meta.uid.clone()).into());
        }
    }
    Ok(claims)
}

/// Returns the status.
pub async fn review(call: &Call<'_>, review: &Value) -> Result<Value, Status> {
    let token = review["spec"]["token"].text();
    if token.is_empty() {
        return Err(Status::bad_request("token is required for TokenReview in authentication"));
    }
    check(call, review, |_| {}).await?;
    let asked: Vec<_> = review["spec"]["audiences"].texts().map(str::to_owned).collect();
    let wanted = if asked.is_empty() { &call.api.config.access.audiences } else { &asked };
    Ok(match call.api.authenticate_token(token, wanted).await {
        Ok(bearer) => json!({"authenticated": true, "user": user_info(&bearer.user), "audiences": bearer.audiences}),
        Err(why) => json!({"error": why}),
    })
}
