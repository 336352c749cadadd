//! Label selectors, from text or from the fields of an object.

use std::fmt;
use std::str::FromStr;

use serde_json::Value;

use crate::access::OrEmpty;
use crate::json::Json;
use crate::{Labels, Status, meta, names};

/// Like `In` with one value, but printed differently.
const EQUALS: &str = "=";

#[derive(Clone, Debug, PartialEq)]
enum Test {
    Equals(String),
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    Absent,
    Above(i64),
    Below(i64),
    /// From an operator that validation refuses.
    Never,
}

/// The empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LabelSelector(Vec<(String, Test)>);

impl LabelSelector {
    pub fn from_labels(labels: &Labels) -> Self {
        Self(labels.iter().map(|(key, value)| (key.clone(), Test::Equals(value.clone()))).collect())
    }

    pub fn from_typed(selector: &meta::LabelSelector) -> Self {
        let mut all = Self::from_labels(selector.match_labels.or_empty());
        for term in selector.match_expressions.or_empty() {
            all.require(&term.key, &term.operator, term.values.or_empty().to_vec());
        }
        all
    }

    pub fn from_json(selector: &Value) -> Self {
        let mut all = Self::default();
        for (key, value) in selector["matchLabels"].entries() {
            all.require(key, EQUALS, vec![value.text().to_owned()]);
        }
        for term in selector["matchExpressions"].items() {
            all.require(term["key"].text(), term["operator"].text(), term["values"].texts().map(Into::into).collect());
        }
        all
    }

    /// Adds a requirement with an operator of the API's, those of node selectors included.
    pub fn require(&mut self, key: &str, operator: &str, mut values: Vec<String>) {
        values.sort();
        let number = values.first().and_then(|value| value.parse().ok());
        let test = match operator {
            EQUALS => Test::Equals(values.concat()),
            "In" => Test::In(values),
            "NotIn" => Test::NotIn(values),
            "Exists" => Test::Exists,
            "DoesNotExist" => Test::Absent,
            "Gt" => number.map_or(Test::Never, Test::Above),
            "Lt" => number.map_or(Test::Never, Test::Below),
            _ => Test::Never,
        };
        self.0.insert(self.0.partition_point(|(other, _)| other.as_str() <= key), (key.to_owned(), test));
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_with(|key| labels.get(key).map(String::as_str))
    }

    pub fn matches_json(&self, labels: &Value) -> bool {
        self.matches_with(|key| labels[key].as_str())
    }

    fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|(key, test)| {
            let value = label(key);
            let among = |values: &[String]| value.is_some_and(|value| values.iter().any(|other| other == value));
            let number = || value.and_then(|value| value.parse::<i64>().ok());
            match test {
                Test::Equals(wanted) => value == Some(wanted),
                Test::In(values) => among(values),
                Test::NotIn(values) => !among(values),
                Test::Exists => value.is_some(),
                Test::Absent => value.is_none(),
                Test::Above(bound) => number().is_some_and(|number| number > *bound),
                Test::Below(bound) => number().is_some_and(|number| number < *bound),
                Test::Never => false,
            }
        })
    }

    fn parse_term(&mut self, term: &str) -> Result<(), String> {
        let (negated, term) = term.strip_prefix('!').map_or((false, term), |rest| (true, rest.trim_start()));
        let key_end = term.find(|next: char| next.is_whitespace() || "=!<>(".contains(next)).unwrap_or(term.len());
        let (key, rest) = (&term[..key_end], term[key_end..].trim_start());
        let operators = [
            ("==", EQUALS),
            ("=", EQUALS),
            ("!=", "NotIn"),
            (">", "Gt"),
            ("<", "Lt"),
            ("in", "In"),
            ("notin", "NotIn"),
        ];
        let (operator, values) = match operators.iter().find(|(symbol, _)| rest.starts_with(symbol)) {
            None if rest.is_empty() => (if negated { "DoesNotExist" } else { "Exists" }, Vec::new()),
            Some((symbol, operator)) if !negated => {
                let operand = rest[symbol.len()..].trim();
                let set = operand.strip_prefix('(').and_then(|set| set.strip_suffix(')'));
                let list = if symbol.ends_with("in") { set.ok_or("expected values in parentheses")? } else { operand };
                (*operator, list.split(',').map(|value| value.trim().to_owned()).collect())
            }
            _ => return Err(format!("found '{rest}', expected one of: in, notin, =, ==, !=, >, <")),
        };
        if let Some(problem) =
            names::qualified_name(key).or_else(|| values.iter().find_map(|value| names::label_value(value)))
        {
            return Err(format!("{term:?}: {problem}"));
        }
        if matches!(operator, "Gt" | "Lt") && values.iter().any(|value| value.parse::<i64>().is_err()) {
            return Err(format!("{term:?}: the value must be an integer"));
        }
        self.require(key, operator, values);
        Ok(())
    }
}

impl FromStr for LabelSelector {
    type Err = Status;

    fn from_str(text: &str) -> Result<Self, Status> {
        let mut selector = Self::default();
        let mut in_set = false;
        let separates = |next| {
            in_set = next == '(' || (in_set && next != ')');
            next == ',' && !in_set
        };
        for term in text.split(separates).filter(|_| !text.trim().is_empty()) {
            let refusal = |why| Status::bad_request(format!("unable to parse requirement: {why}"));
            selector.parse_term(term.trim()).map_err(refusal)?;
        }
        Ok(selector)
    }
}

impl fmt::Display for LabelSelector {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (index, (key, test)) in self.0.iter().enumerate() {
            out.write_str(if index == 0 { "" } else { "," })?;
            match test {
                Test::Equals(value) => write!(out, "{key}={value}"),
                Test::In(values) => write!(out, "{key} in ({})", values.join(",")),
                Test::NotIn(values) => write!(out, "{key} notin ({})", values.join(",")),
                Test::Exists => write!(out, "{key}"),
                Test::Absent => write!(out, "!{key}"),
                Test::Above(bound) => write!(out, "{key}>{bound}"),
                Test::Below(bound) => write!(out, "{key}<{bound}"),
                Test::Never => write!(out, "{key},!{key}"),
            }?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};
    use serde_json::json;

    use super::*;

    #[test]
    fn label_selectors_match_as_written() {
        let labels = json!({"app": "web", "tier": "3", "empty": ""});
        let matches = |text: &str| text.parse::<LabelSelector>().unwrap().matches_json(&labels);
        for text in ["", "app=web", "app == web,tier", "app in (db, web),!x", "x!=y", "x notin (a)", "tier>2", "empty="]
        {
            assert!(matches(text), "{text}");
        }
        for text in ["app=db", "!app", "x", "app notin (web,db)", "tier<3", "app>1"] {
            assert!(!matches(text), "{text}");
        }
    }

    #[test]
    fn malformed_label_selectors_are_refused() {
        for text in ["a=b,", "=b", "a in b", "a in (b", "!a=b", "a>b", "a b", "a=b c", "-a"] {
            assert_eq!(text.parse::<LabelSelector>().unwrap_err().code, 400, "{text}");
        }
    }

    #[test]
    fn whatever_parses_prints_to_the_same_selector() {
        let mut random = StdRng::seed_from_u64(2);
        let pieces = ["a", "b", "1", "=", "!=", "!", " in ", " notin ", "(", ")", ",", ">", " ", "é"];
        for _ in 0..20000 {
            let text: String = (0..6).filter_map(|_| pieces.choose(&mut random).copied()).collect();
            if let Ok(selector) = text.parse::<LabelSelector>() {
                assert_eq!(selector.to_string().parse(), Ok(selector), "{text}");
            }
        }
    }
}
