//! The kinds that are questions: a create is answered, and nothing is stored.

mod permission;
mod token;

use coracle_api::json::Json;
use coracle_api::{Object, Resource, Status, schema, time};
use coracle_kinds::Field;
use serde_json::{Value, json};

use super::authentication::user_info;
use crate::admission::Operation;
use crate::pipeline::{Call, Effect, Outcome};

pub fn is_review(resource: &Resource, subresource: &str) -> bool {
    matches!(resource.group.as_str(), "authentication.k8s.io" | "authorization.k8s.io")
        || (resource.is("", "serviceaccounts") && subresource == "token")
}

pub async fn answer_review(call: &Call<'_>, body: Value) -> Result<Outcome, Status> {
    let (resource, mut object) = (&call.kind.resource, call.decode(body)?);
    call.review(Operation::Create, None).mutate(&mut object).await?;
    let status = match resource.plural.as_str() {
        "serviceaccounts" => token::issue(call, &mut object).await?,
        "tokenreviews" => token::review(call, &object).await?,
        "selfsubjectreviews" => {
            check(call, &object, |_| {}).await?;
            object.put("metadata", json!({"creationTimestamp": time::format(time::now())}));
            json!({"userInfo": user_info(&call.caller.user)})
        }
        "selfsubjectrulesreviews" => permission::review_rules(call, &object).await?,
        _ => permission::review_access(call, &object).await?,
    };
    object.put("status", status);
    if let Some(schema) = resource.schema_at(call.subresource) {
        schema::normalize(&mut object, schema).map_err(Status::internal)?;
    }
    Ok(Outcome { object: Object::from_value(&object), effect: Effect::Created })
}

/// Runs `rules`, and then validating admission.
async fn check(call: &Call<'_>, object: &Value, rules: impl FnOnce(&Field)) -> Result<(), Status> {
    let causes = Field::inspect(object, None, None, rules).causes;
    if !causes.is_empty() {
        let group = object["apiVersion"].text().split('/').next().unwrap_or_default();
        return Err(Status::invalid(group, object["kind"].text(), "", &causes));
    }
    call.review(Operation::Create, None).validate(object).await
}
