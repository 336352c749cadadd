//! Mutating and validating webhooks.

use std::sync::Arc;
use std::time::Duration;

use coracle_api::json::Json;
use coracle_api::patch::PatchKind;
use coracle_api::{Object, Status};
use coracle_cel::Program;
use serde_json::Value;

use super::subject::{Subject, conditions_hold, programs};
use crate::admission::{Operation, Review};
use crate::extensions::Remote;

pub struct Webhook {
    written: Value,
    conditions: Vec<Program>,
    remote: Remote,
}

pub fn parse(configuration: &Arc<Object>) -> Vec<Webhook> {
    let webhook = |written: &Value| Webhook {
        conditions: programs(&written["matchConditions"], "expression"),
        remote: Remote::webhook(&written["clientConfig"]),
        written: written.clone(),
    };
    configuration.value()["webhooks"].items().iter().map(webhook).collect()
}

impl Webhook {
    fn name(&self) -> &str {
        self.written["name"].text()
    }

    /// What the failure policy makes of a fault.
    fn fail<T>(&self, refusal: Status) -> Result<Option<T>, Status> {
        tracing::debug!("{refusal}");
        if self.written["failurePolicy"] == "Ignore" { Ok(None) } else { Err(refusal) }
    }

    fn fail_call<T>(&self, why: impl std::fmt::Display) -> Result<Option<T>, Status> {
        self.fail(Status::internal(format!("failed calling webhook {:?}: {why}", self.name())))
    }

    /// Asks the webhook, if the request is for it. Returns what it saw and its response, if that allows the request.
    async fn ask<'a>(&self, review: &'a Review<'a>, object: &Value) -> Result<Option<(Subject<'a>, Value)>, Status> {
        let matched = review.match_rules(&self.written["rules"], &self.written);
        let Some(matched) = matched.filter(|_| review.is_selected(&self.written, object)) else { return Ok(None) };
        let subject = Subject::new(review, matched, object).await?;
        match subject.evaluate(self, &[], &[], |webhook, activation| conditions_hold(&webhook.conditions, activation)) {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            Err(why) => return self.fail(review.forbid(why)),
        }
        let mut request = subject.request.clone();
        (request["object"], request["oldObject"]) = (subject.object.clone(), subject.old.clone());
        let form = ("admission.k8s.io", &self.written["admissionReviewVersions"], "AdmissionReview");
        let limit = Duration::from_secs(self.written["timeoutSeconds"].int().unsigned_abs());
        let response = match self.remote.review(review.api, form, request, limit).await {
            Ok(response) => response,
            Err(why) => return self.fail_call(format_args!("failed to call webhook: {why}")),
        };
        response["warnings"]
            .texts()
            .for_each(|warning| review.caller.warn(&warning[..warning.floor_char_boundary(1024)]));
        for (key, value) in response["auditAnnotations"].entries() {
            review.caller.note_for_audit(format!("{}/{key}", self.name()), value.text().into());
        }
        if response["allowed"].flag() { Ok(Some((subject, response))) } else { Err(self.denial(&response["status"])) }
    }

    fn denial(&self, given: &Value) -> Status {
        let explanation =
            ["message", "reason"].into_iter().map(|name| given[name].text()).find(|text| !text.is_empty());
        let explanation = explanation.map_or(" without explanation".into(), |text| format!(": {text}"));
        let code = u16::try_from(given["code"].int()).ok().filter(|code| (400..600).contains(code)).unwrap_or(400);
        let message = format!("admission webhook {:?} denied the request{explanation}", self.name());
        let details = given.get("details").filter(|details| details.is_object()).cloned().unwrap_or_default();
        Status { details: details.into(), ..Status::new(code, given["reason"].text(), message) }
    }

    /// Returns whether the webhook was called.
    async fn mutate(&self, review: &Review<'_>, object: &mut Value) -> Result<bool, Status> {
        let Some((mut subject, response)) = self.ask(review, object).await? else { return Ok(false) };
        let Some(encoded) = response["patch"].as_str().filter(|encoded| !encoded.is_empty()) else { return Ok(true) };
        let patch =
            coracle_api::codec::decode_base64(encoded).and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        let Some(patch) = patch.filter(|_| response.get("patchType").is_none_or(|given| given == "JSONPatch")) else {
            return self
                .fail_call::<()>("received invalid webhook response: the patch must be a JSONPatch, in base64")
                .map(|_| true);
        };
        if patch.is_null() || patch.as_array().is_some_and(Vec::is_empty) {
            return Ok(true);
        }
        let spoiled = |why: &dyn std::fmt::Display| {
            Status::internal(format!("the patch of admission webhook {:?} is unusable: {why}", self.name()))
        };
        if object.is_null() {
            return Err(spoiled(&"this operation has no object to change"));
        }
        PatchKind::Json.apply(&mut subject.object, &patch, None).map_err(|why| spoiled(&why))?;
        let mut patched = subject.into_object().await?;
        let fixed: &[&str] = match review.operation {
            Operation::Connect => &[],
            Operation::Create if review.subresource.is_empty() => &["/apiVersion", "/kind", "/metadata/namespace"],
            _ => &["/apiVersion", "/kind", "/metadata/namespace", "/metadata/name"],
        };
        if let Some(path) =
            fixed.iter().find(|path| patched.pointer(path).filter(|it| *it != "") != object.pointer(path))
        {
            return Err(spoiled(&format_args!("it changes {path}")));
        }
        review.reshape(&mut patched).map_err(|why| spoiled(&why))?;
        *object = patched;
        Ok(true)
    }
}

/// The rounds of mutating webhooks in one request.
pub struct Mutation {
    configurations: Arc<[Arc<Vec<Webhook>>]>,
    /// The places of the webhooks that ask for a second call, each with the object as it left it.
    attentive: Vec<(usize, Value)>,
}

impl Mutation {
    /// Calls every webhook that matches. Returns what a second round needs, if one of them changed the object.
    pub async fn first_round(review: &Review<'_>, object: &mut Value) -> Result<Option<Self>, Status> {
        let configurations = review.api.configured.mutating.all(&review.api.store.mirror);
        if configurations.is_empty() || review.is_exempt() {
            return Ok(None);
        }
        let (original, mut attentive) = (object.clone(), Vec::new());
        for (place, webhook) in webhooks(&configurations).into_iter().enumerate() {
            if webhook.mutate(review, object).await? && webhook.written["reinvocationPolicy"] == "IfNeeded" {
                attentive.push((place, object.clone()));
            }
        }
        Ok((*object != original).then_some(Self { configurations, attentive }))
    }

    pub async fn second_round(self, review: &Review<'_>, object: &mut Value) -> Result<(), Status> {
        let all = webhooks(&self.configurations);
        for (place, as_left) in &self.attentive {
            if as_left != object {
                all[*place].mutate(review, object).await?;
            }
        }
        Ok(())
    }
}

fn webhooks(configurations: &[Arc<Vec<Webhook>>]) -> Vec<&Webhook> {
    configurations.iter().flat_map(|configuration| configuration.iter()).collect()
}

/// Calls them all at once.
pub async fn validate(review: &Review<'_>, object: &Value) -> Result<(), Status> {
    let configurations = review.api.configured.validating.all(&review.api.store.mirror);
    let calls: Vec<_> = webhooks(&configurations)
        .into_iter()
        .filter(|_| !review.is_exempt())
        .map(|it| it.ask(review, object))
        .collect();
    futures::future::join_all(calls).await.into_iter().try_for_each(|outcome| outcome.map(drop))
}
