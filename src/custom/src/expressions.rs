//! Runs `x-kubernetes-validations`.

use coracle_api::json::Json;
use coracle_cel::{Activation, Budget, Val};
use coracle_kinds::Field;

use crate::json_path::JsonPath;
use crate::place::{Entries, is_unchanged, nowhere, parts};
use crate::schema::{Compiled, Rule, Schema};

/// Of setting up a rule, which may itself cost nothing.
const STEPS_PER_RUN: usize = 4;

/// Rules are written for values that have the right types and sizes.
const BLOCKING: [&str; 5] =
    ["FieldValueNotSupported", "FieldValueRequired", "FieldValueTooLong", "FieldValueTooMany", "FieldValueTypeInvalid"];

/// Comes after the other checks.
pub fn check(object: &Field, schema: &Schema) {
    if schema.has_rules && object.has_found(&BLOCKING) {
        let why = "some validation rules were not checked because the object was invalid; correct the existing errors to complete validation";
        return nowhere(object).invalid(why);
    }
    visit(object, schema, &Budget::default(), false);
}

pub fn visit(field: &Field, schema: &Schema, budget: &Budget, is_inside_unchanged: bool) {
    if !schema.has_rules || field.is_null() {
        return;
    }
    let is_as_before = is_inside_unchanged || is_unchanged(field);
    for rule in schema.rules.iter().take_while(|_| !budget.is_exhausted() && field.effort.spend(STEPS_PER_RUN)) {
        apply(rule, field, schema, budget, is_as_before);
    }
    parts(field, schema, Entries::Bracketed).iter().for_each(|(part, own)| visit(part, own, budget, is_as_before));
}

fn apply(rule: &Rule, field: &Field, schema: &Schema, budget: &Budget, is_as_before: bool) {
    let (&Compiled { ref program, is_transition, message: ref expression }, written) = (rule.compiled(), &rule.written);
    let old = field.old.filter(|old| !old.is_null()).map(|old| Val::of(old, Some(schema)));
    let old = if written["optionalOldSelf"].flag() { Some(Val::optional(old)) } else { old };
    if is_transition && old.is_none() {
        return;
    }
    let names = [("self", Val::of(field.value, Some(schema)))].into_iter().chain(old.map(|old| ("oldSelf", old)));
    let activation = Activation::new(budget, names.collect());
    let outcome = activation.test(program);
    if outcome == Ok(true) {
        return;
    }
    field.effort.spend(written.entries().map(|(_, text)| text.text().len()).sum::<usize>() / 16);
    let (stated, source) = (written["message"].as_str().map(str::trim), program.source.trim());
    let shown = format!("Invalid value: {:?}", schema.sort.name());
    let mut place = if field.path.is_empty() { nowhere(field) } else { field.clone() };
    if let Err(why) = outcome {
        let detail = format_args!("{why} evaluating rule: {}", stated.unwrap_or(source));
        return place.report("FieldValueInvalid", shown, detail);
    }
    let computed = expression.as_ref().and_then(|expression| activation.message(expression));
    let message = computed.or(stated.map(str::to_owned)).unwrap_or_else(|| format!("failed rule: {source}"));
    if let Some((path, _)) = written["fieldPath"].as_str().and_then(|path| follow(path, schema)) {
        place.path = format!("{}{path}", field.path).trim_start_matches('.').to_owned();
    }
    match written["reason"].text() {
        _ if is_as_before && !is_transition => place.warn(format_args!("{shown}: {message}")),
        "FieldValueRequired" => place.required(message),
        "FieldValueForbidden" => place.forbidden(message),
        "FieldValueDuplicate" => place.report("FieldValueDuplicate", "Duplicate value", message),
        _ => place.report("FieldValueInvalid", shown, message),
    }
}

/// The field that a path such as `.a['b.c']` names: its path as errors spell it, and its schema.
pub fn follow<'s>(path: &str, mut schema: &'s Schema) -> Option<(String, &'s Schema)> {
    let mut spelt = String::new();
    for name in JsonPath::parse(path)?.names()? {
        spelt += &if schema.named(name).is_some() { format!(".{name}") } else { format!("[{name}]") };
        schema = schema.child(name).filter(|_| schema.sort != crate::schema::Sort::Array)?;
    }
    Some((spelt, schema))
}
