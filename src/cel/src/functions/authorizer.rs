//! `authorizer.group('apps').resource('deployments').check('create').allowed()`

use super::Answer;
use crate::{Activation, Val};

/// An expression can afford two.
const CHECK_COST: usize = 350_000;

/// A permission that an expression asks about.
#[derive(Clone, Debug, Default)]
pub struct Question {
    /// The namespace and name of whom it is about, if not the sender of the request.
    pub service_account: Option<(String, String)>,
    pub verb: String,
    pub path: String,
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub field_selector: String,
}

pub fn call<'a>(name: &str, arguments: &[Val<'a>], activation: &Activation<'a>) -> Answer<'a> {
    let (mut question, text, second) = match (name, arguments) {
        ("allowed", [Val::Decision(allowed, _)]) => return Ok(Some(Val::Bool(*allowed))),
        ("reason", [Val::Decision(_, reason)]) => return Ok(Some(reason.to_string().into())),
        // Our authorisers read memory, and so cannot fail.
        ("errored", [Val::Decision(..)]) => return Ok(Some(Val::Bool(false))),
        ("error", [Val::Decision(..)]) => return Ok(Some(String::new().into())),
        (_, [Val::Authorizer(question), Val::Str(text), rest @ ..]) => {
            ((**question).clone(), text.to_string(), rest.first())
        }
        _ => return Ok(None),
    };
    match (name, second.and_then(Val::as_text), activation.authorize) {
        ("serviceAccount", Some(account), _) => question.service_account = Some((text, account.into())),
        ("path", ..) => question.path = text,
        ("group", ..) => question.group = text,
        ("resource", ..) => question.resource = text,
        ("subresource", ..) => question.subresource = text,
        ("namespace", ..) => question.namespace = text,
        ("name", ..) => question.name = text,
        ("fieldSelector", ..) => question.field_selector = text,
        // Neither RBAC nor the Node authoriser grants anything by labels.
        ("labelSelector", ..) => {}
        ("check", _, Some(authorize)) => {
            activation.budget.spend(CHECK_COST)?;
            let (allowed, reason) = authorize(&Question { verb: text, ..question });
            return Ok(Some(Val::Decision(allowed, reason.into())));
        }
        _ => return Ok(None),
    }
    Ok(Some(Val::Authorizer(question.into())))
}
