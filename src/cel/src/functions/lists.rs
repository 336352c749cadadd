//! Lists, and lists taken as sets.

use std::cmp::Ordering;

use cel::common::ast::operators as op;

use super::Answer;
use crate::value::Outcome;
use crate::{Budget, Val, operators};

const UNORDERED: &str = "the items of the list cannot be compared";

pub fn call<'a>(name: &str, arguments: &[Val<'a>], budget: &Budget) -> Answer<'a> {
    let (list, rest) = match arguments {
        [list, rest @ ..] if list.is_list() => (list, rest),
        [Val::Int(count)] if name == "lists.range" => {
            budget.spend(usize::try_from(*count).unwrap_or(0))?;
            return Ok(Some((0..*count).map(Val::Int).collect()));
        }
        _ => return Ok(None),
    };
    let items: Vec<_> = list.items().collect();
    let reversed = || items.iter().rev().cloned().collect::<Val>();
    let ranked = || sorted(items.iter().map(|item| (item.clone(), item.clone())).collect(), budget);
    Ok(Some(match (name, rest) {
        ("indexOf", [item]) => Val::Int(list.position(item, budget)?.map_or(-1, |index| index as i64)),
        ("lastIndexOf", [item]) => {
            Val::Int(reversed().position(item, budget)?.map_or(-1, |index| (items.len() - 1 - index) as i64))
        }
        ("first", []) => Val::optional(items.first().cloned()),
        ("last", []) => Val::optional(items.last().cloned()),
        ("reverse", []) => reversed(),
        ("sort", []) => ranked()?,
        ("isSorted", []) => Val::Bool(ranked()?.equals(list, budget)?),
        ("min", []) => ranked()?.item(0).ok_or("min called on empty list")?,
        ("max", []) => ranked()?.items().last().ok_or("max called on empty list")?,
        ("sum", []) => {
            let mut sum =
                items.first().cloned().filter(|first| first.as_double().is_some() || matches!(first, Val::Duration(_)));
            for item in items.iter().skip(1) {
                sum = sum.map(|sum| operators::arithmetic(op::ADD, &sum, item)).transpose()?.flatten();
            }
            return Ok(if items.is_empty() { Some(Val::Int(0)) } else { sum });
        }
        ("join", [] | [Val::Str(_)]) => {
            let mark = rest.first().and_then(Val::as_text).unwrap_or_default();
            budget.spend(items.iter().map(|item| item.weight() + mark.len() / 10).sum())?;
            return Ok(items.iter().map(Val::as_text).collect::<Option<Vec<_>>>().map(|parts| parts.join(mark).into()));
        }
        ("slice", [Val::Int(from), Val::Int(to)]) => Val::List(
            items.get(*from as usize..*to as usize).ok_or_else(|| format!("cannot slice({from}, {to})"))?.into(),
        ),
        ("flatten", []) => flattened(items, 1, budget)?,
        ("flatten", [Val::Int(depth)]) => flattened(items, *depth, budget)?,
        ("distinct", []) => {
            let mut kept = Vec::new();
            for (index, item) in items.into_iter().enumerate() {
                if list.position(&item, budget)? == Some(index) {
                    kept.push(item);
                }
            }
            Val::List(kept.into())
        }
        ("unwrapOpt" | "optional.unwrap", []) => items
            .iter()
            .filter_map(|item| if let Val::Optional(inner) = item { inner.as_deref().cloned() } else { None })
            .collect(),
        ("sets.contains", [other]) if other.is_list() => Val::Bool(!has_one(other, list, false, budget)?),
        ("sets.intersects", [other]) if other.is_list() => Val::Bool(has_one(other, list, true, budget)?),
        ("sets.equivalent", [other]) if other.is_list() => {
            Val::Bool(!has_one(other, list, false, budget)? && !has_one(list, other, false, budget)?)
        }
        _ => return Ok(None),
    }))
}

/// Whether `list` has an item that is, or is not, in `other`.
fn has_one<'a>(list: &Val<'a>, other: &Val<'a>, shared: bool, budget: &Budget) -> Result<bool, String> {
    for item in list.items() {
        if other.position(&item, budget)?.is_some() == shared {
            return Ok(true);
        }
    }
    Ok(false)
}

fn flattened<'a>(mut items: Vec<Val<'a>>, mut depth: i64, budget: &Budget) -> Outcome<'a> {
    while depth > 0 && items.iter().any(Val::is_list) {
        budget.spend(items.iter().map(|item| 1 + item.weight()).sum())?;
        items = items
            .into_iter()
            .flat_map(|item| if item.is_list() { item.items().collect() } else { vec![item] })
            .collect();
        depth -= 1;
    }
    Ok(Val::List(items.into()))
}

/// Sorts items by the keys that they are paired with.
pub fn sorted<'a>(mut pairs: Vec<(Val<'a>, Val<'a>)>, budget: &Budget) -> Outcome<'a> {
    budget.spend(pairs.iter().map(|(_, key)| 1 + key.weight()).sum())?;
    // Sorting may panic unless the order is total.
    let is_comparable = |key: &Val<'a>| key.type_name() == pairs[0].1.type_name() && key.order(key).is_some();
    if !pairs.iter().all(|(_, key)| is_comparable(key)) {
        return Err(UNORDERED.into());
    }
    pairs.sort_by(|(_, a), (_, b)| a.order(b).unwrap_or(Ordering::Equal));
    Ok(pairs.into_iter().map(|(item, _)| item).collect())
}
