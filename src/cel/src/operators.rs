//! The operators that need both of their operands.

use std::cmp::Ordering;

use cel::common::ast::operators as op;

use crate::value::Outcome;
use crate::{Budget, Val};

pub fn map_of<'a>(entries: Vec<(Val<'a>, Val<'a>)>, budget: &Budget) -> Outcome<'a> {
    for (index, (key, _)) in entries.iter().enumerate() {
        budget.spend(index * (1 + key.weight() / 10) / 10)?;
        if entries[..index].iter().any(|(earlier, _)| earlier.order(key) == Some(Ordering::Equal)) {
            return Err("a map cannot have the same key twice".into());
        }
    }
    Ok(Val::Map(entries.into()))
}

/// `None` if `name` is no operator for such operands.
pub fn apply<'a>(name: &str, operands: &[Val<'a>], budget: &Budget) -> Result<Option<Val<'a>>, String> {
    let is_optional = matches!(name, op::OPT_INDEX | op::OPT_SELECT);
    Ok(Some(match (name, operands) {
        (op::EQUALS | op::NOT_EQUALS, [a, b]) => Val::Bool(a.equals(b, budget)? == (name == op::EQUALS)),
        (op::LESS | op::LESS_EQUALS | op::GREATER | op::GREATER_EQUALS, [a, b]) => {
            budget.spend(a.weight().min(b.weight()))?;
            let test = match name {
                op::LESS => Ordering::is_lt,
                op::LESS_EQUALS => Ordering::is_le,
                op::GREATER => Ordering::is_gt,
                _ => Ordering::is_ge,
            };
            return Ok(a.order(b).map(|order| Val::Bool(test(order))));
        }
        (op::LOGICAL_NOT, [Val::Bool(holds)]) => Val::Bool(!holds),
        (op::NEGATE, [Val::Int(number)]) => Val::Int(number.checked_neg().ok_or("integer overflow")?),
        (op::NEGATE, [Val::Double(number)]) => Val::Double(-number),
        (op::IN, [item, list]) if list.is_list() => Val::Bool(list.position(item, budget)?.is_some()),
        (op::IN, [key, Val::Domains(all)]) => Val::Bool(Val::Map(all.clone()).get(key, budget)?.is_some()),
        (op::IN, [key, map]) if map.count().is_some() => Val::Bool(map.get(key, budget)?.is_some()),
        (op::INDEX | op::OPT_INDEX | op::OPT_SELECT, [Val::Optional(inner), key]) => {
            let inner = inner.as_ref().filter(|inner| inner.count().is_some());
            Val::optional(inner.map(|inner| inner.get(key, budget)).transpose()?.flatten())
        }
        (_, [Val::Null, _]) if is_optional => Val::Optional(None),
        (_, [within, key]) if is_optional => Val::optional(within.get(key, budget)?),
        (op::INDEX, [within, key]) => within.get(key, budget)?.ok_or_else(|| match key {
            Val::Int(index) if within.is_list() => format!("index out of bounds: {index}"),
            _ => format!("no such key: {}", key.as_text().unwrap_or(key.type_name())),
        })?,
        (op::ADD | op::SUBSTRACT | op::MULTIPLY | op::DIVIDE | op::MODULO, [a, b]) => {
            budget.spend(a.weight() + b.weight())?;
            return arithmetic(name, a, b);
        }
        _ => return Ok(None),
    }))
}

fn whole<T: TryFrom<i128>>(name: &str, a: i128, b: i128) -> Result<T, String> {
    let result = match name {
        op::ADD => a.checked_add(b),
        op::SUBSTRACT => a.checked_sub(b),
        op::MULTIPLY => a.checked_mul(b),
        op::DIVIDE => Some(a.checked_div(b).ok_or("division by zero")?),
        _ => Some(a.checked_rem(b).ok_or("modulus by zero")?),
    };
    result.and_then(|result| result.try_into().ok()).ok_or_else(|| "integer overflow".into())
}

pub fn arithmetic<'a>(name: &str, a: &Val<'a>, b: &Val<'a>) -> Result<Option<Val<'a>>, String> {
    const OVERFLOW: &str = "time overflow";
    Ok(Some(match (name, a, b) {
        (_, Val::Int(a), Val::Int(b)) => Val::Int(whole(name, (*a).into(), (*b).into())?),
        (_, Val::Uint(a), Val::Uint(b)) => Val::Uint(whole(name, (*a).into(), (*b).into())?),
        (op::ADD, Val::Double(a), Val::Double(b)) => Val::Double(a + b),
        (op::SUBSTRACT, Val::Double(a), Val::Double(b)) => Val::Double(a - b),
        (op::MULTIPLY, Val::Double(a), Val::Double(b)) => Val::Double(a * b),
        (op::DIVIDE, Val::Double(a), Val::Double(b)) => Val::Double(a / b),
        (op::ADD, Val::Str(a), Val::Str(b)) => [&**a, &**b].concat().into(),
        (op::ADD, Val::Bytes(a), Val::Bytes(b)) => Val::Bytes([&**a, &**b].concat().into()),
        (op::ADD, ..) if a.is_list() && b.is_list() => a.items().chain(b.items()).collect(),
        (op::ADD, Val::Duration(a), Val::Duration(b)) => Val::Duration(a.checked_add(*b).ok_or(OVERFLOW)?),
        (op::SUBSTRACT, Val::Duration(a), Val::Duration(b)) => Val::Duration(a.checked_sub(*b).ok_or(OVERFLOW)?),
        (op::ADD, Val::Timestamp(time), Val::Duration(span)) | (op::ADD, Val::Duration(span), Val::Timestamp(time)) => {
            Val::Timestamp(time.checked_add(*span).or(Err(OVERFLOW))?)
        }
        (op::SUBSTRACT, Val::Timestamp(time), Val::Duration(span)) => {
            Val::Timestamp(time.checked_sub(*span).or(Err(OVERFLOW))?)
        }
        (op::SUBSTRACT, Val::Timestamp(a), Val::Timestamp(b)) => Val::Duration(a.duration_since(*b)),
        _ => return Ok(None),
    }))
}
