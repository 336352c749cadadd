use std::cell::RefCell;
use std::collections::HashSet;
use std::fmt::Display;
use std::ops::{Deref, RangeInclusive};

use coracle_api::json::Json;
use coracle_api::names::Problem;
use coracle_api::schema::Type;
use coracle_api::{Cause, Quantity};
use coracle_cel::Effort;
use serde_json::Value;

/// So that an answer stays small, whatever was sent.
const MAX_CAUSES: usize = 1000;
const MAX_SHOWN_BYTES: usize = 512;
/// A path is copied for each part below it, so one huge key must not make it long.
const MAX_STEM_BYTES: usize = 2048;

#[derive(Default, Debug)]
pub struct Findings {
    pub causes: Vec<Cause>,
    pub warnings: Vec<String>,
}

/// A place in an object under validation: its value, its value before the update, and its path.
/// An absent field reads as its zero value.
#[derive(Clone)]
pub struct Field<'a> {
    pub value: &'a Value,
    /// `None` in a create; null if the field was absent.
    pub old: Option<&'a Value>,
    pub path: String,
    /// The struct that this is or holds. Debug builds use it to catch misspelt names.
    schema: Option<&'static Type>,
    /// The whole object's type. Custom resources have none.
    pub root: Option<&'static Type>,
    /// Checks whose work can outgrow the object pay from this, and stop when it runs out.
    pub effort: &'a Effort,
    findings: &'a RefCell<Findings>,
}

impl Deref for Field<'_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.value
    }
}

impl Field<'_> {
    /// Runs `validate` on a whole object.
    pub fn inspect(
        value: &Value,
        old: Option<&Value>,
        schema: Option<&'static Type>,
        validate: impl FnOnce(&Field),
    ) -> Findings {
        let (findings, effort) = (RefCell::default(), &Effort::default());
        let whole = Field { value, old, path: String::new(), schema, root: schema, effort, findings: &findings };
        validate(&whole);
        if effort.is_exhausted() {
            // What else was found is incomplete.
            findings.borrow_mut().causes.clear();
            whole.reported_as("<nil>").forbidden(format_args!(
                "checking it takes more than {} steps; use a smaller object, or fewer or simpler rules, patterns and choices",
                Effort::LIMIT
            ));
        }
        findings.into_inner()
    }

    /// What `validate` finds in `value` at this place. None of it is reported.
    pub fn attempt(&self, value: &Value, validate: impl FnOnce(&Field)) -> Vec<Cause> {
        let findings = RefCell::<Findings>::default();
        validate(&Field { findings: &findings, ..self.with_value(value) });
        findings.into_inner().causes
    }
}

/// Moving about.
impl<'a> Field<'a> {
    /// Follows a dotted path.
    pub fn at(&self, path: &str) -> Self {
        let mut field = Self { path: self.path_to(path), ..*self };
        for name in path.split('.') {
            let known = field.schema.map(|schema| schema.field(name));
            debug_assert!(!matches!(known, Some(None)), "{:?} has no field {name}", field.schema);
            field.schema = known.flatten().and_then(|known| known.shape.inner_type());
            (field.value, field.old) = (&field.value[name], field.old.map(|old| &old[name]));
        }
        field
    }

    /// The field at `path`, unless it is absent.
    pub fn given(&self, path: &str) -> Option<Self> {
        Some(self.at(path)).filter(|field| !field.is_null())
    }

