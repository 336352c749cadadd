//! What a schema tells CEL about a value.

use std::borrow::Cow;
use std::fmt;

use coracle_api::schema::Shape;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Declaration<'a> {
    Any,
    Bool,
    Integer,
    Double,
    /// With its format.
    String(&'a str),
    Object,
    Map,
    /// The order of a set or of a list with keys does not count in comparisons.
    List {
        ordered: bool,
    },
}

pub trait Declared: Sync {
    fn declaration(&self) -> Declaration<'_>;
    fn member(&self, name: &str) -> Option<&dyn Declared>;
    /// The items of a list or the values of a map.
    fn element(&self) -> Option<&dyn Declared>;

    /// The most bytes, items or entries that it can have, for estimates of cost.
    fn largest(&self) -> u64 {
        0
    }

    /// Whether new expressions may name it.
    fn is_visible(&self) -> bool {
        true
    }
}

impl fmt::Debug for dyn Declared + '_ {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.declaration().fmt(out)
    }
}

impl PartialEq for dyn Declared + '_ {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::addr_eq(self, other)
    }
}

impl Declared for Shape {
    fn declaration(&self) -> Declaration<'_> {
        match self {
            Self::Bool => Declaration::Bool,
            Self::Int32 | Self::Int64 => Declaration::Integer,
            Self::Double => Declaration::Double,
            Self::String => Declaration::String(""),
            Self::List(_) => Declaration::List { ordered: true },
            Self::Map(_) => Declaration::Map,
            Self::Struct(_) => Declaration::Object,
            _ => Declaration::Any,
        }
    }

    fn member(&self, name: &str) -> Option<&dyn Declared> {
        let of = self.inner_type()?;
        let header = (of.top_level && matches!(name, "apiVersion" | "kind")).then_some(&Self::String);
        Some(of.field(name).map(|field| &field.shape).or(header)?)
    }

    fn element(&self) -> Option<&dyn Declared> {
        if let Self::List(inner) | Self::Map(inner) = self { Some(&**inner) } else { None }
    }
}

/// The name of the property that an identifier such as `x__dash__y` or `__if__` stands for.
pub fn unescape(identifier: &str) -> Cow<'_, str> {
    const MARKS: [(&str, &str); 4] =
        [("__dash__", "-"), ("__dot__", "."), ("__slash__", "/"), ("__underscores__", "__")];
    const RESERVED: &str = "true false null in as break const continue else for function if import let loop package namespace return var void while";
    if !identifier.contains("__") {
        return identifier.into();
    }
    let word = identifier.strip_prefix("__").and_then(|rest| rest.strip_suffix("__"));
    if let Some(word) = word.filter(|word| crate::library::lists(RESERVED, word)) {
        return word.into();
    }
    MARKS.iter().fold(identifier.to_owned(), |name, (mark, meaning)| name.replace(mark, meaning)).into()
}
