//! What the CEL expressions of webhooks and policies can see.

use std::sync::{Arc, LazyLock};

use coracle_api::json::Json;
use coracle_api::names;

use crate::cel::Sort::{Bool, Dyn, String, Unknown};
use crate::cel::{self, Scope, Sort};
use crate::{Field, rules};

static REQUEST: LazyLock<Sort> = LazyLock::new(|| {
    let texts = |names: &'static str| names.split(' ').map(|name| (name, String));
    let (kind, resource) = (Sort::record(texts("group version kind")), Sort::record(texts("group version resource")));
    let lists = [("groups", Sort::list(String)), ("extra", Sort::map(String, Sort::list(String)))];
    Sort::record(texts("subResource requestSubResource name namespace operation").chain([
        ("kind", kind.clone()),
        ("requestKind", kind),
        ("resource", resource.clone()),
        ("requestResource", resource),
        ("userInfo", Sort::record(texts("username uid").chain(lists))),
        ("dryRun", Bool),
        ("options", Dyn),
    ]))
});

pub fn scope<'a>(has_params: bool) -> Scope<'a> {
    let mut variables = vec![
        ("object", Dyn),
        ("oldObject", Dyn),
        ("request", REQUEST.clone()),
        ("namespaceObject", Sort::record(["metadata", "spec", "status"].map(|name| (name, Unknown)))),
        ("authorizer", Sort::Opaque("authorizer")),
    ];
    variables.extend(has_params.then_some(("params", Dyn)));
    Scope { variables, root: None }
}

pub fn compile_needed<'a>(expression: &Field, scope: &Scope<'a>, results: &[Sort<'a>]) -> Sort<'a> {
    if expression.text().trim().is_empty() {
        expression.required("expression is not specified");
        return Unknown;
    }
    let unchecked = if expression.old == Some(expression.value) { Unknown } else { Dyn };
    cel::compile(expression, scope, results).map_or(unchecked, |checked| checked.sort)
}

pub fn validate_match_conditions(list: &Field, has_params: bool) {
    list.max_items(64);
    Field::all_distinct(rules::each_at(list, "name").filter(|name| !name.is_empty()));
    for condition in list.each() {
        condition.at("name").check_needed(names::qualified_name);
        compile_needed(&condition.at("expression"), &scope(has_params), &[Bool]);
    }
}

fn variable_name(name: &str) -> names::Problem {
    const RESERVED: &str = "as break const continue else false for function if import in let loop namespace null \
        package return true var void while";
    let is_reserved = RESERVED.split(' ').any(|word| word == name);
    rules::grammar::identifier(name).or(is_reserved.then(|| "is a reserved word of CEL".into()))
}

/// Each variable sees those before it. Returns what the policy's other expressions see.
pub fn validate_variables<'a>(list: &Field<'a>, has_params: bool) -> Scope<'a> {
    let mut scope = scope(has_params);
    scope.variables.extend((!list.is_empty()).then(|| ("variables", Sort::record([]))));
    for variable in list.each() {
        let name = variable.value["name"].text();
        if name.trim().is_empty() {
            variable.at("name").required("name is not specified");
        } else {
            variable.at("name").check(variable_name);
        }
        let sort = as_variable(&compile_needed(&variable.at("expression"), &scope, &[]));
        if let Some((_, Sort::Record(declared))) = scope.variables.last_mut()
            && !variable["expression"].text().trim().is_empty()
        {
            Arc::make_mut(declared).insert(name, sort);
        }
    }
    scope
}

/// A variable keeps only plain types, and lists and maps of them.
fn as_variable<'a>(sort: &Sort<'a>) -> Sort<'a> {
    match sort {
        Sort::List(item) => Sort::list(as_variable(item)),
        Sort::Map(key, value) => Sort::map(as_variable(key), as_variable(value)),
        Sort::Type | Sort::Opaque(_) | Sort::Optional(_) | Sort::Record(_) | Sort::Object(_) => Dyn,
        plain => plain.clone(),
    }
}
