//! Strategic merge patch: a merge patch that merges lists by key, with `$` directives.

use std::collections::{HashMap, HashSet};

use serde_json::{Map, Value};

use crate::Status;
use crate::json::Json;
use crate::schema::{Field, Type};

const PATCH: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const SET_ORDER: &str = "$setElementOrder/";
const DELETE_FROM_LIST: &str = "$deleteFromPrimitiveList/";

pub(super) fn apply(target: &mut Value, patch: &Value, schema: Option<&Type>) -> Result<(), Status> {
    match patch[PATCH].as_str() {
        None | Some("merge") => {}
        Some("replace") => *target = Value::Null,
        Some("delete") => {
            *target = Value::Object(Map::new());
            return Ok(());
        }
        Some(other) => return Err(Status::bad_request(format!("unknown patch type: {other}"))),
    }
    let mut fields = if let Value::Object(fields) = target.take() { fields } else { Map::new() };
    if let Some(retained) = patch.get(RETAIN_KEYS) {
        let retained: HashSet<_> = retained.texts().collect();
        let is_stray = |(name, value): (&String, &Value)| {
            !is_directive(name) && !value.is_null() && !retained.contains(name.as_str())
        };
        if patch.entries().any(is_stray) {
            return Err(Status::bad_request("the patch sets a field that its $retainKeys does not list"));
        }
        fields.retain(|name, _| retained.contains(name.as_str()));
    }
    for (name, value) in patch.entries() {
        let field = |name| schema.and_then(|schema| schema.field(name));
        if let Some(name) = name.strip_prefix(DELETE_FROM_LIST) {
            let doomed: HashSet<_> = value.items().iter().collect();
            if let Some(Value::Array(items)) = fields.get_mut(name) {
                items.retain(|item| !doomed.contains(item));
            }
        } else if let Some(name) = name.strip_prefix(SET_ORDER) {
            if let (None, Some(target), Some(field)) = (patch.get(name), fields.get_mut(name), field(name)) {
                merge_list(target, &[], Some(value.items()), field)?;
            }
        } else if value.is_null() {
            fields.remove(name);
        } else if !is_directive(name) {
            let order = patch.get(format!("{SET_ORDER}{name}")).map(Json::items);
            let target = fields.entry(name).or_insert(Value::Null);
            match (value, field(name)) {
                (Value::Array(items), Some(field)) if field.patch_strategy.contains("merge") => {
                    merge_list(target, items, order, field)?;
                }
                (Value::Object(_), field) => {
                    if field.is_some_and(|field| field.patch_strategy == "replace") {
                        *target = Value::Null;
                    }
                    apply(target, value, field.and_then(|field| field.shape.inner_type()))?;
                }
                _ => *target = value.clone(),
            }
        }
    }
    *target = Value::Object(fields);
    Ok(())
}

fn is_directive(name: &str) -> bool {
    name == PATCH || name == RETAIN_KEYS || name.starts_with(SET_ORDER) || name.starts_with(DELETE_FROM_LIST)
}

fn merge_list(target: &mut Value, patch: &[Value], order: Option<&[Value]>, field: &Field) -> Result<(), Status> {
    let identity = |item: &Value| if field.merge_key.is_empty() { item.clone() } else { item[field.merge_key].clone() };
    let positions =
        |items: &[Value]| items.iter().enumerate().rev().map(|(index, item)| (identity(item), index)).collect();
    // A list that is new is taken as it is, so items that share a merge key stay apart.
    let is_new = target.is_null();
    let mut items = if let Value::Array(items) = target.take() { items } else { Vec::new() };
    let (directives, patch): (Vec<_>, Vec<_>) = patch.iter().cloned().partition(|item| item.get(PATCH).is_some());
    let keyless = |item: &&Value| item[PATCH] != "replace" && identity(item).is_null();
    if let Some(item) = directives.iter().chain(&patch).find(keyless) {
        return Err(Status::new(
            500,
            "",
            format!("map: {item} does not contain declared merge key: {}", field.merge_key),
        ));
    }
    let mut doomed = HashSet::new();
    for directive in &directives {
        match directive[PATCH].text() {
            "replace" => items.clear(),
            "delete" => drop(doomed.insert(identity(directive))),
            other => return Err(Status::bad_request(format!("unknown patch type for a list item: {other}"))),
        }
    }
    items.retain(|item| !doomed.contains(&identity(item)));

    let stored_at: HashMap<Value, usize> = positions(&items);
    let mut index_of = stored_at.clone();
    for item in &patch {
        if is_new {
            index_of.clear();
        }
        let index = *index_of.entry(identity(item)).or_insert_with(|| {
            items.push(Value::Null);
            items.len() - 1
        });
        if item.is_object() {
            apply(&mut items[index], item, field.shape.inner_type())?;
        } else {
            items[index] = item.clone();
        }
    }

    // Items that the patch names follow its order. The others keep their places among them, as far as they can.
    let wanted_at: HashMap<Value, usize> = positions(order.unwrap_or(&patch));
    let (mut named, others): (Vec<_>, Vec<_>) =
        items.into_iter().partition(|item| wanted_at.contains_key(&identity(item)));
    named.sort_by_key(|item| wanted_at.get(&identity(item)));
    let (mut merged, mut others) = (Vec::new(), others.into_iter().peekable());
    for item in named {
        let was_at = stored_at.get(&identity(&item));
        let came_first =
            |other: &Value| stored_at.get(&identity(other)).zip(was_at).is_some_and(|(other, own)| other < own);
        merged.extend(std::iter::from_fn(|| others.next_if(came_first)));
        merged.push(item);
    }
    merged.extend(others);
    *target = Value::Array(merged);
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check(mut spec: Value, patch: Value, expected: Value) {
        apply(&mut spec, &patch, Type::named("core.v1.PodSpec")).unwrap();
        assert_eq!(spec, expected);
    }

    #[test]
    fn items_merge_by_key_and_new_ones_come_first() {
        check(
            json!({"containers": [{"name": "a", "image": "1", "args": ["x"]}, {"name": "b"}]}),
            json!({"containers": [{"name": "c"}, {"name": "a", "image": null, "args": ["y"]}]}),
            json!({"containers": [{"name": "c"}, {"name": "a", "args": ["y"]}, {"name": "b"}]}),
        );
    }

    #[test]
    fn directives_delete_order_and_retain() {
        check(
            json!({"containers": [{"name": "a"}, {"name": "b"}, {"name": "c"}], "volumes": [{"name": "v", "emptyDir": {}}]}),
            json!({
                "$setElementOrder/containers": [{"name": "c"}, {"name": "a"}],
                "containers": [{"name": "b", "$patch": "delete"}],
                "volumes": [{"name": "v", "hostPath": {"path": "/"}, "$retainKeys": ["name", "hostPath"]}],
            }),
            json!({"containers": [{"name": "c"}, {"name": "a"}], "volumes": [{"name": "v", "hostPath": {"path": "/"}}]}),
        );
    }

    #[test]
    fn replace_drops_what_was_there() {
        check(
            json!({"nodeSelector": {"a": "1"}, "containers": [{"name": "a"}]}),
            json!({"nodeSelector": {"$patch": "replace", "b": "2"}, "containers": [{"name": "b"}, {"$patch": "replace"}]}),
            json!({"nodeSelector": {"b": "2"}, "containers": [{"name": "b"}]}),
        );
    }
}
