//! What the CEL expressions of webhooks and policies can see.

use coracle_api::json::Json;
use coracle_api::names;

use crate::cel::Sort::{Bool, Dyn, List, Map, Record, String, Unknown};
use crate::cel::{self, Scope, Sort};
use crate::{Field, rules};

const KIND: Sort = Record(&[("group", String), ("version", String), ("kind", String)]);
const RESOURCE: Sort = Record(&[("group", String), ("version", String), ("resource", String)]);
const REQUEST: Sort = Record(&[
    ("kind", KIND),
    ("requestKind", KIND),
    ("resource", RESOURCE),
    ("requestResource", RESOURCE),
    ("subResource", String),
    ("requestSubResource", String),
    ("name", String),
    ("namespace", String),
    ("operation", String),
    ("userInfo", Record(&[("username", String), ("uid", String), ("groups", List), ("extra", Map)])),
    ("dryRun", Bool),
    ("options", Dyn),
]);
const NAMESPACE: Sort = Record(&[("metadata", Unknown), ("spec", Unknown), ("status", Unknown)]);

pub fn scope<'a>(has_params: bool) -> Scope<'a> {
    let mut scope = vec![("object", Dyn), ("oldObject", Dyn), ("request", REQUEST), ("namespaceObject", NAMESPACE)];
    scope.push(("authorizer", Unknown));
    scope.extend(has_params.then_some(("params", Dyn)));
    scope
}

pub fn compile_needed<'a>(expression: &Field, scope: &Scope<'a>, results: &[Sort]) -> Sort<'a> {
    if expression.text().trim().is_empty() {
        expression.required("expression is not specified");
        return Unknown;
    }
    cel::compile(expression, scope, results)
}

pub fn validate_match_conditions(list: &Field, has_params: bool) {
    list.max_items(64);
    Field::all_distinct(rules::each_at(list, "name").filter(|name| !name.is_empty()));
    for condition in list.each() {
        condition.at("name").check_needed(names::qualified_name);
        compile_needed(&condition.at("expression"), &scope(has_params), &[Bool]);
    }
}

pub fn variable_name(name: &str) -> names::Problem {
    const RESERVED: &str = "as break const continue else false for function if import in let loop namespace null \
        package return true var void while";
    let is_reserved = RESERVED.split(' ').any(|word| word == name);
    rules::grammar::identifier(name).or(is_reserved.then(|| "is a reserved word of CEL".into()))
}

/// Each variable sees those before it.
pub fn validate_variables<'a>(list: &Field<'a>, has_params: bool) -> Vec<(&'a str, Sort<'a>)> {
    let mut declared = Vec::new();
    for variable in list.each() {
        let name = variable.value["name"].text();
        if name.trim().is_empty() {
            variable.at("name").required("name is not specified");
        } else {
            variable.at("name").check(variable_name);
        }
        let mut scope = scope(has_params);
        scope.push(("variables", Record(&declared)));
        let sort = compile_needed(&variable.at("expression"), &scope, &[]);
        let kept: [Sort<'static>; 6] = [Bool, String, Sort::Number, List, Map, Dyn];
        let plain = kept.iter().position(|plain| *plain == sort).map_or(Unknown, |index| kept[index]);
        if !variable["expression"].text().trim().is_empty() {
            declared.push((name, plain));
        }
    }
    declared
}
