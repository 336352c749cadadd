use coracle_api::Quantity;
use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use serde_json::Value;

use super::resources;
use crate::defaults::round_resources;
use crate::metadata::check_text;
use crate::{Field, Hooks};

pub const HOOKS: Hooks = Hooks { create_on_update: true, prepare, validate, ..Hooks::PLAIN };

const LISTS: [&str; 5] = ["max", "min", "default", "defaultRequest", "maxLimitRequestRatio"];

/// The first amount may not be above the second. The third is where that is reported.
const ORDER: [(&str, &str, &str); 6] = [
    ("min", "max", "min"),
    ("min", "defaultRequest", "defaultRequest"),
    ("defaultRequest", "max", "defaultRequest"),
    ("defaultRequest", "default", "defaultRequest"),
    ("min", "default", "default"),
    ("default", "max", "default"),
];

pub fn defaults(item: &mut Value) {
    round_resources(item, &LISTS);
    if item["type"] == "Container" {
        for (from, to) in [("max", "default"), ("default", "defaultRequest"), ("min", "defaultRequest")] {
            let given = item.get(from).cloned().unwrap_or_default();
            given.entries().for_each(|(name, amount)| item[to].or_set(name, amount.clone()));
        }
    }
}

/// A LimitRange alone needs no name.
fn prepare(new: &mut Value, _: Option<&Value>) {
    if new["metadata"]["name"].text().is_empty() {
        new["metadata"].put("name", names::new_uid().into());
    }
}

fn limit_type(name: &str) -> Problem {
    let is_known = name.contains('/') || ["Pod", "Container", "PersistentVolumeClaim"].contains(&name);
    names::qualified_name(name)
        .or_else(|| (!is_known).then(|| "must be a standard limit type or fully qualified".into()))
}

fn validate(range: &Field) {
    let items = range.at("spec.limits");
    Field::all_distinct(items.each().map(|item| item.at("type")));
    for item in items.each() {
        let kind = item["type"].text();
        item.at("type").check(limit_type);
        let ignored: &[&str] = if kind == "Pod" { &["default", "defaultRequest"] } else { &[] };
        item.forbid_all(ignored, "may not be specified when `type` is 'Pod'");
        if kind == "PersistentVolumeClaim" && item["min"]["storage"].is_null() && item["max"]["storage"].is_null() {
            item.reported_as(item.path_to("limits")).required("either minimum or maximum storage value is required");
        }
        let grammar = if matches!(kind, "Pod" | "Container") { resources::container_name } else { resources::any_name };
        for list in LISTS.into_iter().filter(|list| !ignored.contains(list)) {
            for (name, entry) in item.at(list).each_entry() {
                check_text(&entry, name, grammar);
                let amount_in = |list: &str| item[list][name].text().parse().ok().filter(|_| !ignored.contains(&list));
                compare(list, name, &entry, amount_in);
            }
        }
    }
}

/// Holds the amount of `name` in `list` against its amounts in the item's other lists.
fn compare(list: &str, name: &str, entry: &Field, amount_in: impl Fn(&str) -> Option<Quantity>) {
    for (lower, upper, _) in ORDER.iter().filter(|(_, _, place)| *place == list) {
        if let Some((low, high)) = amount_in(lower).zip(amount_in(upper)).filter(|(low, high)| low > high) {
            entry.invalid(format!("{lower} value {low} is greater than {upper} value {high}"));
        }
    }
    let own = entry.amount();
    if list == "defaultRequest" && !resources::may_overcommit(name) && amount_in("default").is_some_and(|it| it != own)
    {
        entry.invalid(format!("must be equal to the default value of {name}"));
    }
    if list == "maxLimitRequestRatio" {
        let widest = amount_in("max").zip(amount_in("min")).map(|(max, min)| max.millis() as f64 / min.millis() as f64);
        if own < Quantity::from_units(1) || widest.is_some_and(|widest| own.millis() as f64 / 1000.0 > widest) {
            entry.invalid("the ratio must be between 1 and max/min");
        }
    }
}