    /// The items of a list.
    pub fn each(&self) -> impl Iterator<Item = Self> + use<'a> {
        let list = self.clone();
        self.value.items().iter().enumerate().map(move |(index, value)| Self {
            value,
            old: list.old.map(|old| &old[index]),
            path: format!("{}[{index}]", list.stem()),
            ..list
        })
    }

    pub fn key(&self, key: &str) -> Self {
        Self {
            value: &self.value[key],
            old: self.old.map(|old| &old[key]),
            path: format!("{}[{key}]", self.stem()),
            ..*self
        }
    }

    /// The entries of a map.
    pub fn each_entry(&self) -> impl Iterator<Item = (&'a str, Self)> + use<'a> {
        let map = self.clone();
        self.value.entries().map(move |(key, _)| (key.as_str(), map.key(key)))
    }

    /// The same value, reported under another path. Clients match on upstream's paths, which are not always JSON's.
    pub fn reported_as(&self, path: impl Into<String>) -> Self {
        Self { path: path.into(), ..*self }
    }

    /// A part of this value that has been matched with its predecessor.
    pub fn part(&self, path: String, value: &'a Value, old: Option<&'a Value>) -> Self {
        Self { value, old, path, ..*self }
    }

    /// Another value, reported under this path.
    pub fn with_value<'b>(&self, value: &'b Value) -> Field<'b>
    where
        'a: 'b,
    {
        Field { value, old: None, path: self.stem().to_owned(), schema: None, ..*self }
    }

    /// The child at `path`, reported under the name `shown`.
    pub fn at_as(&self, path: &str, shown: &str) -> Self {
        self.at(path).reported_as(self.path_to(shown))
    }

    /// The items of a list, each reported under the list's own path.
    pub fn each_unnumbered(&self) -> impl Iterator<Item = Self> + use<'a> {
        let path = self.path.clone();
        self.each().map(move |item| item.reported_as(&path))
    }

    pub fn path_to(&self, child: &str) -> String {
        if self.path.is_empty() { child.to_owned() } else { [self.stem(), ".", child].concat() }
    }

    /// How the paths of its parts begin.
    pub fn stem(&self) -> &str {
        &self.path[..self.path.floor_char_boundary(MAX_STEM_BYTES)]
    }
}

/// Reading.
impl<'a> Field<'a> {
    pub fn text(&self) -> &'a str {
        self.value.text()
    }

    pub fn amount(&self) -> Quantity {
        self.text().parse().unwrap_or_default()
    }

    /// The value before the update; null in a create.
    pub fn before(&self) -> &'a Value {
        self.old.unwrap_or(&Value::Null)
    }

    /// Absent, or an empty string or list.
    pub fn is_empty(&self) -> bool {
        self.is_null() || self.as_str() == Some("") || self.as_array().is_some_and(Vec::is_empty)
    }

    /// Whether this is an update that changes the field.
    pub fn changed(&self) -> bool {
        self.old.is_some_and(|old| old != self.value)
    }
}

/// Reporting.
impl Field<'_> {
    pub fn report(&self, reason: &'static str, summary: impl Display, detail: impl Display) {
        if self.findings.borrow().causes.len() < MAX_CAUSES {
            let detail = detail.to_string();
            let message = if detail.is_empty() { summary.to_string() } else { format!("{summary}: {detail}") };
            self.effort.spend(4 + (self.path.len() + message.len()) / 16);
            self.findings.borrow_mut().causes.push(Cause { reason, field: self.path.clone(), message });
        }
    }

    fn shown(&self) -> String {
        if self.is_null() {
            return "\"\"".to_owned();
        }
        let mut start = std::io::Cursor::new([0; MAX_SHOWN_BYTES]);
        let is_whole = serde_json::to_writer(&mut start, self.value).is_ok();
        let written = start.get_ref()[..start.position() as usize].utf8_chunks().next().map_or("", |it| it.valid());
        if is_whole { written.to_owned() } else { format!("{written}...") }
    }

    pub fn required(&self, detail: impl Display) {
        self.report("FieldValueRequired", "Required value", detail);
    }

    pub fn invalid(&self, detail: impl Display) {
        self.report("FieldValueInvalid", format_args!("Invalid value: {}", self.shown()), detail);
    }

    pub fn forbidden(&self, detail: impl Display) {
        self.report("FieldValueForbidden", "Forbidden", detail);
    }

    pub fn duplicate(&self) {
        self.report("FieldValueDuplicate", "Duplicate value", self.shown());
    }

    pub fn not_found(&self) {
        self.report("FieldValueNotFound", "Not found", self.shown());
    }

    pub fn unsupported(&self, supported: &[&str]) {
        let detail = format!("supported values: \"{}\"", supported.join("\", \""));
        self.report("FieldValueNotSupported", format_args!("Unsupported value: {}", self.shown()), detail);
    }

    /// A check could not be made, because of a fault that is reported too.
    pub fn undecidable(&self, detail: impl Display) {
        self.report("InternalError", "Internal error", detail);
    }

    pub fn too_long(&self, limit: usize) {
        self.report("FieldValueTooLong", "Too long", format_args!("may not be more than {limit} bytes"));
    }

    pub fn too_many(&self, limit: usize) {
        self.report("FieldValueTooMany", "Too many", format_args!("must have at most {limit} items"));
    }

    /// Whether something has been reported for one of these reasons.
    pub fn has_found(&self, reasons: &[&str]) -> bool {
        self.findings.borrow().causes.iter().any(|cause| reasons.contains(&cause.reason))
    }

    /// Takes over what a separate inspection found.
    pub fn adopt(&self, found: Vec<Cause>) {
        let causes = &mut self.findings.borrow_mut().causes;
        causes.extend(found.into_iter().take(MAX_CAUSES.saturating_sub(causes.len())));
    }

    /// Runs `validate` and tells whether it found nothing wrong.
    pub fn passes(&self, validate: impl FnOnce(&Self)) -> bool {
        let count = || self.findings.borrow().causes.len();
        let before = count();
        validate(self);
        count() == before
    }

    /// The request succeeds, with a Warning header.
    pub fn warn(&self, detail: impl Display) {
        let warnings = &mut self.findings.borrow_mut().warnings;
        if warnings.len() < MAX_CAUSES {
            warnings.push(if self.path.is_empty() { detail.to_string() } else { format!("{}: {detail}", self.path) });
        }
    }
}

