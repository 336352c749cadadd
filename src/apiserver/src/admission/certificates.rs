//! Who may approve, sign and attest for a signer, and what may be asked of the API's own.

use coracle_api::Status;
use coracle_api::codec::decode_base64;
use coracle_api::json::Json;
use serde_json::Value;
use x509_parser::prelude::{FromDer, X509CertificationRequest, parse_x509_pem};
use x509_parser::x509::AttributeTypeAndValue;

use super::{Plugin, Review};
use crate::access::Attributes;

pub const REQUESTS: &str = "certificatesigningrequests.certificates.k8s.io";
const BUNDLES: &str = "clustertrustbundles.certificates.k8s.io";

pub struct Subject {
    pub common_name: String,
    pub organizations: Vec<String>,
}

/// Whom a CertificateSigningRequest asks a certificate for.
pub fn subject(review: &Review, request: &Value) -> Result<Subject, Status> {
    let parse = || {
        let (_, pem) = parse_x509_pem(&decode_base64(request["spec"]["request"].text())?).ok()?;
        let (_, parsed) = X509CertificationRequest::from_der(&pem.contents).ok()?;
        let name = &parsed.certification_request_info.subject;
        // A part in an encoding that cannot be read might hide anything.
        let text = |part: &AttributeTypeAndValue| part.as_str().ok().map(str::to_owned);
        Some(Subject {
            common_name: name.iter_common_name().last().map_or(Some(String::new()), text)?,
            organizations: name.iter_organization().map(text).collect::<Option<_>>()?,
        })
    };
    parse().ok_or_else(|| review.forbid("failed to parse CSR: spec.request must hold a certificate request in PEM"))
}

/// Whether the caller has `verb` on the signer, or on all the signers of its domain.
fn may(review: &Review, verb: &str, signer: &str) -> bool {
    let whole_domain = format!("{}/*", signer.split('/').next().unwrap_or_default());
    [signer, &whole_domain].into_iter().any(|name| {
        let attributes =
            Attributes { version: "*".into(), ..Attributes::new(verb, "certificates.k8s.io", "signers", name) };
        review.api.allows(&review.caller.user, &attributes)
    })
}

/// CertificateApproval, CertificateSigning and CertificateSubjectRestriction.
pub struct SigningRequests;

#[async_trait::async_trait]
impl Plugin for SigningRequests {
    fn applies(&self, review: &Review) -> bool {
        review.creates(REQUESTS) || review.updates(REQUESTS, "approval") || review.updates(REQUESTS, "status")
    }

    async fn validate(&self, review: &Review, request: &Value) -> Result<(), Status> {
        let signer = review.old.unwrap_or(request)["spec"]["signerName"].text();
        let Some(old) = review.old else {
            let is_for_api = signer == "kubernetes.io/kube-apiserver-client";
            if is_for_api && subject(review, request)?.organizations.iter().any(|group| group == "system:masters") {
                return Err(review.forbid(format!("use of {signer} signer with system:masters group is not allowed")));
            }
            return Ok(());
        };
        let verb = if review.subresource == "approval" { "approve" } else { "sign" };
        if (verb == "sign" && request["status"] == old["status"]) || may(review, verb, signer) {
            return Ok(());
        }
        Err(review.forbid(format!("user not permitted to {verb} requests with signerName {signer:?}")))
    }
}

pub struct ClusterTrustBundleAttest;

#[async_trait::async_trait]
impl Plugin for ClusterTrustBundleAttest {
    fn applies(&self, review: &Review) -> bool {
        review.creates(BUNDLES) || review.updates(BUNDLES, "")
    }

    async fn validate(&self, review: &Review, bundle: &Value) -> Result<(), Status> {
        let signer = bundle["spec"]["signerName"].text();
        if signer.is_empty() || review.changes_only_ownership(bundle) || may(review, "attest", signer) {
            return Ok(());
        }
        Err(review.forbid(format!("user not permitted to attest for signerName {signer:?}")))
    }
}
