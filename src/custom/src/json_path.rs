//! The JSONPath of printer columns: fields, indexes, slices, wildcards, descent and filters.

use std::cmp::Ordering;

use coracle_api::json::Json;
use serde_json::Value;

/// Bounds the work of a path with many wildcards.
const MAX_MATCHES: usize = 10_000;

pub struct JsonPath(Vec<Step>);

type Comparison = fn(Ordering) -> bool;

enum Step {
    Field(String),
    /// Negative ends count from the back.
    Slice(i64, Option<i64>),
    Every,
    Descend,
    Filter(JsonPath, Option<(Comparison, Value)>),
}

impl JsonPath {
    pub fn parse(mut text: &str) -> Option<Self> {
        let mut steps = Vec::new();
        while !text.is_empty() {
            let (step, rest) = if let Some(rest) = text.strip_prefix("[?(") {
                // A filter ends at the first such mark, so filters cannot nest.
                rest.split_once(")]").and_then(|(test, rest)| Some((filter(test.trim())?, rest)))?
            } else if let Some(rest) = text.strip_prefix("['") {
                rest.split_once("']").map(|(name, rest)| (Step::Field(name.replace("\\'", "'")), rest))?
            } else if let Some(rest) = text.strip_prefix('[') {
                rest.split_once(']').and_then(|(range, rest)| Some((slice(range)?, rest)))?
            } else if text.starts_with("..") {
                (Step::Descend, &text[1..])
            } else {
                field(text.strip_prefix('.')?)
            };
            steps.extend((!matches!(&step, Step::Field(name) if name.is_empty())).then_some(step));
            text = rest;
        }
        Some(Self(steps))
    }

    /// `None` unless the path is made of fields alone.
    pub fn names(&self) -> Option<Vec<&str>> {
        self.0.iter().map(|step| if let Step::Field(name) = step { Some(name.as_str()) } else { None }).collect()
    }

    pub fn first<'a>(&self, root: &'a Value) -> Option<&'a Value> {
        let advance = |found: Vec<&'a Value>, step: &Step| {
            found.into_iter().flat_map(|it| step.take(it)).take(MAX_MATCHES).collect()
        };
        self.0.iter().fold(vec![root], advance).first().copied()
    }
}

fn field(text: &str) -> (Step, &str) {
    let is_end = |(at, _): &(usize, &str)| !text[..*at].ends_with('\\');
    let (name, rest) = text.split_at(text.match_indices(['.', '[']).find(is_end).map_or(text.len(), |(at, _)| at));
    (if name == "*" { Step::Every } else { Step::Field(name.replace('\\', "")) }, rest)
}

fn slice(range: &str) -> Option<Step> {
    let end = |text: &str| Some(text).filter(|text| !text.is_empty()).map(str::parse::<i64>).transpose().ok();
    Some(match range.split_once(':') {
        _ if range == "*" => Step::Every,
        Some((from, to)) => Step::Slice(end(from)?.unwrap_or(0), end(to)?),
        None => end(range)?.map(|index| Step::Slice(index, index.checked_add(1).filter(|next| *next != 0)))?,
    })
}

fn filter(test: &str) -> Option<Step> {
    let (path, rest) = test.split_at(test.find(['=', '!', '<', '>']).unwrap_or(test.len()));
    let operand = rest.trim_start_matches(['=', '!', '<', '>']);
    let holds = match &rest[..rest.len() - operand.len()] {
        "" => None,
        "==" => Some(Ordering::is_eq as Comparison),
        "!=" => Some(Ordering::is_ne as _),
        "<" => Some(Ordering::is_lt as _),
        "<=" => Some(Ordering::is_le as _),
        ">" => Some(Ordering::is_gt as _),
        ">=" => Some(Ordering::is_ge as _),
        _ => return None,
    };
    let operand = serde_json::from_str(operand).unwrap_or_else(|_| operand.trim().trim_matches('\'').into());
    Some(Step::Filter(JsonPath::parse(path.trim().strip_prefix('@')?)?, holds.map(|holds| (holds, operand))))
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value.items().iter().chain(value.entries().map(|(_, child)| child))
}

impl Step {
    fn take<'a>(&self, value: &'a Value) -> Vec<&'a Value> {
        let items = value.items();
        let place = |end: i64| if end < 0 { items.len() as i64 + end } else { end } as usize;
        match self {
            Self::Field(name) => Vec::from_iter(value.get(name)),
            Self::Slice(from, to) => {
                items.get(place(*from)..to.map_or(items.len(), place)).into_iter().flatten().collect()
            }
            Self::Every => children(value).collect(),
            Self::Descend => [value].into_iter().chain(children(value).flat_map(|child| self.take(child))).collect(),
            Self::Filter(path, test) => {
                let passes = |found: &Value| {
                    test.as_ref().is_none_or(|(holds, operand)| order(found, operand).is_some_and(holds))
                };
                items.iter().filter(|item| path.first(item).is_some_and(passes)).collect()
            }
        }
    }
}

fn order(one: &Value, other: &Value) -> Option<Ordering> {
    match (one, other) {
        (Value::String(one), Value::String(other)) => Some(one.cmp(other)),
        (Value::Bool(one), Value::Bool(other)) => Some(one.cmp(other)),
        _ => one.as_f64()?.partial_cmp(&other.as_f64()?),
    }
}

#[test]
fn paths_find_their_first_match() {
    let object = serde_json::json!({"a.b": 1, "list": [{"type": "A", "n": 2}, {"type": "B", "n": 3}]});
    for (path, found) in [
        (r".a\.b", 1),
        ("['a.b']", 1),
        (".list[*].n", 2),
        (".list[-1].n", 3),
        (".list[1:].n", 3),
        ("..n", 2),
        (".list[?(@.type == 'B')].n", 3),
        (r#".list[?(@.type!="A")].n"#, 3),
        (".list[?(@.n>2)].n", 3),
    ] {
        assert_eq!(JsonPath::parse(path).unwrap().first(&object), Some(&found.into()), "{path}");
    }
}
