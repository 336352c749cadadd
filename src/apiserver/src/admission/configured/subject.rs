//! A request as webhooks and expressions see it.

use coracle_api::json::Json;
use coracle_api::{FieldSelector, Resource, Status};
use coracle_cel::{Activation, Budget, Program, Question, Val};
use serde_json::{Value, json};

use super::matching::Matched;
use crate::access::Attributes;
use crate::access::authentication::{service_account, user_info};
use crate::admission::{Operation, Review};

pub struct Subject<'a> {
    pub review: &'a Review<'a>,
    matched: Matched,
    /// An AdmissionRequest, without the objects.
    pub request: Value,
    pub object: Value,
    pub old: Value,
}

/// The group, version and kind of what is sent to a resource or its subresource.
fn kind_of(resource: &Resource, subresource: &str) -> Value {
    let (api_version, kind) = resource
        .subresource(subresource)
        .map_or((&resource.api_version, &resource.kind), |it| (&it.api_version, &it.kind));
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    json!({"group": group, "version": version, "kind": kind})
}

fn request(review: &Review, matched: &Resource) -> Value {
    let (caller, part) = (review.caller, review.subresource);
    let place = |it: &Resource| json!({"group": it.group, "version": it.version, "resource": it.plural});
    let mut request = json!({
        "kind": kind_of(matched, part), "resource": place(matched),
        "requestKind": kind_of(review.resource, part), "requestResource": place(review.resource),
        "operation": review.operation.name(), "userInfo": user_info(&caller.user), "dryRun": caller.dry_run, "options": null,
    });
    let namespace = if review.resource.is("", "namespaces") { &review.key.name } else { &review.key.namespace };
    let texts =
        [("name", &*review.key.name), ("namespace", namespace), ("subResource", part), ("requestSubResource", part)];
    texts.into_iter().filter(|(_, text)| !text.is_empty()).for_each(|(name, text)| request.put(name, text.into()));
    if review.operation != Operation::Connect {
        let options = &mut request["options"];
        *options = json!({"apiVersion": "meta.k8s.io/v1", "kind": format!("{:?}Options", review.operation)});
        options.put("dryRun", caller.dry_run.then(|| json!(["All"])).into());
        let has_manager = review.operation != Operation::Delete && !caller.field_manager.is_empty();
        options.put("fieldManager", has_manager.then_some(caller.field_manager.as_str()).into());
    }
    request
}

impl<'a> Subject<'a> {
    pub async fn new(review: &'a Review<'a>, matched: Matched, object: &Value) -> Result<Self, Status> {
        let resource = if let Matched::Equivalent(kind) = &matched { &kind.resource } else { review.resource };
        let request = request(review, resource);
        let (mut object, mut old) = (object.clone(), review.old.cloned().unwrap_or_default());
        if let Some(part) =
            review.resource.subresource(review.subresource).filter(|_| review.operation == Operation::Connect)
        {
            object.put("apiVersion", part.api_version.as_str().into());
            object.put("kind", part.kind.as_str().into());
        }
        if let Matched::Equivalent(kind) = &matched {
            for version in [&mut object, &mut old] {
                if version["kind"] == *review.resource.kind {
                    review.api.convert(review.kind, kind, version).await?;
                }
            }
        }
        Ok(Self { review, matched, request, object, old })
    }

    /// The object, in the version of the request.
    pub async fn into_object(mut self) -> Result<Value, Status> {
        if let Matched::Equivalent(kind) = &self.matched
            && self.object["kind"] == *kind.resource.kind
        {
            self.review.api.convert(kind, self.review.kind, &mut self.object).await?;
        }
        Ok(self.object)
    }

    fn authorize(&self, question: &Question) -> (bool, String) {
        let account =
            question.service_account.as_ref().map(|(namespace, name)| service_account::account(namespace, name, ""));
        let Question { verb, path, group, resource, subresource, namespace, name, field_selector, .. } =
            question.clone();
        let fields = FieldSelector::parse(&field_selector, Resource::named("v1", "pods")).unwrap_or_default();
        let selected_node = fields.exact("spec.nodeName").unwrap_or_default().into();
        let attributes = Attributes {
            verb,
            path,
            group,
            version: "*".into(),
            resource,
            subresource,
            namespace,
            name,
            selected_node,
        };
        let decision = self.review.api.authorize(account.as_ref().unwrap_or(&self.review.caller.user), &attributes);
        (decision.is_ok(), decision.ok().flatten().as_deref().unwrap_or_default().into())
    }

    /// Gives `work` what expressions see: the request, and the further `names` and `variables` of a policy.
    /// The programs are in `owner`.
    pub fn evaluate<O, T>(
        &self,
        owner: &O,
        names: &[(&str, &Value)],
        variables: &[(String, Program)],
        work: impl for<'e> FnOnce(&'e O, &Activation<'e>) -> T,
    ) -> T {
        let (budget, authorize) = (Budget::default(), |question: &Question| self.authorize(question));
        let own = [("object", &self.object), ("oldObject", &self.old), ("request", &self.request)];
        let names = own.iter().chain(names).map(|(name, value)| (*name, Val::of(value, None))).collect();
        let question = Question {
            group: self.review.resource.group.clone(),
            resource: self.review.resource.plural.clone(),
            subresource: self.review.subresource.into(),
            namespace: self.request["namespace"].text().into(),
            name: self.review.key.name.to_string(),
            ..Question::default()
        };
        work(owner, &Activation::new(&budget, names).with_authorizer(question, &authorize).with_variables(variables))
    }
}

pub fn programs(list: &Value, field: &str) -> Vec<Program> {
    list.items().iter().map(|item| Program::new(item[field].text())).collect()
}

/// One condition that is false outweighs any that fail.
pub fn conditions_hold<'e>(conditions: &'e [Program], activation: &Activation<'e>) -> Result<bool, String> {
    let mut failure = None;
    for condition in conditions {
        match activation.test(condition) {
            Ok(false) => return Ok(false),
            outcome => failure = failure.or(outcome.err().map(|why| resulted_in(condition, &why))),
        }
    }
    failure.map_or(Ok(true), Err)
}

pub fn resulted_in(program: &Program, why: &str) -> String {
    format!("expression '{}' resulted in error: {why}", program.source)
}
