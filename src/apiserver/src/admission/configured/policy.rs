//! ValidatingAdmissionPolicies, as their bindings put them to use.

use std::sync::Arc;

use coracle_api::json::Json;
use coracle_api::{Cause, Key, LabelSelector, Object, Status};
use coracle_cel::{Activation, Program, Val};
use serde_json::{Value, json};

use super::subject::{Subject, conditions_hold, programs, resulted_in};
use crate::admission::Review;

const MAX_ANNOTATION_BYTES: usize = 10 << 10;

pub struct Policy {
    pub written: Value,
    conditions: Vec<Program>,
    variables: Vec<(String, Program)>,
    validations: Vec<Program>,
    /// Those that a validation lacks fail, like any that does not compile.
    messages: Vec<Program>,
    annotations: Vec<Program>,
}

struct Failure {
    message: String,
    /// The validation that did not hold.
    index: Option<usize>,
}

impl Policy {
    pub fn new(stored: &Arc<Object>) -> Self {
        let written = stored.value();
        let spec = &written["spec"];
        let names = spec["variables"].items().iter().map(|variable| variable["name"].text().to_owned());
        Self {
            conditions: programs(&spec["matchConditions"], "expression"),
            variables: names.zip(programs(&spec["variables"], "expression")).collect(),
            validations: programs(&spec["validations"], "expression"),
            messages: programs(&spec["validations"], "messageExpression"),
            annotations: programs(&spec["auditAnnotations"], "valueExpression"),
            written,
        }
    }

    fn name(&self) -> &str {
        self.written["metadata"]["name"].text()
    }

    /// What the failure policy makes of an error.
    fn fault(&self, message: String) -> Option<Failure> {
        (self.written["spec"]["failurePolicy"] != "Ignore").then_some(Failure { message, index: None })
    }

