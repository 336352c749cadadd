//! Methods of strings. Positions count characters, not bytes.

use std::sync::Arc;

use super::Answer;
use super::conversions::text_of;
use crate::pattern::{self, Pattern};
use crate::{Budget, Val};

pub fn call<'a>(name: &str, arguments: &[Val<'a>], budget: &Budget) -> Answer<'a> {
    use Val::{Bool, Int, Str};
    let (text, rest): (&str, _) = match arguments {
        [Str(text), rest @ ..] => (text, rest),
        [Val::Bytes(bytes)] if name == "size" => return Ok(Some(Int(bytes.len() as i64))),
        _ => return Ok(None),
    };
    let offset = |position: i64| {
        let mut offsets = text.char_indices().map(|(offset, _)| offset).chain([text.len()]);
        usize::try_from(position)
            .ok()
            .and_then(|it| offsets.nth(it))
            .ok_or_else(|| format!("index out of range: {position}"))
    };
    let position = |offset: Option<usize>| Int(offset.map_or(-1, |offset| text[..offset].chars().count() as i64));
    // A negative count sets no limit.
    let limit =
        || if let Some(Int(count)) = rest.last() { usize::try_from(*count).unwrap_or(usize::MAX) } else { usize::MAX };
    let owned = |part: &str| Val::from(part.to_owned());
    Ok(Some(match (name, rest) {
        ("size", []) => position(Some(text.len())),
        ("contains", [Str(part)]) => Bool(text.contains(&**part)),
        ("startsWith", [Str(part)]) => Bool(text.starts_with(&**part)),
        ("endsWith", [Str(part)]) => Bool(text.ends_with(&**part)),
        ("matches", [Str(pattern)]) => Bool(paid_for(pattern, text, budget)?.regex.is_match(text)),
        ("find", [Str(pattern)]) => {
            owned(paid_for(pattern, text, budget)?.regex.find(text).map_or("", |found| found.as_str()))
        }
        ("findAll", [Str(pattern)] | [Str(pattern), Int(_)]) => {
            let mut all = Vec::new();
            for found in paid_for(pattern, text, budget)?.regex.find_iter(text).take(limit()) {
                // Each search may have read to the end.
                budget.spend(1 + (text.len() - found.start()) / 1000)?;
                all.push(owned(found.as_str()));
            }
            Val::List(all.into())
        }
        ("charAt", [Int(at)]) => text[offset(*at)?..].chars().take(1).collect::<String>().into(),
        ("indexOf", [Str(part)]) => position(text.find(&**part)),
        ("indexOf", [Str(part), Int(from)]) => {
            let from = offset(*from)?;
            position(text[from..].find(&**part).map(|found| found + from))
        }
        ("lastIndexOf", [Str(part)]) => position(text.rfind(&**part)),
        ("lastIndexOf", [Str(part), Int(from)]) => {
            position(text[..text.floor_char_boundary(offset(*from)? + part.len())].rfind(&**part))
        }
        ("lowerAscii", []) => text.to_ascii_lowercase().into(),
        ("upperAscii", []) => text.to_ascii_uppercase().into(),
        ("trim", []) => owned(text.trim()),
        ("reverse", []) => text.chars().rev().collect::<String>().into(),
        ("strings.quote", []) => serde_json::Value::from(text).to_string().into(),
        ("replace", [Str(old), Str(new)] | [Str(old), Str(new), Int(_)]) => {
            budget.spend(text.matches(&**old).take(limit()).count().saturating_mul(new.len()) / 10)?;
            text.replacen(&**old, new, limit()).into()
        }
        ("split", [Str(mark)] | [Str(mark), Int(_)]) => {
            budget.spend(text.matches(&**mark).take(limit()).count())?;
            if mark.is_empty() {
                let starts = Vec::from_iter(text.char_indices().map(|(at, _)| at).take(limit()));
                let ends = starts.iter().copied().skip(1).chain([text.len()]);
                starts.iter().zip(ends).map(|(start, end)| owned(&text[*start..end])).collect()
            } else {
                text.splitn(limit(), &**mark).map(owned).collect()
            }
        }
        ("substring", [Int(from)]) => owned(&text[offset(*from)?..]),
        ("substring", [Int(from), Int(to)]) => {
            owned(text.get(offset(*from)?..offset(*to)?).ok_or("invalid substring range")?)
        }
        ("format", [values]) if values.is_list() => format(text, values, budget)?.into(),
        _ => return Ok(None),
    }))
}

/// A pattern that is about to search `text`.
fn paid_for(source: &str, text: &str, budget: &Budget) -> Result<Arc<Pattern>, String> {
    let pattern = pattern::compile(source, |steps| budget.spend(steps / 8))?;
    let per_ten_bytes = (source.len() / 4).max(pattern.positions / 16) + 1;
    budget.spend((text.len() / 10 + 1).saturating_mul(per_ten_bytes)).map(|()| pattern)
}

fn format(template: &str, values: &Val, budget: &Budget) -> Result<String, String> {
    const MAX_PRECISION: usize = 100;
    let (mut out, mut rest, mut values) = (String::new(), template, values.items());
    while let Some((literal, clause)) = rest.split_once('%') {
        out += literal;
        let verb = clause.trim_start_matches(|next: char| next == '.' || next.is_ascii_digit());
        let precision =
            clause[..clause.len() - verb.len()].trim_start_matches('.').parse().unwrap_or(6).min(MAX_PRECISION);
        let (verb, after) = verb.split_at_checked(1).ok_or("could not parse formatting clause")?;
        rest = after;
        if verb == "%" {
            out.push('%');
            continue;
        }
        let value = values.next().ok_or("there are more formatting clauses than values")?;
        let whole = match value {
            Val::Int(number) => Some(i128::from(number)),
            Val::Uint(number) => Some(number.into()),
            Val::Bool(flag) if verb == "b" => Some(flag.into()),
            _ => None,
        };
        let piece = match (verb, whole, value.as_double()) {
            ("s", ..) => shown(&value, false, budget)?,
            ("d", Some(number), _) => number.to_string(),
            ("b", Some(number), _) => format!("{number:b}"),
            ("o", Some(number), _) => format!("{number:o}"),
            ("x" | "X", Some(number), _) => format!("{number:x}"),
            ("x" | "X", _, None) => shown(&value, false, budget)?.bytes().map(|byte| format!("{byte:02x}")).collect(),
            ("f", _, Some(number)) => format!("{number:.precision$}"),
            ("e", _, Some(number)) => format!("{number:.precision$e}"),
            _ => return Err(format!("%{verb} cannot format a value of type {}", value.type_name())),
        };
        out += &if verb == "X" { piece.to_uppercase() } else { piece };
    }
    Ok(out + rest)
}

fn shown(value: &Val, is_inside: bool, budget: &Budget) -> Result<String, String> {
    let _level = budget.descend()?;
    budget.spend(1 + value.weight())?;
    let mut parts = Vec::new();
    for (key, item) in value.pairs() {
        let item = shown(&item, true, budget)?;
        parts.push(if value.is_list() { item } else { format!("{}:{item}", shown(&key, true, budget)?) });
    }
    Ok(match value {
        Val::Null => "null".into(),
        Val::Type(name) => (*name).into(),
        Val::Str(text) if is_inside => format!("{:?}", &**text),
        _ if value.is_list() => format!("[{}]", parts.join(", ")),
        _ if value.count().is_some() => format!("{{{}}}", parts.join(", ")),
        _ => text_of(value).ok_or_else(|| format!("%s cannot format a value of type {}", value.type_name()))?,
    })
}
