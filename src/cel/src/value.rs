//! Values at run time. Objects and lists stay the caller's JSON until something is taken from them.

use std::cmp::Ordering;
use std::net::IpAddr;
use std::ops::Deref;
use std::rc::Rc;

use coracle_api::Quantity;
use coracle_api::json::Json;
use coracle_api::time::{SignedDuration, Timestamp};
use ipnet::IpNet;
use serde_json::Value;

use crate::functions::semver::Version;
use crate::{Budget, Declaration, Declared, Question, formats};

pub type Outcome<'a> = Result<Val<'a>, String>;

#[derive(Clone, Debug)]
pub enum Text<'a> {
    Borrowed(&'a str),
    Made(Rc<str>),
}

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        match self {
            Self::Borrowed(text) => text,
            Self::Made(text) => text,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Val<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    Str(Text<'a>),
    Bytes(Rc<[u8]>),
    List(Rc<[Val<'a>]>),
    Map(Rc<[(Val<'a>, Val<'a>)]>),
    /// A map in which a key that is missing has an empty map, as a device's domains do.
    Domains(Rc<[(Val<'a>, Val<'a>)]>),
    /// An array or an object.
    Json(&'a Value, Option<&'a dyn Declared>),
    Duration(SignedDuration),
    Timestamp(Timestamp),
    Optional(Option<Rc<Val<'a>>>),
    Type(&'static str),
    Quantity(Rc<Quantity>),
    Url(Rc<str>),
    Ip(IpAddr),
    Cidr(IpNet),
    Semver(Rc<Version>),
    Format(Rc<str>),
    Authorizer(Rc<Question>),
    /// Whether it allows, and why.
    Decision(bool, Rc<str>),
    /// A policy's `variables`.
    Variables,
}

impl From<String> for Val<'_> {
    fn from(text: String) -> Self {
        Self::Str(Text::Made(text.into()))
    }
}

impl<'a> FromIterator<Val<'a>> for Val<'a> {
    fn from_iter<I: IntoIterator<Item = Self>>(items: I) -> Self {
        Self::List(items.into_iter().collect())
    }
}

impl<'a> Val<'a> {
    pub fn of(value: &'a Value, declared: Option<&'a dyn Declared>) -> Self {
        let declaration = declared.map_or(Declaration::Any, Declared::declaration);
        match value {
            Value::Null => Self::Null,
            Value::Bool(flag) => Self::Bool(*flag),
            Value::Number(number) => match number.as_i64() {
                Some(whole) if declaration != Declaration::Double => Self::Int(whole),
                _ => Self::Double(number.as_f64().unwrap_or_default()),
            },
            Value::String(text) => {
                let typed = match declaration {
                    Declaration::String("byte") => {
                        coracle_api::codec::decode_base64(text).map(|it| Self::Bytes(it.into()))
                    }
                    Declaration::String("date") => formats::date(text).map(Self::Timestamp),
                    Declaration::String("date-time") => formats::date_time(text).map(Self::Timestamp),
                    Declaration::String("duration") => formats::lenient_duration(text).map(Self::Duration),
                    _ => None,
                };
                typed.unwrap_or(Self::Str(Text::Borrowed(text)))
            }
            _ => Self::Json(value, declared.filter(|_| declaration != Declaration::Any)),
        }
    }

    pub fn optional(value: Option<Self>) -> Self {
        Self::Optional(value.map(Rc::new))
    }

    pub fn as_text(&self) -> Option<&str> {
        if let Self::Str(text) = self { Some(text) } else { None }
    }

    pub(crate) fn type_name(&self) -> &'static str {
        match self {
            Self::Null => "null_type",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Uint(_) => "uint",
            Self::Double(_) => "double",
            Self::Str(_) => "string",
            Self::Bytes(_) => "bytes",
            Self::List(_) | Self::Json(Value::Array(_), _) => "list",
            Self::Map(_) | Self::Domains(_) | Self::Json(..) | Self::Variables => "map",
            Self::Duration(_) => "google.protobuf.Duration",
            Self::Timestamp(_) => "google.protobuf.Timestamp",
            Self::Optional(_) => "optional_type",
            Self::Type(_) => "type",
            Self::Quantity(_) => "kubernetes.Quantity",
            Self::Url(_) => "kubernetes.URL",
            Self::Ip(_) => "net.IP",
            Self::Cidr(_) => "net.CIDR",
            Self::Semver(_) => "kubernetes.Semver",
            Self::Format(_) => "kubernetes.NamedFormat",
            Self::Authorizer(_) => "kubernetes.authorization.Authorizer",
            Self::Decision(..) => "kubernetes.authorization.Decision",
        }
    }

    /// The number of items or entries.
    pub(crate) fn count(&self) -> Option<usize> {
        match self {
            Self::List(items) => Some(items.len()),
            Self::Map(entries) | Self::Domains(entries) => Some(entries.len()),
            Self::Json(Value::Array(items), _) => Some(items.len()),
            Self::Json(Value::Object(fields), _) => Some(fields.len()),
            _ => None,
        }
    }

    pub(crate) fn is_list(&self) -> bool {
        matches!(self, Self::List(_) | Self::Json(Value::Array(_), _))
    }

    pub(crate) fn item(&self, index: usize) -> Option<Self> {
        match self {
            Self::List(items) => items.get(index).cloned(),
            Self::Json(list, declared) => Some(Self::of(list.get(index)?, declared.and_then(Declared::element))),
            _ => None,
        }
    }

    /// Nothing unless this is a list.
    pub(crate) fn items(&self) -> impl Iterator<Item = Self> {
        (0..).map_while(|index| self.item(index))
    }

    /// Keys and values, or indexes and items.
    pub(crate) fn pairs(&self) -> Box<dyn Iterator<Item = (Self, Self)> + '_> {
        match self {
            Self::Map(entries) | Self::Domains(entries) => Box::new(entries.iter().cloned()),
            Self::Json(object @ Value::Object(_), _) => Box::new(
                object.entries().filter_map(|(name, _)| Some((Self::Str(Text::Borrowed(name)), self.field(name)?))),
            ),
            _ => Box::new((0..).map(Self::Int).zip(self.items())),
        }
    }

    /// A property that is null counts as absent; an entry of a map does not.
    fn field(&self, name: &str) -> Option<Self> {
        let Self::Json(object, declared) = *self else { return None };
        let value = object.get(name)?;
        match declared {
            Some(of) if of.declaration() == Declaration::Object => {
                (!value.is_null()).then(|| Self::of(value, of.member(name)))
            }
            _ => Some(Self::of(value, declared.and_then(Declared::element))),
        }
    }

    /// The value under `key` in a map or object, or at that index in a list.
    pub(crate) fn get(&self, key: &Self, budget: &Budget) -> Result<Option<Self>, String> {
        Ok(match (self, key) {
            (_, Self::Int(index)) if self.is_list() => usize::try_from(*index).ok().and_then(|it| self.item(it)),
            (_, Self::Uint(index)) if self.is_list() => self.item(*index as usize),
            (Self::Json(_, Some(of)), Self::Str(name)) if of.declaration() == Declaration::Object => {
                self.field(&crate::unescape(name))
            }
            (Self::Json(Value::Object(_), _), _) => key.as_text().and_then(|name| self.field(name)),
            (Self::Domains(entries), _) => Self::Map(entries.clone()).get(key, budget)?.or(Some(Self::Map([].into()))),
            (Self::Map(entries), _) => {
                budget.spend(entries.len() / 10)?;
                entries.iter().find(|(own, _)| own.order(key) == Some(Ordering::Equal)).map(|(_, value)| value.clone())
            }
            _ => return Err(key.as_text().map_or("no such overload".into(), |name| format!("no such key: {name}"))),
        })
    }

    pub(crate) fn as_double(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Uint(number) => Some(number as f64),
            Self::Double(number) => Some(number),
            _ => None,
        }
    }

    pub(crate) fn order(&self, other: &Self) -> Option<Ordering> {
        Some(match (self, other) {
            (Self::Bool(a), Self::Bool(b)) => a.cmp(b),
            (Self::Int(a), Self::Int(b)) => a.cmp(b),
            (Self::Uint(a), Self::Uint(b)) => a.cmp(b),
            (Self::Int(a), Self::Uint(b)) => i128::from(*a).cmp(&i128::from(*b)),
            (Self::Uint(a), Self::Int(b)) => i128::from(*a).cmp(&i128::from(*b)),
            (Self::Str(a), Self::Str(b)) => (**a).cmp(b),
            (Self::Bytes(a), Self::Bytes(b)) => a.cmp(b),
            (Self::Duration(a), Self::Duration(b)) => a.cmp(b),
            (Self::Timestamp(a), Self::Timestamp(b)) => a.cmp(b),
            (Self::Quantity(a), Self::Quantity(b)) => a.cmp(b),
            (Self::Semver(a), Self::Semver(b)) => a.precedence(b),
            _ => self.as_double()?.partial_cmp(&other.as_double()?)?,
        })
    }

    pub(crate) fn equals(&self, other: &Self, budget: &Budget) -> Result<bool, String> {
        let _level = budget.descend()?;
        Ok(match (self, other) {
            (Self::Null, Self::Null) | (Self::Optional(None), Self::Optional(None)) => true,
            (Self::Optional(Some(a)), Self::Optional(Some(b))) => a.equals(b, budget)?,
            (Self::Type(a), Self::Type(b)) => a == b,
            (Self::Url(a), Self::Url(b)) | (Self::Format(a), Self::Format(b)) => a == b,
            (Self::Ip(a), Self::Ip(b)) => a == b,
            (Self::Cidr(a), Self::Cidr(b)) => a == b,
            (Self::Str(a), Self::Str(b)) => budget.spend(a.len().min(b.len()) / 100).map(|()| **a == **b)?,
            _ if self.count().is_none() => self.order(other) == Some(Ordering::Equal),
            _ if self.count() != other.count() || self.is_list() != other.is_list() => false,
            _ => self.has_contents_of(other, budget)?,
        })
    }

    fn has_contents_of(&self, other: &Self, budget: &Budget) -> Result<bool, String> {
        let is_unordered =
            matches!(self, Self::Json(_, Some(of)) if of.declaration() == Declaration::List { ordered: false });
        for (key, value) in self.pairs() {
            budget.spend(1)?;
            let counterpart = match key.as_text().and_then(|name| other.field(name)) {
                None => other.get(&key, budget)?,
                found => found,
            };
            let is_in_place = counterpart.map_or(Ok(false), |counterpart| value.equals(&counterpart, budget))?;
            if !(is_in_place || (is_unordered && other.position(&value, budget)?.is_some())) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    pub(crate) fn position(&self, wanted: &Self, budget: &Budget) -> Result<Option<usize>, String> {
        for (index, item) in self.items().enumerate() {
            budget.spend(1)?;
            if item.equals(wanted, budget)? {
                return Ok(Some(index));
            }
        }
        Ok(None)
    }

    /// Refuses what nests too deeply to be put into a further container, and to be dropped afterwards.
    pub(crate) fn check_depth(&self, budget: &Budget) -> Result<(), String> {
        let _level = budget.descend()?;
        let below = |inner: &Self| budget.spend(1).and_then(|()| inner.check_depth(budget));
        match self {
            Self::List(items) => items.iter().try_for_each(below),
            Self::Map(entries) => entries.iter().try_for_each(|(key, value)| below(key).and_then(|()| below(value))),
            Self::Optional(Some(inner)) => below(inner),
            _ => Ok(()),
        }
    }

    /// What it costs to read or make this, not counting what is inside its items.
    pub(crate) fn weight(&self) -> usize {
        match self {
            Self::Str(text) => text.len() / 10,
            Self::Url(text) => text.len() / 10,
            Self::Bytes(bytes) => bytes.len() / 10,
            other => other.count().unwrap_or(0),
        }
    }
}
