//! What the CEL expression of a device selector can see, and how large that can be.

use coracle_cel::{Declaration, Declared, Scope, Sort};

const MAX_ENTRIES: u64 = 32;
const MAX_TEXT: u64 = 63;

enum Part {
    Device,
    Map(&'static Part),
    Leaf,
}

impl Declared for Part {
    fn declaration(&self) -> Declaration<'_> {
        match self {
            Self::Device => Declaration::Object,
            Self::Map(_) => Declaration::Map,
            Self::Leaf => Declaration::Any,
        }
    }

    fn member(&self, name: &str) -> Option<&dyn Declared> {
        match (self, name) {
            (Self::Device, "driver") => Some(&Self::Leaf),
            (Self::Device, _) => Some(&Self::Map(&Self::Map(&Self::Leaf))),
            _ => self.element(),
        }
    }

    fn element(&self) -> Option<&dyn Declared> {
        if let Self::Map(value) = self { Some(*value) } else { None }
    }

    fn largest(&self) -> u64 {
        match self {
            Self::Device => 0,
            Self::Map(_) => MAX_ENTRIES,
            Self::Leaf => MAX_TEXT,
        }
    }
}

pub fn scope() -> Scope<'static> {
    let by_domain = |value| Sort::map(Sort::String, Sort::map(Sort::String, value));
    let device = Sort::record([
        ("driver", Sort::String),
        ("attributes", by_domain(Sort::Unknown)),
        ("capacity", by_domain(Sort::Opaque("quantity"))),
    ]);
    Scope { variables: vec![("device", device)], root: Some(&Part::Device) }
}
