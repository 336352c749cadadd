//! The requester's identity is filled in by admission, which knows it.

use base64::prelude::*;
use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use coracle_api::time;
use serde_json::Value;
use x509_parser::prelude::{FromDer, X509CertificationRequest};

use super::pem;
use crate::columns::{self, Column};
use crate::rules::{self, cells};
use crate::{Field, Hooks, Part};

const USAGES: &str = "any,cert sign,client auth,code signing,content commitment,crl sign,data encipherment,\
    decipher only,digital signature,email protection,encipher only,ipsec end system,ipsec tunnel,ipsec user,\
    key agreement,key encipherment,microsoft sgc,netscape sgc,ocsp signing,s/mime,server auth,signing,timestamping";
const VERDICTS: [&str; 2] = ["Approved", "Denied"];
/// Conditions that are true for good once they are present.
const FINAL: [&str; 3] = ["Approved", "Denied", "Failed"];

pub const HOOKS: Hooks = Hooks {
    name: names::path_segment,
    prepare: |new, old| old.into_iter().for_each(|old| new.put("spec", old["spec"].clone())),
    validate,
    parts: &[
        Part { name: "approval", prepare: prepare_approval, validate: validate_conditions },
        Part { name: "status", prepare: prepare_status, validate: validate_status },
    ],
    columns: &[
        columns::NAME,
        columns::AGE,
        Column::text("SignerName", |it, _| it["spec"]["signerName"].clone()),
        Column::text("Requestor", |it, _| it["spec"]["username"].text().into()),
        Column::text("RequestedDuration", |it, _| {
            columns::or_none(it["spec"]["expirationSeconds"].as_i64().map(columns::duration).unwrap_or_default())
        }),
        Column::text("Condition", |it, _| {
            let present = |kind: &&str| !cells::condition(it, kind).is_null();
            let verdict = VERDICTS.into_iter().find(present).unwrap_or("Pending");
            let issued = it["status"].get("certificate").map(|_| "Issued");
            columns::join([Some(verdict), Some("Failed").filter(present), issued].into_iter().flatten()).into()
        }),
    ],
    ..Hooks::PLAIN
};

fn decoded(base64: &str) -> String {
    String::from_utf8_lossy(&BASE64_STANDARD.decode(base64).unwrap_or_default()).into_owned()
}

fn signed_request(base64: &str) -> Problem {
    let text = decoded(base64);
    let Some(block) = pem::blocks(&text).into_iter().next().filter(|it| it.label == "CERTIFICATE REQUEST") else {
        return Some("PEM block type must be CERTIFICATE REQUEST".into());
    };
    match X509CertificationRequest::from_der(&block.der) {
        Ok((_, request)) => request.verify_signature().err().map(|error| {
            format!(
                "{error}; the request must be signed by its own RSA (2048 bits or more), P-256, P-384 or Ed25519 key"
            )
        }),
        Err(error) => Some(format!("is not a PKCS #10 request: {error}")),
    }
}

fn validate(request: &Field) {
    if request.old.is_some() {
        return;
    }
    let (spec, usages, signer) = (request.at("spec"), request.at("spec.usages"), request.at("spec.signerName"));
    spec.at("request").check(signed_request);
    usages.need();
    let known: Vec<_> = USAGES.split(',').collect();
    usages.each().for_each(|usage| usage.one_of(&known));
    Field::all_distinct(usages.each());
    if signer.text() == "kubernetes.io/legacy-unknown" {
        signer.invalid("the legacy signerName is not allowed via this API version");
    }
    signer.need().inspect(|signer| super::validate_signer(signer));
    rules::when_given(&spec, "expirationSeconds", |seconds| rules::at_least(seconds, 600));
}

fn stamp_conditions(new: &mut Value, old: &Value) {
    let now = Value::from(time::format(time::now()));
    for condition in new["status"].items_mut("conditions") {
        let before = cells::condition(old, condition["type"].text());
        if before["status"] == condition["status"] {
            condition.or_set("lastTransitionTime", before["lastTransitionTime"].clone());
        }
        condition.or_set("lastTransitionTime", now.clone());
        condition.or_set("lastUpdateTime", now.clone());
    }
}

fn prepare_approval(new: &mut Value, old: &Value) {
    Part::keep_all_but_status(new, old);
    new["status"].put("certificate", old["status"]["certificate"].clone());
    stamp_conditions(new, old);
}

/// A signer cannot reword the verdict.
fn prepare_status(new: &mut Value, old: &Value) {
    Part::keep_all_but_status(new, old);
    for condition in new["status"].items_mut("conditions") {
        let before = cells::condition(old, condition["type"].text());
        if VERDICTS.contains(&before["type"].text()) {
            *condition = before.clone();
        }
    }
    stamp_conditions(new, old);
}

/// Whether the request had a condition of this type, and whether it has one.
fn had_and_has(request: &Field, kind: &str) -> (bool, bool) {
    let has = |request: &Value| !cells::condition(request, kind).is_null();
    (request.old.is_some_and(has), has(request))
}

fn validate_conditions(request: &Field) {
    let list = request.at("status.conditions");
    Field::all_distinct(rules::each_at(&list, "type"));
    for condition in list.each() {
        condition.at("type").need();
        let is_final = FINAL.contains(&condition["type"].text());
        condition.at("status").one_of_needed(if is_final { &["True"] } else { rules::CONDITION_STATUSES });
    }
    if VERDICTS.iter().all(|kind| had_and_has(request, kind).1) {
        list.invalid("Approved and Denied conditions are mutually exclusive");
    }
    for kind in FINAL.iter().filter(|kind| had_and_has(request, kind) == (true, false)) {
        list.forbidden(format_args!("updates may not remove a condition of type {kind:?}"));
    }
}

fn validate_status(request: &Field) {
    validate_conditions(request);
    for kind in VERDICTS.iter().filter(|kind| had_and_has(request, kind) == (false, true)) {
        let detail = format!("updates may not add a condition of type {kind:?}; use the approval subresource");
        request.at("status.conditions").forbidden(detail);
    }
    let certificate = request.at("status.certificate");
    if certificate.changed() && certificate.old.is_some_and(Value::is_string) {
        certificate.forbidden("updates may not modify existing certificate content");
    } else if certificate.changed() {
        certificate.check(|base64| match &pem::blocks(&decoded(base64))[..] {
            [] => Some("must contain at least one CERTIFICATE PEM block".into()),
            blocks => blocks.iter().find_map(|block| Some(format!("an entry {}", block.certificate().err()?))),
        });
    }
}
