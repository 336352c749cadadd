//! What the `x-kubernetes-validations` of a schema must be like: well formed, well typed and affordable.

use coracle_api::json::Json;
use coracle_cel::{Declared, Scope, Sort};
use coracle_kinds::{Field, cel};

use crate::schema::Schema;
use crate::{expressions, sizes};

pub const RULES: &str = "x-kubernetes-validations";
/// Of one expression on every value that it applies to.
const MAX_COST: u64 = 10_000_000;
const MAX_TOTAL_COST: u64 = 100_000_000;
/// How many of the dearest expressions are named when the total is too high.
const BLAMED: usize = 4;

pub fn properties<'a, 's>(
    node: &Field<'a>,
    schema: &'s Schema,
) -> impl Iterator<Item = (Field<'a>, &'s Schema)> + use<'a, 's> {
    node.at("properties").each_entry().filter_map(|(name, property)| Some((property, schema.named(name)?)))
}

pub fn element<'a, 's>(node: &Field<'a>, schema: &'s Schema) -> Option<(Field<'a>, &'s Schema)> {
    let written = ["items", "additionalProperties"].into_iter().find(|keyword| node[keyword].is_object())?;
    Some((node.at(written), schema.element.as_ref()?))
}

/// All that takes no compiling.
pub fn validate_form(rule: &Field, schema: &Schema) {
    let source = rule.at("rule");
    if source.text().trim().is_empty() {
        source.required("rule is not specified");
    }
    let message = rule.at("message");
    message.check_optional(|text| {
        (text.trim().is_empty() || text.trim().contains(['\n', '\r'])).then(|| "must be one line of text".into())
    });
    if message.is_empty() && rule["messageExpression"].is_null() && source.text().trim().contains(['\n', '\r']) {
        message.required("message must be specified if rule contains line breaks");
    }
    if let Some(blank) = rule.given("messageExpression").filter(|it| it.text().trim().is_empty()) {
        blank.required("messageExpression must be non-empty if specified");
    }
    rule.at("reason").one_of_given(&[
        "FieldValueDuplicate",
        "FieldValueForbidden",
        "FieldValueInvalid",
        "FieldValueRequired",
    ]);
    rule.at("fieldPath")
        .check_optional(|path| expressions::follow(path, schema).is_none().then(|| "must be a valid path".into()));
}

/// What the lists and maps around a value mean for its rules.
#[derive(Clone, Copy)]
struct Surroundings {
    /// False inside the items of a list that has no keys.
    has_predecessor: bool,
    /// How many such values an object can hold, if the schema bounds that.
    copies: Option<u64>,
}

pub fn compile_all(root: &Field, schema: &Schema) {
    let mut costs = Vec::new();
    visit(root, schema, Surroundings { has_predecessor: true, copies: Some(1) }, &mut costs);
    let total = costs.iter().fold(0, |sum: u64, (cost, _)| sum.saturating_add(*cost));
    if total > MAX_TOTAL_COST {
        costs.sort_by_key(|(cost, _)| std::cmp::Reverse(*cost));
        for (_, path) in costs.iter().take(BLAMED).filter(|(cost, _)| *cost >= MAX_TOTAL_COST / 100) {
            root.reported_as(path).forbidden("is among the dearest rules of a schema whose rules cost too much");
        }
        root.forbidden(excess("estimated rule cost total", total, MAX_TOTAL_COST));
    }
}

fn excess(what: &str, cost: u64, limit: u64) -> String {
    let factor = cost as f64 / limit as f64;
    let factor = if factor > 100.0 { "more than 100".to_owned() } else { format!("{factor:.2}") };
    format!(
        "{what} exceeds budget by factor of {factor}x; bound the lists, maps and strings that it reads or lies in \
         with maxItems, maxProperties and maxLength, or simplify it"
    )
}

fn visit(node: &Field, schema: &Schema, around: Surroundings, costs: &mut Vec<(u64, String)>) {
    if !schema.has_rules || node.effort.is_exhausted() {
        return;
    } else if schema.is_visible() || schema.rules.is_empty() {
        node.at(RULES).each().for_each(|rule| compile(&rule, schema, around, costs));
    } else {
        node.at(RULES).undecidable("rules need a value with a type");
    }
    properties(node, schema).for_each(|(below, own)| visit(&below, own, around, costs));
    if let Some((below, own)) = element(node, schema) {
        let is_matched = node["items"].is_null() || node["x-kubernetes-list-type"] == "map";
        let copies = around.copies.zip(sizes::most_elements(schema)).map(|(outer, own)| outer.saturating_mul(own));
        visit(&below, own, Surroundings { has_predecessor: around.has_predecessor && is_matched, copies }, costs);
    }
}

fn compile(rule: &Field, schema: &Schema, around: Surroundings, costs: &mut Vec<(u64, String)>) {
    let own = Sort::of(schema);
    let old = if rule["optionalOldSelf"].flag() { Sort::optional(own.clone()) } else { own.clone() };
    let scope = Scope { variables: vec![("self", own), ("oldSelf", old)], root: Some(schema) };
    let mut account = |expression: &Field, what: &str, cost: u64| {
        if cost > MAX_COST {
            expression.forbidden(excess(what, cost, MAX_COST));
        }
        costs.push((cost, expression.path.clone()));
    };
    let source = rule.at("rule");
    let checked = cel::compile(&source, &scope, &[Sort::Bool]);
    let is_transition = checked.as_ref().is_some_and(|checked| checked.mentions("oldSelf"));
    if is_transition && !around.has_predecessor {
        source.invalid(
            "oldSelf cannot be used on the uncorrelatable portion of the schema, inside a list that has no keys",
        );
    } else if !is_transition && rule.get("optionalOldSelf").is_some() {
        rule.at("optionalOldSelf").invalid("may not be set if oldSelf is not used in rule");
    }
    let Some(checked) = checked else { return };
    let copies = around.copies.unwrap_or_else(|| sizes::most_in_request(schema));
    account(&source, "estimated rule cost", checked.cost.saturating_mul(copies));
    if let Some(message) = rule.given("messageExpression")
        && let Some(checked) = cel::compile(&message, &scope, &[Sort::String])
    {
        account(&message, "estimated messageExpression cost", checked.cost);
    }
}
