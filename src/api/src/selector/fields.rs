//! Field selectors.

use std::sync::Arc;

use crate::{Object, Resource, Status};

#[derive(Clone, Debug)]
struct FieldTerm {
    label: String,
    source: FieldSource,
    equal: bool,
    value: String,
}

#[derive(Clone, Debug)]
enum FieldSource {
    Name,
    Namespace,
    Selectable(Arc<Resource>, usize),
    /// The label is the path.
    Custom,
}

#[derive(Clone, Debug, Default)]
pub struct FieldSelector(Vec<FieldTerm>);

impl FieldSelector {
    pub fn parse(text: &str, resource: &Arc<Resource>) -> Result<Self, Status> {
        let mut escaped = false;
        let separates = |next| {
            let was_escaped = std::mem::replace(&mut escaped, false);
            escaped = next == '\\' && !was_escaped;
            next == ',' && !was_escaped
        };
        let terms = text.split(separates).filter(|term| !term.is_empty());
        terms.map(|term| Self::parse_term(term, resource)).collect::<Result<_, _>>().map(Self)
    }

    /// Makes `value` safe to put after an operator.
    pub fn escape(value: &str) -> String {
        value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=")
    }

    fn parse_term(term: &str, resource: &Arc<Resource>) -> Result<FieldTerm, Status> {
        let malformed =
            || Status::bad_request(format!("invalid selector: '{term}'; write field=value or field!=value"));
        let (label, operand) = term.split_once('=').ok_or_else(malformed)?;
        let (label, equal, operand) = match label.strip_suffix('!') {
            Some(label) => (label, false, operand),
            None => (label, true, operand.strip_prefix('=').unwrap_or(operand)),
        };
        let (mut value, mut characters) = (String::new(), operand.chars());
        while let Some(next) = characters.next() {
            value.push(match next {
                '\\' => characters.next().filter(|next| "\\,=".contains(*next)).ok_or_else(malformed)?,
                '=' => return Err(malformed()),
                _ => next,
            });
        }
        let source = match (label, resource.selectable_fields().position(|(known, _)| known == label)) {
            ("metadata.name", _) => FieldSource::Name,
            ("metadata.namespace", _) => FieldSource::Namespace,
            (_, Some(index)) => FieldSource::Selectable(resource.clone(), index),
            _ if resource.selectable_paths.iter().any(|path| path == label) => FieldSource::Custom,
            (_, None) => return Err(Status::bad_request(format!("field label not supported: {label}"))),
        };
        Ok(FieldTerm { label: label.to_owned(), source, equal, value })
    }

    /// The one value that the field `label` must have, if the selector fixes it.
    pub fn exact(&self, label: &str) -> Option<&str> {
        self.0.iter().find(|term| term.equal && term.label == label).map(|term| term.value.as_str())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(super) fn matches(&self, object: &Object) -> bool {
        self.0.iter().all(|term| {
            let actual = match &term.source {
                FieldSource::Name => &object.meta.key.name,
                FieldSource::Namespace => &object.meta.key.namespace,
                FieldSource::Selectable(resource, index) => object.selectable(resource, *index),
                FieldSource::Custom => &match crate::json::lookup(&object.value(), &term.label) {
                    serde_json::Value::String(text) => text.clone(),
                    serde_json::Value::Null => String::new(),
                    other => other.to_string(),
                },
            };
            (actual == term.value) == term.equal
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_source_of_an_event_falls_back_to_its_reporter() {
        let fields = FieldSelector::parse("source=a", Resource::named("v1", "events")).unwrap();
        let matches = |source: &str, reporter: &str| {
            fields.matches(&Object::from_value(
                &json!({"metadata": {"name": "e"}, "source": {"component": source}, "reportingComponent": reporter}),
            ))
        };
        assert_eq!([matches("a", "b"), matches("", "a"), matches("b", "a")], [true, true, false]);
    }
}
