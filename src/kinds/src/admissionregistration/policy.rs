//! ValidatingAdmissionPolicies and their bindings.

use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use serde_json::Value;

use super::expressions::{self, compile_needed};
use super::matching;
use crate::cel::{self, Scope, Sort};
use crate::columns::{self, Column};
use crate::rules::{self, cells};
use crate::{Field, Hooks, metadata};

const MAX_AUDIT_ANNOTATIONS: usize = 20;
const MAX_AUDIT_EXPRESSION: usize = 5 << 10;

pub const POLICY: Hooks = Hooks {
    validate: validate_policy,
    parts: &[rules::bare_status(|policy| {
        rules::conditions(&policy.at("status.conditions"));
        for warning in policy.at("status.typeChecking.expressionWarnings").each() {
            warning.at("warning").need();
            warning.at("fieldRef").need();
        }
    })],
    columns: &[
        columns::NAME,
        Column::integer("Validations", |policy, _| policy["spec"]["validations"].items().len().into()),
        Column::text("ParamKind", |policy, _| {
            cells::pair(&policy["spec"]["paramKind"], ["apiVersion", "kind"], "<unset>")
        }),
        columns::AGE,
    ],
    ..super::COMMON
};

pub const BINDING: Hooks = Hooks {
    validate: validate_binding,
    columns: &[
        columns::NAME,
        Column::text("PolicyName", |binding, _| binding["spec"]["policyName"].text().into()),
        Column::text("ParamRef", |binding, _| match &binding["spec"]["paramRef"] {
            Value::Null => "<unset>".into(),
            it if it["name"].is_null() => columns::selector(&it["selector"]),
            it => format!("{}/{}", cells::shown(&it["namespace"], "*"), it["name"].text()).into(),
        }),
        columns::AGE,
    ],
    ..super::COMMON
};

fn api_version(text: &str) -> Problem {
    let (group, version) = text.split_once('/').unwrap_or(("", text));
    names::dns_subdomain(group).filter(|_| !group.is_empty()).or_else(|| names::dns_1035_label(version))
}

fn validate_policy(policy: &Field) {
    let spec = policy.at("spec");
    spec.at("failurePolicy").one_of(super::FAILURE_POLICIES);
    rules::when_given(&spec, "paramKind", |params| {
        params.at("apiVersion").check_needed(api_version);
        params.at("kind").check_needed(|kind| names::dns_1035_label(&kind.to_lowercase()));
    });
    if let Some(constraints) = spec.at("matchConstraints").need() {
        matching::validate_match_resources(constraints);
        constraints.at("resourceRules").need();
    }
    let has_params = !spec["paramKind"].is_null();
    expressions::validate_match_conditions(&spec.at("matchConditions"), has_params);
    let scope = expressions::validate_variables(&spec.at("variables"), has_params);

    let (validations, annotations) = (spec.at("validations"), spec.at("auditAnnotations"));
    for list in [&validations, &annotations].into_iter().filter(|_| validations.is_empty() && annotations.is_empty()) {
        list.required("validations or auditAnnotations must contain at least one item");
    }
    validations.each().for_each(|validation| validate_validation(&validation, &scope));
    if annotations.items().len() > MAX_AUDIT_ANNOTATIONS {
        annotations.invalid(format_args!("must not have more than {MAX_AUDIT_ANNOTATIONS} items"));
    }
    Field::all_distinct(rules::each_at(&annotations, "key"));
    for annotation in annotations.each() {
        annotation
            .at("key")
            .check(|key| names::qualified_name(&format!("{}/{key}", policy["metadata"]["name"].text())));
        let value = annotation.at("valueExpression");
        if value.text().trim().len() > MAX_AUDIT_EXPRESSION {
            value.required(format_args!("must not exceed {MAX_AUDIT_EXPRESSION} bytes in length"));
        } else {
            compile_needed(&value, &scope, &[Sort::String, Sort::Null]);
        }
    }
}

fn validate_validation(validation: &Field, scope: &Scope) {
    compile_needed(&validation.at("expression"), scope, &[Sort::Bool]);
    rules::when_given(validation, "messageExpression", |message| {
        let mut scope = scope.clone();
        scope.variables.retain(|(name, _)| *name != "authorizer");
        cel::compile(message, &scope, &[Sort::String]);
    });
    validation.at("message").check_optional(|message| {
        (message.trim().is_empty() || message.trim().contains(['\n', '\r'])).then(|| "must be one line of text".into())
    });
    validation.at("reason").one_of_given(&["Forbidden", "Invalid", "RequestEntityTooLarge"]);
}

fn validate_binding(binding: &Field) {
    let (spec, actions) = (binding.at("spec"), binding.at("spec.validationActions"));
    spec.at("policyName").check_needed(names::dns_subdomain);
    rules::when_given(&spec, "matchResources", matching::validate_match_resources);
    actions.need();
    Field::all_distinct(actions.each().inspect(|action| action.one_of(&["Audit", "Deny", "Warn"])));
    if ["Deny", "Warn"].iter().all(|wanted| actions.texts().any(|action| action == *wanted)) {
        actions.invalid("must not contain both Deny and Warn, which would say the same thing twice");
    }
    let Some(params) = spec.given("paramRef") else { return };
    let (name, selector) = (params.at("name"), params.at("selector"));
    name.check_optional(names::path_segment);
    metadata::label_selector(&selector);
    match (name.is_null(), selector.is_null()) {
        (true, true) => params.required("one of name or selector must be specified"),
        (false, false) => {
            [name, selector].iter().for_each(|it| it.forbidden("name and selector are mutually exclusive"))
        }
        _ => {}
    }
    params.at("parameterNotFoundAction").one_of_needed(&["Deny", "Allow"]);
}
