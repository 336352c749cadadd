use std::collections::HashMap;
use std::sync::LazyLock;

use coracle_api::Quantity;
use coracle_api::json::Json;
use coracle_api::schema::{Shape, Type, TypeId};
use serde_json::{Value, json};

pub type Defaulter = fn(&mut Value);

static BY_TYPE: LazyLock<HashMap<TypeId, Defaulter>> = LazyLock::new(|| {
    let id = |name: &str| Type::named(name).unwrap_or_else(|| panic!("defaults for the unknown type {name}")).id;
    crate::GROUPS.iter().flat_map(|group| group.defaults).map(|(name, defaulter)| (id(name), *defaulter)).collect()
});

/// Fills in the defaults of an object in normal form, parents before their children.
pub fn apply_defaults(value: &mut Value, of: &Type) {
    if let Some(defaulter) = BY_TYPE.get(&of.id) {
        defaulter(value);
    }
    for field in &of.fields {
        if let Some(default) = &field.default {
            value.or_set(field.name, default.clone());
        }
        if let Some(child) = value.get_mut(field.name) {
            descend(child, &field.shape);
        }
    }
}

fn descend(value: &mut Value, shape: &Shape) {
    match (shape, value) {
        (Shape::Struct(id), value @ Value::Object(_)) => apply_defaults(value, id.get()),
        (Shape::List(inner), Value::Array(items)) => items.iter_mut().for_each(|item| descend(item, inner)),
        (Shape::Map(inner), Value::Object(entries)) => entries.values_mut().for_each(|item| descend(item, inner)),
        _ => {}
    }
}

/// Keeps an old single field and the list that replaced it in step. Where they disagree, the single one wins.
/// `inner` names the field that holds the value, if the list's items are objects.
pub(crate) fn lead_list(parent: &mut Value, single: &str, list: &str, inner: Option<&str>) {
    let first = inner.map_or(&parent[list][0], |inner| &parent[list][0][inner]).clone();
    match parent.get(single).cloned() {
        None => parent.put(single, first),
        Some(given) if given == first => {}
        Some(given) => parent.put(list, json!([inner.map_or(given.clone(), |inner| json!({inner: given}))])),
    }
}

/// Resource lists are kept to a thousandth.
pub(crate) fn round_resources(parent: &mut Value, lists: &[&str]) {
    for name in lists {
        for text in parent.get_mut(name).and_then(Value::as_object_mut).into_iter().flat_map(|list| list.values_mut()) {
            if let Ok(amount) = text.text().parse::<Quantity>()
                && amount.rounded_to_millis() != amount
            {
                *text = amount.rounded_to_millis().to_string().into();
            }
        }
    }
}
