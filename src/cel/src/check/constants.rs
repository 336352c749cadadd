//! Finds the calls that must fail because of a constant among their arguments.

use super::Sort;
use super::cost::Estimate;
use crate::functions::conversions;
use crate::tree::Node;
use crate::{Budget, Effort, Val};

pub fn problem(name: &str, written: &[Node], effort: &Effort) -> Option<String> {
    match (name, written) {
        ("matches" | "find" | "findAll", [_, Node::Text(pattern), ..]) => {
            effort.pattern_problem(pattern).map(|why| format!("invalid {name} argument: {why}"))
        }
        ("duration" | "timestamp" | "int" | "uint" | "bool", [Node::Text(text)]) => {
            let converted = conversions::call(name, &[Val::from(text.to_string())], &Budget::default());
            converted.err().map(|why| format!("invalid {name} argument: {why}"))
        }
        _ => None,
    }
}

/// Compares the clauses of `template` with the values that are listed for them.
pub fn format_problem(template: &str, values: &[Estimate]) -> Option<String> {
    let template = template.replace("%%", "");
    let verbs = template.split('%').skip(1).map(|clause| clause.chars().find(|it| *it != '.' && !it.is_ascii_digit()));
    let verbs: Vec<_> = verbs.collect();
    if verbs.len() != values.len() {
        return Some(format!("format has {} clauses for {} values", verbs.len(), values.len()));
    }
    verbs.into_iter().zip(values).find_map(|(verb, Estimate { sort, .. })| {
        let fits = match verb {
            Some('s') => !matches!(sort, Sort::Object(_) | Sort::Record(_) | Sort::Opaque(_) | Sort::Optional(_)),
            Some('d' | 'o') => matches!(sort, Sort::Int | Sort::Uint),
            Some('b') => matches!(sort, Sort::Int | Sort::Uint | Sort::Bool),
            Some('x' | 'X') => matches!(sort, Sort::Int | Sort::Uint | Sort::String | Sort::Bytes),
            Some('f' | 'e') => matches!(sort, Sort::Double | Sort::String),
            _ => return Some("could not parse formatting clause".into()),
        };
        (!fits && !sort.is_vague()).then(|| format!("%{} cannot format a value of type {sort}", verb.unwrap_or('%')))
    })
}