/// Common checks.
impl Field<'_> {
    /// Reports an empty field. Otherwise returns it for further checks.
    pub fn need(&self) -> Option<&Self> {
        if self.is_empty() {
            self.required("");
        }
        self.optional()
    }

    /// The field, unless it is empty.
    pub fn optional(&self) -> Option<&Self> {
        (!self.is_empty()).then_some(self)
    }

    /// Checks the text against one of the grammars in [`coracle_api::names`].
    pub fn check(&self, grammar: impl Fn(&str) -> Problem) {
        if let Some(problem) = grammar(self.text()) {
            self.invalid(problem);
        }
    }

    pub fn check_needed(&self, grammar: impl Fn(&str) -> Problem) {
        self.need().inspect(|field| field.check(grammar));
    }

    pub fn check_optional(&self, grammar: impl Fn(&str) -> Problem) {
        self.optional().inspect(|field| field.check(grammar));
    }

    pub fn one_of(&self, supported: &[&str]) {
        if !supported.contains(&self.text()) {
            self.unsupported(supported);
        }
    }

    pub fn one_of_needed(&self, supported: &[&str]) {
        self.need().inspect(|field| field.one_of(supported));
    }

    /// An absent field passes; an empty one that is there does not.
    pub fn one_of_given(&self, supported: &[&str]) {
        if !self.is_null() {
            self.one_of(supported);
        }
    }

    pub fn check_given(&self, grammar: impl Fn(&str) -> Problem) {
        if !self.is_null() {
            self.check(grammar);
        }
    }

    /// Reports each of the children `names` that is empty.
    pub fn need_all(&self, names: &[&str]) {
        names.iter().for_each(|name| _ = self.at(name).need());
    }

    /// Reports each of the children `names` that is there.
    pub fn forbid_all(&self, names: &[&str], why: &str) {
        names.iter().filter_map(|name| self.given(name)).for_each(|field| field.forbidden(why));
    }

    pub fn positive(&self) {
        if self.int() <= 0 {
            self.invalid("must be greater than zero");
        }
    }

    pub fn in_range(&self, range: RangeInclusive<i64>) {
        if !range.contains(&self.int()) {
            self.invalid(format_args!("must be between {} and {}, inclusive", range.start(), range.end()));
        }
    }

    pub fn not_negative(&self) {
        if self.int() < 0 {
            self.invalid("must be greater than or equal to 0");
        }
    }

    pub fn max_length(&self, limit: usize) {
        if self.text().len() > limit {
            self.too_long(limit);
        }
    }

    pub fn max_items(&self, limit: usize) {
        if self.items().len() > limit {
            self.too_many(limit);
        }
    }

    pub fn immutable(&self) {
        if self.changed() {
            self.invalid("field is immutable");
        }
    }

    /// Reports each of `fields` whose value an earlier one has.
    pub fn all_distinct<'b>(fields: impl Iterator<Item = Field<'b>>) {
        let mut seen = HashSet::new();
        fields.filter(|field| !seen.insert(field.value)).for_each(|field| field.duplicate());
    }
}
