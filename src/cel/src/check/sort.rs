//! The types of expressions.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use crate::{Declaration, Declared};

/// An expression can double the size of a type with each macro.
const MAX_PARTS: usize = 32;

#[derive(Clone, Debug, PartialEq)]
pub enum Sort<'a> {
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    Duration,
    Timestamp,
    Null,
    Type,
    /// A type of a library, such as `quantity`.
    Opaque(&'static str),
    Optional(Arc<Self>),
    List(Arc<Self>),
    Map(Arc<Self>, Arc<Self>),
    Record(Arc<BTreeMap<&'a str, Self>>),
    /// Each place in a schema is a type of its own.
    Object(&'a dyn Declared),
    /// Known only at run time. That is not good enough for a result.
    Dyn,
    /// Not inferred, like that of the items of `[]`, and so accepted anywhere.
    Unknown,
}

impl<'a> Sort<'a> {
    pub fn of(declared: &'a dyn Declared) -> Self {
        let element = || declared.element().map_or(Self::Dyn, Self::of);
        match declared.declaration() {
            Declaration::Any => Self::Dyn,
            Declaration::Bool => Self::Bool,
            Declaration::Integer => Self::Int,
            Declaration::Double => Self::Double,
            Declaration::String("byte") => Self::Bytes,
            Declaration::String("date" | "date-time") => Self::Timestamp,
            Declaration::String("duration") => Self::Duration,
            Declaration::String(_) => Self::String,
            Declaration::Object => Self::Object(declared),
            Declaration::Map => Self::map(Self::String, element()),
            Declaration::List { .. } => Self::list(element()),
        }
    }

    pub fn optional(inner: Self) -> Self {
        Self::Optional(inner.bounded())
    }

    pub fn list(item: Self) -> Self {
        Self::List(item.bounded())
    }

    pub fn map(key: Self, value: Self) -> Self {
        Self::Map(key.bounded(), value.bounded())
    }

    pub fn record(members: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Record(Arc::new(members.into_iter().collect()))
    }

    fn bounded(self) -> Arc<Self> {
        Arc::new(if self.count(|_| true) > MAX_PARTS { Self::Unknown } else { self })
    }

    /// How many of this type and those inside it pass `test`.
    fn count(&self, test: fn(&Self) -> bool) -> usize {
        usize::from(test(self))
            + match self {
                Self::Optional(inner) | Self::List(inner) => inner.count(test),
                Self::Map(key, value) => key.count(test) + value.count(test),
                _ => 0,
            }
    }

    pub(super) fn has_unknown(&self) -> bool {
        self.count(|part| matches!(part, Self::Unknown)) > 0
    }

    pub(super) fn is_vague(&self) -> bool {
        matches!(self, Self::Dyn | Self::Unknown)
    }

    /// Whether its values have no size to speak of.
    pub(super) fn is_scalar(&self) -> bool {
        use Sort::{Bool, Double, Duration, Int, Timestamp, Uint, Unknown};
        match self {
            Self::Optional(inner) => inner.is_scalar(),
            other => matches!(other, Bool | Int | Uint | Double | Duration | Timestamp | Unknown),
        }
    }

    fn may_be_null(&self) -> bool {
        use Sort::{Duration, Object, Opaque, Optional, Record, Timestamp};
        matches!(self, Opaque(_) | Optional(_) | Record(_) | Object(_) | Duration | Timestamp)
    }

    /// The type that has room for the values of both, if they can meet at all.
    pub(super) fn join(&self, other: &Self) -> Option<Self> {
        Some(match (self, other) {
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (Self::Dyn, _) | (_, Self::Dyn) => Self::Dyn,
            (Self::Null, it) | (it, Self::Null) if it.may_be_null() => self.clone(),
            (Self::Optional(one), Self::Optional(other)) => Self::optional(one.join(other)?),
            (Self::List(one), Self::List(other)) => Self::list(one.join(other)?),
            (Self::Map(key, value), Self::Map(other_key, other_value)) => {
                Self::map(key.join(other_key)?, value.join(other_value)?)
            }
            _ => return self.is_like(other).then(|| self.clone()),
        })
    }

    /// Whether they are the same as far as they are known.
    pub fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Unknown, _) | (_, Self::Unknown) => true,
            (Self::Optional(one), Self::Optional(other)) | (Self::List(one), Self::List(other)) => one.is_like(other),
            (Self::Map(key, value), Self::Map(other_key, other_value)) => {
                key.is_like(other_key) && value.is_like(other_value)
            }
            (Self::Record(one), Self::Record(other)) => Arc::ptr_eq(one, other),
            _ => self == other,
        }
    }
}

impl fmt::Display for Sort<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Opaque(name) => out.write_str(name),
            Self::Optional(inner) => write!(out, "optional_type({inner})"),
            Self::List(item) => write!(out, "list({item})"),
            Self::Map(key, value) => write!(out, "map({key}, {value})"),
            Self::Record(_) | Self::Object(_) => out.write_str("object"),
            Self::Unknown => out.write_str("dyn"),
            plain => out.write_str(&format!("{plain:?}").to_lowercase()),
        }
    }
}
