use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use crate::columns::{self, Column};
use crate::rules::{cells, grammar};
use crate::{Field, Hooks};

pub const HOOKS: Hooks = Hooks {
    generation: &["spec"],
    validate,
    columns: &[
        columns::NAME,
        Column::text("Controller", |class, _| class["spec"]["controller"].clone()),
        Column::text("Parameters", |class, _| match &class["spec"]["parameters"] {
            Value::Null => "<none>".into(),
            it => format!("{}/{}", cells::in_group(it["kind"].text(), it["apiGroup"].text()), it["name"].text()).into(),
        }),
        columns::AGE,
    ],
    ..Hooks::PLAIN
};

fn validate(class: &Field) {
    let controller = class.at("spec.controller");
    controller.max_length(250);
    controller.check_needed(grammar::domain_and_path);
    controller.immutable();
    let Some(parameters) = class.given("spec.parameters") else { return };
    super::ingress::validate_reference(&parameters);
    let namespace = parameters.at("namespace");
    match (parameters["scope"].text(), namespace.is_null()) {
        ("Cluster", true) => {}
        ("Cluster", false) => namespace.forbidden("`parameters.scope` is set to 'Cluster'"),
        ("Namespace", true) => namespace.required("`parameters.scope` is set to 'Namespace'"),
        ("Namespace", false) => namespace.check(names::dns_label),
        _ => parameters.at("scope").unsupported(&["Cluster", "Namespace"]),
    }
}
