//! Checks and edits that several API groups share.

pub mod addresses;
pub mod cells;
pub mod grammar;

use coracle_api::json::Json;
use coracle_api::names;
use serde_json::Value;

use crate::{Field, Part, metadata};

pub const CONDITION_STATUSES: &[&str] = &["False", "True", "Unknown"];

/// Runs `rule` on the field at `path`, unless it is absent.
pub fn when_given(parent: &Field, path: &str, rule: impl FnOnce(&Field)) {
    parent.given(path).inspect(rule);
}

/// The field `name` of each item of `list`.
pub fn each_at<'a>(list: &Field<'a>, name: &'a str) -> impl Iterator<Item = Field<'a>> + use<'a> {
    list.each().map(move |item| item.at(name))
}

pub fn none_negative(parent: &Field, names: &[&str]) {
    names.iter().for_each(|name| parent.at(name).not_negative());
}

pub fn at_least(number: &Field, least: i64) {
    if number.int() < least {
        number.invalid(format_args!("must be greater than or equal to {least}"));
    }
}

/// Like [`Field::immutable`], for the kinds that report a change as forbidden.
pub fn frozen(field: &Field) {
    if field.changed() {
        field.forbidden(format_args!("updates to {} are forbidden", field.path));
    }
}

/// A list that must have items, where `*` stands for all and so must stand alone. Returns whether it lacks `*`.
pub fn wildcard_alone(list: &Field) -> bool {
    list.need();
    let has_wildcard = list.texts().any(|item| item == "*");
    if has_wildcard && list.items().len() > 1 {
        list.invalid("if '*' is present, it must be the only item");
    }
    !has_wildcard
}

pub fn is_valid_selector(selector: &Value) -> bool {
    Field::inspect(selector, None, None, metadata::label_selector).causes.is_empty()
}

/// The labels of `template` must satisfy `selector`. An absent selector selects nothing.
pub fn selects_template(selector: &Value, template: &Field) {
    let labels = template.at("metadata.labels");
    if selector.is_null() || !coracle_api::LabelSelector::from_json(selector).matches_json(&labels) {
        labels.invalid("`selector` does not match template `labels`");
    }
}

/// Warns of a new workload whose name will make odd pod names.
pub fn advise_label_as_name(object: &Field) {
    if object.old.is_none() {
        crate::core::pod::warn_unless_label(&object.at("metadata.name"));
    }
}

fn percent(value: &Value) -> Option<i64> {
    let digits = value.text().strip_suffix('%').filter(|digits| grammar::is_digits(digits))?;
    Some(digits.parse().unwrap_or(i64::MAX))
}

/// Checks a number of pods, or a percentage of them, and returns the figure.
pub fn count_or_percent(field: &Field) -> i64 {
    if !field.is_string() {
        field.not_negative();
        return field.int();
    }
    percent(field).unwrap_or_else(|| {
        field.invalid("must be a number, or digits followed by '%'");
        field.text().parse().unwrap_or(0)
    })
}

/// Like [`count_or_percent`], up to 100%.
pub fn share(field: &Field) -> i64 {
    if percent(field).is_some_and(|percent| percent > 100) {
        field.invalid("must not be greater than 100%");
    }
    count_or_percent(field)
}

/// A list of `meta.v1.Condition`.
pub fn conditions(list: &Field) {
    Field::all_distinct(each_at(list, "type"));
    for condition in list.each() {
        condition.at("type").check(names::qualified_name);
        condition.at("status").one_of(CONDITION_STATUSES);
        condition.at("observedGeneration").not_negative();
        condition.at("lastTransitionTime").need();
        condition.at("reason").check_needed(grammar::condition_reason);
        condition.at("reason").max_length(1024);
        condition.at("message").max_length(32 << 10);
    }
}

pub fn has_condition(status: &Value, kind: &str, state: &str) -> bool {
    status["conditions"].items().iter().any(|condition| condition["type"] == kind && condition["status"] == state)
}

/// Appends `condition`, in place of any of its type.
pub fn replace_condition(status: &mut Value, condition: Value) {
    let mut conditions = status["conditions"].items().to_vec();
    conditions.retain(|own| own["type"] != condition["type"]);
    conditions.push(condition);
    status.put("conditions", conditions.into());
}

/// Sets a field that JSON always shows, if it holds its zero value.
pub fn fill_zero(parent: &mut Value, name: &str, default: impl Into<Value>) {
    if parent[name].is_null() || parent[name] == "" || parent[name] == 0 {
        parent.put(name, default.into());
    }
}

/// Removes fields of features that are off by default. In a dotted path, `*` stands for every item or entry.
pub fn drop_fields(value: &mut Value, paths: &[&str]) {
    for path in paths {
        match (path.split_once('.'), &mut *value) {
            (Some(("*", rest)), Value::Array(items)) => items.iter_mut().for_each(|item| drop_fields(item, &[rest])),
            (Some(("*", rest)), Value::Object(map)) => map.values_mut().for_each(|item| drop_fields(item, &[rest])),
            (Some((name, rest)), value) => value.get_mut(name).into_iter().for_each(|it| drop_fields(it, &[rest])),
            (None, value) => drop(value.remove(path)),
        }
    }
}

/// For a status subresource that leaves the metadata alone too.
pub fn only_status(new: &mut Value, old: &Value) {
    Part::keep_all_but_status(new, old);
    for name in ["labels", "annotations", "finalizers", "ownerReferences"] {
        new["metadata"].put(name, old["metadata"][name].clone());
    }
}

/// The status subresource with these rules.
pub const fn status(validate: fn(&Field)) -> Part {
    Part { validate, ..Part::STATUS }
}

/// The status subresource with these rules, for a kind whose metadata it may not change.
pub const fn bare_status(validate: fn(&Field)) -> Part {
    Part { validate, prepare: only_status, ..Part::STATUS }
}

/// Warns of a node label that has a successor.
pub fn advise_node_label(field: &Field, key: &str) {
    if let Some((_, successor)) = crate::core::pod::RENAMED_LABELS.iter().find(|(old, _)| *old == key) {
        field.warn(format_args!("{key} is deprecated; use {successor:?} instead"));
    }
}
