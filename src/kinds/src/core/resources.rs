//! Resource names and amounts, wherever they occur.

use coracle_api::json::Json;
use coracle_api::names::{self, Problem};
use coracle_api::pod::Amounts;
use coracle_api::quota::{is_extended, is_standard};
use coracle_api::{Quantity, quota};
use serde_json::{Value, json};

use crate::Field;
use crate::metadata::check_text;

pub fn is_huge_page(name: &str) -> bool {
    name.starts_with("hugepages-")
}

pub fn is_native(name: &str) -> bool {
    !name.contains('/') || name.contains("kubernetes.io/")
}

/// Whether a request may be below its limit.
pub fn may_overcommit(name: &str) -> bool {
    is_native(name) && !is_huge_page(name)
}

pub fn is_pod_level(name: &str) -> bool {
    name == "cpu" || name == "memory" || is_huge_page(name)
}

/// The requests and the limits of a pod's containers, taken together.
pub fn container_totals(spec: &Value) -> (Amounts, Amounts) {
    quota::pod_totals(&json!({"containers": spec["containers"], "initContainers": spec["initContainers"]}))
}

pub fn any_name(name: &str) -> Problem {
    let is_known = name.contains('/') || name == "storage" || is_standard(name);
    names::qualified_name(name)
        .or_else(|| (!is_known).then(|| "must be a standard resource type or fully qualified".into()))
}

pub fn container_name(name: &str) -> Problem {
    any_name(name).or_else(|| match name.contains('/') {
        true if is_native(name) || is_extended(name) => None,
        true => Some("doesn't follow extended resource name standard".into()),
        false if is_pod_level(name) || name == "ephemeral-storage" => None,
        false => Some("must be a standard resource for containers".into()),
    })
}

/// An amount of the resource `name`.
pub fn amount(name: &str, field: &Field) {
    if field.amount().is_negative() {
        field.invalid("must be greater than or equal to 0");
    }
    if (quota::COUNTS.contains(&name) || is_extended(name)) && !field.amount().rounded_to_millis().is_whole() {
        field.invalid("must be an integer");
    }
}

pub fn positive_amount(field: &Field) {
    if field.amount() <= Quantity::default() {
        field.invalid("must be greater than zero");
    }
}

pub fn warn_of_fractional_bytes(list: &Field) {
    for (name, amount) in list.each_entry() {
        if matches!(name, "memory" | "storage" | "ephemeral-storage") && !amount.amount().is_whole() {
            amount.warn(format!("fractional byte value {} is invalid, must be an integer", amount.value));
        }
    }
}

fn amounts(list: &Field, pod_level: bool) {
    for (name, field) in list.each_entry() {
        check_text(&field, name, if pod_level { any_name } else { container_name });
        if pod_level && any_name(name).is_none() && !is_pod_level(name) {
            field.with_value(&name.into()).unsupported(&["cpu", "hugepages-", "memory"]);
        }
        amount(name, &field);
        if let Some(size) = name.strip_prefix("hugepages-") {
            let size = size.parse::<Quantity>().ok().filter(|size| size.is_whole() && size.units() > 0);
            if size.is_none_or(|size| field.amount().units() % size.units() != 0) {
                field.invalid(format!("is not positive integer multiple of {name}"));
            }
        }
    }
    warn_of_fractional_bytes(list);
}

fn huge_pages_need_company(owner: &Field, lists: &[&Value]) {
    let names = || lists.iter().flat_map(|list| list.entries()).map(|(name, _)| name.as_str());
    if names().any(is_huge_page) && !names().any(|name| name == "cpu" || name == "memory") {
        owner.forbidden("HugePages require cpu or memory");
    }
}

/// A map of resource names to amounts, such as an overhead. It is checked and reported as a container's limits.
pub fn resource_list(list: &Field) {
    amounts(&list.reported_as(list.path_to("limits")), false);
    huge_pages_need_company(list, &[list.value]);
}

/// The requests and limits of a ResourceRequirements.
pub fn requirements(resources: &Field, pod_level: bool) {
    let (limits, requests) = (resources.at("limits"), resources.at("requests"));
    amounts(&limits, pod_level);
    amounts(&requests, pod_level);
    for (name, request) in requests.each_entry() {
        let (request, limit) = (request.reported_as(&requests.path), limits.key(name));
        match (limit.is_null(), may_overcommit(name)) {
            (true, false) => limits.required("Limit must be set for non overcommitable resources"),
            (false, false) if request.amount() != limit.amount() => {
                request.invalid(format!("must be equal to {name} limit of {}", limit.text()));
            }
            (false, true) if request.amount() > limit.amount() => {
                request.invalid(format!("must be less than or equal to {name} limit of {}", limit.text()));
            }
            _ => {}
        }
    }
    huge_pages_need_company(resources, &[limits.value, requests.value]);
}

/// Equality for which `1Gi` and `1073741824` are the same amount.
pub fn same(one: &Value, other: &Value) -> bool {
    let is_amounts = |name: &str| matches!(name, "requests" | "limits" | "overhead" | "capacity");
    let parsed = |list: &'_ Value| -> Vec<_> {
        list.entries().map(|(name, text)| (name.clone(), text.text().parse::<Quantity>().ok())).collect()
    };
    match (one, other) {
        (Value::Object(fields), Value::Object(others)) if fields.len() == others.len() => {
            fields.iter().all(|(name, value)| match value {
                Value::Object(_) if is_amounts(name) => parsed(value) == parsed(&other[name]),
                _ => same(value, &other[name]),
            })
        }
        (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
            items.iter().zip(others).all(|(item, other)| same(item, other))
        }
        _ => one == other,
    }
}
