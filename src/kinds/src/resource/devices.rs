//! How devices are named, selected and configured.

use coracle_api::json::{self, Json};
use coracle_api::names;

use super::selector_scope;
use crate::cel::{self, Sort};
use crate::rules::{self, grammar};
use crate::{Field, metadata};

/// The limit of most lists in this group.
pub const MAX_ITEMS: usize = 32;
const MAX_TEXT: usize = 10 << 10;
const MAX_SELECTOR_COST: u64 = 1_000_000;

pub fn driver(name: &Field) {
    grammar::driver_name(name, name.text());
}

pub fn pool(name: &Field) {
    name.max_length(253);
    name.check_needed(|name| name.split('/').find_map(names::dns_subdomain));
}

/// A list of at most `limit` items, each with a name of its own.
pub fn named_items(list: &Field, limit: usize, rule: impl Fn(&Field)) {
    list.max_items(limit);
    Field::all_distinct(rules::each_at(list, "name").inspect(|name| name.check(names::dns_label)));
    list.each().for_each(|item| rule(&item));
}

/// Checks `text` as the name of an attribute or capacity, perhaps with a domain, and reports it under `field`.
pub fn attribute_name(field: &Field, text: &str) {
    let id = match text.split('/').collect::<Vec<_>>()[..] {
        [id] => id,
        ["", id] => {
            field.required("the domain must not be empty");
            id
        }
        [domain, id] => {
            grammar::driver_name(field, domain);
            id
        }
        _ => return,
    };
    if id.is_empty() {
        return field.required("the name must not be empty");
    } else if id.len() > 32 {
        field.too_long(32);
    }
    metadata::check_text(field, id, grammar::identifier);
}

pub fn selectors(list: &Field) {
    list.max_items(MAX_ITEMS);
    for expression in rules::each_at(list, "cel").filter_map(|cel| Some(cel.need()?.at("expression"))) {
        expression.max_length(MAX_TEXT);
        if expression.text().len() <= MAX_TEXT
            && let Some(checked) = cel::compile(&expression, &selector_scope::scope(), &[Sort::Bool])
            && checked.cost > MAX_SELECTOR_COST
            && expression.old != Some(expression.value)
        {
            expression.forbidden("too complex, exceeds cost limit");
        }
    }
}

pub fn configurations(list: &Field, limit: usize) {
    list.max_items(limit);
    for opaque in rules::each_at(list, "opaque").filter(|opaque| opaque.need().is_some()) {
        driver(&opaque.at("driver"));
        driver_data(&opaque.at("parameters"));
    }
}

/// JSON that only the driver understands.
pub fn driver_data(data: &Field) {
    if data.is_null() {
        data.required("");
    } else if json::to_bytes(data).len() > MAX_TEXT {
        data.too_long(MAX_TEXT);
    } else if !data.is_object() {
        data.invalid("must be a valid JSON object");
    }
}

/// The name of one of the requests in `claimed`, or `request/alternative`.
pub fn request_reference(reference: &Field, claimed: &serde_json::Value) {
    let mut parts = reference.text().splitn(2, '/');
    let (name, alternative) = (parts.next(), parts.next());
    let request = claimed["requests"].items().iter().take(MAX_ITEMS).find(|it| it["name"].as_str() == name);
    let offers = |request: &serde_json::Value, name| {
        request["firstAvailable"].items().iter().take(MAX_ITEMS).any(|it| it["name"] == name)
    };
    if !request.is_some_and(|request| alternative.is_none_or(|name| offers(request, name))) {
        reference.invalid("must name a request in the claim, or a request and a subrequest separated by '/'");
    }
    reference.check(|text| text.split('/').find_map(names::dns_label));
}

/// The `requests` of each item of `list`.
pub fn request_references(list: &Field, claimed: &serde_json::Value) {
    for references in rules::each_at(list, "requests") {
        references.max_items(MAX_ITEMS);
        Field::all_distinct(references.each().inspect(|reference| request_reference(reference, claimed)));
    }
}