    fn failures<'e>(&'e self, review: &Review, activation: &Activation<'e>) -> Vec<Failure> {
        match conditions_hold(&self.conditions, activation) {
            Ok(true) => {}
            outcome => return Vec::from_iter(outcome.err().and_then(|why| self.fault(why))),
        }
        let (spec, mut failures) = (&self.written["spec"], Vec::new());
        for (index, validation) in self.validations.iter().enumerate() {
            match activation.test(validation) {
                Ok(true) => {}
                Ok(false) => {
                    let stated = || spec["validations"][index]["message"].as_str().map(|text| text.trim().to_owned());
                    let message = activation.message(&self.messages[index]).or_else(stated);
                    let message = message.unwrap_or_else(|| format!("failed expression: {}", validation.source.trim()));
                    failures.push(Failure { message, index: Some(index) });
                }
                Err(why) => failures.extend(self.fault(resulted_in(validation, &why))),
            }
        }
        for (annotation, written) in self.annotations.iter().zip(spec["auditAnnotations"].items()) {
            match activation.run(annotation) {
                Ok(Val::Str(text)) if !text.trim().is_empty() => {
                    let text = text[..text.floor_char_boundary(MAX_ANNOTATION_BYTES)].trim();
                    review.caller.note_for_audit(format!("{}/{}", self.name(), written["key"].text()), text.into());
                }
                outcome => failures.extend(outcome.err().and_then(|why| self.fault(resulted_in(annotation, &why)))),
            }
        }
        failures
    }

    /// The objects that the policy is run with, one at a time. Null if it takes none.
    async fn parameters(&self, review: &Review<'_>, reference: &Value) -> Result<Vec<Value>, String> {
        let Some(wanted) = self.written["spec"].get("paramKind") else { return Ok(vec![Value::Null]) };
        let kind = review.api.registry.by_kind(wanted["apiVersion"].text(), wanted["kind"].text());
        let kind = kind.ok_or_else(|| format!("failed to find resource referenced by paramKind: {wanted}"))?;
        let namespace = match (kind.resource.namespaced, reference["namespace"].as_str()) {
            _ if reference.is_null() => return Ok(vec![Value::Null]),
            (false, Some(_)) => {
                return Err("paramRef.namespace must not be provided for a cluster-scoped `paramKind`".into());
            }
            (false, None) => "",
            (true, None) if review.key.namespace.is_empty() => {
                return Err(
                    "cannot use namespaced paramRef in policy binding that matches cluster-scoped resources".into()
                );
            }
            (true, given) => given.unwrap_or(&review.key.namespace),
        };
        let (mirror, selector) = (&review.api.store.mirror, LabelSelector::from_json(&reference["selector"]));
        let found = match reference["name"].as_str() {
            Some(name) => Vec::from_iter(mirror.get(&kind.collection, &Key::new(namespace, name))),
            None => mirror
                .all(&kind.collection, namespace)
                .into_iter()
                .filter(|it| selector.matches(&it.meta.labels))
                .collect(),
        };
        if found.is_empty() && reference["parameterNotFoundAction"] == "Deny" {
            return Err("no params found for policy binding with `Deny` parameterNotFoundAction".into());
        }
        Ok(review.api.served_all(&kind, found).await.map_err(|why| why.message)?.iter().map(|it| it.value()).collect())
    }

    async fn enforce(&self, subject: &Subject<'_>, binding: &Value) -> Result<(), Status> {
        let (review, actions) = (subject.review, &binding["spec"]["validationActions"]);
        let (policy_name, binding_name) = (self.name(), binding["metadata"]["name"].text());
        let deny = |failure: Failure| {
            let message = format!(
                "ValidatingAdmissionPolicy '{policy_name}' with binding '{binding_name}' denied request: {}",
                failure.message
            );
            let reason = failure.index.and_then(|index| self.written["spec"]["validations"][index]["reason"].as_str());
            let (code, reason) = match reason {
                Some(reason @ "Forbidden") => (403, reason),
                Some(reason @ "RequestEntityTooLarge") => (413, reason),
                _ => (422, "Invalid"),
            };
            let refusal = Status { code, reason: reason.into(), ..review.forbid(&message) };
            Err(refusal.with_causes(&[Cause { reason: "", field: String::new(), message }]))
        };
        let all = match self.parameters(review, &binding["spec"]["paramRef"]).await {
            Ok(all) => all,
            Err(why) => return self.fault(format!("failed to configure binding: {why}")).map_or(Ok(()), deny),
        };
        let namespace = review.find("namespaces", &Key::cluster(&review.key.namespace)).unwrap_or_default();
        let run = |params| {
            subject.evaluate(
                self,
                &[("params", params), ("namespaceObject", &namespace)],
                &self.variables,
                |policy, it| policy.failures(review, it),
            )
        };
        let takes = |action: &str| actions.texts().any(|own| own == action);
        for failure in all.iter().flat_map(run) {
            let Failure { message, index } = &failure;
            if takes("Audit") {
                let record = json!([{"message": message, "policy": policy_name, "binding": binding_name, "expressionIndex": index.unwrap_or(0), "validationActions": actions}]);
                review
                    .caller
                    .note_for_audit("validation.policy.admission.k8s.io/validation_failure".into(), record.to_string());
            }
            if takes("Warn") {
                review.caller.warn(format!("Validation failed for ValidatingAdmissionPolicy '{policy_name}' with binding '{binding_name}': {message}"));
            } else if takes("Deny") {
                return deny(failure);
            }
        }
        Ok(())
    }
}

pub async fn validate(review: &Review<'_>, object: &Value) -> Result<(), Status> {
    let (configured, mirror) = (&review.api.configured, &review.api.store.mirror);
    let bindings = configured.bindings.all(mirror);
    if bindings.is_empty() || review.is_exempt() || crate::access::is_review(review.resource, "") {
        return Ok(());
    }
    for policy in configured.policies.all(mirror).iter() {
        let Some(matched) = review.match_resources(&policy.written["spec"]["matchConstraints"], object) else {
            continue;
        };
        let is_bound = |it: &&Arc<Value>| {
            it["spec"]["policyName"] == policy.name()
                && review.match_resources(&it["spec"]["matchResources"], object).is_some()
        };
        let bound: Vec<_> = bindings.iter().filter(is_bound).collect();
        if !bound.is_empty() {
            let subject = Subject::new(review, matched, object).await?;
            for binding in bound {
                policy.enforce(&subject, binding).await?;
            }
        }
    }
    Ok(())
}
