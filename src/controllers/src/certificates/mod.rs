//! Approves, signs and at last deletes CertificateSigningRequests.

mod signers;
#[cfg(test)]
mod tests;
pub mod trust_bundle;

use std::sync::Arc;

use base64::prelude::*;
use coracle_api::codec::decode_base64;
use coracle_api::json::Json;
use coracle_api::time::{self, Timestamp};
use coracle_api::{Change, Key, Object, Resource};
use coracle_client::driver::{Controller, Plan, Question};
use coracle_client::{DeleteOptions, Request, Snapshot};
use coracle_pki::{Authorities, SigningRequest};
use serde_json::{Value, json};
use signers::Signer;

use crate::conditions::{self, Condition};

const DECIDED_LIFE_SECONDS: i64 = 3600;
const UNSIGNED_LIFE_SECONDS: i64 = 24 * 3600;

pub struct SigningRequests {
    pub authorities: Arc<Authorities>,
    pub longest_life_seconds: i64,
}

fn requests() -> &'static Arc<Resource> {
    Resource::named("certificates.k8s.io/v1", "certificatesigningrequests")
}

fn bindings() -> &'static Arc<Resource> {
    Resource::named("rbac.authorization.k8s.io/v1", "clusterrolebindings")
}

impl Controller for SigningRequests {
    fn name(&self) -> &'static str {
        "certificate-controller"
    }

    fn inputs(&self) -> Vec<&'static Arc<Resource>> {
        vec![requests(), bindings()]
    }

    /// A new binding may allow what was asked for earlier.
    fn wakes(&self, resource: &Arc<Resource>, change: &Change, snapshot: &Snapshot) -> Vec<Key> {
        if resource.kind == bindings().kind {
            crate::keys(snapshot, requests(), "")
        } else {
            vec![change.object.meta.key.clone()]
        }
    }

    fn plan(&self, key: &Key, snapshot: &Snapshot, now: Timestamp) -> Plan {
        let Some(stored) = snapshot.cache(requests()).get(key) else { return Plan::default() };
        let value = stored.value();
        let (spec, status, end) = (&value["spec"], &value["status"], end_of_life(&stored, &value["status"]));
        if end <= now {
            return Plan::of(
                stored
                    .meta
                    .deleted
                    .is_none()
                    .then(|| Request::delete(requests(), &stored.meta, DeleteOptions::default())),
            );
        }
        let is_open =
            status["certificate"].is_null() && !["Denied", "Failed"].iter().any(|it| conditions::holds(status, it));
        let Some(signer) = Signer::named(spec["signerName"].text()).filter(|_| is_open) else {
            return Plan::default().waking_at(Some(end));
        };
        let usages: Vec<_> = spec["usages"].texts().collect();
        let request = decode_base64(spec["request"].text()).and_then(|pem| SigningRequest::parse(&pem));
        let request =
            request.ok_or("the request cannot be read".into()).and_then(|it| signer.check(&it, &usages).map(|()| it));
        let plan = match request {
            _ if conditions::holds(status, "Approved") => {
                let life = spec["expirationSeconds"].as_i64().unwrap_or(i64::MAX).min(self.longest_life_seconds);
                let authority = signer.authority(&self.authorities);
                let signed = request
                    .and_then(|it| authority.sign(&it, &usages, now.as_second(), life).map_err(|why| why.to_string()));
                Plan::of(Request::edit_status(requests(), &stored, |status| match signed {
                    Ok(pem) => status["certificate"] = BASE64_STANDARD.encode(pem).into(),
                    Err(why) => {
                        Condition::new("Failed", true, "SignerValidationFailure", &why).set(status, now);
                    }
                }))
            }
            Ok(request) if signer == Signer::KubeletClient => approve(&stored, spec, &request, snapshot, now),
            _ => Plan::default(),
        };
        plan.waking_at(Some(end))
    }
}

/// A node's client certificate is approved for whoever may create `nodeclient`, or `selfnodeclient` to renew its own.
fn approve(stored: &Object, spec: &Value, request: &SigningRequest, snapshot: &Snapshot, now: Timestamp) -> Plan {
    let is_renewal = spec["username"] == request.common_name;
    let question = |subresource: &str| {
        let about = json!({"verb": "create", "group": requests().group, "resource": requests().plural, "subresource": subresource});
        Question::Access(
            json!({"user": spec["username"], "uid": spec["uid"], "groups": spec["groups"], "extra": spec["extra"], "resourceAttributes": about}),
        )
    };
    let questions: Vec<_> =
        is_renewal.then_some("selfnodeclient").into_iter().chain(["nodeclient"]).map(question).collect();
    let Some(answers) = questions.iter().map(|it| snapshot.answer(it)).collect::<Option<Vec<_>>>() else {
        return Plan::asking(questions);
    };
    let is_allowed = answers.into_iter().flatten().any(|review| review["status"]["allowed"].flag());
    let approval = Request::edit_status(requests(), stored, |status| {
        Condition::new("Approved", true, "AutoApproved", "The requester may ask for a node's client certificate.")
            .set(status, now);
    });
    Plan::of(approval.filter(|_| is_allowed).map(|request| request.at("approval")))
}

fn end_of_life(stored: &Object, status: &Value) -> Timestamp {
    let certificate = decode_base64(status["certificate"].text()).filter(|pem| !pem.is_empty());
    let verdicts = ["Denied", "Failed"].into_iter().chain(certificate.is_some().then_some("Approved"));
    let decided =
        verdicts.filter_map(|kind| time::parse(conditions::find(status, kind)["lastUpdateTime"].text())).min();
    let expiry = certificate.and_then(|pem| coracle_pki::expiry(&String::from_utf8_lossy(&pem)));
    let end = decided
        .map_or(time::after(stored.meta.created, UNSIGNED_LIFE_SECONDS), |at| time::after(at, DECIDED_LIFE_SECONDS));
    expiry.map_or(end, |expiry| end.min(time::after(Timestamp::UNIX_EPOCH, expiry)))
}
