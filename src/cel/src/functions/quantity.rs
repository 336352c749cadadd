use coracle_api::Quantity;

use super::Answer;
use crate::{Budget, Val};

pub fn call<'a>(name: &str, arguments: &[Val<'a>], _: &Budget) -> Answer<'a> {
    let made = |amount: Quantity| Val::Quantity(amount.into());
    let as_integer = |amount: Quantity| Some(amount.units()).filter(|units| Quantity::from_units(*units) == amount);
    Ok(Some(match (name, arguments) {
        ("isQuantity", [Val::Str(text)]) => Val::Bool(text.parse::<Quantity>().is_ok()),
        ("quantity", [Val::Str(text)]) => made(text.parse::<Quantity>().map_err(|why| why.to_string())?),
        ("isInteger", [Val::Quantity(amount)]) => Val::Bool(as_integer(**amount).is_some()),
        ("asInteger", [Val::Quantity(amount)]) => {
            Val::Int(as_integer(**amount).ok_or("cannot convert value to integer")?)
        }
        ("asApproximateFloat", [Val::Quantity(amount)]) => Val::Double(amount.approximate()),
        ("sign", [Val::Quantity(amount)]) => Val::Int((**amount).cmp(&Quantity::default()) as i64),
        ("add" | "sub", [Val::Quantity(amount), other]) => {
            let other = match other {
                Val::Quantity(other) => **other,
                Val::Int(units) => Quantity::from_units(*units),
                _ => return Ok(None),
            };
            made(if name == "add" { **amount + other } else { **amount - other })
        }
        (_, [a @ Val::Quantity(_), b]) => return Ok(super::compare(name, a, b)),
        _ => return Ok(None),
    }))
}
