//! The functions and methods. Each library answers `None` to a call that is not its own.

pub mod authorizer;
pub mod conversions;
pub mod lists;
mod network;
mod quantity;
pub mod semver;
mod strings;
mod time;
pub mod url;

use crate::value::Outcome;
use crate::{Activation, Budget, Val, formats, operators};

type Answer<'a> = Result<Option<Val<'a>>, String>;
type Library = for<'a> fn(&str, &[Val<'a>], &Budget) -> Answer<'a>;

const LIBRARIES: [Library; 9] = [
    conversions::call,
    strings::call,
    lists::call,
    time::call,
    quantity::call,
    network::call,
    url::call,
    semver::call,
    named_format,
];

/// Whether this is a function in a namespace, rather than a method of a variable.
pub fn is_qualified(name: &str, arguments: usize) -> bool {
    const NAMES: &str = "format.named lists.range optional.none optional.of optional.ofNonZeroValue optional.unwrap \
        sets.contains sets.equivalent sets.intersects strings.quote";
    crate::library::lists(NAMES, name)
        || (name, arguments) == ("ip.isCanonical", 1)
        || name.strip_prefix("format.").is_some_and(|format| formats::problem(format, "").is_some())
}

pub fn call<'a>(name: &str, arguments: &[Val<'a>], activation: &Activation<'a>) -> Outcome<'a> {
    let budget = activation.budget;
    if let Some(result) = operators::apply(name, arguments, budget)?.or_else(|| at_no_cost(name, arguments)) {
        return Ok(result);
    }
    budget.spend(arguments.iter().map(Val::weight).sum())?;
    for library in LIBRARIES {
        if let Some(result) = library(name, arguments, budget)? {
            return budget.spend(result.weight()).map(|()| result);
        }
    }
    authorizer::call(name, arguments, activation)?.ok_or_else(|| {
        let types: Vec<_> = arguments.iter().map(Val::type_name).collect();
        format!("no such overload: {name}({})", types.join(", "))
    })
}

/// The calls whose work does not grow with their arguments.
fn at_no_cost<'a>(name: &str, arguments: &[Val<'a>]) -> Option<Val<'a>> {
    Some(match (name, arguments) {
        ("size", [collection]) => Val::Int(collection.count()? as i64),
        ("dyn", [value]) => value.clone(),
        ("type", [value]) => Val::Type(value.type_name()),
        ("optional.none", []) => Val::Optional(None),
        ("optional.of", [value]) => Val::optional(Some(value.clone())),
        ("optional.ofNonZeroValue", [value]) => {
            let is_zero = matches!(value, Val::Null | Val::Bool(false))
                || value.as_double() == Some(0.0)
                || value.as_text() == Some("")
                || value.count() == Some(0);
            Val::optional((!is_zero).then(|| value.clone()))
        }
        ("hasValue", [Val::Optional(inner)]) => Val::Bool(inner.is_some()),
        ("value", [Val::Optional(Some(inner))]) => (**inner).clone(),
        _ => return None,
    })
}

fn named_format<'a>(name: &str, arguments: &[Val<'a>], _: &Budget) -> Answer<'a> {
    let named = |name: &str| formats::problem(name, "").map(|_| Val::Format(name.into()));
    Ok(match (name, arguments) {
        ("format.named", [Val::Str(name)]) => Some(Val::optional(named(name))),
        ("validate", [Val::Format(name), Val::Str(text)]) => {
            Some(Val::optional(formats::problem(name, text).flatten().map(|problem| Val::from_iter([problem.into()]))))
        }
        (_, []) => name.strip_prefix("format.").and_then(named),
        _ => None,
    })
}

/// The comparisons that quantities and versions share.
fn compare<'a>(name: &str, a: &Val<'a>, b: &Val<'a>) -> Option<Val<'a>> {
    let order = a.order(b)?;
    match name {
        "isGreaterThan" => Some(Val::Bool(order.is_gt())),
        "isLessThan" => Some(Val::Bool(order.is_lt())),
        "compareTo" => Some(Val::Int(order as i64)),
        _ => None,
    }
}
